"""What an actor or an exporter needs from a policy."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, Observation, TaskSpec

# A policy's memory, one row per env. Plain arrays, so it outlives a weight swap.
State = dict[str, Array]


class Policy(nn.Module):
    """Listed as `kind` under the entry point group `robotrl.policies`, and rebuilt from its two arguments."""

    kind: ClassVar[str]
    Architecture: ClassVar[type[Any]]  # a dataclass
    # Whether it searches at each step. Its state then holds "planned": the share of the search that ran.
    plans: bool = False
    # The longest that one step may search. None lets every search finish.
    time_limit_s: float | None = None

    def __init__(self, spec: TaskSpec, architecture: Any) -> None:
        super().__init__()
        self.spec, self.architecture = spec, architecture

    @property
    def frozen(self) -> nn.Module | None:
        """A part that never changes. Its buffers are stored and sent once, apart from the weights."""
        return None

    def summary(self) -> str | None:
        """What it has learned, if that can be read. It is shown when training ends."""
        return None

    def toward(self, pictures: Mapping[str, Array]) -> "Policy":
        """One that seeks what these pictures show, by camera, in place of its reward."""
        raise UserError(
            "a goal picture needs tdmpc2's model from play with cameras. Train one with reward=explore "
            "task.pixels=true."
        )

    def prepare(self, device: torch.device, deadline_s: float | None = None, compiled: bool = False) -> None:
        """Does all that is slow only once, so that the first step is as quick as any.

        A policy that plans takes `deadline_s` as its `time_limit_s`. One that is quicker on the CPU stays.
        """

    def step_on_nothing(self) -> None:
        """For `prepare`: one step on blank observations, since a first step is slow."""
        blank = {entry.key: np.zeros((1, *entry.shape), entry.dtype) for entry in self.spec.observations}
        still = np.zeros((1, self.spec.action_size), np.float32)
        self.step(blank, still, self.initial_state(1), explore=False, rng=np.random.default_rng(0))

    def initial_state(self, envs: int) -> State:
        return {}

    def chunk(self, observation: Observation, rng: np.random.Generator) -> Array | None:
        """All the actions that it decides at once, as (envs, steps, size). None if it must see every step."""
        return None

    def step(
        self,
        observation: Observation,
        executed: Array,
        state: State,
        *,
        explore: bool,
        rng: np.random.Generator,
    ) -> tuple[Array, State]:
        """Arrays have one row per env, and actions lie in [-1, 1].

        Called on every step, takeovers included. `executed` is the last action really taken, whoever
        chose it, and zero at an episode's start.
        """
        raise NotImplementedError
