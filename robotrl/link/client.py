"""The actor's end: a thread that empties the spool into the learner and fetches weights."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any, Literal, Protocol, TypeVar

import zmq

from robotrl.core.errors import DiskFull, UserError
from robotrl.core.logging import log
from robotrl.core.specs import TaskSpec
from robotrl.link import wire
from robotrl.link.address import Address
from robotrl.link.connection import Connection, HandshakeFailed, NoReply, keys_for
from robotrl.storage.figures import Figures
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import is_step
from robotrl.storage.spool import Receipt, Spool
from robotrl.storage.store import LOST_ID

REPLY_TIMEOUT_S = 3.0
# The slowest link that still gets large messages through before they time out.
_SLOWEST_BYTES_PER_S = 250_000
_BATCH_RECORDS = 2000
_BATCH_BYTES = 4 << 20
_NEWS_INTERVAL_S = 0.05
_RETRY_S = 0.1
_DISK_RETRY_S = 0.5

T = TypeVar("T")


class OtherRun(UserError):
    """The learner's run is not the one that the spool belongs to."""


class FrozenCache(Protocol):
    def holds(self, digest: str) -> bool: ...

    def keep(self, digest: str, content: bytes) -> None: ...


class LedgerCopy(Protocol):
    def update(self, figures: Figures, changed: Sequence[Outcome], *, whole: bool) -> None: ...


class Client:
    """One request is in flight at a time, so records arrive in order and weights never pile up."""

    def __init__(
        self,
        address: Address,
        spool: Spool,
        spec: TaskSpec,
        origin: dict[str, Any],
        on_weights: Callable[[wire.Weights], None],
        *,
        accept_store: bool = False,
        frozen: FrozenCache | None = None,
        deliver_only: bool = False,
        mirror: LedgerCopy | None = None,
        budget: float | None = None,
    ) -> None:
        """`on_weights` runs on the client's thread.

        With `deliver_only`, it pulls no weights, and the spool never changes to another run.
        """
        self._address, self._spool, self._on_weights = address, spool, on_weights
        self._hello = wire.Hello(spool.id, spec, origin, budget)
        self._keys = keys_for(address)
        self._deliver_only = deliver_only
        self._accept_store, self._frozen = accept_store, frozen
        # Nothing ties an empty spool to the last learner's store.
        self._unbound = spool.pending == 0
        self._weights: int | None = None
        self._mirror, self._revision = mirror, 0
        self._wake = threading.Event()
        self._closing = False
        self._failure: Exception | None = None
        bind = address if address.is_loopback else f"0.0.0.0:{address.port}"
        self._absent = f"waiting for a learner at {address}. Start one with `robotrl learner --bind {bind}`"
        # Why there is no link, or None while there is one.
        self.trouble: str | None = self._absent
        self.news: wire.Ack | None = None
        self._thread = threading.Thread(target=self._run, name="link", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def check(self) -> None:
        """Raises what ended the link for good."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            with zmq.Context() as context:
                turn = failures = 0
                while not self._closing:
                    own = self._keys[turn % len(self._keys)]
                    try:
                        with closing(Connection(context, self._address, own)) as connection:
                            self._converse(connection)
                    except HandshakeFailed as error:
                        turn, failures = turn + 1, failures + 1
                        # Each key fails twice first, since a learner that restarts can cause one failure.
                        if failures >= 2 * len(self._keys):
                            self.trouble = f"waiting: {error}"
                    except DiskFull as error:
                        # What was sent is sent again, and stored once.
                        self.trouble = f"waiting: {error}"
                        self._pause(_DISK_RETRY_S)
                    except NoReply:
                        failures = 0
                        if self.trouble is None:
                            log.info(
                                f"lost the learner at {self._address}. Steps wait in {self._spool.folder}."
                            )
                        self.trouble = self._absent
                    self._spool.look_at_disk()
                    self._pause(0 if self._closing else _RETRY_S)
        except Exception as error:
            self._failure = error

    def _converse(self, connection: Connection) -> None:
        welcome = self._ask(connection, self._hello, wire.Welcome)
        self._check_store(welcome)
        self._spool.bind(Receipt(welcome.store, welcome.records, welcome.copy), self._fate_of_kept(welcome))
        self._unbound = self._accept_store = False
        self._revision = 0
        self.trouble = None
        log.info(f"connected to the learner at {self._address}")
        while not self._closing:
            waiting = self._spool.pending
            ack = self._upload(connection)
            more = waiting > len(ack.stored) + len(ack.rejected)
            self.trouble = ack.trouble and f"waiting for the learner: {ack.trouble}"
            if ack.weights not in (None, self._weights) and not self._deliver_only:
                weights = self._ask(connection, wire.Pull(), wire.Weights, ack.weights_bytes)
                if weights.frozen and self._frozen and not self._frozen.holds(weights.frozen):
                    frozen = self._ask(connection, wire.Pull(frozen=True), wire.Frozen, weights.frozen_bytes)
                    self._frozen.keep(weights.frozen, frozen.content)
                self._on_weights(weights)
                self._weights = weights.id
            if ack.trouble or not more:
                self._pause(_DISK_RETRY_S if ack.trouble else _NEWS_INTERVAL_S)
        # After a goodbye, a learner that has finished would not wait for this actor's other spools.
        if not self._deliver_only:
            with suppress(NoReply):
                connection.ask(wire.Bye(), timeout_s=0.5)

    def _upload(self, connection: Connection) -> wire.Ack:
        records = self._spool.oldest(_BATCH_RECORDS, _BATCH_BYTES)
        behind = max(self._spool.pending_steps - sum(map(is_step, records)), 0)
        size = sum(len(record.payload) for record in records)
        upload = wire.Upload(records, behind, self._revision if self._mirror else None)
        # Set first: a moment of counting steps twice only makes a simulator wait.
        ack = self.news = self._ask(connection, upload, wire.Ack, size)
        if self._mirror and ack.figures:
            self._mirror.update(ack.figures, ack.outcomes, whole=not self._revision)
            self._revision = ack.figures.revision
        if ack.rejected:
            log.warning(f"warning: {len(ack.rejected)} damaged records stay in {self._spool.folder}")
        self._spool.look_at_disk()
        if ack.stored or ack.rejected:
            self._spool.settle(ack.stored, ack.rejected, ack.records)
        return ack

    def _ask(self, connection: Connection, request: wire.Request, expected: type[T], size: int = 0) -> T:
        timeout_s = REPLY_TIMEOUT_S + size / _SLOWEST_BYTES_PER_S
        # A goodbye needs the connection, so a request on a live link gets its answer first.
        reply = connection.ask(request, timeout_s, give_up=lambda: self._closing and self.trouble is not None)
        if not isinstance(reply, expected):
            raise NoReply
        return reply

    def _check_store(self, welcome: wire.Welcome) -> None:
        receipt = self._spool.receipt
        if self._deliver_only and receipt and receipt.store != welcome.store:
            raise OtherRun(f"{self._spool.folder} belongs to another run than the learner's.")
        if receipt is None or self._accept_store:
            return
        if receipt.store != welcome.store and (not self._unbound or welcome.copy == LOST_ID):
            problem = "has another run than the one that this actor was feeding"
        elif receipt.store == welcome.store and welcome.records < receipt.records:
            problem = f"has lost {receipt.records - welcome.records} records that it once acknowledged"
        else:
            return
        raise UserError(
            f"the learner at {self._address} {problem}. Unsent steps are safe in "
            f"{self._spool.folder}. Start the learner on its earlier run, or pass --accept-store to go on."
        )

    def _fate_of_kept(self, welcome: wire.Welcome) -> Literal["stay", "send", "drop"]:
        """Delivered records go again to a store that may have lost them, and never to another run."""
        if (receipt := self._spool.receipt) is None:
            return "stay"
        if receipt.store != welcome.store:
            return "send" if welcome.copy == LOST_ID and self._accept_store else "drop"
        return "send" if welcome.copy != receipt.copy or welcome.records < receipt.records else "stay"

    def _pause(self, seconds: float) -> None:
        self._wake.wait(seconds)
        self._wake.clear()
