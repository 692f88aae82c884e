"""Runs DreamerV3's loops over time as compiled stages.

Unrolled, an update would be far too long a graph, so each loop calls one compiled cell, and gradients pass
between stages as tensors. The losses give theirs at each latent, a backward loop carries them through time,
and one pass over all steps at once turns them into those of the parameters.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from robotrl.compile.stages import Stage
from robotrl.core.batch import Metrics
from robotrl_worldmodels.dreamer.laprop import LaProp
from robotrl_worldmodels.dreamer.policy import DreamerPolicy
from robotrl_worldmodels.dreamer.sequences import Sequences


class Posterior(NamedTuple):
    latents: Tensor
    logits: Tensor
    embeddings: Tensor
    carried: Tensor  # the last latents, with their caches
    # For the backward pass: the latent before each step, or for a scan before the first.
    before: Tensor
    noise: Tensor


class Loops:
    def __init__(self, agent: nn.Module, policy: DreamerPolicy, optimiser: LaProp, compiled: bool) -> None:
        """`agent` holds the policy, and the `optimiser` of the parts that learn through time."""
        self._policy, self._optimiser = policy, optimiser
        self._observe, self._imagine, self._backward, self._train = (
            Stage(agent, method, compiled)
            for method in (self._observe_step, self._imagine_step, self._backward_step, self._train_step)
        )

    def burn_in(self, steps: Sequences, noise: Tensor) -> Tensor:
        """The latent after these steps."""
        return self.observe(steps, noise).carried[-1]

    def observe(self, steps: Sequences, noise: Tensor, start: Tensor | None = None) -> Posterior:
        start = latent = self._start(noise, start)
        found = []
        for t, (*inputs, draws) in enumerate(
            zip(steps.last_actions, steps.follows, steps.state, noise, strict=True)
        ):
            images = {key: frames[t] for key, frames in steps.images.items()}
            found.append(self._observe(latent, *inputs, images, draws))
            latent = found[-1]["latent"]
        logits, embeddings = (torch.stack([step[name] for step in found]) for name in ("logits", "embedding"))
        # Sampling turns a NaN into a class. Put back, it makes every optimiser refuse this batch.
        latents = torch.stack([start, *(step["latent"] for step in found)]) + 0 * logits.sum()
        return Posterior(latents[1:], logits, embeddings, latents[1:], latents[:-1], noise)

    def imagine(self, start: Tensor, action_noise: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The latents from `start` on, and the actions between them."""
        latent, size = start, self._policy.rssm.size
        latents, actions = [start[:, :size]], []
        for draws in zip(action_noise, noise, strict=True):
            step = self._imagine(latent, *draws)
            latents.append((latent := step["latent"])[:, :size])
            actions.append(step["action"])
        return torch.stack(latents), torch.stack(actions)

    def backpropagate(self, steps: Sequences, seen: Posterior, grads: Tensor, logit_grads: Tensor) -> Metrics:
        """Trains the recurrent parts, from the gradients at each latent and its logits."""
        by_time = seen.before, steps.last_actions, steps.follows, seen.embeddings, seen.noise
        inputs, each, of_logits = list(zip(*by_time, strict=True)), grads.unbind(), logit_grads.unbind()
        for t in range(len(grads) - 1, 0, -1):
            each[t - 1].add_(self._backward(inputs[t], each[t], of_logits[t])["grad"])
        return self._train(steps, seen.before, seen.noise, grads, logit_grads)

    def _start(self, noise: Tensor, start: Tensor | None) -> Tensor:
        return noise.new_zeros(noise.shape[1], self._policy.rssm.carried_size) if start is None else start

    def _embed(self, steps: Sequences) -> Tensor:
        images = {key: x.flatten(0, 1) for key, x in steps.images.items()}
        return self._policy.encoder(steps.state.flatten(0, 1), images)

    @torch.no_grad()
    def _observe_step(
        self, latent: Tensor, action: Tensor, follows: Tensor, vector: Tensor, images: Metrics, noise: Tensor
    ) -> Metrics:
        embedding = self._policy.encoder(vector, images)
        latent, logits = self._policy.rssm.observe(latent, action, follows, embedding, noise)
        return {"latent": latent, "logits": logits, "embedding": embedding}

    @torch.no_grad()
    def _imagine_step(self, latent: Tensor, action_noise: Tensor, noise: Tensor) -> Metrics:
        action = self._policy(latent).sample(action_noise)
        return {"action": action, "latent": self._policy.rssm.imagine(latent, action, noise)}

    def _backward_step(self, inputs: tuple[Tensor, ...], grad: Tensor, logit_grad: Tensor) -> Metrics:
        before = inputs[0].detach().requires_grad_()
        outputs = self._policy.rssm.observe(before, *inputs[1:])
        return {"grad": torch.autograd.grad(outputs, before, (grad, logit_grad))[0]}

    def _train_step(self, steps: Sequences, *by_time: Tensor) -> Metrics:
        before, noise, grads, logit_grads, actions, follows = (
            x.flatten(0, 1) for x in (*by_time, steps.last_actions, steps.follows)
        )
        latents, logits = self._policy.rssm.observe(before, actions, follows, self._embed(steps), noise)
        return self._descend((latents * grads).sum() + (logits * logit_grads).sum())

    def _descend(self, loss: Tensor) -> Metrics:
        self._optimiser.minimise(loss)
        return {"refused_updates": self._optimiser.refused}


class Scans(Loops):
    """For a parallel core, observing and the backward pass are each one stage over all steps."""

    def __init__(
        self, agent: nn.Module, policy: DreamerPolicy, optimiser: LaProp, compiled: bool, last: int
    ) -> None:
        """Rollouts are imagined from the `last` steps."""
        super().__init__(agent, policy, optimiser, compiled)
        self._burn, self._scan = (Stage(agent, partial(self._scan_steps, n), compiled) for n in (1, last))

    def burn_in(self, steps: Sequences, noise: Tensor) -> Tensor:
        return self._burn(steps, self._start(noise, None), noise)["carried"][0]

    def observe(self, steps: Sequences, noise: Tensor, start: Tensor | None = None) -> Posterior:
        start = self._start(noise, start)
        return Posterior(**self._scan(steps, start, noise), before=start, noise=noise)

    def backpropagate(self, steps: Sequences, seen: Posterior, grads: Tensor, logit_grads: Tensor) -> Metrics:
        return self._train(steps, seen.before, seen.noise, grads, logit_grads)

    def _scanned(self, last: int, steps: Sequences, start: Tensor, noise: Tensor) -> Metrics:
        embeddings = self._embed(steps).unflatten(0, noise.shape[:2])
        found = self._policy.rssm.scan(start, steps.last_actions, steps.follows, embeddings, noise, last)
        return dict(zip(("latents", "logits", "carried"), found, strict=True), embeddings=embeddings)

    @torch.no_grad()
    def _scan_steps(self, last: int, steps: Sequences, start: Tensor, noise: Tensor) -> Metrics:
        found = self._scanned(last, steps, start, noise)
        return found | {name: found[name] + 0 * found["logits"].sum() for name in ("latents", "carried")}

    def _train_step(self, steps: Sequences, *by_time: Tensor) -> Metrics:
        start, noise, grads, logit_grads = by_time
        found = self._scanned(1, steps, start, noise)
        return self._descend((found["latents"] * grads).sum() + (found["logits"] * logit_grads).sum())
