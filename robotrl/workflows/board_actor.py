"""`actor --robot serial`: a board's steps go to the spool and on to a learner, and weights go back to it."""

import math
import time
from contextlib import ExitStack, closing
from typing import Any

from robotrl.boards.board import Board
from robotrl.boards.description import Description
from robotrl.boards.line import Line
from robotrl.boards.settings import SerialSettings
from robotrl.boards.steps import events_in
from robotrl.boards.weights import packed_for
from robotrl.config.schema import AloneSettings, Config
from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.core.logging import Reminder, log
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.core.specs import TaskSpec
from robotrl.link.address import Address
from robotrl.storage.progress_text import progress_text
from robotrl.storage.records import seal
from robotrl.storage.spool import Spool
from robotrl.workflows.spools import open_spool
from robotrl.workflows.uplink import MAX_LEAD, Source, Uplink

_POLL_S = 0.005
# After this long with no answer, the board counts as absent.
_SILENT_S = 2.0


def act_through_board(
    config: Config,
    address: Address,
    folder: str | None,
    stop: Stop,
    *,
    accept_store: bool,
    enable_motion: bool,
) -> dict[str, Any]:
    options, settings = config.options, config.robot_settings()
    if (
        config.name("teleop")
        or options.serves_console
        or options.classifier
        or options.base
        or options.envs > 1
    ):
        raise UserError(
            "a serial board acts and judges by itself, so it takes no teleop, console, classifier, base or "
            "envs. Leave those out."
        )
    if options.alone != AloneSettings() or options.resets != "task":
        raise UserError(
            "a serial board resets and stops by itself, so it takes no alone or resets. Use steps=N."
        )
    if not enable_motion:
        raise UserError("the board starts disarmed. Pass --enable-motion once its workspace is clear.")
    with ExitStack() as stack:
        line = stack.enter_context(closing(Line(settings)))
        board, reminder = Board(line), Reminder()
        while not board.introduce():
            reminder.update(_absent(line))
            if stop.is_set():
                return {"steps": 0, "unsent_steps": 0}
        assert board.description
        spec, origin = _task(config, board.description)
        real = not board.description.simulated
        source = Source(spec, origin, real, 1, lambda policy: None, board.description.weights)
        spool = open_spool(
            folder, source, address, stop, limit_gb=options.spool_gb, accept_store=accept_store
        )
        stack.callback(spool.close)
        log.info(f"the board runs {spec.name}. Spooling to {spool.folder}")
        uplink = stack.enter_context(
            closing(Uplink(address, spool, source, options, stop, accept_store=accept_store))
        )
        stack.callback(board.halt)
        progress = _relay(board, line, settings, spec, spool, uplink, options.steps, stop)
        uplink.finish(stop, progress)
        counts = {"weight_transfers": board.transfers, "damaged_frames": line.damaged}
        return {"steps": uplink.stats.env_steps, "unsent_steps": spool.pending_steps, **counts}


def _absent(line: Line) -> str:
    return f"waiting for a board on {line.name}. Check its firmware, and that robot.baud is the same as there"


def _task(config: Config, board: Description) -> tuple[TaskSpec, dict[str, Any]]:
    """A task that is named must be the board's own. Its simulator can then judge and pretrain the policy."""
    if "task" not in config.given:
        return board.spec, {"task": None, **config.resolved("robot")}
    with closing(config.task_settings().build(registry.load("robot", "sim")())) as env:
        board.require_fit(env.spec)
        return env.spec, config.origin()


def _relay(
    board: Board, line: Line, settings: SerialSettings, spec: TaskSpec, spool: Spool, uplink: Uplink,
    steps: int | None, stop: Stop,
) -> ProgressLine:  # fmt: skip
    """Until the board is at rest. A step is acknowledged only once the spool has it."""
    assert board.description
    description, stats, reminder, offered = board.description, uplink.stats, Reminder(), None
    lease = (
        MAX_LEAD if description.simulated else math.ceil(settings.silence_s * (description.spec.rate_hz or 0))
    )

    def text() -> str:
        return progress_text(stats, steps, *uplink.link(), uplink.mirror.figures())

    progress = ProgressLine(text, total=steps)
    while True:
        began, left = (
            time.monotonic(),
            lease if steps is None else -((stats.env_steps - steps) // spec.action_repeat),
        )
        over, silent = stop.is_set() or uplink.finished() or left <= 0, began - board.heard_at > _SILENT_S
        if over and (board.at_rest or silent):
            return progress
        if uplink.weights.ready and board.wants_weights:
            policy, version = uplink.weights.current()
            if offered != (offered := (id(policy), version)):
                board.offer(packed_for(description, policy, version))
        obstacle = (
            _absent(line)
            if silent
            else uplink.blocked() or (None if board.has_weights else "sending the first weights")
        )
        reminder.update(obstacle)
        # A robot's lease is a time. A simulated one's is a lead, which the steps on their way use up.
        allowed = min(
            lease - board.waiting_steps * description.simulated,
            left - board.waiting_steps * (steps is not None),
        )
        records = board.exchange(0 if over or obstacle else max(allowed, 0))
        events = [
            e
            for record in records
            for e in events_in(record, board.session, spec, spool.id, uplink.weights.agent)
        ]
        # An actor that was killed may have spooled steps that it never acknowledged.
        if events := [event for event in events if not spool.holds(event[:2])]:
            uplink.commit([seal(*event) for event in events])
            for episode, _, event in events:
                stats.add(episode, event)
            progress.refresh(stats.env_steps)
        board.acknowledge()
        if board.wants_weights:
            stop.wait(began + _POLL_S - time.monotonic())
