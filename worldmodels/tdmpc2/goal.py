"""Plans toward a picture of the goal, with no reward (Visual Foresight, Ebert et al. 2018).

A distance between whole pictures would be mostly the arm's. So only the keypoints of objects count.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor

from robotrl.compile.stages import Stage
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array, Observation
from robotrl.nn.encoders.colours import HUE_NAMES, HUES, colour_keypoints
from robotrl.policies.protocols import State
from robotrl_worldmodels.mppi import Mppi
from robotrl_worldmodels.shooting import ShootingPolicy
from robotrl_worldmodels.tdmpc2.ensemble import EnsembleModel
from robotrl_worldmodels.tdmpc2.scene import VISIBLE

if TYPE_CHECKING:
    from robotrl_worldmodels.tdmpc2.policy import Tdmpc2Policy

TEMPERATURE = 10.0
LAST_STEP_WEIGHT = 4.0
LARGEST = 2.5  # against an object's usual size: anything larger only has its colour
# In soft limits. Near an edge a prediction blends a miss and a hit, and no value function keeps a plan away.
ALLOWED_FORCE = 0.5
# Where no sampled plan touches an object, this keeps the arm from drifting away from them.
NEARNESS_WEIGHT = 0.03


@dataclass(frozen=True)
class GoalSearch:
    horizon: int = 12
    samples: int = 255
    iterations: int = 3
    elites: int = 8


class GoalPolicy(ShootingPolicy):
    kind = "goal"
    Architecture = GoalSearch

    goal: Tensor
    weights: Tensor

    def __init__(self, played: "Tdmpc2Policy", model: EnsembleModel) -> None:
        super().__init__(played.spec, GoalSearch())
        self.played, self.model = played, model
        self.register_buffer("goal", torch.zeros(len(model.encoder.keys), 3, HUES))
        self.register_buffer("weights", torch.zeros(len(model.encoder.keys), HUES))
        self._stage = Stage(self, self._refine, compiled=False)

    def aim(self, pictures: Mapping[str, Array]) -> None:
        """By camera, or under "" for the fixed one whose view is most alike. The others do not count."""
        keys, scene = self.model.encoder.keys, self.model.dynamics.scene
        self.weights.zero_()
        for key, picture in pictures.items():
            if key not in ("", *keys):
                raise UserError(f"the model has no camera {key!r}. {choices_hint(key, keys)}")
            index = keys.index(key) if key else self._likeliest_camera(picture)
            self.goal[index] = points = self._keypoints(picture, index)
            self.weights[index] = (
                scene.movable()[index] * (points[2] > VISIBLE) * (points[2] < LARGEST * scene.size[index])
            )
            (height, width), camera = picture.shape[:2], self.spec.cameras[index]
            if abs(height / width * camera.shape[1] / camera.shape[0] - 1) > 0.02:
                raise UserError(
                    f"the goal is {width} by {height} pixels, where {camera.key} shows {camera.shape[1]} by "
                    f"{camera.shape[0]}. Crop it as that camera does, or give --goal a recording."
                )
        if not self.weights.any():
            raise UserError(
                "the goal shows nothing that the model knows as an object. Take it with a fixed camera of "
                "the play, with a strongly coloured object in view that the play has moved."
            )

    def summary(self) -> str:
        places = 50 * (1 + self.goal[:, :2].mT)
        return "the goal: " + "; ".join(
            "what is {} at {:.0f}% across and {:.0f}% down in {}".format(
                HUE_NAMES[hue], *places[camera, hue].tolist(), self.spec.cameras[camera].key
            )
            for camera, hue in self.weights.nonzero().tolist()
        )

    def prepare(self, device: torch.device, deadline_s: float | None = None, compiled: bool = False) -> None:
        self.time_limit_s = None
        self.to(device)
        self._stage = Stage(self, self._refine, compiled)
        self.step_on_nothing()
        self.time_limit_s = deadline_s

    def initial_state(self, envs: int) -> State:
        latent = np.zeros((envs, self.model.latent_size), np.float32)
        return super().initial_state(envs) | {"filled": np.zeros(envs, bool), "latent": latent}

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
        started, frames = self.deadline.clock(), self.played.with_frames(observation, state)
        vectors = torch.tensor(policy_vector(self.spec, observation, len(executed)), device=self.goal.device)
        keys = self.model.encoder.keys
        images = {key: torch.tensor(frames[f"frames/{key}"], device=self.goal.device) for key in keys}
        z = self.model.encode(vectors, images)
        # What is hidden now is where the model expects it.
        expected = self.model.sure_next(z.new_tensor(state["latent"]), z.new_tensor(executed))
        z = z.lerp(
            expected,
            (1 - self.model.known(z)) * self.model.object_places(z) * z.new_tensor(state["filled"][:, None]),
        )
        found = self.plan(z, state["plan"], started, rng)
        return found["plan"][:, 0].astype(np.float32), found | frames | {"latent": z.cpu().numpy()}

    def planner(self) -> Mppi:
        return Mppi(self.architecture.elites, TEMPERATURE, min_std=0.2, max_std=1.0)

    def refine(self, state: Tensor, mean: Tensor, std: Tensor, noise: Tensor) -> dict[str, Tensor]:
        return self._stage(state, mean, std, noise)

    def advance(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, float]:
        executed = self.model.pi.quantise(action)
        arrived = self.model.sure_next(state, executed)
        near = NEARNESS_WEIGHT * self.model.dynamics.scene.nearness(self.model.encoder.keypoints(arrived))
        return (
            arrived,
            near - self.distance(arrived) - self.model.force_charge(state, executed, ALLOWED_FORCE),
            1.0,
        )

    def value(self, state: Tensor) -> Tensor:
        return -LAST_STEP_WEIGHT * self.distance(state)

    def distance(self, z: Tensor) -> Tensor:
        across, down, _ = (self.model.encoder.keypoints(z) - self.goal).unbind(-2)
        apart = (across.square() + down.square()).sqrt()
        return (self.weights * apart).sum((-2, -1))

    def _keypoints(self, picture: Array, camera: int) -> Tensor:
        height, width, _ = self.spec.cameras[camera].shape
        resized = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
        return colour_keypoints(torch.from_numpy(resized)).to(self.goal.device)

    def _likeliest_camera(self, picture: Array) -> int:
        scene = self.model.dynamics.scene
        fixed = scene.movable().any(-1).nonzero().flatten().tolist() or [0]
        return int(min(fixed, key=lambda i: float((self._keypoints(picture, i) - scene.usual[i]).norm())))

    @torch.no_grad()
    def _refine(self, state: Tensor, mean: Tensor, std: Tensor, noise: Tensor) -> dict[str, Tensor]:
        plan = self.planner().refine(self, state, mean, std, noise, mean[:, None])
        first = plan.mean[:1]
        if self.model.force is not None:
            # The mean of plans that pass an object on either side can hit it.
            presses = self.model.excess_force(state, self.model.pi.quantise(first), ALLOWED_FORCE) > 0
            first = torch.where(presses, plan.first_actions[:1], first)
        return {"mean": torch.cat([first, plan.mean[1:]]), "std": plan.std}
