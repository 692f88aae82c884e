import argparse
from pathlib import Path
from typing import Any

from robotrl.cli.options import positive, whole
from robotrl.messages import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["train"])
    parser.add_argument(
        "folders", nargs="+", metavar="DIR", help="recordings and runs, with failures among them"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="then use it with classifier=DIR")
    parser.add_argument(
        "--encoder", choices=["small", "resnet18"], default="small", help="default %(default)s"
    )
    parser.add_argument("--weights", metavar="DIR", help="resnet18's, in place of those on Hugging Face")
    parser.add_argument(
        "--inputs", metavar="KEY,KEY", help="such as wrist,side; default all that the policy sees"
    )
    parser.add_argument("--updates", type=positive, default=600, metavar="N", help="default %(default)s")
    parser.add_argument("--seed", type=whole, default=0, metavar="S", help="picks the split; default 0")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.epilog = "example: robotrl reward train demos/peg demos/peg-misses --out rewards/peg"


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.agents.eyes import EyesArchitecture
    from robotrl.agents.resnet import DEFAULT_WEIGHTS
    from robotrl.learning.compute import choose_device
    from robotrl.rewards.training import train_classifier

    keys = (arguments.inputs or "").strip("[]").replace(",", " ").split()
    report = train_classifier(
        arguments.folders,
        Path(arguments.out).expanduser(),
        eyes=EyesArchitecture(encoder="resnet18" if arguments.weights else arguments.encoder),
        weights=arguments.weights or DEFAULT_WEIGHTS,
        inputs=keys or None,
        updates=arguments.updates,
        seed=arguments.seed,
        device=choose_device(arguments.device),
    )
    if not arguments.json:
        print(_describe(report))
    return report


def _describe(report: dict[str, Any]) -> str:
    low, high = report["false_success_interval"]
    interval = f"(95% interval {low:.0%} to {high:.0%})"
    lines = [
        "a success is a probability of {threshold:.0%} or more, in "
        + count(report["consecutive_frames"], "consecutive frame"),
        "episodes: {fitted_episodes} fitted on, {tuning_episodes} tuned on, {held_out_episodes} held out",
        "false successes in held-out episodes: {false_successes} of {held_out_episodes} " + interval,
        "missed successes: {missed_successes} of {held_out_successes}",
        "the frames that it judges worst, outside the fitted episodes:",
    ]
    lines = [line.format(**report) for line in lines]
    for rank, frame in enumerate(report["worst_frames"], 1):
        truth = "a success" if frame["success"] else "no success"
        place = "{folder}, episode {episode}, step {step}".format(**frame)
        lines.append(f"  {rank}. {place}: {truth}, given {frame['probability']:.0%}")
    lines += [f"they are pictured in {report['picture']}"] if report["picture"] else []
    return "\n".join([*lines, f"use it with classifier={report['classifier']}"])
