"""The messages. Each is one frame: a magic word, the protocol version, then MessagePack."""

from typing import Annotated, Any

import msgspec

from robotrl.core.errors import UserError
from robotrl.core.specs import TaskSpec
from robotrl.storage.figures import Figures
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import Key, Record

MAGIC = b"RRL"
VERSION = 1
MAX_REQUEST_BYTES = 64 << 20
MAX_REPLY_BYTES = 1 << 30
MAX_HELLO_BYTES = 1 << 20
MAX_HELLO_DEPTH = 32
MAX_RECORDS = 10_000

Name = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-zA-Z_\-]{1,64}\Z")]
Size = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class Message(msgspec.Struct, tag=str.lower, frozen=True):
    pass


class Hello(Message, frozen=True):
    """Opens each connection."""

    actor: Name
    spec: TaskSpec
    origin: dict[str, Any]
    budget: float | None = None  # the multiplications that it has time for at each step

    def __post_init__(self) -> None:
        """Both are written into JSON and YAML files."""
        if not (_is_plain(self.origin, MAX_HELLO_DEPTH) and _is_plain(self.spec.details, MAX_HELLO_DEPTH)):
            raise UserError(
                f"the task's settings nest deeper than {MAX_HELLO_DEPTH} levels, or hold more than text, "
                "numbers and lists. Simplify them."
            )


class Upload(Message, frozen=True):
    """With no records, it only asks for news."""

    records: Annotated[list[Record], msgspec.Meta(max_length=MAX_RECORDS)]
    waiting_steps: Size = 0  # still in the spool behind these
    # Asks for the store's figures, and for the outcomes that have changed since this revision of them.
    revision: Size | None = None


class Pull(Message, frozen=True):
    frozen: bool = False  # ask for the frozen weights instead


class Bye(Message, frozen=True):
    pass


class Welcome(Message, frozen=True):
    store: str
    records: Size
    copy: str | None = None  # set anew by a repair or a backup


class Ack(Message, frozen=True):
    stored: list[Key]
    rejected: list[Key]
    records: Size
    # Changes whenever new weights are published. None until the first.
    weights: int | None = None
    weights_bytes: Size = 0
    # Stored decisions whose updates are still to be made.
    backlog: float = 0.0
    update_ratio: float = 0.0
    finished: bool = False
    # With a bound on staleness: the oldest policy version with which a simulator may take its next step,
    # and how much each further step adds to that.
    oldest_version: float | None = None
    updates_a_step: float = 0.0
    # Why the learner stores nothing for now.
    trouble: str | None = None
    figures: Figures | None = None
    outcomes: list[Outcome] = []


class Weights(Message, frozen=True):
    id: int
    description: bytes
    weights: bytes
    # The digest of the policy's frozen weights, which an actor pulls only if it does not have them.
    frozen: Name | None = None
    frozen_bytes: Size = 0


class Frozen(Message, frozen=True):
    content: bytes


class Unknown(Message, frozen=True):
    """The learner does not know this connection, as after a restart. Say hello again."""


class Refused(Message, frozen=True):
    reason: str


Request = Hello | Upload | Pull | Bye
Reply = Welcome | Ack | Weights | Frozen | Unknown | Refused


class BadMessage(ValueError):
    pass


class OtherVersion(BadMessage):
    pass


_PREFIX = MAGIC + bytes([VERSION])
_requests = msgspec.msgpack.Decoder(Request)
_replies = msgspec.msgpack.Decoder(Reply)


def encode(message: Request | Reply) -> bytes:
    frame = _PREFIX + msgspec.msgpack.encode(message)
    # ZeroMQ would drop the connection without a word.
    limit = MAX_REQUEST_BYTES if isinstance(message, Request) else MAX_REPLY_BYTES
    if len(frame) > limit:
        raise UserError(
            f"a message of {len(frame) >> 20} MB passes the link's {limit >> 20} MB. Use smaller sizes."
        )
    return frame


def decode_request(frame: bytes) -> Request:
    request: Request = _decode(frame, _requests)
    if isinstance(request, Hello) and len(frame) > MAX_HELLO_BYTES:
        raise BadMessage(f"its task's description passes {MAX_HELLO_BYTES >> 20} MB")
    return request


def decode_reply(frame: bytes) -> Reply:
    reply: Reply = _decode(frame, _replies)
    return reply


def _is_plain(value: Any, depth: int) -> bool:
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return False
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(item, depth - 1) for item in items)
    return value is None or isinstance(value, str | int | float)


def _decode(frame: bytes, decoder: msgspec.msgpack.Decoder[Any]) -> Any:
    if len(frame) < len(_PREFIX) or not frame.startswith(MAGIC):
        raise BadMessage("it is not a robotrl message")
    if (version := frame[len(MAGIC)]) != VERSION:
        raise OtherVersion(
            f"the other side speaks protocol {version}, and this side {VERSION}. Match their versions."
        )
    try:
        return decoder.decode(memoryview(frame)[len(_PREFIX) :])
    except (msgspec.DecodeError, UserError, UnicodeError, RecursionError, OverflowError) as error:
        raise BadMessage(f"it is malformed: {error}") from None
