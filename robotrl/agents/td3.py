"""Twin delayed deep deterministic policy gradient, with n-step returns and an asymmetric critic.

TD3: Fujimoto et al. 2018, "Addressing Function Approximation Error in Actor-Critic Methods".
The `rebrac` preset is Tarasov et al. 2023, "Revisiting the Minimalist Approach to Offline Reinforcement
Learning", and the `drqv2` preset is Yarats et al. 2021, "Mastering Visual Continuous Control".
"""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from robotrl.agents.losses import cloning_loss, smoothed
from robotrl.agents.off_policy import OffPolicyAgent
from robotrl.agents.protocols import Setup
from robotrl.agents.settings import Few, OffPolicySettings
from robotrl.compile.stages import UpdateRng, staged
from robotrl.config.settings import Count, Fraction, NonNegative, Positive, PositiveCount
from robotrl.core.batch import Batch, Metrics
from robotrl.core.errors import UserError
from robotrl.nn.networks import EnsembleMlp, Mlp
from robotrl.nn.optimiser import Adam, polyak_update
from robotrl.policies.composed import HistoryLength, Spans
from robotrl.policies.integral import Integral
from robotrl.policies.mlp import MlpPolicy

# Of each learning rate, what is left once it has been annealed.
ANNEALED_SHARE = 0.03
COMPRESSION = 0.01
SATURATED, SATURATION_WEIGHT = 2.5, 0.01


def td_target(reward: Tensor, discount: Tensor, next_q: Tensor, penalty: Tensor | float = 0.0) -> Tensor:
    """y = r + gamma (min_i Q'_i(s', a') - penalty), at the smoothed action a'. TD3, algorithm 1.

    `next_q` is (critics, batch). ReBRAC's `penalty` is beta_2 |a' - the data's next action|^2.
    """
    return reward + discount * (next_q.amin(0) - penalty)


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """L = mean (Q_i(s, a) - y)^2. TD3, algorithm 1."""
    return (q - target).square().mean()


def actor_loss(q: Tensor, penalty: Tensor | None = None) -> Tensor:
    """L = -mean Q(s, pi(s)). TD3, algorithm 1.

    ReBRAC adds the `penalty` beta_1 |pi(s) - a|^2, and divides Q by its size, so that one suits any reward.
    """
    return -q.mean() if penalty is None else penalty - q.mean() / q.detach().abs().mean().clamp(min=1e-3)


def saturation_loss(raw: Tensor) -> Tensor:
    """Far into the tanh no gradient reaches an actor, which then stays at full power for good."""
    return SATURATION_WEIGHT / 2 * (raw.abs() - SATURATED).relu().square().sum(-1).mean()


def inference_loss(code: Tensor, inferred: Tensor, privileged: Tensor) -> Tensor:
    """The code of a history should tell the privileged state, and little else (He et al. 2023, HIB).

    Here the first is a regression, and the second the KL divergence of a fixed-variance code from N(0, I).
    """
    return (inferred - privileged).square().mean() + COMPRESSION * code.square().mean()


@dataclass(frozen=True, kw_only=True)
class Td3Settings(OffPolicySettings):
    """A deterministic actor with twin critics."""

    # Normalise each hidden layer of the critics.
    critic_layer_norm: bool = True
    # For a task whose privileged observations are its whole state: the critics get nothing else.
    privileged_only: bool = False
    # Let the critics see the task's privileged observations.
    use_privileged: bool = True
    # How many of the last executed actions the policy sees.
    action_history: HistoryLength = 0
    # The policy's memory: it also sees its observations and actions averaged over each of these many steps.
    averages: Spans = ()
    # Integral action, which removes a steady offset.
    integral: Integral | None = None
    # The weight of telling the privileged observations from the actor's first layer, kept small, as in HIB.
    inference_weight: NonNegative = 0.0
    # Training counts no reward as less than this. With 0, costs can never make ending an episode worthwhile.
    least_reward: float | None = None
    # Scale rewards, so that values are a few units whatever the task.
    normalise_rewards: bool = True
    # Adam's step size for the actor.
    actor_learning_rate: Positive = 5e-4
    # The updates between which both learning rates fall along a line, so that the policy settles.
    anneal: tuple[Count, Count] | None = None
    # Critic updates for each update of the actor.
    actor_interval: PositiveCount = 2
    # Steps of real reward in each target.
    n_step: Few = 3
    # How far the target networks move toward the trained ones at each update.
    target_rate: Fraction = 0.01
    # The deviation of the noise on an exploring action, whose range is -1 to 1.
    exploration_noise: Fraction = 0.1
    # Each episode explores with its own share of that noise, from 0 to 2, as in PQL and FastTD3.
    mixed_noise: bool = False
    # The noise falls from 1 to `exploration_noise` over this many updates.
    exploration_decay_updates: Count = 0
    # The deviation of the noise on the target's action. Unset, it follows the exploration noise.
    target_noise: Fraction | None = 0.2
    # The bound on that noise.
    target_noise_clip: Fraction = 0.5
    # Take the target's action from a slow copy of the actor.
    target_actor: bool = True
    # The actor climbs the lower critic, at an action with the target's noise.
    pessimistic_actor: bool = False
    # The weight of the squared distance to the expert's actions, in the actor's loss.
    actor_penalty: NonNegative = 0.0
    # The weight of the squared distance to the prior data's next action, in the critics' target.
    critic_penalty: NonNegative = 0.0

    FIXED = (
        *("critic_layer_norm", "privileged_only", "use_privileged", "action_history", "normalise_rewards"),
        *("averages", "integral", "mixed_noise", "inference_weight", *OffPolicySettings.FIXED),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.anneal and self.anneal[0] >= self.anneal[1]:
            raise UserError("agent.anneal needs a first update and a later one, such as [5000,10000].")

    def build(self, setup: Setup) -> "Td3":
        if self.privileged_only and (setup.spec.cameras or not self.use_privileged):
            raise UserError(
                "agent.privileged_only needs agent.use_privileged=true, and a task with no cameras, whose "
                "encoder nothing would train. Set agent.privileged_only=false."
            )
        if self.privileged_only and not setup.spec.vector_size("privileged"):
            raise UserError(
                f"the task {setup.spec.name} has no privileged observations, so its critics would see "
                "nothing. Set agent.privileged_only=false."
            )
        if self.inference_weight and not (self.use_privileged and setup.spec.vector_size("privileged")):
            raise UserError("agent.inference_weight needs privileged observations to infer. Set it to 0.")
        options = {
            name: vars(self)[name] for name in ("action_history", "averages", "integral", "mixed_noise")
        }
        policy = self.mlp_policy(setup.spec, False, noise_after_tanh=True, **options)
        return Td3(self, setup, policy).to(setup.device)


class Td3(OffPolicyAgent):
    policy: MlpPolicy

    def __init__(self, settings: Td3Settings, setup: Setup, policy: MlpPolicy) -> None:
        hyper = (
            "target_rate",
            "target_noise",
            "target_noise_clip",
            "actor_penalty",
            "critic_penalty",
            "inference_weight",
            "least_reward",
        )
        super().__init__(
            settings,
            setup,
            policy,
            window=settings.n_step,
            use_privileged=settings.use_privileged,
            hyper=hyper,
        )
        self.settings, self.normalise_rewards = settings, settings.normalise_rewards
        self._unseen = policy.input_size * settings.privileged_only
        inputs = self.critic_input_size - self._unseen + policy.output_size
        self.critic = EnsembleMlp(2, inputs, settings.hidden, 1, settings.critic_layer_norm)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.target_actor = copy.deepcopy(policy.network).requires_grad_(False)
        self.critic_adam = Adam(self.with_vision(self.critic), settings.learning_rate)
        self.inference = (
            nn.Linear(settings.hidden[0], self.privileged_size) if settings.inference_weight else None
        )
        trained = nn.ModuleList(filter(None, (policy.network, self.inference)))
        self.actor_adam = Adam(trained, settings.actor_learning_rate)
        self.rng = UpdateRng(setup.seed, setup.device)
        self.sampling = replace(
            self.sampling, next_action=bool(settings.critic_penalty), averages=settings.averages
        )
        self._pin_noise = self.pin_exploration(self.exploration_std, policy.network)

    def exploration_std(self) -> float:
        floor, updates = self.settings.exploration_noise, self.settings.exploration_decay_updates
        return floor + (1 - floor) * (max(0, 1 - self.rng.count / updates) if updates else 0)

    def critic_input(self, batch: Batch, time: int, *action: Tensor) -> Tensor:
        return super().critic_input(batch, time, *action)[:, self._unseen :]

    def update(self, batch: Batch) -> Metrics:
        self._follow_schedules()
        settings, shape = self.settings, (self.settings.batch_size, self.policy.output_size)
        metrics = self.update_critic(self.images.augmented(batch), self.rng.normal(shape))
        batch = batch.replace(state=metrics.pop("encoded", batch.state), images={})
        if self.rng.tick() % settings.actor_interval == 0:
            noise = [self.rng.normal(shape)] if settings.pessimistic_actor else []
            metrics |= self.update_actor(batch, *noise)
        if settings.exploration_decay_updates:
            self._pin_noise()
        return metrics

    @staged
    def update_critic(self, augmented: Batch, noise: Tensor) -> Metrics:
        batch, policy = self.images.encoded(augmented), self.policy
        if self.settings.least_reward is not None:
            batch = batch.replace(
                rewards=batch.rewards.maximum(self.hyper["least_reward"])
                * batch.valid[:, : self.settings.n_step]
            )
        penalty: Tensor | float = 0.0
        with torch.no_grad():
            actor = self.target_actor if self.settings.target_actor else None
            action = self._smoothed(policy.mode(batch.state[:, -1], actor), noise)
            next_q = self.target_critic(self.critic_input(batch, -1, policy.quantise(action))).squeeze(-1)
            if self.settings.critic_penalty:
                distance = (action - batch.actions[:, -1]).square().sum(-1)
                penalty = self.hyper["critic_penalty"] * distance * batch.valid[:, -1] * batch.is_offline
            target = td_target(*self.n_step(batch), next_q, penalty)
        views = self.images.views(augmented, batch)
        q = self.critic(torch.cat([self.critic_input(view, 0, batch.actions[:, 0]) for view in views]))
        loss = critic_loss(q.squeeze(-1), target.repeat(len(views)))
        self.critic_adam.minimise(loss)
        polyak_update(self.target_critic, self.critic, self.hyper["target_rate"])
        metrics = {"critic_loss": loss, "q": q.mean(), "refused_updates": self.critic_adam.refused}
        return metrics | {"encoded": batch.state} if augmented.images else metrics

    @staged
    def update_actor(self, batch: Batch, noise: Tensor | None = None) -> Metrics:
        raw, penalised = self.policy(batch.state[:, 0])[0], self.settings.actor_penalty
        mode = raw.tanh()
        action = self.policy.quantise(mode if noise is None else self._smoothed(mode, noise))
        inputs = self.critic_input(batch, 0, action)
        q = self.critic(inputs).amin(0) if noise is not None or penalised else self.critic(inputs, slice(1))
        loss = actor_loss(q, self.hyper["actor_penalty"] * cloning_loss(mode, batch) if penalised else None)
        if self.inference:
            loss = loss + self.hyper["inference_weight"] * self._inference_loss(batch, self.inference)
        self.actor_adam.minimise(loss + saturation_loss(raw))
        polyak_update(self.target_actor, self.policy.network, self.hyper["target_rate"])
        self.end_warmup()
        return {"actor_loss": loss}

    def _inference_loss(self, batch: Batch, head: nn.Module) -> Tensor:
        network, hidden = self.policy.network, self.privileged_normaliser
        assert isinstance(network, Mlp) and hidden
        code = network.features(self.policy.normaliser(batch.state[:, 0]), layers=slice(1))
        return inference_loss(code, head(code), hidden(batch.privileged[:, 0]))

    def _smoothed(self, action: Tensor, noise: Tensor) -> Tensor:
        return smoothed(action, self.hyper["target_noise"] * noise, self.hyper["target_noise_clip"])

    def _follow_schedules(self) -> None:
        settings = self.settings
        if settings.target_noise is None:
            self.hyper["target_noise"].fill_(self.exploration_std())
        if settings.anneal:
            first, last = settings.anneal
            share = 1 - (1 - ANNEALED_SHARE) * min(max((self.rng.count - first) / (last - first), 0), 1)
            self.critic_adam.learning_rate.fill_(share * settings.learning_rate)
            self.actor_adam.learning_rate.fill_(share * settings.actor_learning_rate)
