"""From an encoded observation to a chunk of actions, with or without exploration."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from robotrl.core.specs import Array
from robotrl.nn.networks import Network, NumpyOps, Ops
from robotrl.policies.protocols import State

LOG_STD_RANGE = (-20.0, 2.0)
# For more rows than this, numpy would start a thread on every core, whatever `threads` says.
_NUMPY_ROWS = 16


class PolicyHead(nn.Module):
    # Whether the policy explores with uniform actions until its first update.
    warms_up = True

    def initial_state(self, envs: int) -> State:
        return {}

    def decide(self, inputs: Array, state: State, rng: np.random.Generator | None) -> Array:
        """Normalised inputs to (envs, chunk length * action size) in [-1, 1]. With `rng` it explores."""
        raise NotImplementedError

    def draw(self, state: State, rng: np.random.Generator) -> State:
        """Called before each step, for a head that samples its actions even when it does not explore."""
        return state

    def advance_noise(self, state: State, rng: np.random.Generator) -> State:
        """Called before each exploring step, for noise that has a memory."""
        return state

    def add_noise(self, actions: Array, rng: np.random.Generator) -> Array:
        """Called after each exploring step, for noise that a chunker must not average away."""
        return actions


class GaussianHead(PolicyHead):
    """a = tanh(mean + std * noise). Its network gives the means, and then the log deviations."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self._numpy = network, NumpyOps()

    def forward(self, inputs: Tensor, dropout_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The mean and log deviation before the tanh."""
        mean, log_std = self.network(inputs, dropout_mask=dropout_mask).chunk(2, dim=-1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def sample(
        self, inputs: Tensor, noise: Tensor, dropout_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """An action, its log density, and the deterministic action."""
        mean, log_std = self(inputs, dropout_mask)
        return *squashed_sample(mean, log_std, noise), mean.tanh()

    def decide(self, inputs: Array, state: State, rng: np.random.Generator | None) -> Array:
        network, last = self.network, self.network.head
        if last.bias.is_cuda or len(inputs) > _NUMPY_ROWS:
            with torch.inference_mode():
                outputs = network(torch.from_numpy(inputs).to(last.bias.device)).cpu().numpy()
        else:
            outputs = self._numpy.linear(network.features(inputs, self._numpy), last)  # type: ignore[arg-type]
        size, (low, high) = outputs.shape[1] // 2, LOG_STD_RANGE
        mean: Array = outputs[:, :size]
        if rng is None:
            return np.tanh(mean)
        std = np.exp(np.minimum(np.maximum(outputs[:, size:], low), high))
        return self._noisy(mean, std * self._unit_noise(mean.shape, state, rng))

    def _unit_noise(self, shape: tuple[int, ...], state: State, rng: np.random.Generator) -> Array:
        return rng.standard_normal(shape, np.float32)

    def _noisy(self, mean: Array, noise: Array) -> Array:
        return np.tanh(mean + noise)


class DeterministicHead(GaussianHead):
    """a = tanh(mean), plus noise as TD3 explores. `pin_log_std` sets the deviation."""

    def _noisy(self, mean: Array, noise: Array) -> Array:
        return np.clip(np.tanh(mean) + noise, -1, 1)


class MixedNoiseHead(DeterministicHead):
    """Each episode has its own share of the noise, from 0 to 2, so that no one size must be right (PQL)."""

    def initial_state(self, envs: int) -> State:
        return {"noise_share": np.zeros((envs, 1), np.float32)}

    def advance_noise(self, state: State, rng: np.random.Generator) -> State:
        share = state["noise_share"]
        return state | {"noise_share": np.where(share > 0, share, 2 * rng.random(share.shape, np.float32))}

    def _unit_noise(self, shape: tuple[int, ...], state: State, rng: np.random.Generator) -> Array:
        return state["noise_share"] * super()._unit_noise(shape, state, rng)


class SmoothHead(GaussianHead):
    """a = tanh(mean + std * noise), with an Ornstein-Uhlenbeck noise. `pin_log_std` sets the deviation."""

    CORRELATION = 0.5  # from one step to the next

    def forward(self, inputs: Tensor, dropout_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        mean, log_std = super().forward(inputs, dropout_mask)
        return mean, log_std.detach()

    def initial_state(self, envs: int) -> State:
        return {"noise": np.zeros((envs, len(self.network.head.bias) // 2), np.float32)}

    def advance_noise(self, state: State, rng: np.random.Generator) -> State:
        fresh = math.sqrt(1 - self.CORRELATION**2) * rng.standard_normal(state["noise"].shape, np.float32)
        return state | {"noise": self.CORRELATION * state["noise"] + fresh}

    def _unit_noise(self, shape: tuple[int, ...], state: State, rng: np.random.Generator) -> Array:
        return state["noise"]


class GsdeHead(GaussianHead):
    """gSDE: the noise is a linear function of the last hidden layer, drawn anew every few steps."""

    warms_up = False

    def __init__(self, network: Network, steps: int) -> None:
        super().__init__(network)
        self._steps, self._size = steps, len(network.head.bias) // 2

    def forward(self, inputs: Tensor, dropout_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        features = self.network.features(inputs, Ops(dropout_mask=dropout_mask))
        log_std = 0.5 * (features.square() @ self._scales().square().T + 1e-12).float().log()
        return self.network.head(features)[..., : self._size], log_std.clamp(*LOG_STD_RANGE)

    def initial_state(self, envs: int) -> State:
        noise = np.zeros((envs, self._size, self.network.head.weight.shape[1]), np.float32)
        return {"noise": noise, "noise_age": np.zeros(envs, np.int64)}

    def advance_noise(self, state: State, rng: np.random.Generator) -> State:
        noise, due = state["noise"].copy(), state["noise_age"] % self._steps == 0
        noise[due] = rng.standard_normal(noise[due].shape, np.float32)
        return state | {"noise": noise, "noise_age": state["noise_age"] + 1}

    @torch.inference_mode()
    def decide(self, inputs: Array, state: State, rng: np.random.Generator | None) -> Array:
        if rng is None:
            return super().decide(inputs, state, rng)
        x, noise = (torch.from_numpy(array).to(self.network.head.bias) for array in (inputs, state["noise"]))
        features = self.network.features(x)
        mean: Tensor = self.network.head(features)[:, : self._size]
        return mean.add((noise * self._scales() * features[:, None]).sum(-1)).tanh().cpu().numpy()

    def _scales(self) -> Tensor:
        """The deviation for each action and feature. The last layer's second half holds their logarithms."""
        last, size = self.network.head, self._size
        return (last.weight[size:] + last.bias[size:, None]).exp() / math.sqrt(last.weight.shape[1])


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(mean + std * noise), and its log density."""
    raw = mean + log_std.exp() * noise
    log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
    return raw.tanh(), (log_gaussian - log_slope).sum(-1)


def pin_log_std(network: Network, log_std: float) -> None:
    """Makes a head's deviation a constant. It rests among the weights, so that it reaches remote actors."""
    size = len(network.head.bias) // 2
    network.head.weight.data[size:] = 0
    network.head.bias.data[size:] = log_std
