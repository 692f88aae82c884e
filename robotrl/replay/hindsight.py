"""Hindsight experience replay (Andrychowicz et al. 2017), with its "future" strategy."""

import numpy as np
import torch

from robotrl.core.batch import Batch
from robotrl.core.goals import ACHIEVED, DESIRED
from robotrl.core.specs import Array, TaskSpec
from robotrl.replay.steps import StepTable

# How far ahead in its episode a goal may lie.
MAX_AHEAD = 100
# Steps are picked from this many times as many. One after which the achieved goal stays put has this weight.
CANDIDATES, IDLE_WEIGHT = 8, 0.05
# A step earns the whole bonus for moving the achieved goal by this share of the tolerance.
FULL_MOVE = 0.1
# The bonus is gone once this share of replay's steps lead to such a move. Kept, it would teach violence.
ENOUGH_MOVES = 0.12


class Hindsight:
    def __init__(self, spec: TaskSpec, share: float, bonus: float = 0.0) -> None:
        assert spec.goal_reward
        self._reward, self._share, self._repeat = spec.goal_reward, share, spec.action_repeat
        self._ahead = min(spec.horizon or MAX_AHEAD, MAX_AHEAD)
        levels = set(self._reward.rewards)
        self._bonus = bonus * self._repeat * (max(levels) - min(levels)) * (len(levels) == 2)
        self._tolerance = self._reward.tolerance
        self._scarcity = 0.0  # of moves, from 0 to 1, in the last candidates
        places, first = {}, 0
        for entry in spec.vectors("policy"):
            places[entry.key], first = slice(first, first + entry.size), first + entry.size
        self._achieved, self._desired = places[ACHIEVED], places[DESIRED]
        # Whether reaching a goal ends an episode, which shows only once one has been reached.
        self._ends_at_goal = False

    def note_end(self, state: Array) -> None:
        """An episode has terminated in this state."""
        self._ends_at_goal |= bool(self._reached(state[self._achieved], state[self._desired]))

    def with_goals_reached(self, vectors: Array) -> Array:
        """For an agent's statistics, which must cover the goals that it will be given."""
        reached = vectors.copy()
        reached[:, self._desired] = vectors[:, self._achieved]
        return np.concatenate([vectors, reached])

    def informative(self, slots: Array, steps: StepTable, states: Array, rng: np.random.Generator) -> Array:
        """A share of these candidates, mostly steps after which the episode achieved something else.

        Where an object is seldom touched, any other step would only learn that it is at its goal already.
        """
        last = slots
        for _ in range(self._ahead):
            last = steps.next.take(last)
        idle = self._reached(states[slots, self._achieved], states[last, self._achieved])
        self._scarcity = max(0.0, 1 - (1 - float(idle.mean())) / ENOUGH_MOVES)
        weights = np.where(idle, IDLE_WEIGHT, 1)
        return rng.choice(slots, len(slots) // CANDIDATES, p=weights / weights.sum())

    def relabel(
        self, batch: Batch, steps: StepTable, states: Array, path: Array, rng: np.random.Generator
    ) -> Batch:
        """Some windows get a goal that their episode went on to achieve. `path` is their slots."""
        rows = np.flatnonzero(rng.random(len(path)) < self._share)
        future = np.empty((self._ahead, len(rows)), np.int32)
        future[0] = path[rows, 1]
        for step in range(1, self._ahead):
            steps.next.take(future[step - 1], out=future[step])
        lengths = 1 + (future[1:] != future[:-1]).sum(0)
        goals = states[future[rng.integers(lengths), np.arange(len(rows))], None, self._achieved]
        after = states.take(path[rows, 1:], axis=0)
        achieved, desired, valid = after[..., self._achieved], after[..., self._desired], batch.valid[rows]
        # Only the change, so that other terms of the reward stay.
        change = self._repeat * (self._reward(achieved, goals) - self._reward(achieved, desired))
        batch.rewards[rows] += torch.from_numpy(change.astype(np.float32)) * valid
        if self._ends_at_goal:
            failed = batch.terminated[rows] * torch.from_numpy(~self._reached(achieved, desired))
            batch.terminated[rows] = torch.maximum(
                failed, torch.from_numpy(self._reached(achieved, goals)) * valid
            )
        batch.state.numpy()[rows, :, self._desired] = goals
        batch.is_expert[rows] = 0
        if (bonus := self._bonus * self._scarcity) and self._tolerance:
            batch.rewards.add_(self._moves(batch, states.take(path, axis=0)), alpha=bonus)
        return batch

    def _moves(self, batch: Batch, states: Array) -> torch.Tensor:
        """From 0 to 1, how far each step that ends short of its goal moves the achieved one."""
        achieved, desired = states[..., self._achieved], batch.state.numpy()[:, :1, self._desired]
        moved = np.linalg.norm(np.diff(achieved, axis=1), axis=-1) / (FULL_MOVE * self._tolerance)
        short = ~self._reached(achieved[:, 1:], desired) & ~self._reached(achieved[:, :-1], desired)
        return torch.from_numpy((moved.clip(max=1) * short).astype(np.float32))

    def _reached(self, achieved: Array, desired: Array) -> Array:
        reached: Array = self._reward(achieved, desired) == self._reward.rewards[0]
        return reached
