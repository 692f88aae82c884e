"""CURVE keys. The learner's host keeps its own pair and each actor's public key; a token carries the rest."""

import base64
import binascii
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import zmq
from zmq.utils import z85

from robotrl.errors import UserError
from robotrl.files import host_folder, write_atomically

TOKEN_PREFIX = "rrl1-"
PAIRING_CURE = "Run `robotrl pair` on the learner's host, and paste the command it prints on the robot's."
_KEY_BYTES = 32
_OWNER_ONLY = 0o600


@dataclass(frozen=True)
class ActorKeys:
    """Z85 text, as ZeroMQ takes it."""

    learner_public: bytes
    secret: bytes

    @property
    def public(self) -> bytes:
        return zmq.curve_public(self.secret)


def keys_folder() -> Path:
    return host_folder() / "keys"


def learner_secret() -> bytes | None:
    return _read_key(keys_folder() / "learner.secret")


def is_admitted(public: bytes) -> bool:
    """Read anew for each connection, so pairing needs no restart and deleting a file revokes a key."""
    return any(path.read_bytes().strip() == public for path in (keys_folder() / "actors").glob("*.public"))


def actor_keys() -> ActorKeys | None:
    path = keys_folder() / "actor.token"
    return _parse_token(path.read_text(errors="replace"), str(path)) if path.exists() else None


def issue_token(name: str | None = None) -> str:
    """On the learner's host: admit one more actor host, and return what that host needs."""
    if name is not None and not re.fullmatch(r"\w[\w\-]{0,63}", name):
        raise UserError(f"{name!r} cannot name an actor. Use letters, digits, - and _.")
    secret = learner_secret()
    if secret is None:
        secret = zmq.curve_keypair()[1]
        write_atomically(keys_folder() / "learner.secret", secret, mode=_OWNER_ONLY)
    public, actor_secret = zmq.curve_keypair()
    write_atomically(keys_folder() / "actors" / f"{name or z85.decode(public)[:4].hex()}.public", public)
    raw = z85.decode(zmq.curve_public(secret)) + z85.decode(actor_secret)
    checked = raw + zlib.crc32(raw).to_bytes(4, "little")
    return TOKEN_PREFIX + base64.b32encode(checked).decode().rstrip("=").lower()


def accept_token(token: str) -> None:
    """On the robot's host."""
    _parse_token(token, "that token")
    write_atomically(keys_folder() / "actor.token", "".join(token.split()).encode(), mode=_OWNER_ONLY)


def _parse_token(token: str, what: str) -> ActorKeys:
    body = "".join(token.split()).removeprefix(TOKEN_PREFIX)
    try:
        checked = base64.b32decode(body + "=" * (-len(body) % 8), casefold=True)
    except (binascii.Error, ValueError):
        checked = b""
    raw = checked[:-4]
    if len(raw) != 2 * _KEY_BYTES or zlib.crc32(raw).to_bytes(4, "little") != checked[-4:]:
        raise UserError(f"{what} is incomplete or mistyped. {PAIRING_CURE}")
    return ActorKeys(z85.encode(raw[:_KEY_BYTES]), z85.encode(raw[_KEY_BYTES:]))


def _read_key(path: Path) -> bytes | None:
    if not path.exists():
        return None
    key = path.read_bytes().strip()
    if len(key) != 40 or not set(key) <= set(z85.Z85CHARS):
        raise UserError(f"{path} is damaged. Delete it. {PAIRING_CURE}")
    return key
