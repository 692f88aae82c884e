"""The one loop behind `train`, `actor`, `record`, `eval` and `run`."""

import math
import time
from collections.abc import Callable

import numpy as np

from robotrl.acting.policy_rows import PolicyRows
from robotrl.acting.recorder import Decision, Events, Recorder
from robotrl.acting.seeds import Seeds
from robotrl.acting.supervisor import MotionSupervisor, ResetInterrupted
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.protocols import BaseSupply, MotionStopped, OperatorInput, VectorEnv
from robotrl.core.specs import BASE_ACTION, Observation
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import End, fits_float32

MAX_EMPTY_EPISODES = 10
LATE_SHARE_OF_PERIOD = 0.1


class Actor:
    def __init__(
        self,
        envs: VectorEnv,
        policy: PolicyRows,
        recorder: Recorder,
        supervisor: MotionSupervisor,
        seeds: Seeds,
        after_step: Callable[[], None] | None = None,
        base: BaseSupply | None = None,
    ) -> None:
        self.recorder, self.supervisor, self.stats = recorder, supervisor, recorder.stats
        self._envs, self._policy, self._seeds, self._after_step = envs, policy, seeds, after_step
        self._checked = [entry.key for entry in envs.spec.observations if entry.must_be_finite]
        self._base, self._empty_episodes = base, 0

    def run(self, steps: int | None = None) -> None:
        """Until `steps` env steps are taken in all, the sink has had enough, or a stop is asked for."""
        while self.episode(steps):
            pass
        self.recorder.review.close()

    def episode(self, steps: int | None = None) -> Outcome | None:
        """Runs until an episode ends; those of other envs stay open. None means that it is time to stop."""
        outcomes = self.recorder.outcomes
        try:
            while not outcomes and self._start_episodes(steps):
                self._step(steps)
        except BaseException as error:
            self.supervisor.hold()
            self.recorder.abandon(error)
            raise
        finally:
            self.supervisor.hold()
        self.recorder.review.attend(OperatorInput())
        return outcomes.popleft() if outcomes else None

    def _wanted(self, steps: int | None) -> int:
        """How many envs should take the next step: all, but for a run's last few steps."""
        if self.supervisor.closed_for_good():
            return 0
        repeat = self._envs.spec.action_repeat
        left = math.inf if steps is None else -((self.stats.env_steps - steps) // repeat)
        return int(max(0, min(self._envs.size, left)))

    def _start_episodes(self, steps: int | None) -> bool:
        """In idle envs. False if none is running, and none may start."""
        running, demonstration = self.recorder.running, self._policy.source is None
        while (room := self._wanted(steps) - len(running)) > 0 and self.supervisor.open_for_episode():
            if self.supervisor.pass_late_turn():
                continue  # that may need the operator's consent
            starts, observations = [], {}
            for index in [index for index in range(self._envs.size) if index not in running][:room]:
                seed, stuck = self._seeds.next(), bool(self.supervisor.stuck)
                if (observation := self._reset(index, seed)) is not None:
                    observations[index] = observation
                    starts.append(
                        self.recorder.start(
                            index, observation, seed, demonstration=demonstration, manual_reset=stuck
                        )
                    )
            if starts:
                self._policy.restart(observations, seed)
                self.recorder.commit(starts)
        return bool(running)

    def _reset(self, index: int, seed: int) -> Observation | None:
        try:
            with self.supervisor.stop.at_once():
                observation = self._envs.reset(index, seed)
        except KeyboardInterrupt:
            self.supervisor.stop.set()
        except ResetInterrupted:
            self.supervisor.hold()
        except MotionStopped as fault:
            self.supervisor.forget_stale_buttons()
            self._note_empty_episode(f"the reset stopped: {fault}")
            self.supervisor.note_if_stuck()
        else:
            if self._finite(observation):
                return observation if self.supervisor.begin_episode(seed) else None
            self._note_empty_episode("the env's first observation is not finite (NaN or infinity)")
        return None

    def _step(self, steps: int | None) -> None:
        """One decision in each running episode."""
        spec, policy, running = self._envs.spec, self._policy, self.recorder.running
        self.supervisor.pace_for_person(spec.action_repeat / spec.rate_hz if spec.rate_hz else 0.0)
        obstacle = self.supervisor.open_for_step()
        given = self.supervisor.poll(_row(policy.observation, 0))
        self._end_interrupted(given, obstacle, steps)
        if obstacle or not running or not self._base_is_ready(given):
            return

        proposals = policy.propose()
        chosen = np.asarray(given.action)[None] if given.action is not None else proposals
        if chosen is None:
            chosen = np.zeros(policy.executed.shape)
        if not np.isfinite(chosen).all():
            self._end_invalid(lambda env: np.isfinite(chosen[env]).all(), "the action is not finite")
            if not running:
                return
        actions, active = spec.action.to_env_units(chosen), np.zeros(self._envs.size, bool)
        active[list(running)] = True
        commanded_at = time.time()
        result = self._envs.step(actions, active)
        for env, executed in result.executed.items():
            actions[env] = executed
        if not (self._finite(result.observation) and all(map(_fits, result.rewards))):
            self._end_invalid(
                lambda env: self._finite(_row(result.observation, env)) and _fits(result.rewards[env]),
                "the env returned an observation or reward that is not finite (NaN or infinity)",
            )
            if not running:
                return

        policy.observation, policy.executed = result.observation, spec.action.to_unit_range(actions)
        self._empty_episodes = 0
        decision = Decision(
            executed=actions,
            proposals=None if proposals is None else spec.action.to_env_units(proposals),
            policy_version=policy.version,
            planned=policy.state.get("planned"),
            by_operator=given.action is not None,
            commanded_at=commanded_at,
            # Planning within its limit delays a command on purpose, so it makes no step late.
            late=bool((result.late_s - policy.planning_s) * (spec.rate_hz or 0) > LATE_SHARE_OF_PERIOD),
        )
        self._settle(self.recorder.steps(decision, result))
        if self._after_step:
            self._after_step()

    def _base_is_ready(self, given: OperatorInput) -> bool:
        if self._base is None:
            return True
        try:
            action = self._base.next_action(taken_over=given.action is not None)
        except MotionStopped as fault:
            self._settle([(e, End("fault", e.success, str(fault))) for e in self.recorder.running.values()])
            return False
        if action is not None:
            self._policy.observation = {**self._policy.observation, BASE_ACTION: action[None]}
        return action is not None

    def _end_interrupted(self, given: OperatorInput, obstacle: str | None, steps: int | None) -> None:
        """A success or failure that no step is left to carry becomes a label, once its episode has ended."""
        pending = self.recorder.review.pending
        if discarded := [e for e in self.recorder.running.values() if pending.get(e.id) == "discard"]:
            self._settle([(e, End("discarded")) for e in discarded])
        running = list(self.recorder.running.values())
        if given.fault:
            self.supervisor.note_device_lost()
            self._settle([(e, End("fault", e.success, given.fault)) for e in running])
        elif surplus := running[self._wanted(steps) :]:
            self._settle([(e, e.cut("stopped")) for e in surplus])
        elif obstacle and (judged := [e for e in running if e.id in pending]):
            self._settle([(e, e.cut("paused")) for e in judged])
        elif obstacle and self.supervisor.real:
            self._settle([(e, e.cut("paused", obstacle)) for e in running])

    def _end_invalid(self, is_sound: Callable[[int], object], why: str) -> None:
        running = self.recorder.running.values()
        self._settle([(e, End("invalid", e.success, why)) for e in running if not is_sound(e.env)])

    def _settle(self, events: Events) -> None:
        """A robot is held before anything else is done about an episode's end."""
        ends = [(episode, event) for episode, event in events if isinstance(event, End)]
        if ends:
            self.supervisor.hold()
        self.recorder.commit(events)
        for episode, end in ends:
            if end.detail and episode.position == 2:  # only its start and its end
                self._note_empty_episode(end.detail)
            elif end.detail:
                log.info(f"episode ended early: {end.detail}")
            self.supervisor.note_end(end, self.stats.outcome(episode.id))

    def _note_empty_episode(self, why: str) -> None:
        self.supervisor.hold()
        self._empty_episodes += 1
        if self._empty_episodes >= MAX_EMPTY_EPISODES:
            raise UserError(
                f"{MAX_EMPTY_EPISODES} episodes in a row took no step, because {why}. Fix that first."
            )
        log.info(f"episode ended before its first step: {why}")

    def _finite(self, observation: Observation) -> bool:
        return all(fits_float32(observation[key]) for key in self._checked)


def _row(observation: Observation, env: int) -> Observation:
    return {key: rows[env] for key, rows in observation.items()}


def _fits(reward: float) -> bool:
    return abs(reward) < 1e38
