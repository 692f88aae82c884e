"""TD-MPC2's update, with MoDem's phases and FOWM's in-sample values."""

import copy
import math

import torch
from torch import Tensor, nn

from robotrl.agents.in_sample import advantage_weights, expectile_loss
from robotrl.agents.protocols import Agent, Schedule, Setup
from robotrl.compile.stages import HyperParams, UpdateRng, staged
from robotrl.core.batch import UNREWARDED, Batch, Metrics, Sampling
from robotrl.core.specs import PEAK_FORCE, Array
from robotrl.nn.encoders.colours import ColourEncoding
from robotrl.nn.encoders.keypoints import KeypointEncoder
from robotrl.nn.images import shifted_stacks
from robotrl.nn.optimiser import Adam, polyak_update, project_weights
from robotrl_worldmodels.options import architecture_of, reward_spread, signals_for
from robotrl_worldmodels.parts import (
    binary_cross_entropy,
    masked_mean,
    percentiles,
    update_average,
)
from robotrl_worldmodels.tdmpc2 import imagined, losses
from robotrl_worldmodels.tdmpc2.ensemble import EnsembleModel
from robotrl_worldmodels.tdmpc2.model import BIN_LIMIT, Network
from robotrl_worldmodels.tdmpc2.pictures import PictureLosses
from robotrl_worldmodels.tdmpc2.policy import CLONED, PLANNING, Tdmpc2Policy
from robotrl_worldmodels.tdmpc2.settings import Tdmpc2Architecture, Tdmpc2Settings

HEAD_WEIGHT = 0.1
CLIP_NORM = 20.0
_IN_SAMPLE_ENTROPY = math.log(0.1) + 0.5 * math.log(2 * math.pi)  # of a deviation of 0.1, less the noise's

Draws = dict[str, Tensor]


class Tdmpc2(Agent):
    policy: Tdmpc2Policy
    value_scale: Tensor
    OF_THE_TASK = (
        *("policy.model.reward.", "policy.model.Q.", "policy.phase", "target.", "value_scale", "rng."),
        *("model_adam.", "prior_adam."),
    )

    def __init__(self, settings: Tdmpc2Settings, setup: Setup) -> None:
        super().__init__(setup)
        self.settings, self.rng = settings, UpdateRng(setup.seed, setup.device)
        self.policy = Tdmpc2Policy(setup.spec, architecture_of(settings, Tdmpc2Architecture))
        self.discount = self.policy.discount
        clones = settings.modem.clone_updates if settings.modem.enabled and setup.has_demonstrations else 0
        self.schedule = Schedule(settings.update_ratio, settings.warmup_steps, clones, settings.warmup_steps)

        model, rate = self.policy.model, settings.learning_rate
        self.target = copy.deepcopy(model.Q).requires_grad_(False)
        self._explores, self._signals = setup.explores, signals_for(settings.soft_force_n, setup)
        self._encoding = ColourEncoding(setup.spec) if settings.ensemble and setup.spec.cameras else None
        # Whether each frame is encoded once, and not once in each of its stacks.
        self._by_frame = settings.keypoints or bool(settings.ensemble)
        self.pictures = PictureLosses(settings, setup.spec, model)
        # The encoder comes first among these, as its learning rate differs.
        all_but_pi = [part for part in model.children() if part is not model.pi]
        self.model_adam = Adam(nn.ModuleList([*all_but_pi, self.pictures]), rate, clip_norm=CLIP_NORM)
        self.prior_adam = Adam(model.pi, rate, epsilon=1e-5, clip_norm=CLIP_NORM)
        self.cloning_adam = Adam(
            nn.ModuleList([model.encoder, model.pi, self.pictures]), rate, clip_norm=CLIP_NORM
        )
        if settings.in_sample:
            self.state_value = Network(model.latent_size, settings.hidden, 1, settings.activation, head_std=0)
            self.state_value_adam = Adam(self.state_value, rate, clip_norm=CLIP_NORM)
        self.register_buffer("value_scale", torch.tensor(1.0))
        self.hyper = HyperParams(
            target_rate=settings.target_rate,
            consistency=settings.consistency_weight,
            entropy=settings.entropy_weight,
            cloning=settings.modem.cloning_weight * settings.modem.enabled,
            expectile=settings.expectile,
            sharpness=settings.sharpness,
            dropout=settings.dropout,
            imitation=settings.imitation_weight,
            value=settings.value_weight,
            encoder_cloning=settings.encoder_cloning_weight,
            soft_force_n=settings.soft_force_n or 0,
            encoder_rate_share=settings.encoder_rate_share,
        )
        self.to(setup.device)
        self.policy.use_stages(setup.compiled)

    @property
    def sampling(self) -> Sampling:  # type: ignore[override]
        settings = self.settings
        return Sampling(
            settings.batch_size,
            settings.horizon + settings.n_step - 1,
            prior_share=settings.modem.share(self.rng.count),
            image_history=settings.frames - 1,
            reward_spread=reward_spread(settings.reward_smoothing),
            exact_vectors=True,
            encoding=self._encoding,
            signals=self._signals,
            skip_hesitation=settings.skip_hesitation,
            goals=self.pictures.goal is not None,
        )

    def observe(self, vectors: Array, rewards: Array, signals: object = None) -> None:
        normaliser = self.policy.model.encoder.normaliser
        normaliser.observe(vectors[:, : normaliser.size], standardise=self.settings.normalise_observations)

    def update(self, batch: Batch) -> Metrics:
        encoder = self.policy.model.encoder
        if not self.settings.ensemble and isinstance(encoder.images, KeypointEncoder):
            encoder.images.track(batch.images, self.rng.count)
        done = self.rng.tick() - self.schedule.pretrain_updates
        batch = self.augmented(batch)
        if done < 0:
            self.policy.phase.fill_(CLONED)
            return self._clone(batch)
        metrics = self.train_model(batch, self.draws())
        latents = metrics.pop("latents")
        if done % self.settings.actor_interval == 0:
            noise = self.rng.normal((*latents.shape[:2], self.policy.spec.action_size))
            train = self.train_pi_in_sample if self.settings.in_sample else self.train_pi
            metrics |= train(batch, latents, noise, *self._two_critics())
        if done + 1 >= self.schedule.warmup_updates:
            self.policy.phase.fill_(PLANNING)
        return metrics

    def augmented(self, batch: Batch) -> Batch:
        """For keypoints each window's frames are shifted as one. Else each observation's stack is."""
        settings, (rows, times, _) = self.settings, batch.state.shape
        images = {key: batch.images[key] for key in self.policy.model.encoder.keys}
        depth, stacks = (times + settings.frames - 1, 1) if settings.keypoints else (settings.frames, times)
        if (settings.shift_pixels or not settings.keypoints) and not settings.ensemble:
            for key, x in images.items():
                moved = shifted_stacks(x, depth, self.rng.uniform((rows, stacks, 2)), settings.shift_pixels)
                images[key] = moved[:, 0] if settings.keypoints else moved
        return batch.replace(images=images)

    def draws(self) -> Draws:
        """The random numbers of one step of the model."""
        settings, rows = self.settings, self.settings.horizon * self.settings.batch_size
        draws = {"action": self.rng.normal((rows, self.policy.spec.action_size))}
        if members := self._two_critics():
            draws["members"] = members[0]
        if settings.dropout:
            draws["dropout"] = self.rng.uniform((settings.critics, rows, settings.hidden[0]))
        if settings.dyna:
            draws["dyna"] = self.rng.normal((3, settings.batch_size, self.policy.spec.action_size))
        return draws

    def encode(self, batch: Batch, first: int, last: int) -> Tensor:
        """The latents of observations `first` to `last` of each window, as (time, batch, latent)."""
        vectors = batch.state[:, first : last + 1].flatten(0, 1)
        latents = self.policy.model.encode(vectors, self._images(batch, first, last))
        return latents.unflatten(0, (self.settings.batch_size, -1)).transpose(0, 1)

    def first_latent(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """Also gives the losses that only its pictures have."""
        if not self.pictures.observations:
            return self.encode(batch, 0, 0)[0], {}
        encoder, images = self.policy.model.encoder, self._images(batch, 0, self.pictures.observations - 1)
        features = encoder.pictures(images).unflatten(0, (self.settings.batch_size, -1))
        terms = self.pictures(batch, features, encoder.normaliser)
        return encoder.join(batch.state[:, 0], features[:, 0]), terms

    @torch.no_grad()
    def relabelled(self, batch: Batch, encoded: Tensor) -> Batch:
        model, z = self.policy.model, torch.cat([self.encode(batch, 0, 0), encoded])
        if self._explores and isinstance(model, EnsembleModel):
            return imagined.at_play(model, batch, z, self.hyper["soft_force_n"])
        return imagined.after_play(model, batch, z)

    @torch.no_grad()
    def td_targets(self, batch: Batch, encoded: Tensor, draws: Draws) -> Tensor:
        """(horizon, batch). `encoded` holds the latents of all observations but each window's first."""
        model, z = self.policy.model, encoded[self.settings.n_step - 1 :].flatten(0, 1)
        if self.settings.in_sample:
            values = self._state_value(z)
        else:
            action = model.pi(z, draws["action"]).action
            values = model.bins.decode(self.target(z, action, draws.get("members"))).amin(0)
        values = values.view(self.settings.horizon, -1)
        return losses.td_target(
            batch.rewards, batch.terminated, batch.valid, values, self.policy.hyper["discount"]
        )

    def model_losses(self, batch: Batch, draws: Draws) -> tuple[Metrics, Tensor]:
        """Each term before its weight, and the rolled-out latents."""
        model, horizon, dropout = self.policy.model, self.settings.horizon, self.hyper["dropout"]
        with torch.no_grad():
            encoded = self.encode(batch, 1, batch.actions.shape[1])
        if self._explores or UNREWARDED in batch.extras:
            batch = self.relabelled(batch, encoded)
        td_targets = self.td_targets(batch, encoded, draws)
        actions, rewards, terminated, valid = (
            x[:, :horizon].transpose(0, 1)
            for x in (batch.actions, batch.rewards, batch.terminated, batch.valid)
        )
        rewarded = (
            valid * (1 - batch.extras[UNREWARDED][:, :horizon].T) if UNREWARDED in batch.extras else valid
        )
        first, terms = self.first_latent(batch)
        z, consistency = model.roll_out(first, actions, encoded[:horizon], valid)
        mask = (draws["dropout"] >= dropout) / (1 - dropout) if "dropout" in draws else None
        q = model.Q(z[:-1].flatten(0, 1), actions.flatten(0, 1), dropout_mask=mask)
        terms |= {
            "consistency_loss": consistency,
            "reward_loss": losses.prediction_loss(
                model.bins, model.reward(z[:-1], actions), rewards, rewarded
            ),
            "value_loss": losses.prediction_loss(model.bins, q.unflatten(1, valid.shape), td_targets, valid),
            "q": td_targets.mean(),
        }
        if model.termination is not None:
            logits = model.termination(z[1:]).squeeze(-1)
            terms["termination_loss"] = (valid * binary_cross_entropy(logits, terminated)).mean()
        if model.force is not None:
            force = batch.extras[PEAK_FORCE][:, :horizon].T / self.hyper["soft_force_n"]
            terms["force_loss"] = losses.force_loss(model.force(z[:-1], actions).squeeze(-1), force, valid)
        if "dyna" in draws:
            given = first.detach(), draws["dyna"], self.policy.hyper["discount"]
            terms["dyna_loss"] = imagined.dyna_loss(model, self.target, *given)
        if self.settings.encoder_cloning_weight:
            terms["encoder_cloning_loss"] = self._cloning(batch, first)
        return terms, z

    @staged
    def train_model(self, batch: Batch, draws: Draws) -> Metrics:
        model, (terms, latents) = self.policy.model, self.model_losses(batch, draws)
        weights: dict[str, Tensor | float] = {
            "consistency_loss": self.hyper["consistency"],
            "encoder_cloning_loss": self.hyper["encoder_cloning"],
            **dict.fromkeys(("reward_loss", "value_loss", "dyna_loss", "force_loss"), HEAD_WEIGHT),
        }
        total = torch.stack([weights.get(name, 1) * x for name, x in terms.items() if name != "q"]).sum()
        shares = [self.hyper["encoder_rate_share"] for _ in model.encoder.parameters()]
        self.model_adam.minimise(total, shares)
        if self.settings.unit_weights:
            project_weights(model)
        polyak_update(self.target, model.Q, self.hyper["target_rate"])
        return terms | {"latents": latents, "refused_updates": self.model_adam.refused}

    @staged
    def train_pi(self, batch: Batch, z: Tensor, noise: Tensor, members: Tensor | None = None) -> Metrics:
        model, horizon = self.policy.model, self.settings.horizon
        action, log_density, mode = model.pi(z, noise)
        q = (
            model.bins.decode(model.Q(z.flatten(0, 1), action.flatten(0, 1), members))
            .mean(0)
            .view(len(z), -1)
        )
        low, high = percentiles(q[0])
        update_average(self.value_scale, (high - low).clamp(min=1))
        loss = losses.policy_loss(
            self.hyper["value"] * q, -action.shape[-1] * log_density, self.value_scale, self.hyper["entropy"]
        )
        rho, actions = losses.step_weights(z), batch.actions[:, :horizon].transpose(0, 1)
        cloning = losses.cloning_loss(mode[:-1], actions, rho[:-1] * batch.is_expert[:, :horizon].T)
        loss = loss + self.hyper["cloning"] * rho.mean() * cloning
        if self.settings.imitation_weight:
            imitation = losses.cloning_loss(mode[:-1], actions, rho[:-1] * batch.valid[:, :horizon].T)
            loss = loss + self.hyper["imitation"] * rho.mean() * imitation / action.shape[-1]
        if model.force is not None:
            # The prior acts alone when there is no time to plan.
            loss = loss + (rho * model.excess_force(z, action)).mean()
        self.prior_adam.minimise(loss)
        return {"actor_loss": loss, "cloning_loss": cloning, "entropy": -log_density.mean()}

    @staged
    def train_pi_in_sample(
        self, batch: Batch, z: Tensor, noise: Tensor, members: Tensor | None = None
    ) -> Metrics:
        """FOWM (Feng et al., 2023): V is an expectile of Q, and pi clones the actions that beat V."""
        model, horizon = self.policy.model, self.settings.horizon
        z, noise, valid = z[:-1].flatten(0, 1), noise[:-1].flatten(0, 1), batch.valid[:, :horizon].T.flatten()
        actions = batch.actions[:, :horizon].transpose(0, 1).flatten(0, 1)
        with torch.no_grad():
            q = model.bins.decode(self.target(z, actions, members)).amin(0)
        advantage = (q - self._state_value(z)) * valid
        value_loss = masked_mean(expectile_loss(advantage, self.hyper["expectile"]), valid)
        self.state_value_adam.minimise(value_loss)
        _, log_density, mode = model.pi(z, noise)
        loss = losses.cloning_loss(
            mode, actions, advantage_weights(advantage, self.hyper["sharpness"]) * valid
        )
        # Cloning leaves the deviation free, so it is held where the prior's proposals stay near the data.
        excess = (-log_density - 0.5 * noise.square().sum(-1)) / actions.shape[-1] - _IN_SAMPLE_ENTROPY
        self.prior_adam.minimise(loss + 0.01 * excess.square().mean())
        return {"actor_loss": loss, "state_value_loss": value_loss}

    @torch.enable_grad()
    def _clone(self, batch: Batch) -> Metrics:
        """MoDem's first phase. It is over in less time than its compile would take."""
        first, terms = self.first_latent(batch)
        terms["cloning_loss"] = self._cloning(batch, first)
        self.cloning_adam.minimise(torch.stack(list(terms.values())).sum())
        return {name: x.detach() for name, x in terms.items()} | {
            "refused_updates": self.cloning_adam.refused.clone()
        }

    def _cloning(self, batch: Batch, first: Tensor) -> Tensor:
        action = batch.actions[:, 0]
        mode = self.policy.model.pi(first, torch.zeros_like(action)).mode
        return losses.cloning_loss(mode, action, batch.is_expert[:, 0])

    def _images(self, batch: Batch, first: int, last: int) -> dict[str, Tensor]:
        return {
            key: x[:, first : last + self.settings.frames]
            if self._by_frame
            else x[:, first : last + 1].flatten(0, 1)
            for key, x in batch.images.items()
        }

    def _two_critics(self) -> list[Tensor]:
        return [self.rng.subset(2, of=self.settings.critics)] if self.settings.critics > 2 else []

    def _state_value(self, z: Tensor) -> Tensor:
        """Its network works on a logarithmic scale, to reach large values as fast as the bins do."""
        return self.state_value(z).squeeze(-1).clamp(-BIN_LIMIT, BIN_LIMIT).sinh()
