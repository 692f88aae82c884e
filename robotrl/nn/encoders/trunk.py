"""A pretrained network that never changes, between a camera's frames and the layers that are trained."""

import os
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from robotrl.core.batch import sent_ahead
from robotrl.core.errors import UserError
from robotrl.core.specs import ObservationSpec

WEIGHTS_FILE = "model.safetensors"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Trunk(nn.Module):
    """Its weights are buffers that stay out of state dicts: they are stored and sent once, apart.

    In its methods, `source` is a file, a folder or a model's id, and `setting` is how the user names another.
    """

    DEFAULT_WEIGHTS: ClassVar[str]
    PIXEL_MEAN_AND_STD = IMAGENET
    channels: int
    stride: int  # pixels for each place in a feature map

    def __init__(self, sizes: dict[str, Any] | None = None) -> None:
        super().__init__()

    @classmethod
    def read_sizes(cls, source: str, setting: str) -> dict[str, Any]:
        """What the constructor needs to know of these weights. It is stored with the policy."""
        return {}

    def load(self, source: str, setting: str) -> None:
        raise NotImplementedError

    def feature_maps(self, pixels: Tensor) -> Tensor:
        """Standardised (count, 3, height, width) to (count, *feature_shape)."""
        raise NotImplementedError

    def feature_shape(self, camera: ObservationSpec) -> tuple[int, ...]:
        return (*(-(-side // self.stride) for side in camera.shape[:2]), self.channels)

    @torch.no_grad()
    def forward(self, frames: Tensor) -> Tensor:
        """(..., height, width, 3) uint8 to (..., *feature_shape) float16."""
        x = frames.reshape(-1, *frames.shape[-3:]).to(next(self.buffers()).device) / 255
        mean, std = sent_ahead(torch.tensor(self.PIXEL_MEAN_AND_STD), x.device)
        maps = self.feature_maps(((x - mean) / std).permute(0, 3, 1, 2))
        return maps.reshape(*frames.shape[:-3], *maps.shape[1:]).half()

    @classmethod
    def find(cls, source: str, setting: str, file: str = WEIGHTS_FILE) -> Path:
        """A file of the model. In a policy's or a classifier's folder, that is its frozen weights."""
        given = Path(source).expanduser()
        if given.is_file():
            return given
        if given.is_dir():
            for pattern in (file, "frozen-*.safetensors", "policy/frozen-*.safetensors"):
                if found := sorted(given.glob(pattern)):
                    return found[0]
            raise UserError(
                f"{source} holds no {file}. Put that of {cls.DEFAULT_WEIGHTS} there. "
                "Pickled weights are never read."
            )
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import huggingface_hub

        try:
            # The cache comes first, so that a resumed run needs no network, and gets the same weights.
            cached = huggingface_hub.try_to_load_from_cache(source, file)
            return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(source, file))
        except Exception as error:  # the hub's and its HTTP client's errors have no common type
            raise UserError(
                f"{source} is no folder here, and Hugging Face did not give it ({type(error).__name__}). On "
                f"an online machine, download https://huggingface.co/{cls.DEFAULT_WEIGHTS}/resolve/main/"
                f"{file}, put it in a folder here, and name that folder with {setting}."
            ) from None

    def copy_weights(self, tensors: dict[str, Tensor]) -> None:
        for name, buffer in self.named_buffers():
            if tensors[name].shape != buffer.shape or not tensors[name].isfinite().all():
                raise KeyError(f"{name} does not fit")
            buffer.copy_(tensors[name])
