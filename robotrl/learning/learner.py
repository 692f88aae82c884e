"""Turns stored steps into updates. It knows nothing of settings, envs or sockets."""

import json
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from robotrl.agents.protocols import Agent, Schedule
from robotrl.compile import cpu, kernels
from robotrl.compile.stages import waits, without_waiting
from robotrl.core.batch import Batch, Metrics
from robotrl.core.cores import SecondCore
from robotrl.core.errors import DiskFull
from robotrl.core.logging import log
from robotrl.core.specs import Array
from robotrl.learning.behaviour import Behaviour
from robotrl.learning.best import Score, training_score
from robotrl.learning.checkpointer import Checkpointer
from robotrl.learning.compute import arithmetic
from robotrl.learning.divergence import CHECK_INTERVAL, Rollback
from robotrl.learning.metrics import MetricsLog
from robotrl.learning.replay_loader import ReplayLoader
from robotrl.policies.folder import PackedPolicy
from robotrl.storage.records import Step


class Learner:
    def __init__(
        self,
        agent: Agent,
        replay: ReplayLoader,
        schedule: Schedule,
        checkpointer: Checkpointer,
        logger: MetricsLog,
        *,
        device: torch.device,
        behaviour: Behaviour | None = None,
        precision: str = "float32",
        pretrains_policy: bool = True,
        borrows_a_core: bool = False,
    ) -> None:
        """Without `pretrains_policy`, the policy stays as it is while pretraining teaches the critics."""
        self.agent, self.replay, self.schedule = agent, replay, schedule
        self.checkpointer, self.logger = checkpointer, logger
        self.behaviour = behaviour or Behaviour(agent.policy)
        self.progress, self.store, self.stats = checkpointer.progress, checkpointer.store, replay.stats
        self._device, self._precision, self._pretrains_policy = device, precision, pretrains_policy
        self._rng = np.random.default_rng(self.progress.seed)
        if self.progress.sampler_state:
            self._rng.bit_generator.state = json.loads(self.progress.sampler_state)
        self._metrics: Metrics = {}
        self._second_core = SecondCore() if borrows_a_core and device.type == "cpu" else None
        cpu.keep_freed_memory()
        self._rehearsed: set[bool] = set()
        self._errors: list[tuple[Array, torch.Tensor]] = []  # of batches whose priorities are still to be set
        self._rollback = Rollback(agent)
        checkpointer.best.rescore(self.stats)

    @property
    def updates(self) -> int:
        return self.progress.updates

    @property
    def pretraining(self) -> bool:
        progress = self.progress
        return not progress.online_updates and progress.pretrain_updates < self.schedule.pretrain_updates

    @property
    def backlog(self) -> float:
        """Decisions taken in whose updates are still to be made."""
        return int(self.progress.credit) / (self.schedule.update_ratio or 1)

    def ingest(self) -> None:
        """Takes in the store's new records. Each step past the warm-up earns updates."""
        schedule, stats, labels = self.schedule, self.stats, self.stats.labels
        for arrived in self.replay.catch_up(self.store):
            if isinstance(arrived, Step):
                self.logger.note_step(arrived)
                if stats.decisions > schedule.warmup_steps:
                    self.progress.credit += schedule.update_ratio
                if stats.decisions == schedule.warmup_steps + 1:
                    self.progress.credit += schedule.warmup_updates
                if stats.decisions % self.logger.interval == 0:
                    self.log_training()
            elif arrived.decisions and arrived.counts:
                self.behaviour.note(arrived)
                self.logger.episode(arrived)
        if stats.labels != labels:
            self.checkpointer.best.rescore(stats)

    def update_if_due(self) -> bool:
        """Makes one update, if pretraining or the steps taken in call for one."""
        agent, progress, pretraining = self.agent, self.progress, self.pretraining
        if not (pretraining or progress.credit >= 1) or self.replay.buffer.is_empty:
            return False
        self.replay.refit_if_due()
        batch = self.replay.sample(sampling := agent.sampling, self._rng, int(progress.credit))
        held = deepcopy(agent.policy.state_dict()) if pretraining and not self._pretrains_policy else None
        if self._second_core:
            kernels.use_threads(1 + self._second_core.is_free())
        with arithmetic(self._precision, self._device):
            if agent.compiled and waits() and pretraining not in self._rehearsed:
                self._rehearsed.add(pretraining)
                self._rehearse(batch.to(self._device))
            self._metrics |= agent.update(batch.to(self._device))
        if held:
            agent.policy.load_state_dict(held)
        if sampling.priority_exponent:
            self._errors.append((self.replay.buffer.priorities.drawn, agent.td_errors))
            if self._device.type == "cpu":
                self._set_priorities()
        if pretraining:
            progress.pretrain_updates += 1
        else:
            progress.credit -= 1
        progress.updates += 1
        if progress.updates % CHECK_INTERVAL == 0:
            self.check_for_divergence()
        return True

    def _rehearse(self, batch: Batch) -> None:
        """Starts the compiles of all the update's stages, side by side. It trains nothing."""
        state = deepcopy(self.agent.state_dict())
        with without_waiting():
            self.agent.update(batch)
        self.agent.load_state_dict(state)

    def _set_priorities(self) -> None:
        for slots, errors in self._errors:
            self.replay.buffer.priorities.update(errors.cpu().numpy(), self.agent.sampling, slots)
        self._errors.clear()

    def check_for_divergence(self) -> None:
        """It waits for a GPU, so the errors that set priorities are read from there only now."""
        self._set_priorities()
        if fault := self._rollback.check(self._metrics, self.replay.largest_reward, self.updates):
            self.progress.rollbacks += 1
            self._metrics = {}
            log.warning(f"warning: training diverged, so it goes back to its last good state: {fault}")

    def packed_policy(self) -> PackedPolicy:
        """For actors, and never one that has diverged."""
        self.check_for_divergence()
        return self.checkpointer.pack(self.behaviour.policy)

    def log_training(self) -> None:
        self.logger.training({name: float(x) for name, x in self._metrics.items()} | self.behaviour.metrics())

    def note_evaluation(self, result: dict[str, Any]) -> None:
        success, mean = result["success_rate"], result["return_mean"]
        self.logger.write({"evaluation_return": mean, "evaluation_success": success})
        score = Score("evaluation", result["episodes"], success, mean, self.stats.env_steps, self.updates)
        if self.checkpointer.best.is_beaten_by(score):
            self.save(score)

    def save_if_due(self) -> None:
        try:
            if self.checkpointer.is_due:
                self.save()
        except DiskFull as error:
            self.checkpointer.postpone()
            log.warning(f"warning: a checkpoint was skipped: {error}")

    def save(self, score: Score | None = None) -> None:
        self.check_for_divergence()
        self.progress.sampler_state = json.dumps(self._rng.bit_generator.state)
        self.progress.wall_s = self.logger.wall_s
        if not (score or self.behaviour.helps):
            score = training_score(self.stats, self.stats.env_steps, self.updates)
        self.checkpointer.save(self.agent, self.stats.env_steps, score)

    def finish(self) -> None:
        self.ingest()
        self.log_training()
        self.save()
        if summary := self.agent.policy.summary():
            log.info(summary)
