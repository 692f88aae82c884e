"""The success classifier, and the folder that holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import torch

from robotrl.core.errors import UserError
from robotrl.core.files import write_atomically
from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.nn.encoders.vision import EncoderArchitecture
from robotrl.policies.frozen import Digest, pack_frozen
from robotrl.policies.tensor_files import pack_tensors, read_tensors
from robotrl.rewards.network import FrameNetwork

FORMAT = 2
FILE_NAME = "classifier.safetensors"
_CURE = "Copy its folder again, or fit another with `robotrl reward train`."


@dataclass(frozen=True)
class Rule:
    """A success is `run` frames in a row whose probability is at least `threshold`."""

    threshold: Annotated[float, msgspec.Meta(gt=0, le=1)]
    run: Annotated[int, msgspec.Meta(ge=1)]

    def first_success(self, probabilities: Array) -> int | None:
        streak = Streak(self)
        return next((index for index, p in enumerate(probabilities.tolist()) if streak.add(p)), None)


@dataclass
class Streak:
    """Applies a rule to the frames of one episode, as they come."""

    rule: Rule
    frames: int = 0

    def add(self, probability: float) -> bool:
        """Whether this frame is a success."""
        self.frames = self.frames + 1 if probability >= self.rule.threshold else 0
        return self.frames >= self.rule.run


class _Note(msgspec.Struct):
    spec: TaskSpec
    rule: Rule
    frozen: Digest | None
    vision: EncoderArchitecture = msgspec.field(name="eyes")


class Classifier(FrameNetwork):
    rule = Rule(0.5, 1)

    @torch.inference_mode()
    def probability(self, observation: Observation) -> float:
        images = {
            c.key: torch.from_numpy(np.array(observation[c.key]))[None, None] for c in self.spec.cameras
        }
        vectors = torch.from_numpy(policy_vector(self.spec, observation, 1))
        # An observation that is not finite is no success.
        return float(self(vectors, images).sigmoid().nan_to_num(0))

    def write(self, folder: Path) -> None:
        frozen = pack_frozen(self.trunk) if self.trunk else None
        if frozen:
            frozen.write(folder)
        note = _Note(self.spec, self.rule, frozen.digest if frozen else None, self.architecture)
        write_atomically(
            folder / FILE_NAME, pack_tensors(self.state_dict(), msgspec.to_builtins(note), FORMAT)
        )


def read_classifier(folder: str | Path) -> Classifier:
    path = Path(folder).expanduser()
    path = path if path.is_file() else path / FILE_NAME
    if not path.is_file() and path.with_name("reward.safetensors").is_file():
        raise UserError(
            f"{folder} holds a learned reward. Give it to `train` or a learner as reward_model=DIR."
        )
    if not path.is_file():
        raise UserError(f"{folder} holds no classifier. Name the --out of `robotrl reward train`.")
    weights, values = read_tensors(path, "classifier", FORMAT, _CURE)
    try:
        note = msgspec.convert(values, _Note)
        classifier = Classifier(note.spec, note.vision)
        classifier.load_state_dict(weights)
    except (msgspec.ValidationError, RuntimeError):
        raise UserError(f"{path} is not a classifier. {_CURE}") from None
    classifier.finish_loading(path, note.frozen, _CURE)
    classifier.rule = note.rule
    return classifier
