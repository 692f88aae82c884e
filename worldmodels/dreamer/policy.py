"""Follows the episode with the recurrent model, and acts from its latent. Nothing is planned."""

import numpy as np
import torch
from torch import Tensor

from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.policies.protocols import Policy, State
from robotrl_worldmodels.dreamer.actions import ActionDistribution
from robotrl_worldmodels.dreamer.heads import Heads
from robotrl_worldmodels.dreamer.layers import Network
from robotrl_worldmodels.dreamer.rssm import RSSM, Encoder
from robotrl_worldmodels.dreamer.settings import DreamerArchitecture


class DreamerPolicy(Policy):
    kind = "dreamer"
    Architecture = DreamerArchitecture

    explores_uniformly: Tensor

    def __init__(self, spec: TaskSpec, architecture: DreamerArchitecture) -> None:
        super().__init__(spec, architecture)
        self.encoder = Encoder(spec, architecture)
        self.rssm = RSSM(spec, architecture, self.encoder.size)
        # Acting needs no head. They travel along so that a policy folder is enough for `imagine`.
        self.heads = Heads(spec, architecture, self.rssm.size)
        outputs = self.rssm.code.size + self.rssm.code.ordered_size
        self.actor = Network(self.rssm.size, architecture.hidden, outputs, head_scale=0.01)
        # On until the first update. It travels with the weights, so a remote actor warms up the same way.
        self.register_buffer("explores_uniformly", torch.tensor(True))

    def forward(self, latent: Tensor) -> ActionDistribution:
        return ActionDistribution(self.actor(latent[..., : self.rssm.size]), self.rssm.code)

    def prepare(self, device: torch.device, deadline_s: float | None = None, compiled: bool = False) -> None:
        self.to(device)
        self.step_on_nothing()

    def initial_state(self, envs: int) -> State:
        return {"latent": np.zeros((envs, self.rssm.carried_size), np.float32)}

    @torch.no_grad()
    def step(
        self,
        observation: Observation,
        executed: Array,
        state: State,
        *,
        explore: bool,
        rng: np.random.Generator,
    ) -> tuple[Array, State]:
        envs, encoder = len(executed), self.encoder

        def tensor(array: Array) -> Tensor:
            return torch.tensor(array, device=self.explores_uniformly.device)

        images = {key: tensor(observation[key]) for key in encoder.images.keys}
        embedding = encoder(tensor(policy_vector(self.spec, observation, envs)), images)
        noise = tensor(rng.random((envs, self.architecture.variables), np.float32)) if explore else None
        before = tensor(state["latent"]), tensor(executed).float()
        latent, _ = self.rssm.observe(*before, embedding.new_ones(envs, 1), embedding, noise)
        if explore and self.explores_uniformly:
            action = self.spec.action.uniform(rng, envs)
        elif explore:
            drawn = self(latent).sample(tensor(rng.standard_normal(executed.shape, np.float32)))
            action = drawn.clamp(-1, 1).cpu().numpy()
        else:
            action = self(latent).mode().cpu().numpy()
        return action, {"latent": latent.cpu().numpy()}
