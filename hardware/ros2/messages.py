"""ROS messages as plain objects and as CDR, by rosbags. Their layouts are the same in every ROS 2."""

import time
from functools import cache
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from robotrl_hardware.ros2.names import FULL_TYPE


@cache
def typestore() -> Typestore:
    return get_typestore(Stores.LATEST)


def new_message(type_name: str, **fields: Any) -> Any:
    """Its other fields are zero or empty. An array of numbers must be NumPy's, of the field's own type."""
    return _blank(FULL_TYPE[type_name], fields)


def encode(message: Any) -> bytes:
    return bytes(typestore().serialize_cdr(message, message.__msgtype__))


def decode(raw: bytes, type_name: str) -> Any:
    return typestore().deserialize_cdr(raw, FULL_TYPE[type_name])


def warm_up(type_name: str) -> None:
    """rosbags writes a type's code at its first use, which must not be in the control loop."""
    decode(encode(new_message(type_name)), type_name)


def stamp_now() -> Any:
    return typestore().types["builtin_interfaces/msg/Time"](*divmod(time.time_ns(), 10**9))


def _blank(full_type: str, given: dict[str, Any]) -> Any:
    store = typestore()
    values = {name: _zero(*field) for name, field in store.fielddefs[full_type][1] if name not in given}
    return store.types[full_type](**values, **given)


def _zero(kind: Nodetype, details: Any) -> Any:
    if kind == Nodetype.NAME:
        return _blank(details, {})
    if kind == Nodetype.BASE:
        return "" if details[0] == "string" else 0
    (inner, inner_details), length = details
    length *= kind == Nodetype.ARRAY
    if inner == Nodetype.BASE and inner_details[0] != "string":
        return np.zeros(length, inner_details[0])
    return [_zero(inner, inner_details) for _ in range(length)]
