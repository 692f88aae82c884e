"""DreamerV3's update: observe replayed sequences, imagine on from them, and train on both."""

import copy

import torch
from torch import Tensor, nn

from robotrl.agents.force_cost import force_cost
from robotrl.agents.protocols import Agent, Schedule, Setup
from robotrl.agents.returns import default_discount
from robotrl.compile.stages import HyperParams, UpdateRng, staged
from robotrl.core.batch import UNREWARDED, Batch, Metrics, Sampling
from robotrl.core.specs import PEAK_FORCE, Array
from robotrl.nn.encoders.keypoints import KeypointEncoder
from robotrl.nn.optimiser import polyak_update
from robotrl_worldmodels.dreamer import losses
from robotrl_worldmodels.dreamer.laprop import LaProp
from robotrl_worldmodels.dreamer.layers import Network
from robotrl_worldmodels.dreamer.masked import MaskedEncoder
from robotrl_worldmodels.dreamer.objectives import FeaturePrediction, KlBudget, Recollection
from robotrl_worldmodels.dreamer.policy import DreamerPolicy
from robotrl_worldmodels.dreamer.sequences import Sequences
from robotrl_worldmodels.dreamer.settings import DreamerArchitecture, DreamerSettings
from robotrl_worldmodels.dreamer.shaping import Shaping
from robotrl_worldmodels.dreamer.staging import Loops, Scans
from robotrl_worldmodels.options import architecture_of, reward_spread, signals_for
from robotrl_worldmodels.parts import (
    binary_cross_entropy,
    masked_mean,
    percentiles,
    update_average,
)

REPLAY_CRITIC_WEIGHT = 0.3
# A log density is about this much steeper than the squared error that `cloning_weight` is set for.
CLONING_SCALE = 0.1
SLOW_CRITIC_RATE = 0.02


class Dreamer(Agent):
    policy: DreamerPolicy
    return_percentiles: Tensor
    OF_THE_TASK = (
        *("policy.heads.reward.", "value.", "slow_value.", "return_percentiles", "behaviour_optimiser."),
        *("heads_optimiser.", "shaping.reward_size", "rng."),
    )

    def __init__(self, settings: DreamerSettings, setup: Setup) -> None:
        super().__init__(setup)
        self.settings, self.rng = settings, UpdateRng(setup.seed, setup.device)
        self.policy = policy = DreamerPolicy(setup.spec, architecture_of(settings, DreamerArchitecture))
        self.value = Network(policy.rssm.size, settings.hidden, settings.bins, head_scale=0)
        self.slow_value = copy.deepcopy(self.value).requires_grad_(False)
        self.register_buffer("return_percentiles", torch.zeros(2))
        clones = settings.modem.clone_updates if settings.modem.enabled and setup.has_demonstrations else 0
        burst = round(settings.warmup_steps * settings.update_ratio)
        self.schedule = Schedule(settings.update_ratio, settings.warmup_steps, clones, burst)

        self._explores, self._signals = setup.explores, signals_for(settings.soft_force_n, setup)
        self.shaping = Shaping(settings, setup.explores)
        self.features, self.kl_budget = None, KlBudget() if settings.objective == "repo" else None
        remembered = settings.memory, policy.rssm.stoch_size, setup.spec.action_size
        self.recollection = Recollection(*remembered) if policy.rssm.parallel else None
        if settings.objective in ("r2", "masked"):
            sizes = policy.rssm.size, policy.encoder.images.size
            self.features = FeaturePrediction(*sizes, redundancy=settings.objective == "r2")

        rates, encoder = (settings.learning_rate, settings.rate_warmup_updates), policy.encoder
        if masked := isinstance(encoder.images, MaskedEncoder):
            self.masked_optimiser = LaProp(encoder.images, *rates)
        recurrent = encoder.vectors if masked else encoder, policy.rssm.core, policy.rssm.posterior
        heads = policy.rssm.prior, policy.heads, self.features, self.recollection, self.shaping
        self.rssm_optimiser, self.heads_optimiser = (
            LaProp(nn.ModuleList(part for part in parts if part is not None), *rates)
            for parts in (recurrent, heads)
        )
        self.behaviour_optimiser = LaProp(nn.ModuleList([policy.actor, self.value]), *rates)
        self.discount = default_discount(setup.spec) if settings.discount is None else settings.discount
        self.hyper = HyperParams(
            discount=self.discount,
            reconstruction=settings.reconstruction_weight,
            soft_force_n=settings.soft_force_n or 0,
            entropy=settings.entropy_weight,
            cloning=CLONING_SCALE * settings.modem.cloning_weight * settings.modem.enabled,
        )
        self.to(setup.device)
        staging = self, policy, self.rssm_optimiser, setup.compiled
        self.loops = Scans(*staging, settings.imagine_from) if policy.rssm.parallel else Loops(*staging)

    @property
    def sampling(self) -> Sampling:  # type: ignore[override]
        settings = self.settings
        return Sampling(
            settings.batch_size,
            settings.burn_in + settings.sequence - 1,
            prior_share=settings.modem.share(self.rng.count),
            chained=True,
            reward_spread=reward_spread(settings.reward_smoothing),
            exact_vectors=True,
            signals=self._signals,
        )

    def observe(self, vectors: Array, rewards: Array, signals: object = None) -> None:
        normaliser = self.policy.encoder.normaliser
        normaliser.observe(vectors[:, : normaliser.size], standardise=self.settings.normalise_observations)

    def update(self, batch: Batch) -> Metrics:
        settings, pictures, updates = self.settings, self.policy.encoder.images, self.rng.tick()
        if isinstance(pictures, KeypointEncoder):
            pictures.track(batch.images, updates)
        steps = Sequences.of(batch, pictures.keys)
        steps = steps.without_rewards() if self._explores else steps
        noise, start = self.rng.uniform((*steps.rewards.shape, settings.variables)), None
        if early := settings.burn_in:
            start = self.loops.burn_in(steps.rows(slice(early)), noise[:early])
            steps, noise = steps.rows(slice(early, None)), noise[early:]
        seen = self.loops.observe(steps, noise, start)
        imagined, actions = self.imagine(seen.carried[-settings.imagine_from :].flatten(0, 1))
        metrics = self._train_behaviour(steps, seen.latents, imagined, actions)
        metrics |= self._train_heads(steps, seen.latents, seen.logits, seen.embeddings)
        grads = metrics.pop("critic_grads") + metrics.pop("latent_grads")
        metrics |= self.loops.backpropagate(steps, seen, grads, metrics.pop("logit_grads"))
        if isinstance(pictures, MaskedEncoder):
            metrics |= self._train_masked(
                steps, self.rng.uniform((steps.rewards.numel(), pictures.most_tokens))
            )
        self.policy.explores_uniformly.fill_(False)
        return metrics

    def imagine(self, start: Tensor) -> tuple[Tensor, Tensor]:
        """Twice from each start, with the model's noise the same and the actor's mirrored.

        In the actor's gradient, the noise that a pair shares and the critic's error at its start then cancel.
        """
        shape = (self.settings.horizon, len(start))
        action_noise = self.rng.normal((*shape, self.policy.spec.action_size))
        noise = self.rng.uniform((*shape, self.settings.variables)).repeat(1, 2, 1)
        return self.loops.imagine(start.repeat(2, 1), torch.cat([action_noise, -action_noise], dim=1), noise)

    def model_losses(
        self, steps: Sequences, latents: Tensor, logits: Tensor, embeddings: Tensor | None = None
    ) -> Metrics:
        """L_pred, L_dyn and L_rep, each term with its weight."""
        rssm, heads = self.policy.rssm, self.policy.heads
        errors = [self.features(latents, embeddings)] if self.features else []
        if heads.vectors is not None:
            error = heads.vectors(latents) - self.policy.encoder.squash(steps.state)
            errors.append(error.square().sum(-1).mean())
        for decoder, key in zip(heads.images, heads.image_keys, strict=True):
            error = decoder(latents.flatten(0, 1)) - steps.images[key].flatten(0, 1) / 255
            errors.append(error.square().sum((1, 2, 3)).mean())
        prior = rssm.prior(latents[..., : rssm.deter_size])
        kls = rssm.stoch.kl(logits.detach(), prior), rssm.stoch.kl(logits, prior.detach())
        dynamics, representation = (self.kl_budget or losses.kl_losses)(*kls)
        # What led to a window's first observation is not known.
        known, cont = steps.follows.squeeze(-1), self.hyper["discount"] * (1 - steps.terminated)
        terms = {
            "reward_loss": (steps.rewarded() * heads.bins.loss(heads.reward(latents), steps.rewards)).mean(),
            "continue_loss": (known * binary_cross_entropy(heads.cont(latents).squeeze(-1), cont)).mean(),
            "dynamics_loss": dynamics,
            "representation_loss": representation,
        }
        if errors:
            terms["reconstruction_loss"] = self.hyper["reconstruction"] * torch.stack(errors).sum()
        if heads.force:
            cost = force_cost(steps.signals[PEAK_FORCE], self.hyper["soft_force_n"])
            terms["force_loss"] = (
                known * binary_cross_entropy(heads.force(latents).squeeze(-1), cost)
            ).mean()
        if self.recollection:
            posterior, deter = rssm.stoch.probabilities(logits).flatten(-2), latents[..., : rssm.deter_size]
            terms["recollection_loss"] = self.recollection(deter, posterior, kls[0], steps)
        if disagreement := self.shaping.disagreement:
            terms["ensemble_loss"] = disagreement.loss(latents, rssm.stoch.probabilities(logits))
        return terms

    @torch.no_grad()
    def paid(self, rewards: Tensor, latents: Tensor) -> Tensor:
        """What the actor gets on arriving at these latents."""
        return self.shaping(rewards, latents, self.policy.heads.force_cost(latents))

    def imagination_losses(self, latents: Tensor, actions: Tensor, start: Tensor) -> tuple[Metrics, Tensor]:
        """Also gives the return from each first latent. `start` is zero where that one ended its episode."""
        bins, logits = self.policy.heads.bins, self.value(latents)
        with torch.no_grad():
            values, (rewards, cont) = bins.decode(logits), self.policy.heads.reward_and_cont(latents[1:])
            returns = losses.lambda_returns(self.paid(rewards, latents[1:]), cont, values[1:])
            weights = torch.cat([start[None], cont[:-1]]).cumprod(0)
            update_average(self.return_percentiles, torch.stack(percentiles(returns)))
            low, high = self.return_percentiles
            advantages = (returns - values[:-1]) / (high - low).clamp(min=1)
        actor, slow_logits = self.policy(latents[:-1]), self.slow_value(latents[:-1])
        terms = actor.log_density(actions), actor.entropy(), advantages, weights
        return {
            "actor_loss": losses.actor_loss(*terms, self.hyper["entropy"]),
            "critic_loss": losses.critic_loss(bins, logits[:-1], returns, slow_logits, weights),
            "value": values[0].mean(),
            **({"action_std": actor.std.mean()} if actor.std.numel() else {}),
        }, returns[0]

    def behaviour_losses(
        self, steps: Sequences, latents: Tensor, imagined: Tensor, actions: Tensor
    ) -> Metrics:
        """The terms that end in "loss" carry their weights. Only the replay critic's reaches `latents`."""
        first = max(0, len(latents) - self.settings.imagine_from)
        cont = self.hyper["discount"] * (1 - steps.terminated[first:])
        terms, bootstrap = self.imagination_losses(imagined, actions, cont.flatten().repeat(2))
        valid, replayed = steps.follows[first + 1 :].squeeze(-1), latents[first:-1]
        bootstrap = bootstrap.view(2, *cont.shape).mean(0)
        rewards, arrived = steps.rewards[first + 1 :], latents[first + 1 :].detach()
        if UNREWARDED in steps.signals:
            predicted = self.policy.heads.reward_and_cont(arrived)[0].detach()
            rewards = rewards.lerp(predicted, steps.signals[UNREWARDED][first + 1 :])
        returns = losses.replay_returns(self.paid(rewards, arrived), cont[1:], valid, bootstrap)
        logits, slow_logits = self.value(replayed), self.slow_value(replayed)
        replay = losses.critic_loss(self.policy.heads.bins, logits, returns, slow_logits, valid)
        likelihood = self.policy(latents[:-1].detach()).log_density(steps.last_actions[1:])
        return terms | {
            "replay_critic_loss": REPLAY_CRITIC_WEIGHT * replay,
            "cloning_loss": -self.hyper["cloning"] * masked_mean(likelihood, steps.is_expert),
        }

    @staged
    def _train_heads(self, steps: Sequences, latents: Tensor, logits: Tensor, embeddings: Tensor) -> Metrics:
        self.shaping.note(steps.rewards)
        latents, logits = latents.detach().requires_grad_(), logits.detach().requires_grad_()
        terms = self.model_losses(steps, latents, logits, embeddings)
        latent_grads, logit_grads = self.heads_optimiser.minimise(total_loss(terms), latents, logits)
        return terms | {"latent_grads": latent_grads, "logit_grads": logit_grads}

    @staged
    def _train_masked(self, steps: Sequences, noise: Tensor) -> Metrics:
        encoder = self.policy.encoder.images
        assert isinstance(encoder, MaskedEncoder)
        images = {key: x.flatten(0, 1) for key, x in steps.images.items()}
        loss = encoder.loss(images, steps.rewards.flatten(), steps.rewarded().flatten(), noise)
        self.masked_optimiser.minimise(loss)
        return {"autoencoder_loss": loss}

    @staged
    def _train_behaviour(
        self, steps: Sequences, latents: Tensor, imagined: Tensor, actions: Tensor
    ) -> Metrics:
        latents = latents.detach().requires_grad_()
        terms = self.behaviour_losses(steps, latents, imagined, actions)
        (grads,) = self.behaviour_optimiser.minimise(total_loss(terms), latents)
        polyak_update(self.slow_value, self.value, SLOW_CRITIC_RATE)
        return terms | {"critic_grads": grads}


def total_loss(metrics: Metrics) -> Tensor:
    return torch.stack([value for name, value in metrics.items() if name.endswith("loss")]).sum()
