"""`reward train`: from folders of episodes to a classifier and its report."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from robotrl.core.errors import UserError
from robotrl.core.files import lock_folder, write_atomically
from robotrl.core.logging import log
from robotrl.core.stats import wilson_interval
from robotrl.nn.encoders.vision import EncoderArchitecture
from robotrl.rewards.classifier import FILE_NAME, Classifier, read_classifier
from robotrl.rewards.examples import gather, split
from robotrl.rewards.fitting import choose_rule, errors, fit, probabilities
from robotrl.rewards.mistakes import draw_mistakes, worst_mistakes
from robotrl.rewards.network import chosen_inputs
from robotrl.storage.store import EpisodeStore

_REPORT, _PICTURE = "report.json", "mistakes.png"


class _EarlierReport(msgspec.Struct):
    """The fields by which this command knows its own report."""

    consecutive_frames: int
    picture: str | None


def train_classifier(
    folders: list[str],
    out: Path,
    *,
    vision: EncoderArchitecture,
    weights: str,
    inputs: list[str] | None,
    updates: int,
    seed: int,
    device: torch.device,
) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    with ExitStack() as stack:
        stack.enter_context(lock_folder(out, "pass another --out"))
        _refuse_other_files(out)
        # A store that was named twice, or copied, would put one episode on both sides of the split.
        stores = list({s.id: s for s in (stack.enter_context(EpisodeStore(f)) for f in folders)}.values())
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            classifier = Classifier(chosen_inputs(stores[0].spec, inputs), vision)
        for store in stores:
            if misfit := classifier.misfit(store.spec):
                raise UserError(
                    f"{store.folder} holds another task than {stores[0].folder}: {misfit}. Leave it out."
                )
        if classifier.vision and classifier.vision.trunk:
            classifier.vision.trunk.load(weights, "--weights")
        examples = gather(stores, classifier)
        fitting, tuning, held_out = split(examples, rng)
        if all(example.succeeds for example in examples):
            log.warning(
                "warning: no episode fails. A policy will find failures that pass for success. Record some."
            )
        fit(classifier.to(device), fitting, updates, rng)
        tuned, tested = ([(e, probabilities(classifier, e)) for e in part] for part in (tuning, held_out))
        rule = classifier.rule = choose_rule(tuned)
        (false, missed), mistakes = errors(rule, tested), worst_mistakes(tuned + tested)
        report = {
            "classifier": str(out),
            "threshold": rule.threshold,
            "consecutive_frames": rule.run,
            "fitted_episodes": len(fitting),
            "tuning_episodes": len(tuning),
            "held_out_episodes": len(held_out),
            "held_out_successes": sum(example.succeeds for example in held_out),
            "false_successes": false,
            "false_successes_per_episode": false / len(held_out),
            "false_success_interval": list(wilson_interval(false, len(held_out))),
            "missed_successes": missed,
            "worst_frames": [mistake.values() for mistake in mistakes],
            "picture": str(out / _PICTURE) if classifier.spec.cameras else None,
        }
        (out / _PICTURE).unlink(missing_ok=True)
        classifier.write(out)
        write_atomically(out / _REPORT, json.dumps(report, indent=2).encode() + b"\n")
        if report["picture"]:
            draw_mistakes(mistakes, rule.threshold, out / _PICTURE)
        return report


def _refuse_other_files(out: Path) -> None:
    """Only what an earlier `reward train` wrote may be replaced."""
    own: set[str] = set()
    with suppress(OSError, msgspec.DecodeError):
        report = msgspec.json.decode((out / _REPORT).read_bytes(), type=_EarlierReport)
        own = {FILE_NAME, _REPORT, _PICTURE} if report.picture else {FILE_NAME, _REPORT}
    with suppress(UserError):
        if FILE_NAME not in own:
            read_classifier(out)
            own.add(FILE_NAME)
    for name in (FILE_NAME, _REPORT, _PICTURE):
        if name not in own and (out / name).exists():
            raise UserError(f"{out / name} is not from `reward train`. Move it, or pass another --out.")
