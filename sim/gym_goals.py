"""Learns a goal env's `compute_reward` as a table, which travels with its data to any learner."""

from collections.abc import Callable
from typing import Any, get_args

import gymnasium
import numpy as np
from gymnasium import spaces

from robotrl.core.goals import ACHIEVED, DESIRED, GoalReward, Norm
from robotrl.core.logging import log
from robotrl.core.specs import Array

_DISTANCES = np.concatenate([[0], np.geomspace(1e-5, 1e4, 46)])
# An interval is halved while its middle is further from the line than this share of the reward's change.
_ACCURACY, _MOST_POINTS, _CHECKS = 0.002, 400, 200


def goal_reward(name: str, env: gymnasium.Env[Any, Any]) -> GoalReward | None:
    """It only calls `compute_reward`, and never resets or steps the env."""
    space = env.observation_space
    if not (isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.keys()):
        return None
    shape, rng = space[DESIRED].shape or (), np.random.default_rng(0)
    size = int(np.prod(shape))
    try:
        compute = env.get_wrapper_attr("compute_reward")

        def reward(desired: Array, offset: Array) -> float:
            # Some take only a batch, as Stable-Baselines3 gives.
            goals = (np.reshape(goal, (1, *shape)) for goal in (desired + offset, desired))
            return float(np.asarray(compute(*goals, np.array([{}]))).item())

        distances, rewards = _table(lambda distance: reward(np.zeros(size), np.eye(size)[0] * distance))
        desired = rng.normal(size=(_CHECKS, size))
        offsets = (
            rng.normal(size=(_CHECKS, size)) * _near_changes(distances, rewards, rng)[:, None] / size**0.5
        )
        expected = np.array(list(map(reward, desired, offsets)))
    except Exception as error:  # whatever the env's own code raises
        log.warning(f"warning: goals are not relabelled, since {name}'s compute_reward failed: {error!r}.")
        return None
    for norm in reversed(get_args(Norm)):
        found = _of(norm, distances, rewards)
        if np.allclose(found(desired + offsets, desired), expected, rtol=0.02, atol=0.02 * expected.std()):
            return found
    log.warning(f"warning: goals are not relabelled, since {name}'s reward is not one of their distance.")
    return None


def _of(norm: Norm, distances: Array, rewards: Array) -> GoalReward:
    # Points on a level stretch say nothing.
    kept = (np.diff(rewards, prepend=np.inf) != 0) | (np.diff(rewards, append=np.inf) != 0)
    return GoalReward(norm, tuple(distances[kept].tolist()), tuple(rewards[kept].tolist()))


def _table(reward: Callable[[float], float]) -> tuple[Array, Array]:
    points = {distance: reward(distance) for distance in _DISTANCES.tolist()}
    unchecked = list(zip(_DISTANCES[1:-1].tolist(), _DISTANCES[2:].tolist(), strict=True))
    while unchecked and len(points) < _MOST_POINTS:
        near, far = unchecked.pop(0)
        value = reward(middle := (near + far) / 2)
        error = abs(value - (points[near] + points[far]) / 2)
        if error > _ACCURACY * abs(points[far] - points[0.0]) and far - near > 1e-7 * far:
            points[middle] = value
            unchecked += [(near, middle), (middle, far)]
    distances = np.array(sorted(points))
    return distances, np.array([points[distance] for distance in distances])


def _near_changes(distances: Array, rewards: Array, rng: np.random.Generator) -> Array:
    """Distances around those at which the reward changes, where a wrong norm would show."""
    changes = distances[1:][np.diff(rewards) != 0]
    return rng.choice(changes if len(changes) else distances, _CHECKS) * rng.uniform(0.3, 2, _CHECKS)
