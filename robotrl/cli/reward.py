import argparse
from functools import partial
from pathlib import Path
from typing import Any

from robotrl.cli.options import positive, whole
from robotrl.core.errors import UserError
from robotrl.core.logging import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=["train", "label"], help="fit a classifier, or give episodes rewards"
    )
    parser.add_argument(
        "folders", nargs="+", metavar="DIR", help="recordings and runs, with failures among them"
    )
    parser.add_argument("--out", metavar="DIR", help="for train: then use it with classifier=DIR")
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
    label = parser.add_argument_group("label")
    label.add_argument("--by", choices=["last-step", "classifier", "closeness"], help="default last-step")
    label.add_argument("--classifier", metavar="DIR", help="the --out of `reward train`")
    label.add_argument("--demos", metavar="DIR", help="the few demonstrations that closeness compares with")
    label.add_argument("--name", help="of the layer, for demos_reward=NAME; default that of --by")
    parser.epilog = "example: robotrl reward train demos/peg demos/peg-misses --out rewards/peg"


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    others = (
        ("by", "classifier", "demos", "name") if arguments.action == "train" else ("out", "weights", "inputs")
    )
    for flag in others:
        if getattr(arguments, flag) is not None:
            raise UserError(f"`reward {arguments.action}` takes no --{flag}. See `robotrl reward --help`.")
    if arguments.action == "label":
        return _label(arguments)
    if not arguments.out:
        raise UserError("`reward train` writes a classifier. Name its folder with --out.")
    from robotrl.learning.devices import choose_device
    from robotrl.nn.encoders.resnet import DEFAULT_WEIGHTS
    from robotrl.nn.encoders.vision import EncoderArchitecture
    from robotrl.rewards.training import train_classifier

    keys = (arguments.inputs or "").strip("[]").replace(",", " ").split()
    report = train_classifier(
        arguments.folders,
        Path(arguments.out).expanduser(),
        vision=EncoderArchitecture(encoder="resnet18" if arguments.weights else arguments.encoder),
        weights=arguments.weights or DEFAULT_WEIGHTS,
        inputs=keys or None,
        updates=arguments.updates,
        seed=arguments.seed,
        device=choose_device(arguments.device),
    )
    if not arguments.json:
        print(_describe(report))
    return report


def _label(arguments: argparse.Namespace) -> dict[str, Any]:
    from robotrl.rewards import labelling

    given = [
        by for by, source in (("classifier", arguments.classifier), ("closeness", arguments.demos)) if source
    ]
    by = arguments.by or next(iter(given), "last-step")
    if len(arguments.folders) > 1:
        raise UserError(
            "`reward label` takes one folder. Label each, or join them with `robotrl data merge`."
        )
    if given != [by] * (by != "last-step"):
        raise UserError(
            "--by classifier needs --classifier DIR, --by closeness needs --demos DIR, and --by last-step "
            "takes neither."
        )
    makers: dict[str, Any] = {
        "last-step": lambda spec: labelling.last_step,
        "classifier": partial(labelling.by_classifier, arguments.classifier),
        "closeness": partial(labelling.by_closeness, arguments.demos),
    }
    result = labelling.label_store(arguments.folders[0], arguments.name or by, makers[by])
    if not arguments.json:
        text = "returns from {return_min:.3g} to {return_max:.3g}. Train on them with demos_reward={layer}"
        print(f"{count(result['episodes'], 'episode')}, with {text.format(**result)}")
    return result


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
