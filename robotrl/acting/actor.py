"""The one loop behind `train`, `actor`, `record`, `eval` and `run`."""

import math
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from robotrl.acting.gate import Gate
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import Sink
from robotrl.contracts import Env, MotionStopped, Operator, OperatorInput, StepResult
from robotrl.data.records import Codec, End, Event, Start, Step, fits_float32, pack_action, seal
from robotrl.data.tally import Outcome, Tally
from robotrl.errors import UserError
from robotrl.messages import say
from robotrl.signals import Stop
from robotrl.spec import Array, Observation

if TYPE_CHECKING:
    from robotrl.agents.contracts import Policy, State

# Gives the newest policy and its version. Asked between steps, so weights never change within one.
PolicySource = Callable[[], tuple["Policy", int]]

MAX_EMPTY_EPISODES = 10
LATE_SHARE_OF_PERIOD = 0.1

_SUSPICIOUSLY_LONG = 5000
_IDLE = OperatorInput()


@dataclass(frozen=True)
class Identity:
    """Stored with each episode."""

    robot: str = "sim"
    actor: str = ""
    policy: str | None = None


@dataclass
class _Episode:
    id: bytes
    observation: Observation
    executed: Array  # the last action taken, in [-1, 1]
    rng: np.random.Generator
    state: "State | None" = None
    position: int = 0
    success: bool | None = None


class Actor:
    """With no policy, the operator demonstrates."""

    def __init__(
        self,
        env: Env,
        policy: PolicySource | None,
        sink: Sink,
        seeds: Seeds,
        *,
        operator: Operator | None = None,
        explore: bool = True,
        identity: Callable[[], Identity] = Identity,
        stop: Stop | None = None,
        enable_motion: bool = False,
        after_step: Callable[[], None] | None = None,
    ) -> None:
        self._env, self._policy, self._sink, self._seeds = env, policy, sink, seeds
        self._operator, self._explore, self._after_step = operator, explore, after_step
        self._identity = identity
        self.stop = stop or Stop()
        self._gate = Gate(env.interlock, operator, sink, self.stop, enable_motion)
        self._codec = Codec(env.spec)
        self._checked = [e.key for e in env.spec.observations if e.role != "logged" and "float" in e.dtype]
        self._empty_episodes = 0
        self._outcome: Outcome | None = None
        self.tally = Tally(env.spec)
        self.late_steps = 0
        # Planning within its limit delays a command on purpose, so it makes no step late.
        self._planning_limit_s = 0.0

    def run(self, steps: int | None = None) -> None:
        """Until `steps` env steps are taken in all, the sink has had enough, or a stop is asked for."""
        while self.episode(steps):
            pass

    def episode(self, steps: int | None = None) -> Outcome | None:
        """Run one episode. None means that it is time to stop."""
        self._outcome = None
        try:
            while self._outcome is None and not self._enough(steps) and self._gate.open_for_episode():
                episode = self._start()
                try:
                    while episode is not None and self._outcome is None:
                        self._advance(episode, steps)
                except Exception as error:
                    self._hold()
                    if episode is not None and self._outcome is None:
                        self._emit(episode, End("fault", episode.success, str(error)))
                    raise
        finally:
            self._hold()
        return self._outcome

    def _enough(self, steps: int | None) -> bool:
        return (steps is not None and self.tally.env_steps >= steps) or self._gate.closed_for_good()

    def _start(self) -> _Episode | None:
        seed = self._seeds.next()
        try:
            with self.stop.at_once():
                observation = self._env.reset(seed)
        except KeyboardInterrupt:
            self.stop.set()
            return None
        except MotionStopped as fault:
            self._gate.forget_stale_buttons()
            self._note_empty_episode(f"the reset stopped: {fault}")
            return None
        if not self._finite(observation):
            self._note_empty_episode("the env's first observation is not finite (NaN or infinity)")
            return None
        if self._operator:
            self._operator.reset(seed)
            if not self._gate.forget_stale_buttons():
                return None
        executed = np.zeros(self._env.spec.action_size, np.float32)
        episode = _Episode(uuid.uuid4().bytes, observation, executed, np.random.default_rng([seed, 1]))
        identity = self._identity()
        start = Start(
            self._codec.pack(observation),
            source="online" if self._policy else "demonstration",
            operator=self._operator.kind if self._operator else None,
            policy=identity.policy,
            robot=identity.robot,
            actor=identity.actor,
            seed=seed,
            reset_s=float(self._env.reset_seconds),
            captured_at=time.time(),
        )
        self._emit(episode, start)
        return episode

    def _advance(self, episode: _Episode, steps: int | None) -> None:
        spec = self._env.spec
        self._gate.pace_for_person(spec.action_repeat / spec.rate_hz if spec.rate_hz else 0.0)
        obstacle = self._gate.open_for_step()
        given = self._operator.poll(episode.observation) if self._operator else _IDLE
        if given.stop:
            self.stop.set()
        if given.discard:
            return self._end(episode, End("discarded"))
        if given.fault:
            self._gate.note_device_lost()
            return self._end(episode, End("fault", episode.success, given.fault))
        if self._enough(steps):
            return self._end(episode, End("stopped", episode.success))
        if obstacle:
            return self._end(episode, End("paused", episode.success, obstacle))

        asked_at = time.monotonic()
        proposal, version = self._propose(episode)
        planned = (episode.state or {}).get("planned")
        planning_s = min(time.monotonic() - asked_at, self._planning_limit_s)
        chosen = given.action if given.action is not None else proposal
        if chosen is None:
            chosen = np.zeros(spec.action_size)
        if not np.isfinite(chosen).all():
            return self._end(episode, End("invalid", episode.success, "the action is not finite"))
        action = spec.to_env_units(chosen)
        commanded_at = time.time()
        result = self._env.step(action)
        if not (
            self._finite(result.observation) and math.isfinite(result.reward) and abs(result.reward) < 1e38
        ):
            detail = "the env returned an observation or reward that is not finite (NaN or infinity)"
            return self._end(episode, End("invalid", episode.success, detail))

        judged = given.success or given.failure
        step = Step(
            self._codec.pack(result.observation),
            pack_action(action),
            reward=float(given.success) if judged else float(result.reward),
            terminated=judged or result.terminated,
            intervened=proposal is not None and given.action is not None,
            proposal=None if proposal is None else pack_action(spec.to_env_units(proposal)),
            policy_version=version,
            env_steps=result.steps,
            commanded_at=commanded_at,
            captured_at=time.time(),
            planned=None if planned is None else float(planned[0]),
        )
        episode.observation, episode.executed = result.observation, spec.to_unit_range(action)
        episode.success = given.success if judged else result.success
        if episode.position == _SUSPICIOUSLY_LONG and spec.horizon is None:
            say(
                f"warning: this episode has lasted {_SUSPICIOUSLY_LONG:,} steps, and the task states no time "
                "limit. For a Gymnasium env, set task.kwargs.max_episode_steps."
            )
        self._empty_episodes = 0
        self.late_steps += (result.late_s - planning_s) * (spec.rate_hz or 0) > LATE_SHARE_OF_PERIOD
        if end := _ending(step, result, episode.success):
            self._end(episode, end, step)
        else:
            self._emit(episode, step)
        if self._after_step:
            self._after_step()

    def _propose(self, episode: _Episode) -> tuple[Array | None, int | None]:
        if self._policy is None:
            return None, None
        policy, version = self._policy()
        self._planning_limit_s = getattr(policy, "time_limit_s", None) or 0.0
        state = policy.initial_state(1) if episode.state is None else episode.state
        observation = {key: value[None] for key, value in episode.observation.items()}
        actions, episode.state = policy.step(
            observation, episode.executed[None], state, explore=self._explore, rng=episode.rng
        )
        return actions[0], version

    def _end(self, episode: _Episode, end: End, *last: Step) -> None:
        self._hold()
        # The last step and the end are committed together.
        self._emit(episode, *last, end)
        if end.detail and episode.position == 2:
            self._note_empty_episode(end.detail)
        elif end.detail:
            say(f"episode ended early: {end.detail}")

    def _emit(self, episode: _Episode, *events: Event) -> None:
        self._sink.put([seal(episode.id, episode.position + i, event) for i, event in enumerate(events)])
        episode.position += len(events)
        for event in events:
            self._outcome = self.tally.add(episode.id, event)

    def _note_empty_episode(self, why: str) -> None:
        self._hold()
        self._empty_episodes += 1
        if self._empty_episodes >= MAX_EMPTY_EPISODES:
            raise UserError(
                f"{MAX_EMPTY_EPISODES} episodes in a row took no step, because {why}. Fix that first."
            )
        say(f"episode ended before its first step: {why}")

    def _finite(self, observation: Observation) -> bool:
        return all(fits_float32(observation[key]) for key in self._checked)

    def _hold(self) -> None:
        if self._env.interlock:
            self._env.interlock.hold()


def _ending(step: Step, result: StepResult, success: bool | None) -> End | None:
    if step.terminated:
        return End("terminated", success)
    if result.fault:
        return End("fault", success, result.fault)
    return End("time_limit", success) if result.truncated else None
