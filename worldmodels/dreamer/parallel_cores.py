"""Sequence cores with a long memory, which train on all the steps of a sequence at once.

That needs every input beforehand, so with these cores the posterior sees only the current observation.
"""

import math

import torch
from torch import Tensor, nn

from robotrl_worldmodels.dreamer.layers import activate, keep_magnitude, linear, rms_norm
from robotrl_worldmodels.parts import linear_scan

# The rates at which a linear core's entries forget, at first: from about 500 steps to one.
SLOWEST, QUICKEST = 0.002, 2.0
GATE_SCALE = 4.0  # so that from the start some entries take in only rare inputs
FFM_PERIODS = (1024, 256, 64, 16)
CONTEXT = 128  # the steps that the transformer sees
# What each attention head's score loses for each step of a token's age (ALiBi).
SLOPES = (1.0, 1 / 4, 1 / 32, 0.0)


class ParallelCore(nn.Module):
    """Each step is one token. What is remembered is a cache, of which the heads see only a readout."""

    def __init__(self, deter: int, stoch: int, action: int, width: int, cache: int, recalled: int) -> None:
        super().__init__()
        self.cache_size = cache
        self.embeddings = nn.ModuleList(linear(size, width) for size in (stoch, action))
        keep_magnitude(self.embeddings[-1])
        self.token = linear(2 * width, width)
        self.from_memory, self.from_token = linear(recalled, deter), linear(width, deter)
        self.by_action = linear(action, deter, scale=2)

    def forward(self, cache: Tensor, stoch: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the deterministic state, and the next cache. An episode's first cache is zero."""
        token = self._token(stoch, action)
        recalled, cache = self.step(cache, token)
        return self._readout(recalled, token, action), cache

    def scan(
        self, cache: Tensor, stoch: Tensor, action: Tensor, follows: Tensor, last: int
    ) -> tuple[Tensor, Tensor]:
        """All steps, with time first. Gives the caches of only the `last` ones."""
        tokens = self._token(stoch, action)
        recalled, caches = self.steps(cache, tokens, follows, last)
        return self._readout(recalled, tokens, action), caches

    def step(self, cache: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
        """What is recalled, and the next cache."""
        raise NotImplementedError

    def steps(self, cache: Tensor, tokens: Tensor, follows: Tensor, last: int) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _token(self, stoch: Tensor, action: Tensor) -> Tensor:
        inputs = zip(self.embeddings, (stoch, action), strict=True)
        return activate(self.token(torch.cat([activate(layer(x)) for layer, x in inputs], -1))).float()

    def _readout(self, recalled: Tensor, token: Tensor, action: Tensor) -> Tensor:
        """The action gates what is recalled, since what an action does is what a memory must tell."""
        gated = self.from_memory(recalled) * (1 + self.by_action(action))
        return activate(gated + self.from_token(token)).float()


def forgetting_rates(count: int) -> Tensor:
    return torch.linspace(math.log(SLOWEST), math.log(QUICKEST), count).exp()


def _from(start: Tensor, decay: Tensor, inputs: Tensor) -> Tensor:
    return linear_scan(decay, torch.cat([inputs[:1] + decay[:1] * start, inputs[1:]]))


class StateSpace(ParallelCore):
    """x <- a x + (1 - a) u, with a = exp(-softplus(g)): R2I's diagonal scan, with Drama's selective step."""

    def __init__(self, deter: int, stoch: int, action: int, width: int) -> None:
        super().__init__(deter, stoch, action, width, deter, deter)
        self.inputs, self.gates = linear(width, deter), linear(width, deter, GATE_SCALE)
        with torch.no_grad():
            self.gates.bias.copy_(forgetting_rates(deter).expm1().log())

    def step(self, cache: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
        cache = cache + self.gates(token).float().sigmoid() * (self.inputs(token) - cache)
        return cache, cache

    def steps(self, cache: Tensor, tokens: Tensor, follows: Tensor, last: int) -> tuple[Tensor, Tensor]:
        gate = self.gates(tokens).float().sigmoid()
        caches = _from(cache, follows * (1 - gate), gate * self.inputs(tokens))
        return caches, caches[-last:]


class Ffm(ParallelCore):
    """S[j, k] <- exp(-alpha_j + i omega_k) S[j, k] + u_j (Morad et al. 2023, "Fast and Forgetful Memory")."""

    def __init__(self, deter: int, stoch: int, action: int, width: int) -> None:
        traces = deter // len(FFM_PERIODS)
        super().__init__(deter, stoch, action, width, 2 * deter, 2 * deter)
        self.inputs, self.gates = linear(width, traces), linear(width, traces, GATE_SCALE)
        self.log_rates = nn.Parameter(forgetting_rates(traces).log())
        self.log_frequencies = nn.Parameter((2 * math.pi / torch.tensor(FFM_PERIODS)).log()[:, None])

    def step(self, cache: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
        real, imaginary = _turned(*self._parts(cache), self.log_frequencies.exp())
        cache = self._joined(self._decay() * real + self._input(token), self._decay() * imaginary)
        return rms_norm(cache), cache

    def steps(self, cache: Tensor, tokens: Tensor, follows: Tensor, last: int) -> tuple[Tensor, Tensor]:
        # In a frame that turns with the traces they only decay, so the scan is a real one.
        times = torch.arange(1, len(tokens) + 1, device=tokens.device)[:, None, None, None]
        angles, inputs = times * self.log_frequencies.exp(), self._input(tokens)
        decay, (real, imaginary) = follows[..., None] * self._decay(), self._parts(cache)
        parts = _from(real, decay, inputs * angles.cos()), _from(imaginary, decay, -inputs * angles.sin())
        caches = self._joined(*_turned(*parts, angles))
        return rms_norm(caches), caches[-last:]

    def _decay(self) -> Tensor:
        return (-self.log_rates.exp()).exp()

    def _input(self, token: Tensor) -> Tensor:
        return (self.inputs(token) * self.gates(token).float().sigmoid()).unsqueeze(-2)

    def _parts(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        real, imaginary = cache.unflatten(-1, (2, len(FFM_PERIODS), -1)).unbind(-3)
        return real, imaginary

    def _joined(self, real: Tensor, imaginary: Tensor) -> Tensor:
        return torch.stack([real, imaginary], -3).flatten(-3)


def _turned(real: Tensor, imaginary: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return real * angle.cos() - imaginary * angle.sin(), real * angle.sin() + imaginary * angle.cos()


class Transformer(ParallelCore):
    """STORM's causal attention, in one layer. Tokens are their own keys and values, and the cache.

    Before an episode's start they are zero, in both forms.
    """

    slopes: Tensor

    def __init__(self, deter: int, stoch: int, action: int, width: int) -> None:
        super().__init__(deter, stoch, action, width, CONTEXT * width, len(SLOPES) * width)
        self.queries = linear(width, len(SLOPES) * width, scale=width**-0.5)
        self.register_buffer("slopes", torch.tensor(SLOPES)[:, None], persistent=False)

    def step(self, cache: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
        cache = torch.cat([cache[:, token.shape[-1] :], token], -1)
        seen, ages = (
            cache.unflatten(-1, (CONTEXT, -1)),
            torch.arange(CONTEXT - 1, -1, -1, device=cache.device),
        )
        scores = self.queries(token).unflatten(-1, (len(SLOPES), -1)) @ seen.mT - self.slopes * ages
        return (scores.softmax(-1) @ seen).flatten(1), cache

    def steps(self, cache: Tensor, tokens: Tensor, follows: Tensor, last: int) -> tuple[Tensor, Tensor]:
        count, tokens = len(tokens), tokens.transpose(0, 1)
        seen = torch.cat([cache.unflatten(-1, (CONTEXT, -1))[:, 1:], tokens], 1)
        places = torch.arange(seen.shape[1], device=seen.device)
        ages = (places[CONTEXT - 1 :, None] - places)[:, None]
        episodes = (1 - follows[..., 0].T).cumsum(1)
        same = episodes[..., None] == nn.functional.pad(episodes, (CONTEXT - 1, 0))[:, None]
        # (batch, time, heads, seen)
        scores = (self.queries(tokens).reshape(len(seen), -1, seen.shape[2]) @ seen.mT).unflatten(
            1, (count, -1)
        )
        scores = scores * same[:, :, None] - self.slopes * ages
        weights = torch.where((ages >= 0) & (ages < CONTEXT), scores, -1e9).softmax(-1) * same[:, :, None]
        recalled = (weights.flatten(1, 2) @ seen).reshape(len(seen), count, -1).transpose(0, 1)
        caches = [(seen * same[:, t, :, None])[:, t : t + CONTEXT] for t in range(count)[-last:]]
        return recalled, torch.stack(caches).flatten(2)
