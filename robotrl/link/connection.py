"""One actor's socket: a request, then its reply or a timeout."""

import time
from collections.abc import Callable
from contextlib import suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

from robotrl.errors import UserError
from robotrl.link import keys, wire
from robotrl.link.address import Address

_HANDSHAKE_FAILURES = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
_POLL_MS = 50


class NoReply(Exception):
    pass


class HandshakeFailed(NoReply):
    """Something listens, but not with these keys."""


class KeyRefused(UserError):
    pass


def keys_for(address: Address) -> list[keys.ActorKeys | None]:
    """What to try, in turn. A learner that also listens beyond loopback wants keys from local actors too."""
    own = keys.actor_keys()
    if address.is_loopback:
        return [None, own] if own else [None]
    if own is None:
        raise UserError(f"{address} is not a loopback address, so the link needs keys. {keys.PAIRING_CURE}")
    return [own]


class Connection:
    """Thrown away after a timeout, so a late reply is never taken for the answer to another request."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], address: Address, own: keys.ActorKeys | None):
        self._address = address
        self._socket = context.socket(zmq.DEALER)
        self._socket.linger = 0
        self._socket.ipv6 = address.is_ipv6
        self._socket.maxmsgsize = wire.MAX_REPLY_BYTES
        if own:
            self._socket.curve_serverkey = own.learner_public
            self._socket.curve_publickey, self._socket.curve_secretkey = own.public, own.secret
        self._events = self._socket.get_monitor_socket(_HANDSHAKE_FAILURES | zmq.EVENT_DISCONNECTED)
        self._poller = zmq.Poller()
        for source in (self._socket, self._events):
            self._poller.register(source, zmq.POLLIN)
        try:
            self._socket.connect(address.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise UserError(f"cannot connect to {address}: {error}. Check --learner.") from None

    def ask(
        self, request: wire.Request, timeout_s: float, give_up: Callable[[], bool] = lambda: False
    ) -> wire.Reply:
        with suppress(zmq.Again):
            self._socket.send(wire.encode(request), zmq.NOBLOCK)
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline and not give_up():
            ready = dict(self._poller.poll(_POLL_MS))
            if self._socket in ready:
                return self._read()
            if self._events in ready:
                self._raise_for(recv_monitor_message(self._events)["event"], request)
        raise NoReply

    def close(self) -> None:
        self._socket.disable_monitor()
        self._events.close(linger=0)
        self._socket.close()

    def _read(self) -> wire.Reply:
        try:
            reply = wire.decode_reply(self._socket.recv_multipart()[0])
        except wire.OtherVersion as error:
            raise UserError(str(error)) from None
        except wire.BadMessage:
            raise NoReply from None
        if isinstance(reply, wire.Refused):
            raise UserError(reply.reason)
        return reply

    def _raise_for(self, event: int, request: wire.Request) -> None:
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise KeyRefused(
                f"the learner at {self._address} does not accept this host's key. {keys.PAIRING_CURE}"
            )
        raise HandshakeFailed if event & _HANDSHAKE_FAILURES or isinstance(request, wire.Hello) else NoReply
