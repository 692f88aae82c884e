import argparse
import math
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robotrl.cli.options import refuse_words, robot_config
from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.signals import stop_on_signals
from robotrl.link.address import Address
from robotrl_hardware.doctor.report import Report

if TYPE_CHECKING:
    from robotrl.config.schema import Config

DEFAULT_RATE_HZ = 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--robot", metavar="NAME", help="sim (the default), franka, so101, ros2, or your own")
    parser.add_argument(
        "--teleop", metavar="NAME", help="a device to try: spacemouse, gamepad, keyboard or leader"
    )
    parser.add_argument(
        "--wait", type=_above_zero, default=10.0, metavar="SECONDS", help="for each axis; default %(default)g"
    )
    parser.add_argument("--policy", metavar="RUN", help="the policy to time; default an untrained one")
    parser.add_argument(
        "--learner",
        nargs="?",
        const="",
        metavar="HOST:PORT",
        help="a learner to reach; with no address, try training on this host, for about five minutes",
    )
    parser.add_argument(
        "--rate",
        type=_above_zero,
        metavar="HZ",
        help=f"the control rate, for --learner with no address; default {DEFAULT_RATE_HZ:g}",
    )
    parser.add_argument("--spool", default="spools", metavar="DIR", help="the actor's; default %(default)s")
    parser.epilog = (
        "examples: robotrl doctor --robot franka robot.host=172.16.0.2 --teleop spacemouse; "
        "robotrl doctor --learner agent=tdmpc2 --rate 30"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    report = Report(log.info if arguments.json else partial(print, flush=True))
    with stop_on_signals() as stop, stop.at_once():
        refuse_words(arguments, ("steps", "seed"), "Leave it out.")
        if arguments.learner == "" or "=" in (arguments.learner or ""):
            return _prove_learner(report, arguments)
        if arguments.rate:
            raise UserError("--rate is for --learner with no address. For a robot, give task.rate_hz=N.")
        if arguments.learner in registry.names("agent"):
            raise UserError(
                f"{arguments.learner} is an agent. Write agent={arguments.learner}, or give HOST:PORT."
            )
        learner = None if arguments.learner is None else Address.parse(arguments.learner)
        _examine(report, _config(arguments), learner, arguments)
    failed = report.count("failed")
    report.show(f"{report.count('ok')} ok, {failed} failed, {report.count('not checked')} not checked")
    return {"ok": not failed, "checks": [asdict(finding) for finding in report.findings]}


def _prove_learner(report: Report, arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.config.compose import compose
    from robotrl_hardware.doctor.learner import FAMILIES, check_learner

    for flag in ("robot", "teleop", "policy"):
        if vars(arguments)[flag]:
            raise UserError(
                f"--learner with no address checks no robot. Leave --{flag} out, or give HOST:PORT."
            )
    # A setting that follows the flag was taken for its address.
    words = [*filter(None, [arguments.learner]), *arguments.overrides]
    given = compose(words, arguments.config)
    families = [
        compose([f"agent={name}", *words], arguments.config)
        for name in FAMILIES * ("agent" not in given.given)
    ]
    return check_learner(report, families or [given], arguments.rate or DEFAULT_RATE_HZ)


def _examine(
    report: Report, config: "Config", learner: Address | None, arguments: argparse.Namespace
) -> None:
    task, robot, teleop = config.task_settings(), config.robot_settings(), config.teleop_settings()

    from robotrl_hardware.doctor import device, host, link, servos
    from robotrl_hardware.doctor.robot import check_real_robot, check_simulation
    from robotrl_hardware.so101.leader import LeaderSettings
    from robotrl_hardware.so101.settings import So101Settings

    report.check("real-time kernel", host.check_kernel, robot)
    report.check("real-time priority", host.check_priority, robot)
    report.check("memory", host.check_memory)
    port = None
    if isinstance(robot, So101Settings):
        robot = servos.check_arm(report, robot, arguments.wait)
        port = robot.port
    spec = (check_simulation if robot.simulated else check_real_robot)(report, task, robot)
    if isinstance(teleop, LeaderSettings):
        servos.check_arm(report, teleop, arguments.wait, taken=port)
    else:
        device.check_device(report, config.name("teleop"), teleop, arguments.wait)
    with report.catching("policy latency"):
        from robotrl_hardware.doctor.latency import check_latency

        report.check("policy latency", check_latency, config, spec, arguments.policy)
    report.check("keys", link.check_keys, learner)
    report.check("link", link.check_link, learner)
    report.check("disk", host.check_disk, Path(arguments.spool).expanduser(), spec)


def _config(arguments: argparse.Namespace) -> "Config":
    """With no task named: the policy's own, as `run` takes it, or else the one that `actor` takes."""
    task = None
    if arguments.policy:
        from robotrl.policies.folder import find_policy, read_description

        with suppress(UserError):  # the policy's own check reports it
            task = read_description(find_policy(arguments.policy)).origin.get("task")
    return robot_config(arguments, base={"task": task} if task else None, calibrated_task=not task)


def _above_zero(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"needs a number above 0, not {text!r}")
