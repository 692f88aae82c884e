"""A policy's memory as running averages of its observations and executed actions."""

import numpy as np

from robotrl.core.specs import Array


class Averages:
    """For each span in steps, the observation's average and then the action's, in the last axis."""

    def __init__(self, spans: tuple[float, ...], observation_size: int, action_size: int) -> None:
        width = observation_size + action_size
        self.size, self._action_size = len(spans) * width, action_size
        self.rates = np.repeat(1 / np.array(spans, np.float32), width)
        self._sources = np.tile(np.arange(width), len(spans))
        # Where each of the observation's averages begins.
        self.starts = range(0, self.size, width)

    def first(self, observation: Array) -> Array:
        """At an episode's start, before which all was as it is now, with no action."""
        return self._inputs(observation, np.zeros((*observation.shape[:-1], self._action_size), np.float32))

    def next(self, averages: Array, observation: Array, executed: Array) -> Array:
        following: Array = averages + self.rates * (self._inputs(observation, executed) - averages)
        return following

    def _inputs(self, observation: Array, executed: Array) -> Array:
        return np.concatenate([observation, executed], axis=-1).take(self._sources, axis=-1)
