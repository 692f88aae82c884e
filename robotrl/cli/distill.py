import argparse
from pathlib import Path
from typing import Any

from robotrl.cli.export import PRECISIONS, byte_size
from robotrl.cli.options import positive, refuse_words, robot_config
from robotrl.config.origin import trained_with
from robotrl.core.errors import UserError
from robotrl.core.signals import stop_on_signals

DEFAULT_LABELS = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="RUN", help="the teacher: a run, or a policy folder")
    parser.add_argument("--out", metavar="DIR", help="a new folder for the student; default RUN/student")
    parser.add_argument(
        "--flash", type=byte_size, metavar="SIZE", help="for its header; default 16KB, or 512KB with cameras"
    )
    parser.add_argument("--ram", type=byte_size, metavar="SIZE", help="for its header; default any")
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="float32", help="of that header; default %(default)s"
    )
    parser.add_argument(
        "--labels",
        type=positive,
        default=DEFAULT_LABELS,
        metavar="N",
        help="about how many steps the teacher labels; default %(default)s",
    )
    parser.add_argument(
        "--episodes",
        type=positive,
        default=10,
        metavar="N",
        help="to compare the two on; default %(default)s",
    )
    parser.add_argument("--seed", metavar="S", help="default 0")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    refuse_words(arguments, ("steps",), "Use --labels.")
    refuse_words(arguments, ("teleop",), "The teacher is the only operator.")
    with stop_on_signals() as stop:
        from robotrl.policies.folder import read_policy
        from robotrl.workflows.distill.distilling import describe, distill
        from robotrl.workflows.distill.student import Budget

        teacher = read_policy(arguments.policy)
        base = trained_with(teacher.description.origin)
        config = robot_config(arguments, base=base)
        if "task" not in base and "task" not in config.given:
            raise UserError(
                f"{arguments.policy} was trained on an env made in Python, which this command cannot make "
                "again. Name it with task=gym task.id=module:Id."
            )
        if not config.robot_settings().simulated:
            raise UserError(
                "distill lets an unfinished student act, so it runs only in simulation. Use robot=sim."
            )
        out = Path(arguments.out or Path(arguments.policy) / "student").expanduser()
        budget = Budget(
            arguments.flash or (512 if teacher.policy.spec.cameras else 16) << 10,
            arguments.ram,
            arguments.precision,
        )
        result = distill(teacher, config, out, budget, arguments.labels, arguments.episodes, stop)
    if not arguments.json:
        print(describe(result))
    return result
