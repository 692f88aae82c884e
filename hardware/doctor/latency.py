"""Times a policy as an actor calls it: one observation at a time, with a pause before each."""

import math
import time

import numpy as np

from robotrl.agents.protocols import Setup
from robotrl.compile.cpu import torch_threads
from robotrl.config.schema import Config
from robotrl.core.errors import CheckFailed, UserError
from robotrl.core.specs import TaskSpec
from robotrl.policies.folder import read_policy
from robotrl.policies.protocols import Policy
from robotrl.robots.settings import GuardedSettings
from robotrl_hardware.doctor.report import NotChecked

# The rest of the period is for the sensors, the spool and the robot's response.
SHARE_OF_PERIOD = 0.5
_WARM_UP, _STEPS, _PAUSE_S, _LONGEST_S = 3, 100, 0.005, 5.0


def check_latency(config: Config, spec: TaskSpec | None, run: str | None) -> str:
    policy = _stored(run, spec) if run else _untrained(config, spec)
    if policy.spec.rate_hz is None:
        raise NotChecked("the task has no control period")
    period_s = policy.spec.action_repeat / policy.spec.rate_hz
    robot = config.robot_settings()
    late_s = math.inf if robot.simulated or not isinstance(robot, GuardedSettings) else robot.watchdog.late_s
    limit_s = min(SHARE_OF_PERIOD * period_s, late_s)
    with torch_threads(config.options.threads):
        slow_s = float(np.quantile(_step_times(policy), 0.95))
    found = (
        f"{run or 'an untrained policy'} takes up to {slow_s * 1000:.2f} ms in 95% of steps; "
        f"{limit_s * 1000:g} of the {period_s * 1000:g} ms period are allowed"
    )
    if slow_s > limit_s:
        raise CheckFailed(f"{found}. Close other programs, lower task.rate_hz, or train a smaller network.")
    return found


def _stored(run: str, spec: TaskSpec | None) -> Policy:
    policy = read_policy(run).policy
    if spec and (difference := policy.spec.difference(spec)):
        raise CheckFailed(f"{run} was trained on another task: {difference} here. Name the task that it had.")
    return policy


def _untrained(config: Config, spec: TaskSpec | None) -> Policy:
    if spec is None:
        raise NotChecked("the task did not open. Pass --policy RUN")
    try:
        return config.agent_settings().build(Setup(spec)).policy
    except UserError as error:
        raise NotChecked(f"{config.name('agent')} has no policy for this task: {error}") from None


def _step_times(policy: Policy) -> list[float]:
    spec, rng = policy.spec, np.random.default_rng(0)
    observation = {entry.key: np.zeros((1, *entry.shape), entry.dtype) for entry in spec.observations}
    executed, state = np.zeros((1, spec.action_size), np.float32), policy.initial_state(1)
    times: list[float] = []
    while len(times) < _WARM_UP + _STEPS and sum(times[_WARM_UP:]) < _LONGEST_S:
        time.sleep(_PAUSE_S)
        began = time.perf_counter()
        # An untrained policy explores without calling its network.
        executed, state = policy.step(observation, executed, state, explore=False, rng=rng)
        times.append(time.perf_counter() - began)
    return times[_WARM_UP:]
