"""A model whose latent is the observation itself, and whose dynamics are an ensemble.

A learned latent keeps only what a reward needs. This one needs no reward, so it suits play and goal pictures.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from robotrl.core.specs import TaskSpec
from robotrl.nn.encoders.colours import HUES, colour_keypoints
from robotrl.nn.networks import EnsembleMlp
from robotrl.nn.normaliser import Normaliser
from robotrl_worldmodels.parts import masked_mean, update_average, update_weighted_average
from robotrl_worldmodels.tdmpc2.model import WorldModel
from robotrl_worldmodels.tdmpc2.scene import STILL, VISIBLE, Scene
from robotrl_worldmodels.tdmpc2.settings import Tdmpc2Architecture

KEYPOINT_GAIN = 4.0  # so that they vary about as much as the standardised numbers
LEAST_STEP = 0.02
# In the disagreement, of any entry against an object's place. Else play would seek whatever flickers.
OTHER_ENTRIES = 0.003
OBJECT_WEIGHT = 10.0  # in the loss, since an object moves in few steps
DISAGREEMENT_REWARD, NEARNESS_REWARD, MOVING_REWARD = 0.1, 0.07, 40.0
MOST_FOR_MOVING = 0.5  # so that a new kind of push pays more than a fast one


class FixedEncoder(nn.Module):
    """Each camera's newest colour keypoints, then how they have moved, then the standardised numbers."""

    def __init__(self, spec: TaskSpec, frames: int) -> None:
        super().__init__()
        self.keys, self._frames = [camera.key for camera in spec.cameras], frames
        self.normaliser = Normaliser(spec.vector_size("policy"))
        self.size = self.normaliser.size + frames * len(self.keys) * 3 * HUES

    def forward(self, vector: Tensor, images: Mapping[str, Tensor]) -> Tensor:
        """Each image is (count, frames, ...), raw or as keypoints. Gives a row for each stack."""
        if not self.keys:
            return self.normaliser(vector)
        seen = self.of_pictures(images)
        return torch.cat([seen, self.normaliser(vector)], -1) if self.normaliser.size else seen

    def of_pictures(self, images: Mapping[str, Tensor]) -> Tensor:
        found = [
            colour_keypoints(x) if x.dtype == torch.uint8 else x for x in map(images.__getitem__, self.keys)
        ]
        points = KEYPOINT_GAIN * torch.cat(found, -2).flatten(-2).float()
        newest = points[:, self._frames - 1 :]
        moves = [newest - points[:, age : age + newest.shape[1]] for age in range(self._frames - 1)]
        return torch.cat([newest, *moves], -1).flatten(0, 1)

    def keypoints(self, z: Tensor) -> Tensor:
        """(..., cameras, 3, HUES)"""
        return z[..., : len(self.keys) * 3 * HUES].unflatten(-1, (-1, 3, HUES)) / KEYPOINT_GAIN


class Dynamics(nn.Module):
    step_size: Tensor
    usual_spread: Tensor

    def __init__(self, spec: TaskSpec, architecture: Tdmpc2Architecture, size: int) -> None:
        super().__init__()
        sizes = size + spec.action_size, architecture.hidden, size
        self.members = EnsembleMlp(architecture.ensemble, *sizes, layer_norm=True)
        self.register_buffer("step_size", torch.full((size,), 0.05))
        self.register_buffer("usual_spread", torch.tensor(0.05))
        self.scene = Scene(len(spec.cameras))

    def forward(self, z: Tensor, action: Tensor) -> Tensor:
        """Each member's change of each entry, in that entry's usual steps."""
        return self.members(torch.cat([z, action.expand(*z.shape[:-1], -1)], -1))

    def after(self, z: Tensor, changes: Tensor) -> Tensor:
        """The next latent, by the members' mean."""
        return z + self.unit() * changes.mean(0)

    def unit(self) -> Tensor:
        return self.step_size + LEAST_STEP


class EnsembleModel(WorldModel):
    encoder: FixedEncoder  # type: ignore[assignment]
    dynamics: Dynamics  # type: ignore[assignment]

    def latent_parts(self, spec: TaskSpec, architecture: Tdmpc2Architecture) -> int:
        self.encoder = FixedEncoder(spec, architecture.frames)
        self.dynamics = Dynamics(spec, architecture, self.encoder.size)
        return self.encoder.size

    def next(self, z: Tensor, action: Tensor) -> Tensor:
        return self.dynamics.after(z, self.dynamics(z, action))

    def next_and_disagreement(self, z: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The members' mean, and their spread as a multiple of that on replayed steps."""
        changes = self.dynamics(z, action)
        return self.dynamics.after(z, changes), self._spread(z, changes) / self.dynamics.usual_spread

    def sure_next(self, z: Tensor, action: Tensor) -> Tensor:
        """For a long plan, which would otherwise move objects by the model's errors, from afar."""
        changes = self.dynamics.unit() * self.dynamics(z, action)
        change, objects = changes.mean(0), self.object_places(z)
        doubt = objects * (changes.std(0) + KEYPOINT_GAIN * STILL / 2)
        arrived = z + change.sign() * (change.abs() - doubt).relu()
        # Whatever else leaves the picture is seen at its middle.
        visible = self._by_entry(z, (self.encoder.keypoints(arrived)[..., 2, :] > VISIBLE).float(), 1.0)
        return arrived * visible.maximum(objects)

    def object_places(self, z: Tensor) -> Tensor:
        return self._by_entry(z, (self.dynamics.scene.objects() > 0.5).float(), 0.0)

    def roll_out(
        self, first: Tensor, actions: Tensor, encoded: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each member follows its own predictions. The heads learn from the true latents.

        A hidden keypoint's place teaches nothing, so in a plan an object stays where it is when it is hidden.
        """
        z, true, errors = first, torch.cat([first[None], encoded]), []
        unit, known = self.dynamics.unit(), self.known(true)
        weights = known[0]
        if self.encoder.keys:
            weights = weights * self._by_entry(
                first, 1 + (OBJECT_WEIGHT - 1) * self.dynamics.scene.objects(), 1.0
            )
        for step, (action, arrived) in enumerate(zip(actions.unbind(), encoded.unbind(), strict=True)):
            changes = self.dynamics(z, action)
            if not step:
                self._track(true, self._spread(first, changes.detach()), valid)
            z = z + unit * changes
            # Not squared, since contact and occlusion give outliers.
            error = (((z - arrived) / unit).square() + 0.25).sqrt().mean(0) - 0.5
            errors.append((error * weights * known[step + 1]).mean(-1))
        return true, (torch.stack(errors) * valid).mean()

    def known(self, z: Tensor) -> Tensor:
        """1 for each entry of `z`, but 0 for the place of a keypoint that is hidden, or much of it is."""
        if not self.encoder.keys:
            return torch.ones_like(z)
        return self._by_entry(z, self.dynamics.scene.trusted(self.encoder.keypoints(z)), 1.0)

    def interest(self, z: Tensor, action: Tensor, arrived: Tensor) -> Tensor:
        """Play's reward. An arm that has never touched an object has no doubt about it, so they draw it."""
        reward = DISAGREEMENT_REWARD * self.next_and_disagreement(z, action)[1]
        if not self.encoder.keys:
            return reward
        scene, before, after = self.dynamics.scene, self.encoder.keypoints(z), self.encoder.keypoints(arrived)
        return (
            reward
            + NEARNESS_REWARD * scene.nearness(after)
            + (MOVING_REWARD * scene.moved(before, after).sum((-2, -1))).clamp(max=MOST_FOR_MOVING)
        )

    def _by_entry(self, z: Tensor, of_places: Tensor, other: float) -> Tensor:
        parts = torch.stack([of_places, of_places, torch.full_like(of_places, other)], -2).flatten(-3)
        return nn.functional.pad(parts, (0, z.shape[-1] - parts.shape[-1]), value=other)

    def _spread(self, z: Tensor, changes: Tensor) -> Tensor:
        variance = changes.var(0)
        if self.encoder.keys:
            scene = self.dynamics.scene
            weights = scene.trusted(self.encoder.keypoints(z)) * (scene.objects() + OTHER_ENTRIES)
            variance = variance * self._by_entry(z, weights, OTHER_ENTRIES)
        return variance.mean(-1).sqrt()

    @torch.no_grad()
    def _track(self, z: Tensor, spread: Tensor, valid: Tensor) -> None:
        dynamics, known = self.dynamics, self.known(z)
        counted = valid[..., None] * known[1:] * known[:-1]
        update_weighted_average(dynamics.step_size, (z[1:] - z[:-1]).abs(), counted)
        update_average(dynamics.usual_spread, masked_mean(spread, valid[0]))
        if self.encoder.keys:
            dynamics.scene.track(self.encoder.keypoints(z), valid)
