"""A learned reward inside a run: it scores each step, asks its questions, and is fitted again."""

import shutil
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import torch

from robotrl.config import named
from robotrl.config.schema import Config
from robotrl.config.settings import to_values
from robotrl.config.stored import read_stored
from robotrl.core.errors import UserError
from robotrl.core.logging import count, log
from robotrl.core.signals import Stop, current_stop
from robotrl.core.specs import Array, TaskSpec
from robotrl.rewards import evidence
from robotrl.rewards.checking import is_refused
from robotrl.rewards.evidence import gather_evidence, read_evidence
from robotrl.rewards.frames import Archive, Frames, Trajectory
from robotrl.rewards.losses import fit_reward
from robotrl.rewards.model import FILE_NAME, Asking, RewardModel, read_reward
from robotrl.rewards.network import ANY_TASK
from robotrl.rewards.questions import Questions, choose_pairs
from robotrl.rewards.suspects import Suspects
from robotrl.rewards.teachers import ModelTeacher, answer_by_script
from robotrl.storage.answers import IN_A_RUN, AnswerLog, Pair
from robotrl.storage.records import Codec, Start, Step
from robotrl.storage.run_stats import RunStats
from robotrl.storage.store import EpisodeStore, Row

# A fit reads the newest episodes and a sample of the others, up to about this many of each.
EPISODES, MAX_BYTES = 100, 256 << 20


def reward_of(config: Config) -> tuple[RewardModel, Path] | None:
    """A run that has begun has a copy of its own, so the folder that it was given may be gone."""
    given, run = config.options.reward_model, Path(config.options.run or "").expanduser()
    if config.options.run and (run / "checkpoint.safetensors").exists():
        own = read_reward(run / IN_A_RUN) if (run / IN_A_RUN / FILE_NAME).exists() else None
        stored = to_values(read_stored(run).get("reward_model")) if own else None
        renamed = (
            "reward_model" in config.explicit and given and str(Path(given).expanduser().resolve()) != stored
        )
        if bool(own) != bool(given) or (own and renamed and read_reward(str(given)).note.id != own.note.id):
            raise UserError(
                f"{run} was trained with {'another' if own else 'no'} reward_model, which cannot change on "
                f"resume. Leave it out, or go on in another folder with init={run}."
            )
        return (own, run / IN_A_RUN) if own else None
    if not given:
        return None
    model, folder = read_reward(given), Path(given).expanduser()
    if is_refused(model, folder):
        raise UserError(
            f"{given} was not clearly better than chance in its check, so it is not worth robot time. Fit it "
            "again on more episodes or answers, or run `robotrl reward check` on more episodes."
        )
    return model, folder


class LiveReward:
    def __init__(
        self, config: Config, model: RewardModel, source: Path, spec: TaskSpec, device: torch.device
    ) -> None:
        """Checks, and writes nothing."""
        if misfit := model.misfit(spec):
            sizes = [
                c.shape
                for c in spec.cameras
                if model.spec.name == ANY_TASK and c.key == model.spec.cameras[0].key
            ]
            cure = f"Fit it again with --size {sizes[0][0]}x{sizes[0][1]}." if sizes else "Fit another."
            raise UserError(f"{source} was fitted on another task than this one: {misfit}. {cure}")
        self._options, self._model, self._source = config.options, model.to(device), source
        self._evidence, self._codec = read_evidence(source, model.spec), Codec(spec.without_base())
        # A base policy's action comes last, and demonstrations are stored without it.
        self._parts = len(spec.without_base().observations)
        self._asking = _admitted(config, model.note.asking)
        self.shapes, self._suspects = model.note.shapes, Suspects(model, self._evidence.successes)
        self.questions: Questions | None = None
        self._teacher: ModelTeacher | None = None
        self._thread: threading.Thread | None = None
        self._closing, self._stores = Stop(), ExitStack()

    def start(self, run: Path, others: Sequence[Path], *, waits: bool) -> None:
        """`others` are the other stores in replay. With `waits`, training waits for a model's answers."""
        self._folder, self._waits = run / IN_A_RUN, waits
        self._archive = Archive([self._stores.enter_context(EpisodeStore(path)) for path in (run, *others)])
        if self._source != self._folder:
            self._folder.mkdir(exist_ok=True)
            shutil.copyfile(self._source / evidence.FILE_NAME, self._folder / evidence.FILE_NAME)
            self._model.note.fitted_at = 0
            self._model.write(self._folder)
        self._log = AnswerLog(self._folder)
        labeller = self._asking.labeller if self._asking else None
        if labeller == "human" and self._options.serves_console:
            self.questions = Questions(self._log, self._archive)
        elif labeller == "human":
            log.info("with --console, this run would go on asking which of two clips is better")
        elif self._asking and labeller == "model":
            self._teacher = ModelTeacher(self._asking, self._model.spec, self._archive, self._log)

    @property
    def stores(self) -> Sequence[EpisodeStore]:
        return self._archive.stores

    def is_suspect(self, episode: bytes) -> bool:
        return episode in self._suspects

    def scores(self, rows: Sequence[Row]) -> Array:
        seen = [
            self._codec.unpack(row.event.observation[: self._parts])
            for row in rows
            if isinstance(row.event, Start | Step)
        ]
        frames = Frames.of(self._model.spec, seen)
        scores = self._model.scores(frames)
        self._suspects.note([row.episode for row in rows], frames, scores)
        return scores

    def refit_if_due(self, stats: RunStats) -> bool:
        model, interval, before = self._model, self._options.refit.interval, self._model.note.fitted_at
        if interval is None or stats.decisions < before + max(interval, before // 10) or not stats.ended:
            return False
        rng = np.random.default_rng([self._options.seed, stats.decisions])
        trajectories = self._trajectories(stats, rng)
        self._ask(trajectories, rng)
        # The task's own verdict is what such a reward does without.
        own = gather_evidence(
            model, trajectories, self._log.answers, self._archive, rng, trusts_task=self.shapes
        )
        whole = self._evidence.joined(own, model.spec)
        fit_reward(model, whole, self._options.refit.updates, rng)
        model.note.fitted |= {t.outcome.episode.hex() for t in trajectories if t.outcome}
        model.note.fitted_at = stats.decisions
        model.write(self._folder)
        self._suspects = Suspects(model, whole.successes)
        log.info(f"fitted the reward again, with {count(len(trajectories), 'episode')} of this run")
        return True

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()  # for a reply that is on its way
        if self.questions:
            self.questions.close()
        self._stores.close()

    def _trajectories(self, stats: RunStats, rng: np.random.Generator) -> list[Trajectory]:
        """The operator's verdicts first, and then the newest."""
        ended = [outcome for outcome in stats.ended.values() if not outcome.discarded]
        older = [ended[index] for index in rng.permutation(max(0, len(ended) - EPISODES))[:EPISODES]]
        wanted = [o for o in ended if o.labelled or (o.end and o.end.by_button)][::-1][:EPISODES]
        found, room = [], MAX_BYTES // sum(entry.size for entry in self._model.spec.observations)
        for outcome in {o.episode: o for o in (*wanted, *ended[::-1][:EPISODES], *older)}.values():
            if room > 0 and (trajectory := self._archive.trajectory(outcome, self._model.spec)):
                found.append(trajectory)
                room -= len(trajectory.frames)
        return found

    def _ask(self, trajectories: list[Trajectory], rng: np.random.Generator) -> None:
        if not self._asking or (self._thread and self._thread.is_alive()):
            return
        settings, waiting = self._options.refit, self.questions.waiting if self.questions else []
        asked = [*(answer.pair for answer in self._log.answers), *waiting]
        wanted = min(settings.pairs - len(waiting), settings.max_pairs - len(set(map(frozenset, asked))))
        pairs = choose_pairs(self._model, trajectories, wanted, asked, rng)
        if self.questions:
            self.questions.ask(pairs)
        elif self._teacher and self._waits:
            self._ask_model(self._teacher, pairs, current_stop() or self._closing)
        elif self._teacher:
            self._thread = threading.Thread(
                target=self._ask_model, args=(self._teacher, pairs, self._closing)
            )
            self._thread.start()
        elif self._asking.labeller == "scripted":
            answer_by_script(pairs, self._archive, self._log, rng)

    @staticmethod
    def _ask_model(teacher: ModelTeacher, pairs: list[Pair], stop: Stop) -> None:
        try:
            teacher.answer(pairs, stop)
        except UserError as error:
            log.warning(f"warning: training goes on without new answers until the next fit: {error}")


def _admitted(config: Config, asking: Asking | None) -> Asking | None:
    """A reward may come from anyone, so its own server is sent pictures only if this host's user named it."""
    refit = config.options.refit
    if not (asking and config.options.online and refit.interval and refit.pairs and refit.max_pairs):
        return None
    if asking.labeller != "model" or not (server := refit.server or asking.server):
        return asking
    if "refit.server" in config.explicit and refit.server:
        named.remember("server", server)
    elif not named.recall("server", server):
        raise UserError(
            f"this reward would send pictures to {server!r}, which you have not named on this host. Allow it "
            "with refit.server=URL, or ask nothing with refit.pairs=0."
        )
    return msgspec.structs.replace(asking, server=server)
