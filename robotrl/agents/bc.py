"""Behaviour cloning: the baseline that reinforcement learning has to beat."""

from dataclasses import dataclass

from torch import nn

from robotrl.agents.contracts import Metrics, Schedule, Setup
from robotrl.agents.mlp_policy import LOG_STD_RANGE, HistoryLength, MlpArchitecture, MlpPolicy, Width
from robotrl.agents.optimiser import Adam
from robotrl.agents.stages import Stage
from robotrl.config.settings import Count, Fraction, NonNegative, Positive
from robotrl.data.batch import Batch, BatchSize, Sampling
from robotrl.errors import UserError
from robotrl.spec import Array


@dataclass(frozen=True)
class BcSettings:
    hidden: tuple[Width, ...] = (256, 256)
    layer_norm: bool = True
    action_history: HistoryLength = 0
    batch_size: BatchSize = 256
    learning_rate: Positive = 3e-4
    pretrain_updates: Count = 2000
    update_ratio: NonNegative = 1.0
    intervention_share: Fraction | None = None

    FIXED = ("hidden", "layer_norm", "action_history")

    def build(self, setup: Setup) -> "Bc":
        if not setup.has_demonstrations:
            raise UserError(
                "agent=bc learns only from demonstrations. Run `robotrl record`, and set demos=DIR."
            )
        return Bc(self, setup)


class Bc(nn.Module):
    def __init__(self, settings: BcSettings, setup: Setup) -> None:
        super().__init__()
        self.sampling = Sampling(
            settings.batch_size,
            prior_share=1.0,
            intervention_share=settings.intervention_share,
            action_history=settings.action_history,
        )
        self.schedule = Schedule(settings.update_ratio, pretrain_updates=settings.pretrain_updates)
        architecture = MlpArchitecture(settings.hidden, settings.layer_norm, settings.action_history)
        self.policy = MlpPolicy(setup.spec, architecture)
        # Cloning has nothing to gain from exploring, so the deviation is pinned at its floor.
        self.policy.explores_uniformly.fill_(False)
        self.policy.pin_deviation(LOG_STD_RANGE[0])
        self.adam = Adam(self.policy, settings.learning_rate)
        self.to(setup.device)
        self._stage = Stage(self, self._clone, setup.compiled)

    def observe(self, vectors: Array, rewards: Array) -> None:
        self.policy.normaliser.observe(vectors[:, : self.policy.observation_size])

    def update(self, batch: Batch) -> Metrics:
        return self._stage(batch)

    def _clone(self, batch: Batch) -> Metrics:
        mean, _ = self.policy(batch.state[:, 0])
        loss = (mean.tanh() - batch.actions[:, 0]).square().sum(-1).mean()
        self.adam.minimise(loss, self.policy)
        return {"cloning_loss": loss, "refused_updates": self.adam.refused}
