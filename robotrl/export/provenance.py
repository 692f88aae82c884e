"""An export says which policy it came from. That tells it from other policies', and from a user's files."""

import hashlib
import re
from pathlib import Path

import torch

from robotrl.export.c_source import comment_text
from robotrl.export.library import is_library
from robotrl.policies.folder import StoredPolicy

_TITLE = re.compile(r"/\*\s+\* (?P<policy>.*, from robotrl\.)(?: Weights: (?P<digest>\w+)\.)?$", re.MULTILINE)
_TITLE_CHARACTERS = 1 << 16


def title_of(stored: StoredPolicy) -> str:
    return titled(_summary(stored), stored.policy)


def titled(summary: str, model: torch.nn.Module) -> str:
    """`summary` ends in ", from robotrl."."""
    return f"{summary} Weights: {_digest(model)}."


def is_export(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix.lower() == ".zip":
        return is_library(path)
    if path.suffix.lower() != ".onnx":
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return bool(_TITLE.match(file.read(_TITLE_CHARACTERS)))
    # Slow to import.
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return bool(onnx.load_model_from_string(path.read_bytes()).producer_name == "robotrl")
    except DecodeError:
        return False


def came_from(header: str, stored: StoredPolicy) -> bool | None:
    """None if the header's top comment does not settle it."""
    title = _TITLE.search(header)
    if title and title["digest"]:
        return title["digest"] == _digest(stored.policy)
    return False if title and title["policy"] != comment_text(_summary(stored)) else None


def _summary(stored: StoredPolicy) -> str:
    agent, task = stored.description.agent, stored.description.spec.name
    return f"{agent} policy for {task} after {stored.version} updates, from robotrl."


def _digest(model: torch.nn.Module) -> str:
    """Of the tensors' values alone, so that it outlives a change of their names."""
    tensors = model.state_dict().values()
    parts = (hashlib.sha256(tensor.cpu().to(torch.float64).numpy().tobytes()).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:16]
