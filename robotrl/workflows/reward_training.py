"""`reward train --by WAY` and `reward check`: from folders, pictures and answers to a learned reward."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robotrl.acting.console_input import ConsoleInput
from robotrl.compile.cpu import torch_threads
from robotrl.config import named
from robotrl.config.schema import Options
from robotrl.config.stored import is_run
from robotrl.core.errors import UserError
from robotrl.core.files import lock_folder
from robotrl.core.logging import log
from robotrl.core.signals import Stop, stop_on_signals
from robotrl.core.specs import TaskSpec
from robotrl.nn.encoders.vision import EncoderArchitecture
from robotrl.rewards import checking
from robotrl.rewards import model as reward_model
from robotrl.rewards.evidence import Evidence, gather_evidence
from robotrl.rewards.examples import MAX_BYTES
from robotrl.rewards.frames import Archive, Trajectory
from robotrl.rewards.losses import fit_reward
from robotrl.rewards.media import PICTURES, VIDEOS, camera_alone, media_in, read_media
from robotrl.rewards.model import Asking, Note, RewardModel, Way, read_reward
from robotrl.rewards.network import chosen_inputs
from robotrl.rewards.questions import Questions, choose_pairs
from robotrl.rewards.teachers import ModelTeacher, answer_by_script
from robotrl.rewards.vlm_server import server_url
from robotrl.storage.answers import IN_A_RUN, Answer, AnswerLog, Pair, read_answers
from robotrl.storage.inspection import store_stats
from robotrl.storage.run_stats import RunStats
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.console import open_console

# Questions come in rounds, and the reward is fitted between them.
ROUNDS = 5
# With at least twice as many successes and failures, this many of each, or this share, are kept for a check.
HELD_OUT, HELD_OUT_SHARE = 5, 0.3


@dataclass(frozen=True)
class Request:
    by: Way
    sources: list[str]
    out: Path
    vision: EncoderArchitecture
    weights: str
    inputs: list[str] | None
    size: tuple[int, int]
    updates: int
    seed: int
    device: torch.device
    asking: Asking | None
    pairs: int
    console_port: int | None


def train_reward(request: Request) -> dict[str, Any]:
    rng, out, asking = np.random.default_rng(request.seed), request.out, request.asking
    if asking and asking.server:
        server_url(asking.server)
        named.remember("server", asking.server)
    with ExitStack() as stack:
        replaces = _earlier_reward(out, request.by)
        stack.enter_context(lock_folder(out, "pass another --out"))
        paths = [Path(source).expanduser() for source in request.sources]
        media = [[] if EpisodeStore.exists(path) or asking else media_in(path) for path in paths]
        for path, files in zip(paths, media, strict=True):
            if path.exists() and not (files or asking or EpisodeStore.exists(path)):
                raise UserError(
                    f"{path} holds no episodes, and no file of these types: {' '.join(PICTURES + VIDEOS)}."
                )
        archive = _archive([path for path, files in zip(paths, media, strict=True) if not files], stack)
        model = _new_model(request, archive)
        if not model.trunk:  # so small a network only loses by more threads, and badly on a busy machine
            stack.enter_context(torch_threads(1))
        trajectories = _episodes(archive, model) + [
            read_media(f, model.spec) for files in media for f in files
        ]
        fitting, held_out = _split(trajectories, rng)
        own = AnswerLog(out)
        earlier = [answer for path in paths for answer in read_answers(path / IN_A_RUN)]

        def answers() -> list[Answer]:
            return [a for a in (*earlier, *own.answers) if asking and asking.gave(a)]

        def fit() -> Evidence:
            evidence = gather_evidence(model, fitting, answers(), archive, rng, trusts_task=True)
            if len(evidence.preferences) or not asking:
                _require_enough(request.by, evidence)
                fit_reward(model, evidence, request.updates, rng)
            return evidence

        if asking:
            _ask_in_rounds(request, model, fitting, archive, own, answers, fit, rng)
        _require_enough(request.by, evidence := fit())
        model.note.fitted = {t.outcome.episode.hex() for t in fitting if t.outcome}
        model.note.fitted |= {clip.episode for answer in answers() for clip in answer.pair}
        report: dict[str, Any] = {"reward": str(out), "by": request.by, "fitted_on": len(fitting)}
        if asking:
            report |= {
                "labelled_by": asking.labeller,
                "pairs": _count(answers()),
                "usable_pairs": len(evidence.preferences),
            }
        unseen = [t for t in held_out if t.outcome and t.outcome.episode.hex() not in model.note.fitted]
        if min(map(len, checking.judged(unseen))) >= checking.LEAST:
            report |= checking.check_reward(model, unseen, out, keeps_refusal=not replaces)
        if replaces and report.get("ok") is False:
            log.info(f"the earlier reward in {out} stays as it is")
            return report
        for name in () if "ok" in report else (checking.FILE_NAME, checking.PICTURE):
            (out / name).unlink(missing_ok=True)
        evidence.write(out)
        model.write(out)
        if replaces:
            log.info(f"this replaces the earlier reward in {out}")
        return report


def check_stored_reward(folder: Path, sources: Sequence[str]) -> dict[str, Any]:
    model = read_reward(folder)
    with ExitStack() as stack:
        archive = _archive([Path(source).expanduser() for source in sources], stack)
        return checking.check_reward(model, _episodes(archive, model), folder)


def _archive(folders: Sequence[Path], stack: ExitStack) -> Archive:
    return Archive(list({s.id: s for s in (stack.enter_context(EpisodeStore(f)) for f in folders)}.values()))


def _new_model(request: Request, archive: Archive) -> RewardModel:
    stores = archive.stores
    spec = (
        chosen_inputs(stores[0].spec.without_base(), request.inputs)
        if stores
        else camera_alone(request.inputs, request.size)
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(request.seed)
        model = RewardModel(Note(uuid.uuid4().hex, request.by, spec, request.vision, request.asking))
    if model.trunk:
        model.trunk.load(request.weights, "--weights")
    return model.to(request.device)


def _episodes(archive: Archive, model: RewardModel) -> list[Trajectory]:
    for store in archive.stores:
        if misfit := model.misfit(store.spec):
            raise UserError(f"{store.folder} holds another task than the reward's: {misfit}. Leave it out.")
    outcomes = {o.episode: o for store in archive.stores for o in store_stats(store).ended.values()}
    found, room = list[Trajectory](), MAX_BYTES // sum(entry.size for entry in model.spec.observations)
    for outcome in outcomes.values():
        if room <= 0:
            log.info(
                f"using the first {len(found)} of {len(outcomes)} episodes, which fill {MAX_BYTES >> 30} GB"
            )
            break
        if not outcome.discarded and (trajectory := archive.trajectory(outcome, model.spec)):
            found.append(trajectory)
            room -= len(trajectory.frames)
    return found


def _split(
    trajectories: list[Trajectory], rng: np.random.Generator
) -> tuple[list[Trajectory], list[Trajectory]]:
    groups, held_out = checking.judged(trajectories), []
    if min(map(len, groups)) >= 2 * HELD_OUT:
        for group in groups:
            count = max(HELD_OUT, round(HELD_OUT_SHARE * len(group)))
            held_out += [group[index] for index in rng.permutation(len(group))[:count]]
    return [t for t in trajectories if t not in held_out], held_out


def _require_enough(by: Way, evidence: Evidence) -> None:
    if by == "description" and not len(evidence.preferences):
        raise UserError(
            "the model was unsure of every pair, or chose the same position in both orders, so there is "
            "nothing to fit. Try another --model or --description."
        )
    if by in ("preferences", "description"):
        if not (evidence.preferences != 0.5).any():
            raise UserError(
                "no answer prefers one clip to the other, so there is nothing to fit. The answers are kept. "
                "Add episodes that differ more, or ask about more with a higher --pairs."
            )
    elif not len(evidence.shown):
        raise UserError(
            f"--by {by} needs successes, and these hold none. Record some, mark them with `robotrl data "
            f"grant`, or name {'videos' if by == 'progress' else 'pictures'} of the task done."
        )
    elif by == "progress" and evidence.targets.min() == 1:
        raise UserError("--by progress needs the way to a success, and not only pictures of it. Name videos.")
    elif by == "examples" and not len(evidence.rest):
        raise UserError("--by examples needs the robot's other steps too. Name a recording or a run as well.")


def _count(answers: list[Answer]) -> int:
    return len({frozenset(answer.pair) for answer in answers})


def _ask_in_rounds(
    request: Request, model: RewardModel, trajectories: list[Trajectory], archive: Archive, own: AnswerLog,
    answers: Callable[[], list[Answer]], fit: Callable[[], Evidence], rng: np.random.Generator,
) -> None:  # fmt: skip
    """Until --pairs are answered in all, so the same command goes on after a stop."""
    with stop_on_signals() as stop, _teacher(request, model, archive, own, stop, rng) as ask:
        ask([])
        while (left := request.pairs - _count(answers())) > 0 and not stop.is_set():
            at_random = not (answers() and len(fit().preferences))
            count, asked = min(left, -(-request.pairs // ROUNDS)), [answer.pair for answer in answers()]
            if not (pairs := choose_pairs(model, trajectories, count, asked, rng, at_random=at_random)):
                break
            ask(pairs)
        if stop.is_set():
            log.info(
                f"stopped, with {_count(answers())} pairs kept in {request.out}. The same command goes on."
            )
            raise KeyboardInterrupt


@contextmanager
def _teacher(
    request: Request,
    model: RewardModel,
    archive: Archive,
    own: AnswerLog,
    stop: Stop,
    rng: np.random.Generator,
) -> Iterator[Callable[[list[Pair]], None]]:
    assert request.asking
    if request.asking.labeller == "scripted":
        yield lambda pairs: answer_by_script(pairs, archive, own, rng) if pairs else None
    elif request.asking.labeller == "model":
        teacher = ModelTeacher(request.asking, model.spec, archive, own)
        yield lambda pairs: teacher.answer(pairs, stop)
    else:
        with _person(
            archive.stores[0].spec, Questions(own, archive), request.console_port, request.pairs, stop
        ) as ask:
            yield ask


@contextmanager
def _person(
    spec: TaskSpec, questions: Questions, port: int | None, total: int, stop: Stop
) -> Iterator[Callable[[list[Pair]], None]]:
    console = ConsoleInput(may_steer=False)
    options = Options(console=True, console_port=port)

    def ask(pairs: list[Pair]) -> None:
        questions.ask(pairs)
        console.waiting = f"waiting for your answers, {total} in all"
        while questions.waiting and not stop.wait(0.05):
            pass
        console.waiting = "fitting the reward, to choose the next pairs"

    with open_console(options, "reward", spec, RunStats(spec), console, questions=questions):
        try:
            yield ask
        finally:
            questions.close()
            console.farewell = f"{questions.answered} answers are saved"


def _earlier_reward(out: Path, by: Way) -> bool:
    """Whether it holds a usable one. Only a reward of the same way may be replaced."""
    if not out.is_dir():
        return False
    if is_run(out) or (out.name == IN_A_RUN and is_run(out.parent)):
        raise UserError(f"{out} is a run, or a run's own reward. Pass a new folder as --out.")
    if (out / reward_model.FILE_NAME).exists():
        if (earlier := read_reward(out)).note.by != by:
            raise UserError(f"{out} holds a reward by {earlier.note.by}. Pass a new folder as --out.")
        return not checking.is_refused(earlier, out)
    own = (".", "evidence.safetensors", "frozen-")
    others = [path.name for path in out.iterdir() if not path.name.startswith(own)]
    if others and not read_answers(out):
        raise UserError(f"{out} holds {min(others)}, and is no learned reward. Pass a new folder as --out.")
    return False
