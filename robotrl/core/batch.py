"""What an agent asks of replay, and what it gets."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol

import msgspec
import torch
from torch import Tensor

from robotrl.core.specs import Array

BatchSize = Annotated[int, msgspec.Meta(ge=1, le=65_536)]
# Scalars, left on their device until they are logged.
Metrics = dict[str, Tensor]
IMAGE = "image/"
# Before a camera's key in `Batch.images`: its strongly augmented first observation.
STRONG = "\0strong/"
# In `Batch.extras`: the state at which a window's episode succeeds, and 1 where it does.
GOAL_STATE, REACHES_GOAL = "goal_state", "reaches_goal"
# Also there: the reward of the success that a window's first step led to, or 0, and the steps between them.
SUCCESS_REWARD, SUCCESS_DELAY = "success_reward", "success_delay"
# With a shaped reward: the potential of a window's first observation, which its value then lacks.
POTENTIAL = "potential"
# With `compared_pairs`: for each pair, 1 where its first clip was preferred, 0 its second, and 0.5 neither.
PREFERENCE, COMPARED_STEPS = "preference", 16
# With `in_order`: 1 where the step goes on from the one that was given before it.
FOLLOWS = "follows"
# A signal that is 1 on the steps of an earlier run's play, whose rewards mean nothing.
UNREWARDED = "\0unrewarded"


class FrameEncoding(Protocol):
    """A frozen network that replay runs once on each frame, so that batches hold its features."""

    shapes: dict[str, tuple[int, ...]]  # of the features, by camera
    shifts: int  # shifted copies, of which each sample draws one
    strong: bool  # whether a strongly augmented copy follows them

    def encode(self, frames: Array) -> Array:
        """(count, height, width, 3) uint8 to (count, copies, *shape) float16."""


@dataclass(frozen=True)
class Sampling:
    batch_size: int
    window: int = 1  # steps in each sampled sequence
    # Gather only a window's first and last observation: all that n-step returns need.
    endpoints_only: bool = False
    # Share of each batch from demonstrations and interventions, once there are any.
    prior_share: float = 0.5
    # Share of that part from interventions. None makes every prior step equally likely.
    intervention_share: float | None = None
    # Follow each observation in `Batch.state` by this many earlier actions, as `MlpPolicy` keeps them.
    action_history: int = 0
    # Then follow it by `Averages` over these spans.
    averages: tuple[float, ...] = ()
    # Give each online step once, in the order of arrival, as a batch of one with the extra `FOLLOWS`.
    in_order: bool = False
    # Frames from before each window, or each endpoint, put in front of it. An episode's first one repeats.
    image_history: int = 0
    # Where an episode ends, go on at the start of another. `valid` is zero for the step between them.
    chained: bool = False
    # Spreads each reward over the steps around it, by these weights for the steps from -n to n.
    reward_spread: tuple[float, ...] = ()
    encoding: FrameEncoding | None = None
    # `actions` and `valid` get one more step: the one that was taken from the window's last observation.
    next_action: bool = False
    # Draw steps in proportion to max(|error|, floor) ** exponent. The agent then leaves each batch's errors
    # in its `td_errors`, and the extra "weight" undoes that share of the bias.
    priority_exponent: float = 0.0
    priority_floor: float = 1e-3
    # The prior part leaves out demonstrations that failed, were vetoed or were cut short.
    experts_only: bool = False
    # `is_expert` is 0 where the operator pauses, and at the start of a takeover.
    skip_hesitation: bool = False
    # Add the extras `GOAL_STATE`, (batch, size), and `REACHES_GOAL`, (batch,).
    goals: bool = False
    # Add the extras `SUCCESS_REWARD` and `SUCCESS_DELAY`, each (batch,).
    successes: bool = False
    # The policy's own successes count as demonstrations, and fill at most this share of the prior part.
    self_imitation: float = 0.0
    # The batch starts with this many pairs of clips, each of `COMPARED_STEPS` rows. It adds `PREFERENCE`.
    compared_pairs: int = 0
    importance_exponent: float = 0.0
    # With priorities: an online step's is multiplied by max(0.1, exp(-age / this)). 0 keeps it.
    fade_steps: int = 0
    # Keep `state` and `privileged` in the spec's `vector_dtype`, for a `Normaliser`. Else they are float32.
    exact_vectors: bool = False
    # Names of step signals, such as "peak_force_n". Each arrives in `Batch.extras`, and is 0 where a step
    # lacks it. The agent's `observe` is then given them too.
    signals: tuple[str, ...] = ()


class Batch(NamedTuple):
    """Windows of consecutive steps, each inside one episode unless they are chained.

    A window that reaches the end of what is stored is padded: `valid` and `rewards` are zero there, and
    its last true observation repeats. So `state[:, -1]` is always the observation to bootstrap from.
    """

    # By name: "state" and "privileged", and each camera after `IMAGE`. The properties below give the shapes.
    observations: dict[str, Tensor]
    actions: Tensor  # (batch, window, size) as executed, in [-1, 1]
    rewards: Tensor  # (batch, window)
    terminated: Tensor  # (batch, window) 0 or 1; never set by a time limit
    valid: Tensor  # (batch, window) 0 or 1
    is_offline: Tensor  # (batch,) 1 where drawn from demonstrations or interventions
    is_expert: Tensor  # (batch, window) 1 in a takeover, or a demonstration that is worth cloning
    # Only what `Sampling` asks for: each signal, (batch, window), and with priorities "weight", (batch,).
    extras: dict[str, Tensor]

    @property
    def state(self) -> Tensor:
        """(batch, window + 1 or 2, size): the policy's vector observations, in the spec's order."""
        return self.observations["state"]

    @property
    def privileged(self) -> Tensor:
        """Like `state`."""
        return self.observations["privileged"]

    @property
    def images(self) -> dict[str, Tensor]:
        """By camera: (batch, frames, height, width, 3) uint8, or features."""
        return {k.removeprefix(IMAGE): x for k, x in self.observations.items() if k.startswith(IMAGE)}

    def replace(self, **changes: Any) -> "Batch":
        """Takes fields, and `state`, `privileged` or `images` for those observations."""
        seen = {name: changes.pop(name, self.observations[name]) for name in ("state", "privileged")}
        observations = name_observations(**seen, images=changes.pop("images", self.images))
        return self._replace(**{"observations": observations, **changes})

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        moved: list[Any] = [
            {k: sent_ahead(x, device) for k, x in part.items()}
            if isinstance(part, dict)
            else sent_ahead(part, device)
            for part in self
        ]
        return Batch(*moved)


def name_observations(state: Tensor, privileged: Tensor, images: dict[str, Tensor]) -> dict[str, Tensor]:
    return {"state": state, "privileged": privileged, **{IMAGE + key: x for key, x in images.items()}}


def sent_ahead(tensor: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory, so that the next batch is sampled and sent while a GPU works on this one."""
    there = device.type == "cpu" or tensor.is_cuda
    return tensor if there else tensor.pin_memory().to(device, non_blocking=True)
