"""The one contract of a learned reward: a small ensemble gives each observation a score from 0 to 1."""

from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import torch

from robotrl.core.errors import UserError
from robotrl.core.files import write_atomically
from robotrl.core.specs import Array, TaskSpec
from robotrl.nn.encoders.vision import EncoderArchitecture
from robotrl.policies.frozen import Digest, pack_frozen
from robotrl.policies.tensor_files import pack_tensors, read_tensors
from robotrl.rewards import classifier
from robotrl.rewards.frames import Frames
from robotrl.rewards.network import CHUNK, FrameNetwork
from robotrl.storage.answers import IN_A_RUN, Answer, Labeller, read_answers

FORMAT, FILE_NAME = 1, "reward.safetensors"
MEMBERS = 3
CURE = "Copy its folder again, or fit another with `robotrl reward train`."
Way = Literal["progress", "examples", "preferences", "description"]


class Asking(msgspec.Struct, frozen=True):
    """Who compares clips."""

    labeller: Labeller
    # For a model. With a `server`, `model` is its name there.
    description: str = ""
    model: str = ""
    server: str | None = None

    def gave(self, answer: Answer) -> bool:
        """A person's answers and a script's go together. Each model's, to each sentence, stay apart."""
        return (answer.model, answer.description) == (self.model, self.description)


class Note(msgspec.Struct):
    id: str  # stays the same while a run fits it again
    by: Way
    spec: TaskSpec
    vision: EncoderArchitecture
    asking: Asking | None = None
    frozen: Digest | None = None
    # The episodes that it has been fitted on, in hex, which no check may count.
    fitted: set[str] = set()
    # The decisions that its run had taken at the last fit.
    fitted_at: int = 0

    @property
    def shapes(self) -> bool:
        """Its score is a potential beside the task's reward. Any other's takes the place of that reward."""
        return self.by == "progress"


class RewardModel(FrameNetwork):
    def __init__(self, note: Note) -> None:
        super().__init__(note.spec, note.vision, MEMBERS)
        self.note = note

    @torch.inference_mode()
    def member_scores(self, frames: Frames) -> Array:
        """(members, frames). An observation that is not finite scores 0."""
        parts, chunk = [np.zeros((MEMBERS, 0), np.float32)], CHUNK if frames.images else 4096
        for first in range(0, len(frames), chunk):
            some = frames[first : first + chunk]
            images = {key: torch.from_numpy(x[:, None]) for key, x in some.images.items()}
            logits = self(torch.from_numpy(some.vectors), images)
            # For examples it is the odds: how much likelier a state is among successes than among the rest.
            scores = logits.clamp(max=0).exp() if self.note.by == "examples" else logits.sigmoid()
            parts.append(scores.nan_to_num(0).cpu().numpy() * np.isfinite(some.vectors).all(1))
        return np.concatenate(parts, axis=1)

    def scores(self, frames: Frames) -> Array:
        mean: Array = self.member_scores(frames).mean(0)
        return mean

    def write(self, folder: Path) -> None:
        if self.trunk:
            (frozen := pack_frozen(self.trunk)).write(folder)
            self.note.frozen = frozen.digest
        note = msgspec.to_builtins(self.note, order="deterministic")
        write_atomically(folder / FILE_NAME, pack_tensors(self.state_dict(), note, FORMAT))


def read_reward(folder: str | Path) -> RewardModel:
    path = Path(folder).expanduser() / FILE_NAME
    if path.with_name(classifier.FILE_NAME).is_file() and not path.is_file():
        raise UserError(
            f"{folder} holds a success classifier. Use it with classifier=DIR. Its report.json has its check."
        )
    if not path.is_file():
        cure = "Name the --out of `robotrl reward train --by WAY`."
        if (path.parent / IN_A_RUN / FILE_NAME).is_file():
            cure = f"A run's own is {Path(folder) / IN_A_RUN}."
        elif answers := read_answers(path.parent):
            cure = f"It has {len(answers)} answers, so finish it with the same `robotrl reward train`."
        raise UserError(
            f"{folder} {'holds no learned reward' if path.parent.exists() else 'does not exist'}. {cure}"
        )
    weights, values = read_tensors(path, "reward", FORMAT, CURE)
    try:
        with torch.random.fork_rng(devices=[]):
            model = RewardModel(msgspec.convert(values, Note))
        model.load_state_dict(weights)
    except (msgspec.ValidationError, RuntimeError):
        raise UserError(f"{path} is not a learned reward. {CURE}") from None
    model.finish_loading(path, model.note.frozen, CURE)
    return model
