"""What the actor and the learner need from an agent. An agent knows no envs, sockets or files."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from robotrl.core.batch import Batch, Metrics, Sampling
from robotrl.core.specs import Array, TaskSpec
from robotrl.policies.protocols import Policy


@dataclass(frozen=True)
class Schedule:
    update_ratio: float  # updates for each decision
    warmup_steps: int = 0  # decisions that earn no update
    pretrain_updates: int = 0  # on the demonstrations, before the first step
    warmup_updates: int = 0  # in one burst, when the warm-up ends


@dataclass(frozen=True)
class Setup:
    spec: TaskSpec
    seed: int = 0
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    compiled: bool = False
    has_demonstrations: bool = False
    explores: bool = False  # `reward=explore`
    after_play: bool = False  # replay holds the steps of such a run
    compares: bool = False  # `preferences=`


@dataclass(frozen=True)
class RunContext:
    spec: TaskSpec
    device: torch.device
    online: bool
    has_prior_data: bool  # demonstrations, or the takeovers of `rlif`
    # A new agent starts from demonstrations in which nothing but a success has a reward.
    sparse_demonstrations: bool = False
    # The multiplications that an actor in another process has time for at each step.
    actor_budget: float | None = None
    explores: bool = False
    after_play: bool = False
    compares: bool = False
    # A learned score is the reward, so a success pays at each step, and not once.
    learned_reward: bool = False


class Agent(nn.Module):
    """Its `state_dict` holds everything that the next update depends on, counters and random state too."""

    policy: Policy
    sampling: Sampling
    schedule: Schedule
    # Its own, with which a shaped reward leaves the best policy as it is.
    discount: float = 0.99
    # (batch,) of the last update. Only an agent whose `sampling` has a `priority_exponent` sets it.
    td_errors: Tensor
    # How the names in its `state_dict` begin that start anew after play.
    OF_THE_TASK: ClassVar[tuple[str, ...]] = ()

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.compiled = setup.compiled  # whether its `@staged` methods are

    def observe(self, vectors: Array, rewards: Array) -> None:
        """New vector observations, (count, policy size + privileged size), and rewards, each given once."""

    def update(self, batch: Batch) -> Metrics:
        raise NotImplementedError


class AgentSettings:
    """The base of a frozen dataclass that is listed under the entry point group `robotrl.agents`."""

    # Settings that a resumed run could not honour, so that changing one is refused.
    FIXED: ClassVar[tuple[str, ...]] = ()
    NEEDS_REWARDS: ClassVar[bool] = True
    # Whether it starts at the behaviour of a task's base policy. Any other agent would start at random.
    LEARNS_ON_A_BASE: ClassVar[bool] = False
    # Whether it takes categorical actions. Any other agent would take a choice's number for a quantity.
    MAKES_CHOICES: ClassVar[bool] = False
    LEARNS_FROM_PREFERENCES: ClassVar[bool] = False
    # The defaults that `reward=explore` changes. An agent with none cannot play.
    AT_PLAY: ClassVar[dict[str, Any]] = {}
    update_ratio: float

    def defaults(self, context: RunContext) -> dict[str, Any]:
        """The values that suit this run, for settings that the user did not give."""
        return {}

    def build(self, setup: Setup) -> Agent:
        """Runs with torch's global generator seeded, for the initial weights."""
        raise NotImplementedError
