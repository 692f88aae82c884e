"""The settings of `rlpd` and `sac`, the defaults that suit a run, and the parts that they choose."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from robotrl.agents.choice_entropy import ChoiceTemperature
from robotrl.agents.force_cost import ForceConstraint
from robotrl.agents.goal_prediction import POSITIONS, GoalPredictor
from robotrl.agents.imitation import Imitation
from robotrl.agents.protocols import RunContext, Setup
from robotrl.agents.recovery import Recovery
from robotrl.agents.returns import default_discount
from robotrl.agents.rlpd import Parts, Rlpd
from robotrl.agents.settings import Few, OffPolicySettings
from robotrl.config.settings import Count, Fraction, NonNegative, Positive, PositiveCount
from robotrl.core.errors import UserError
from robotrl.core.specs import TaskSpec
from robotrl.nn.choices import ChoiceCode, ChoiceCritic
from robotrl.nn.dropout import DropoutMasks
from robotrl.nn.networks import Mlp, Network, Simba
from robotrl.nn.value_losses import HlGauss, Squared
from robotrl.policies.based import (
    Bound,
    ProposalArchitecture,
    ProposalPolicy,
    ResidualArchitecture,
    ResidualPolicy,
)
from robotrl.policies.composed import HistoryLength, SequenceLength
from robotrl.policies.mlp import MlpPolicy
from robotrl.policies.switching import SwitchingArchitecture, SwitchingPolicy

# For an arm that a person teaches: stay near what was shown, explore little, and touch gently.
FROM_AN_OPERATOR = {
    "exploration": "smooth",
    "cloning_error": "absolute",
    "cloning_weight": 3.0,
    "skip_hesitation": True,
    "soft_force_n": 20.0,
}
# A few demonstrations must cover many placements, and only a success is rewarded.
FROM_FEW_SUCCESSES = {
    "shared_scale": True,
    "bound_targets": True,
    "self_imitation": 0.8,
    "cloning_noise": 0.1,
    "cloning_weight": 0.3,
    "weight_decay": 0.3,
    "discount": 0.98,
    "actor_learning_rate": 3e-4,
    "entropy_per_action": -1.5,
    "actor_averaging": 300,
    "update_ratio": 1.0,
}
# Goals in hindsight need varied motion, and the object that they concern seldom moves at first.
FOR_GOALS = {"shared_scale": True, "entropy_per_action": 0.0, "batch_size": 256, "update_ratio": 1.0}
# A clone is less precise from pictures than from state, which leaves more to reinforcement.
FROM_CAMERAS = {"cloning_weight": 0.5, "encoder_cloning_weight": 0.1, "pretrain_updates": 1000}
# The most that one core can do within a control period of 100 ms.
CAMERAS_ON_A_CPU = {"batch_size": 64, "update_ratio": 1.0, "actor_interval": 1}
# On top of a base that half works: wait for the critics, and then move away from it slowly.
FROM_A_BASE = {
    "exploration_std": 0.8,
    "actor_learning_rate": 3e-5,
    "target_critics": 1,  # on so few episodes, the lower of two critics would make values negative
    "force_weight": 0.05,  # with no cloning to balance it, the full cost keeps the arm off its object
}
CRITIC_WARMUP_ON_A_BASE = 2000
# Such an action spans a joint's whole range, and not one step.
BOUND_ON_POSITIONS = 0.04
# A score that pays at each step makes values this much larger than one success does. What is weighed against
# them grows as much, or the arm would rush.
SCORE_OVER_SUCCESS, _AGAINST_VALUES = 10.0, ("cloning_weight", "force_weight")
# The only values of these that categorical actions take.
FOR_CHOICES = {
    "exploration": "gaussian",
    "sequence": 1,
    "value_loss": "mse",
    "ibrl": False,
    "force_method": "lagrangian",
}


@dataclass(frozen=True, kw_only=True)
class RlpdSettings(OffPolicySettings):
    """Soft actor-critic that also learns from demonstrations and interventions."""

    # Normalise each hidden layer of the actor and the critics.
    layer_norm: bool = True
    # How many of the last executed actions the policy sees.
    action_history: HistoryLength = 0
    # The size of the critic ensemble.
    critics: Few = 2
    # How many critics, drawn at random, the target takes its minimum over.
    target_critics: Few = 2
    # Let the critics see the task's privileged observations.
    use_privileged: bool = True
    # Standardise observations by their running mean and deviation.
    normalise_observations: bool = True
    # Standardise them by a partly shared deviation, so that an entry that barely moves is not blown up.
    shared_scale: bool = False
    # Scale rewards, so that values are a few units whatever the task.
    normalise_rewards: bool = True
    # Updates for each decision.
    update_ratio: NonNegative = 2.0
    # Critic updates for each update of the actor.
    actor_interval: PositiveCount = 2
    # Updates on the demonstrations before the first step.
    pretrain_updates: Count = 500
    # Updates in which only the critics learn, counted from the very first.
    critic_warmup: Count = 0
    # The actor's own step size. Unset, it is `learning_rate`.
    actor_learning_rate: Positive | None = None
    # The policy is a moving average of the actor over about this many of its updates. With 0 it is the actor.
    actor_averaging: Count = 0
    # With `base`: add a bounded residual to its action, or let the critics choose between it and an actor's.
    base_method: Literal["residual", "ibrl"] = "residual"
    # The most that the residual changes an entry of the action, which runs from -1 to 1.
    residual_bound: Bound = 0.15
    # The cost of a residual at that bound, in the actor's loss.
    residual_weight: NonNegative = 0.01
    # Steps of real reward in each target.
    n_step: Few = 3
    # Where only a success is rewarded: keep each target between the return that followed and that reward.
    bound_targets: bool = False
    # Each update shrinks the hidden layers by this times `learning_rate`.
    weight_decay: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.0
    # After each update, each hidden unit's weights are scaled to length 1 (SimbaV2, XQC).
    unit_weights: bool = False
    # How far the target critics move toward the critics at each update.
    target_rate: Fraction = 0.01
    # The entropy's weight at the start.
    initial_temperature: Positive = 0.01
    # The entropy that the temperature steers toward, in nats for each entry of the action.
    entropy_per_action: float = -0.5
    # The entropy that categorical actions are steered toward, as a share of that of uniform choices.
    choice_entropy: Fraction = 0.3
    # Count the next step's entropy in the target.
    entropy_in_target: bool = False
    # The actor climbs the lowest critic, and not their mean.
    pessimistic_actor: bool = False
    # Of the prior part of a batch, the share from interventions. Unset, all prior steps are equally likely.
    intervention_share: Fraction | None = None
    # The weight of cloning the expert's actions, in the actor's loss.
    cloning_weight: NonNegative = 0.3
    # The deviation of the noise on the standardised observations of cloned steps.
    cloning_noise: NonNegative = 0.0
    # The policy's own successes count as demonstrations, and fill at most this share of the prior part.
    self_imitation: Fraction = 0.0
    # The error that cloning minimises. The absolute one is the more robust to a person's slips.
    cloning_error: Literal["squared", "absolute"] = "squared"
    # Clone an expert's action only where the critics value it at least as much as the policy's own.
    clone_if_better: bool = False
    # Do not clone steps with a zero action, or the first three steps of a takeover.
    skip_hesitation: bool = False
    # Act and bootstrap with whichever the critics prefer: the actor's action, or a clone's (IBRL).
    ibrl: bool = False
    # The force that the policy learns to stay under, in newtons. Unset, it ignores force.
    soft_force_n: Positive | None = None
    # A factor on the Lagrangian cost of force.
    force_weight: NonNegative = 1.0
    # How: by a cost whose weight grows while it occurs, or by a second actor that replaces risky actions.
    force_method: Literal["lagrangian", "recovery"] = "lagrangian"
    # The image encoder learns to predict how much this observation will change until the episode succeeds.
    predict_goal: str | None = None
    # The weight of that prediction, beside the critics' loss.
    goal_weight: NonNegative = 0.1
    # The weight of cloning in the loss that trains the image encoder. With 0 only the critic trains it.
    encoder_cloning_weight: NonNegative = 0.0
    # Plain layers, or SimBa's residual blocks.
    network: Literal["mlp", "simba"] = "mlp"
    # Fit values by squared error, or as a histogram by cross-entropy.
    value_loss: Literal["mse", "hl_gauss"] = "mse"
    # The share of the critics' units that each update drops (DroQ).
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    # The share of the actor's units that each update drops. It acts with all of them.
    actor_dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    # Above 0, steps are replayed in proportion to their error to this power.
    priority_exponent: Fraction = 0.0
    # Noise of a learned size, new at each step or as gSDE holds it; or smooth noise of a fixed size.
    exploration: Literal["gaussian", "gsde", "smooth"] = "gaussian"
    # The deviation of the smooth noise, before the tanh.
    exploration_std: Positive = 0.15
    # The steps for which gSDE keeps one draw of noise.
    noise_steps: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
    # How many actions the policy decides at once.
    sequence: SequenceLength = 1

    FIXED = (
        *("network", "value_loss", "exploration", "sequence", "layer_norm", "action_history", "critics"),
        *("normalise_observations", "normalise_rewards", "initial_temperature", "use_privileged"),
        *("ibrl", "force_method", "predict_goal", "base_method", "residual_bound"),
        *("shared_scale", "actor_averaging", *OffPolicySettings.FIXED),
    )
    LEARNS_ON_A_BASE = MAKES_CHOICES = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_critics > self.critics:
            raise UserError(
                f"agent.target_critics={self.target_critics} are drawn from only agent.critics="
                f"{self.critics}. Lower the first or raise the second."
            )
        if self.unit_weights and not (self.layer_norm and self.network == "mlp"):
            raise UserError(
                "agent.unit_weights needs agent.layer_norm=true and agent.network=mlp. Set those."
            )
        if self.value_loss == "hl_gauss" and not self.normalise_rewards:
            raise UserError("HL-Gauss has bins for normalised values only. Set agent.normalise_rewards=true.")
        if self.bound_targets and (self.entropy_in_target or not self.normalise_rewards):
            raise UserError(
                "agent.bound_targets needs agent.normalise_rewards=true and agent.entropy_in_target=false. "
                "Set those, or agent.bound_targets=false."
            )
        if (self.ibrl or self.base_method == "ibrl") and (self.network, self.value_loss) != ("mlp", "mse"):
            raise UserError("IBRL needs agent.network=mlp and agent.value_loss=mse. Set those.")

    def defaults(self, context: RunContext) -> dict[str, Any]:
        # One block of this width has twice the weights of the usual two layers.
        values: dict[str, Any] = {"hidden": (128,)} if self.network == "simba" else super().defaults(context)
        spec, clones = context.spec, self.cloning_weight or self.ibrl
        if context.has_prior_data and context.online and clones:
            seen = {entry.key for entry in spec.vectors("policy")}
            position = next((key for key in POSITIONS if key in seen), None)
            if spec.senses_force and not spec.action.categorical:
                values |= FROM_AN_OPERATOR
            elif context.sparse_demonstrations and self._suits_few_successes(spec):
                values |= FROM_FEW_SUCCESSES
            if spec.cameras and position:
                values |= FROM_CAMERAS | {"predict_goal": position}
                values |= CAMERAS_ON_A_CPU if context.device.type == "cpu" else {}
            if context.learned_reward:
                values |= {
                    key: SCORE_OVER_SUCCESS * values.get(key, vars(self)[key]) for key in _AGAINST_VALUES
                }
        if spec.has_base:
            values |= self._on_a_base(context, values.get("pretrain_updates", self.pretrain_updates))
        if self.ibrl or (spec.has_base and self.base_method == "ibrl"):
            values |= {"cloning_weight": 0.0, "use_privileged": False}
        if not (context.has_prior_data or spec.cameras):
            # Without demonstrations, half the batch size is enough.
            values["batch_size"] = 128
            if spec.action_repeat > 1:
                # A decision then covers more time, so the target network can track faster.
                values |= {"target_rate": 0.02, "discount": min(0.98, default_discount(spec))}
            values |= FOR_GOALS if spec.goal_reward else {}
        return values

    def _suits_few_successes(self, spec: TaskSpec) -> bool:
        plain = self.normalise_rewards and not (self.entropy_in_target or self.ibrl)
        return plain and not (spec.cameras or spec.has_base or spec.action.categorical)

    def _on_a_base(self, context: RunContext, pretrain_updates: int) -> dict[str, Any]:
        pretraining = pretrain_updates if context.has_prior_data and context.online else 0
        values: dict[str, Any] = {
            "exploration": "smooth",
            "critic_warmup": pretraining + CRITIC_WARMUP_ON_A_BASE,
        }
        if context.spec.senses_force:
            values["soft_force_n"] = FROM_AN_OPERATOR["soft_force_n"]
        if context.spec.details.get("action") == "position":
            values["residual_bound"] = BOUND_ON_POSITIONS
        return values | FROM_A_BASE if self.base_method == "residual" else values

    def build(self, setup: Setup) -> Rlpd:
        if self.ibrl and not setup.has_demonstrations:
            raise UserError("agent.ibrl clones demonstrations. Run `robotrl record`, and set demos=DIR.")
        if setup.spec.action.categorical:
            self._require_fit_for_choices(setup.spec)
        policy = self._policy(setup.spec)
        value_loss = HlGauss() if self.value_loss == "hl_gauss" else Squared()
        privileged = setup.spec.vector_size("privileged") * self.use_privileged
        if privileged and (self.ibrl or isinstance(policy, ProposalPolicy)):
            raise UserError(
                "IBRL acts with its critics, which must then see only what the policy does. "
                "Set agent.use_privileged=false."
            )
        inputs, logits = (
            policy.input_size + privileged + policy.output_size,
            ChoiceCode(setup.spec.action).logit_size,
        )
        sizes = inputs - logits, self.hidden, value_loss.outputs + logits
        critic: Network = (
            Simba(*sizes, self.critics)
            if self.network == "simba"
            else Mlp(*sizes, self.layer_norm, self.critics)
        )
        critic = ChoiceCritic(critic, logits) if logits else critic
        return Rlpd(self, setup, policy, critic, value_loss, self._parts(policy, inputs)).to(setup.device)

    def _require_fit_for_choices(self, spec: TaskSpec) -> None:
        if spec.has_base:
            raise UserError(
                f"{spec.name} has discrete actions, which nothing learns on a base. Use base=null."
            )
        for name, plain in FOR_CHOICES.items():
            if vars(self)[name] != plain:
                raise UserError(
                    f"agent.{name}={vars(self)[name]} is for continuous actions, and {spec.name} has "
                    "discrete ones. Leave it out."
                )

    def _policy(self, spec: TaskSpec) -> MlpPolicy:
        options: dict[str, Any] = {
            "action_history": self.action_history,
            "simba": self.network == "simba",
            "smooth_noise": self.exploration == "smooth",
            "noise_steps": self.noise_steps * (self.exploration == "gsde"),
            "sequence": self.sequence,
        }
        recovery = self.force_method == "recovery"
        if spec.has_base:
            if self.ibrl or recovery or self.sequence > 1:
                raise UserError(
                    "a base does not go with agent.ibrl, agent.sequence or agent.force_method=recovery. "
                    "Leave those out. IBRL on a base is agent.base_method=ibrl."
                )
            options |= {"hidden": self.hidden, "layer_norm": self.layer_norm, "vision": self.vision(spec)}
            if self.base_method == "ibrl":
                return ProposalPolicy(spec, ProposalArchitecture(critics=self.critics, **options))
            return ResidualPolicy(spec, ResidualArchitecture(bound=self.residual_bound, **options))
        if not (self.ibrl or recovery):
            return self.mlp_policy(spec, self.layer_norm, **options)
        if recovery and not (self.soft_force_n and spec.senses_force):
            raise UserError(
                "agent.force_method=recovery needs an arm that senses force, "
                "and a limit such as agent.soft_force_n=20."
            )
        options |= {"imitation_critics": self.critics * self.ibrl, "recovery": recovery}
        return SwitchingPolicy(
            spec, SwitchingArchitecture(self.hidden, self.layer_norm, vision=self.vision(spec), **options)
        )

    def _parts(self, policy: MlpPolicy, critic_inputs: int) -> Parts:
        parts, rate = Parts(), self.learning_rate
        layers, width = len(self.hidden), max(self.hidden)
        if counts := list(policy.spec.action.categorical.values()):
            parts.choices = ChoiceTemperature(counts, self.choice_entropy, self.initial_temperature, rate)
        if self.dropout:
            shape = layers, self.critics, self.batch_size * (1 + self.strong_augmentation), width
            parts.critic_masks = DropoutMasks(self.dropout, shape)
        if self.actor_dropout:
            parts.actor_masks = DropoutMasks(self.actor_dropout, (layers, self.batch_size, width))
        if self.predict_goal and policy.encoder.vision:
            parts.goal = GoalPredictor(policy.spec, self.predict_goal, policy.encoder.vision.size)
        if self.soft_force_n and self.force_method == "lagrangian":
            parts.force = ForceConstraint(critic_inputs, self.soft_force_n, rate)
        if isinstance(policy, SwitchingPolicy):
            if policy.imitation:
                parts.imitation = Imitation(policy.imitation, rate, self.cloning_error == "absolute")
            if policy.recovery and self.soft_force_n:
                parts.recovery = Recovery(policy.recovery, self.soft_force_n, rate)
        return parts
