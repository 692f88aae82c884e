"""What a classifier and a learned reward share: the observations that they look at, and how."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError, choices_hint
from robotrl.core.progress import ProgressLine
from robotrl.core.specs import Array, TaskSpec
from robotrl.nn.augmentation import CachedFeatures, shifted
from robotrl.nn.encoders.trunk import Trunk
from robotrl.nn.encoders.vision import EncoderArchitecture, VisionEncoder
from robotrl.nn.networks import Mlp
from robotrl.nn.normaliser import Normaliser
from robotrl.policies.frozen import Digest, load_frozen
from robotrl.policies.tensor_files import all_finite

# The name of a spec that was made from pictures or videos alone, which say nothing of their task.
ANY_TASK = "pictures"
CHUNK = 32
_HIDDEN = (64, 64)
_CACHED_SHIFTS = 2


class FrameNetwork(nn.Module):
    def __init__(self, spec: TaskSpec, vision: EncoderArchitecture, members: int | None = None) -> None:
        """`spec` lists only the observations that it looks at."""
        super().__init__()
        self.spec, self.architecture = spec, vision
        self.vision = VisionEncoder(spec, vision) if spec.cameras else None
        self.normaliser = Normaliser(spec.vector_size("policy"))
        inputs = spec.vector_size("policy") + (self.vision.size if self.vision else 0)
        self.network = Mlp(inputs, _HIDDEN, 1, layer_norm=True, members=members)

    @property
    def trunk(self) -> Trunk | None:
        return self.vision.trunk if self.vision else None

    def forward(self, vectors: Tensor, images: Mapping[str, Tensor], noise: Tensor | None = None) -> Tensor:
        """Logits. Each image is (count, 1, height, width, channels): frames, or their frozen features."""
        parts = [self.normaliser(vectors.to(self.normaliser.mean.device))]
        if noise is not None:
            parts[0] = parts[0] + noise.to(parts[0])
        if self.vision:
            moved = {key: self.vision.through_trunk(x.to(parts[0].device)) for key, x in images.items()}
            parts.append(self.vision(moved))
        return self.network(torch.cat(parts, dim=-1)).squeeze(-1)

    def misfit(self, spec: TaskSpec) -> str | None:
        """How the observations of `spec` differ from those that it was trained on, or None."""
        keys = [entry.key for entry in self.spec.observations]
        shown = [entry.key for entry in spec.observations if entry.role == "policy"]
        if missing := [key for key in keys if key not in shown]:
            return f"it looks at {', '.join(missing)}, which the task does not show"
        theirs = looking_at(spec, keys)
        same = {"name": theirs.name, "observations": theirs.observations, "details": theirs.details}
        if self.spec.name == ANY_TASK:
            same = {"observations": theirs.observations}
        return self.spec.difference(dataclasses.replace(self.spec, **same))  # type: ignore[arg-type]

    def finish_loading(self, path: Path, frozen: Digest | None, cure: str) -> None:
        """Refuses weights from `path` that are not finite, and loads the frozen ones beside it."""
        if not all_finite(self.state_dict()):
            raise UserError(f"{path} holds weights that are not finite. {cure}")
        if self.trunk:
            load_frozen(self.trunk, path.parent, frozen, cure)

    def views(self, frames: Array) -> Array:
        """(frames, copies, ...): each frame itself, or the frozen features of a few shifted copies."""
        if self.trunk is None or not len(frames):
            return frames[:, None]
        encoding = CachedFeatures(self.spec, self.trunk, _CACHED_SHIFTS, None, False)
        parts: list[Array] = []
        line = ProgressLine(lambda: f"encoded {len(parts) * CHUNK}/{len(frames)} frames", total=len(frames))
        for first in range(0, len(frames), CHUNK):
            line.refresh(first)
            parts.append(encoding.encode(frames[first : first + CHUNK]))
        return np.concatenate(parts)


def drawn_views(views: Array, rows: Array, rng: np.random.Generator) -> Tensor:
    taken = torch.from_numpy(views[rows, rng.integers(views.shape[1], size=len(rows)), None])
    return (
        shifted(taken, torch.from_numpy(rng.random((len(rows), 2))), None)
        if taken.dtype == torch.uint8
        else taken
    )


def looking_at(spec: TaskSpec, keys: list[str]) -> TaskSpec:
    """The task with only those observations, and only the settings that change what its cameras show."""
    entries = tuple(entry for entry in spec.observations if entry.key in keys)
    crops = {
        name: value for name, value in spec.details.items() if name in [f"cameras.{key}.crop" for key in keys]
    }
    return dataclasses.replace(spec, observations=entries, details=crops)


def chosen_inputs(spec: TaskSpec, keys: list[str] | None) -> TaskSpec:
    shown = [entry.key for entry in spec.observations if entry.role == "policy"]
    for key in keys or ():
        if key not in shown:
            raise UserError(f"--inputs {key} is nothing that the policy sees. {choices_hint(key, shown)}")
    # With no resets, what counts as a success depends on whose turn it is.
    return looking_at(spec, [*keys, "direction"] if keys else shown)
