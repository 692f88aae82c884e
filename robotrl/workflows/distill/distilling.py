"""`distill`: DAgger. The teacher acts in the first round, and then only labels what the student meets."""

import dataclasses
import math
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from robotrl.acting.recorder import Identity
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import DirectWriter
from robotrl.compile.cpu import torch_threads
from robotrl.config.schema import Config
from robotrl.core.errors import UserError
from robotrl.core.files import lock_folder
from robotrl.core.logging import log
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.policies.folder import StoredPolicy, pack_policy, read_policy
from robotrl.policies.mlp import MlpPolicy
from robotrl.storage.store import EpisodeStore
from robotrl.workflows import evaluate as evaluation
from robotrl.workflows.acting import make_actor
from robotrl.workflows.distill.dagger import DaggerPolicy
from robotrl.workflows.distill.student import Budget, fit, largest_student
from robotrl.workflows.env_bundle import EnvBundle, open_envs, without_base
from robotrl.workflows.planning import prepare_to_act

ROUNDS = 10
MAX_LABELS, MAX_PICTURE_BYTES = 1_000_000, 4 << 30
# After each round: this many for each label so far, up to the limit.
UPDATES_PER_LABEL, MOST_UPDATES = 0.5, 3000
MOST_UPDATES_WITH_CAMERAS = 800


def distill(
    teacher: StoredPolicy, config: Config, out: Path, budget: Budget, labels: int, episodes: int, stop: Stop
) -> dict[str, Any]:
    if labels > MAX_LABELS:
        raise UserError(f"--labels is at most {MAX_LABELS:,}, as they are all kept in memory.")
    seed = config.options.seed
    with ExitStack() as stack:
        stack.enter_context(lock_folder(out, "pass another --out"))
        if any(path.name != ".lock" for path in out.iterdir()):
            raise UserError(f"{out} is not empty. Give --out a new folder for the student.")
        stack.enter_context(torch_threads(config.options.threads))
        bundle = dataclasses.replace(stack.enter_context(open_envs(config)), operator=None)
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(seed)
        # The student replaces the teacher and its base together.
        alone = without_base(bundle)
        student, needed = largest_student(alone.env.spec, teacher.policy, budget)
        if needed.picture_bytes * labels > MAX_PICTURE_BYTES:
            most = MAX_PICTURE_BYTES // needed.picture_bytes
            raise UserError(
                f"the pictures of {labels:,} labels would not fit in memory. Use --labels {most}."
            )
        log.info(f"the student has hidden layers {list(student.architecture.hidden)}")
        prepare_to_act(
            teacher.policy, config.options, bundle, labels + episodes * (bundle.env.spec.horizon or 1)
        )
        log.info("evaluating the teacher")
        results = {"teacher": evaluation.evaluate(teacher, bundle, episodes, seed, stop)}
        if not stop.is_set():
            store = stack.enter_context(
                EpisodeStore.for_writing(out, bundle.env.spec, bundle.origin, durable=False)
            )
            labelled = _teach(teacher, student, bundle, store, labels, episodes, seed, stop)
        if not stop.is_set():
            log.info("evaluating the best student")
            results["student"] = evaluation.evaluate(read_policy(out), alone, episodes, seed, stop)
    if stop.is_set():
        if (out / "policy").exists():
            log.info(f"{out} holds the best student so far")
        raise KeyboardInterrupt
    ours, theirs = (results[name]["return_mean"] for name in ("student", "teacher"))
    return {
        "run": str(out),
        "hidden": list(student.architecture.hidden),
        "precision": budget.precision,
        "flash_bytes": needed.flash_bytes,
        "ram_bytes": needed.ram_bytes,
        "labels": labelled,
        **results,
        # A share means nothing for a task whose returns are costs.
        "return_kept": ours / theirs if theirs > 0 else None,
    }


def describe(result: dict[str, Any]) -> str:
    kept = "" if result["return_kept"] is None else f", and keeps {result['return_kept']:.1%} of the return"
    return (
        f"teacher, {evaluation.describe(result['teacher'])}\n"
        f"student, {evaluation.describe(result['student'])}\n"
        f"wrote {result['run']}: with `robotrl export --precision {result['precision']}` it needs at most "
        f"{result['flash_bytes']:,} bytes of flash{kept}"
    )


def _teach(
    teacher: StoredPolicy,
    student: MlpPolicy,
    bundle: EnvBundle,
    store: EpisodeStore,
    labels: int,
    episodes: int,
    seed: int,
    stop: Stop,
) -> int:
    """Keeps the best student so far beside the store. Returns the number of labels."""
    dagger, agent = DaggerPolicy(teacher.policy, student), f"distilled {teacher.description.agent}"
    # The student of a real robot's policy keeps that robot's limits and its success classifier.
    trained_on = teacher.description.origin
    origin = trained_on if "limits" in (trained_on.get("robot") or {}) else bundle.origin
    origin = {key: value for key, value in origin.items() if key != "base"}
    updates, best, seen = 0, -math.inf, 0
    line = ProgressLine(lambda: f"labelled {len(dagger.labels)}/{labels} steps", total=labels)
    actor = make_actor(
        bundle,
        lambda: (dagger, updates),
        DirectWriter(store.append),
        Seeds(seed, "distill"),
        identity=lambda: Identity(policy=teacher.description.agent if dagger.teacher_acts else agent),
        stop=stop,
        after_step=lambda: line.refresh(len(dagger.labels)),
    )
    while seen < labels:
        # Whole episodes, or the student would never see how one ends.
        while len(dagger.labels) < min(seen + labels / ROUNDS, labels) and actor.episode():
            pass
        if stop.is_set():
            break
        inputs = np.array(dagger.inputs)
        student.normaliser.observe(inputs[seen:, : student.observation_size])
        seen, dagger.teacher_acts = len(inputs), False
        count = min(
            math.ceil(UPDATES_PER_LABEL * seen),
            MOST_UPDATES_WITH_CAMERAS if dagger.pictures else MOST_UPDATES,
        )
        fit(student, inputs, dagger.pictures, np.array(dagger.labels), count)
        updates += count
        if (score := _mean_return(student, without_base(bundle), episodes, seed, stop)) is None:
            break
        log.info(f"{seen} labels: the student's return is {score:.2f}")
        if score >= best:
            best = score
            pack_policy(student, agent, origin, updates).write(store.folder / "policy")
    return seen


def _mean_return(student: MlpPolicy, bundle: EnvBundle, episodes: int, seed: int, stop: Stop) -> float | None:
    """On starts of its own, so that picking the best does not bias the final comparison."""
    actor = make_actor(
        bundle, lambda: (student, 0), None, Seeds(seed, "distill validation"), explore=False, stop=stop
    )
    outcomes = [actor.episode() for _ in range(episodes)]
    return None if stop.is_set() else fmean(outcome.total_reward for outcome in outcomes if outcome)
