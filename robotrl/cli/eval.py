import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robotrl.cli.export import TARGETS
from robotrl.cli.options import add_console_flag, add_robot_flags, positive, refuse_words, robot_config
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.signals import stop_on_signals

if TYPE_CHECKING:
    from robotrl.config.schema import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser, episodes=20)
    parser.add_argument("--out", metavar="DIR", help="store the episodes, so that the same command resumes")
    parser.add_argument("--confirm", action="store_true", help="the operator says how each episode ended")
    parser.add_argument("--offline", metavar="DATA", help="rank on these stored episodes, with no robot")
    parser.add_argument("--reward", metavar="NAME", help="with --offline: a layer of `robotrl reward label`")
    parser.add_argument(
        "--updates", type=positive, metavar="N", help="with --offline: of each fit; default 3000"
    )
    parser.epilog = "Name several runs to compare them on the same starts: robotrl eval runs/a runs/b"


def add_policy_arguments(parser: argparse.ArgumentParser, episodes: int | None) -> None:
    parser.add_argument(
        "policy", nargs="?", metavar="RUN", help="a run or a policy folder; leave it out for base= alone"
    )
    parser.add_argument(
        "--episodes", type=positive, default=episodes, metavar="N", help=f"default {episodes or 'no limit'}"
    )
    parser.add_argument("--seed", metavar="S", help="picks the starts; default 0")
    parser.add_argument("--video", metavar="FILE", help="save the first episodes as .mp4, .webm or .avi")
    parser.add_argument("--plot", metavar="FILE", help="draw the first episodes as .png, .svg or .pdf")
    parser.add_argument("--header", metavar="FILE", help="act with this exported C header, compiled")
    parser.add_argument("--target", choices=TARGETS, help="run the header in QEMU, not on this host")
    add_robot_flags(parser)
    add_console_flag(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    find_policy_word(arguments)
    others = list(filter(_names_policy, arguments.overrides))
    arguments.overrides = [word for word in arguments.overrides if word not in others]
    refuse_words(arguments, ("steps",), "Use --episodes.")
    if not arguments.policy and (arguments.offline or arguments.out or arguments.confirm):
        raise UserError(
            "--offline, --out and --confirm are for runs, and not for a base alone. Leave that out."
        )
    if arguments.offline:
        return _rank(arguments, [arguments.policy, *others])
    if arguments.reward or arguments.updates:
        raise UserError("--reward and --updates are for stored episodes. Add --offline DATA.")
    if others or arguments.out or arguments.confirm:
        result = _compare(arguments, [arguments.policy, *others])
    else:
        result = run_one(arguments, "eval")
    if result["episodes"] < arguments.episodes:
        noun = "starts" if others else "episodes"
        log.warning(f"warning: stopped after {result['episodes']} of {arguments.episodes} {noun}")
        if "out" in result:
            log.info(f"The same command resumes {result['out']}.")
        return {**result, "ok": False}
    return result


def _names_policy(word: str) -> bool:
    """A sweep's folders have names such as seed=0."""
    return "=" not in word or ("/" in word and Path(word).is_dir())


def find_policy_word(arguments: argparse.Namespace) -> None:
    """argparse takes the first word for the policy, even where that is a setting."""
    first = arguments.policy
    if first and not _names_policy(first) and not Path(first).is_dir():
        words = [first, *arguments.overrides]
        arguments.policy = next(filter(_names_policy, words), None)
        arguments.overrides = [word for word in words if word != arguments.policy]


def _base_config(arguments: argparse.Namespace) -> "Config":
    config = robot_config(arguments)
    if not config.options.base:
        raise UserError("no policy is named. Name a run, or give base=POLICY with task=NAME.")
    if not config.robot_settings().simulated:
        return robot_config(arguments, calibrated_task=True)
    if "task" not in config.given:
        raise UserError("a base alone does not say what its task is. Add task=NAME or experiment=NAME.")
    return config


def run_one(arguments: argparse.Namespace, command: str) -> dict[str, Any]:
    with stop_on_signals() as stop, ExitStack() as stack:
        from robotrl.policies.folder import read_policy
        from robotrl.workflows.evaluate import describe, run_policy
        from robotrl.workflows.judge import config_for

        stored = read_policy(arguments.policy) if arguments.policy else None
        configure = partial(robot_config, arguments)
        config = config_for({arguments.policy: stored}, configure) if stored else _base_config(arguments)
        if goal := vars(arguments).get("goal"):
            if not stored or arguments.header:
                raise UserError("--goal plans in a run's own model. Name that run, and leave --header out.")
            from robotrl.workflows.goals import toward_goal

            stored = toward_goal(stored, goal)
        if arguments.header:
            if not stored:
                raise UserError("--header acts in place of the run that it was exported from. Name that run.")
            from robotrl.export.header_policy import acting_by_header

            stored = stack.enter_context(acting_by_header(stored, arguments.header, arguments.target))
            log.info(f"{arguments.header} acts in place of {arguments.policy}")
        elif arguments.target:
            raise UserError("--target runs an exported header. Name one with --header FILE.")
        flags = {name: vars(arguments)[name] for name in ("video", "plot", "out", "enable_motion")}
        result = run_policy(stored, config, arguments.episodes, stop, command=command, **flags)
    if not arguments.json:
        print(f"{describe(result)}, judged by {result['judge']}")
    return result


def _compare(arguments: argparse.Namespace, names: list[str]) -> dict[str, Any]:
    for flag in ("video", "plot", "header", "target"):
        if vars(arguments)[flag]:
            raise UserError(f"--{flag} is for one policy, with no --out or --confirm. Run that apart.")
    if len(set(names)) < len(names):
        raise UserError("one policy is named twice. Name each once.")
    with stop_on_signals() as stop:
        from robotrl.policies.folder import read_policy
        from robotrl.workflows.compare import compare, describe_comparison
        from robotrl.workflows.judge import config_for

        policies = {name: read_policy(name) for name in names}
        config = config_for(policies, partial(robot_config, arguments))
        flags = {name: vars(arguments)[name] for name in ("out", "confirm", "enable_motion")}
        report = compare(policies, config, arguments.episodes, stop, **flags)
    if not arguments.json:
        print(f"{describe_comparison(report)}\njudged by {report['judge']}")
    if len(names) == 1:
        return {**report["policies"][0], "out": report["out"], "judge": report["judge"]}
    return report


def _rank(arguments: argparse.Namespace, names: list[str]) -> dict[str, Any]:
    for flag in ("video", "plot", "header", "target", "out", "confirm", "robot", "teleop", "console"):
        if vars(arguments)[flag]:
            raise UserError(f"--offline runs no episodes, so it takes no --{flag}. Leave one out.")
    refuse_words(arguments, ("task", "robot", "teleop", "classifier"), "--offline takes the data's task.")
    from robotrl.evaluation.ranking import describe_ranking
    from robotrl.workflows.compare import compare_offline

    options = robot_config(arguments).options
    report = compare_offline(names, options, arguments.offline, arguments.reward, arguments.updates)
    if not arguments.json:
        print(describe_ranking(report))
    return report
