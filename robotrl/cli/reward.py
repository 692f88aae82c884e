import argparse
import re
from functools import partial
from pathlib import Path
from typing import Any

from robotrl.cli.options import positive, whole
from robotrl.cli.reward_reports import describe_classifier, describe_reward
from robotrl.core.errors import UserError
from robotrl.core.logging import count

LABELS = ("last-step", "classifier", "closeness")
WAYS = ("progress", "examples", "preferences", "description")
DEFAULT_MODEL = "google/siglip-base-patch16-224"
# The flags that only some commands take.
_FITTING = ("out", "weights", "inputs")
_TAKEN = {
    "check": (),
    "label": ("by", "classifier", "demos", "name"),
    "classifier": ("by", *_FITTING),
    "progress": ("by", "size", *_FITTING),
    "examples": ("by", *_FITTING),
    "preferences": ("by", "pairs", "scripted", "port", *_FITTING),
    "description": ("by", "pairs", "description", "model", "server", *_FITTING),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=["train", "check", "label"], help="fit a reward, test one, or give episodes rewards"
    )
    parser.add_argument(
        "folders",
        nargs="+",
        metavar="DIR",
        help="recordings, runs, pictures or videos; for check, the reward first",
    )
    parser.add_argument(
        "--by",
        choices=[*LABELS, *WAYS],
        metavar="WAY",
        help=f"for train: classifier (the default), {', '.join(WAYS)}. For label: {', '.join(LABELS)}",
    )
    parser.add_argument(
        "--out", metavar="DIR", help="for train: then use it with reward_model= or classifier="
    )
    parser.add_argument(
        "--encoder", choices=["small", "resnet18"], default="small", help="default %(default)s"
    )
    parser.add_argument("--weights", metavar="DIR", help="resnet18's, in place of those on Hugging Face")
    parser.add_argument(
        "--inputs", metavar="KEY,KEY", help="such as wrist,side; default all that the policy sees"
    )
    parser.add_argument(
        "--size", type=_size, metavar="HxW", help="the camera's, for videos alone; default 64x64"
    )
    parser.add_argument("--updates", type=positive, default=600, metavar="N", help="default %(default)s")
    parser.add_argument("--seed", type=whole, default=0, metavar="S", help="picks the split; default 0")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    asking = parser.add_argument_group("preferences and description")
    asking.add_argument("--pairs", type=positive, metavar="N", help="to ask about in all; default 100")
    asking.add_argument(
        "--scripted",
        action="store_const",
        const=True,
        help="answer by the task's reward, 10%% of them wrongly",
    )
    asking.add_argument("--port", type=_port, metavar="N", help="of the page that asks; default any")
    asking.add_argument("--description", metavar="TEXT", help="of the task when it is done")
    asking.add_argument(
        "--model", help=f"a Hugging Face id, a folder, or a server's name for it; default {DEFAULT_MODEL}"
    )
    asking.add_argument("--server", metavar="URL", help="OpenAI-compatible; it is sent your pictures")
    label = parser.add_argument_group("label")
    label.add_argument("--classifier", metavar="DIR", help="the --out of `reward train`")
    label.add_argument("--demos", metavar="DIR", help="the few demonstrations that closeness compares with")
    label.add_argument("--name", help="of the layer, for demos_reward=NAME; default that of --by")
    parser.epilog = "example: robotrl reward train demos/peg demos/peg-misses --out rewards/peg"


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{2,3})[x,]([0-9]{2,3})", text)):
        raise argparse.ArgumentTypeError(f"needs a height and a width below 1000, as in 64x64, not {text!r}")
    return int(match[1]), int(match[2])


def _port(text: str) -> int:
    if (port := positive(text)) > 65_535:
        raise argparse.ArgumentTypeError(f"needs a port up to 65535, not {port}")
    return port


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    action, by = arguments.action, arguments.by
    known = {"train": ("classifier", *WAYS), "label": LABELS}.get(action, (by,))
    if by and by not in known:
        raise UserError(f"`reward {action}` takes no --by {by}. Choose from {', '.join(known)}.")
    kind = by or "classifier" if action == "train" else action
    for flag in sorted({flag for flags in _TAKEN.values() for flag in flags} - set(_TAKEN[kind])):
        if getattr(arguments, flag) is not None:
            words = f"train --by {kind}" if action == "train" else action
            raise UserError(f"`reward {words}` takes no --{flag}. See `robotrl reward --help`.")
    if action != "train":
        return _label(arguments) if action == "label" else _check(arguments)
    if not arguments.out:
        raise UserError("`reward train` writes a folder. Name it with --out.")
    from robotrl.learning.devices import choose_device
    from robotrl.nn.encoders.resnet import DEFAULT_WEIGHTS
    from robotrl.nn.encoders.vision import EncoderArchitecture

    shared: dict[str, Any] = {
        "out": Path(arguments.out).expanduser(),
        "vision": EncoderArchitecture(encoder="resnet18" if arguments.weights else arguments.encoder),
        "weights": arguments.weights or DEFAULT_WEIGHTS,
        "inputs": (arguments.inputs or "").strip("[]").replace(",", " ").split() or None,
        "updates": arguments.updates,
        "seed": arguments.seed,
        "device": choose_device(arguments.device),
    }
    if kind == "classifier":
        from robotrl.rewards.training import train_classifier

        report, describe = train_classifier(arguments.folders, **shared), describe_classifier
    else:
        report, describe = _train(arguments, shared), describe_reward
    if not arguments.json:
        print(describe(report))
    return report


def _train(arguments: argparse.Namespace, shared: dict[str, Any]) -> dict[str, Any]:
    from robotrl.rewards.model import Asking
    from robotrl.workflows.reward_training import Request, train_reward

    asking = Asking("scripted" if arguments.scripted else "human") if arguments.by == "preferences" else None
    if arguments.by == "description":
        if not (description := (arguments.description or "").strip()):
            raise UserError(
                '--by description needs the goal in words, as in --description "the cube is lifted".'
            )
        if arguments.server and not arguments.model:
            raise UserError("--server needs the name that it has for its model. Add --model NAME.")
        model = arguments.model or DEFAULT_MODEL
        if not arguments.server and (folder := Path(model).expanduser()).is_dir():
            model = str(folder.resolve())
        asking = Asking("model", description, model, arguments.server)
    size, pairs = arguments.size or (64, 64), arguments.pairs or 100
    return train_reward(
        Request(
            arguments.by,
            arguments.folders,
            size=size,
            asking=asking,
            pairs=pairs,
            console_port=arguments.port,
            **shared,
        )
    )


def _check(arguments: argparse.Namespace) -> dict[str, Any]:
    if len(arguments.folders) < 2:
        raise UserError("`reward check` takes a reward, and then recordings or runs. Add those.")
    from robotrl.workflows.reward_training import check_stored_reward

    report = check_stored_reward(Path(arguments.folders[0]).expanduser(), arguments.folders[1:])
    if not arguments.json:
        print(describe_reward(report))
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
