"""Chooses an actor's spool, and first delivers what earlier actors left in the task's other spools."""

import itertools
import re
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from robotrl.core.files import FolderInUse, is_claimed
from robotrl.core.logging import Reminder, count, log
from robotrl.core.signals import Stop
from robotrl.core.specs import TaskSpec
from robotrl.link.address import Address
from robotrl.link.client import Client, OtherRun
from robotrl.storage.database import Damaged
from robotrl.storage.spool import FILE_NAME, Spool, peek
from robotrl.workflows.uplink import Source

_ROOT = Path("spools")
_POLL_S = 0.02


def open_spool(
    folder: str | None,
    source: Source,
    address: Address,
    stop: Stop,
    *,
    limit_gb: float,
    accept_store: bool = False,
) -> Spool:
    """By default, a free spool of the learner's run, or else the task's first free one."""
    spec = source.spec
    claim = partial(Spool, spec=spec, durable=source.real, limit_gb=limit_gb)
    if folder is not None:
        return claim(Path(folder).expanduser())
    free = _free_spools(spec, claim)
    of_this_run = []
    # After --accept-store, a restored run may also need the records that a spool has delivered before.
    if set(free) != {_ROOT / f"{spec.slug}-1"} and (accept_store or any(free.values())):
        for path in free:
            with suppress(FolderInUse), closing(claim(path)) as spool:
                if _deliver(spool, source, address, stop, accept_store):
                    of_this_run.append(path)
    for path in itertools.chain(of_this_run, (_ROOT / f"{spec.slug}-{n}" for n in itertools.count(1))):
        with suppress(FolderInUse):
            return claim(path)
    raise AssertionError


def _free_spools(spec: TaskSpec, claim: Callable[[Path], Spool]) -> dict[Path, bool]:
    """The task's default spools that no actor is using, in order, and whether records wait in each."""
    folders = [path.parent for path in _ROOT.glob(f"{spec.slug}-*/{FILE_NAME}")]
    free = {}
    for folder in sorted(folders, key=lambda path: (len(path.name), path.name)):
        if not re.fullmatch(rf"{spec.slug}-\d+", folder.name) or is_claimed(folder):
            continue
        try:
            task, waiting = peek(folder)
        except Damaged:
            # Opening repairs it, unless another actor has just come to do so.
            with suppress(FolderInUse), closing(claim(folder)) as spool:
                free[folder] = spool.pending > 0
            continue
        if not (difference := task.difference(spec)):
            free[folder] = waiting
        elif waiting:
            log.info(f"steps of another task ({difference}) wait in {folder}, for an actor of that task")
    return free


def _deliver(spool: Spool, source: Source, address: Address, stop: Stop, accept_store: bool) -> bool:
    """False if the spool belongs to another run, or a stop came first."""
    reminder = Reminder()
    client = Client(
        address,
        spool,
        source.spec,
        source.origin,
        lambda _: None,
        accept_store=accept_store,
        deliver_only=True,
    )
    with closing(client):
        while client.news is None or spool.pending:
            try:
                client.check()
            except OtherRun:
                if spool.pending:
                    waiting = count(spool.pending_steps, "step")
                    log.info(f"{spool.folder} holds {waiting} of another run, for the next actor of that run")
                return False
            reminder.update(client.trouble or f"delivering the steps in {spool.folder}")
            if stop.wait(_POLL_S):
                return False
    if spool.delivered_steps:
        log.info(f"delivered {count(spool.delivered_steps, 'step')} from {spool.folder}")
    return True
