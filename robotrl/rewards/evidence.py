"""All that a reward is fitted to. It is kept beside the reward, so that a run can add to it and fit again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robotrl.core.errors import UserError
from robotrl.core.files import write_atomically
from robotrl.core.specs import Array, TaskSpec
from robotrl.policies.tensor_files import pack_tensors, read_tensors
from robotrl.rewards.frames import Archive, Frames, Trajectory
from robotrl.rewards.model import CURE, RewardModel
from robotrl.storage.answers import Answer, preferences

FORMAT, FILE_NAME = 1, "evidence.safetensors"
FRAMES_OF_A_CLIP = 8
MAX_REST, MAX_REST_BYTES = 20_000, 128 << 20
# The share of a vetoed episode that is taken to have fooled the reward.
_FOOLING = 0.1
_GROUPS = ("shown", "rest", "vetoed", "compared", "successes")


@dataclass(frozen=True)
class Evidence:
    shown: Frames
    targets: Array  # the score that each shown frame should get
    rest: Frames  # the robot's other steps
    vetoed: Frames
    compared: Frames  # for each preference, the frames of its first clip and then of its second
    preferences: Array
    successes: Frames  # what one looks like: the first and last such frame of each

    def joined(self, other: "Evidence", spec: TaskSpec) -> "Evidence":
        groups = {name: Frames.joined(spec, [vars(self)[name], vars(other)[name]]) for name in _GROUPS}
        return Evidence(
            targets=np.append(self.targets, other.targets),
            preferences=np.append(self.preferences, other.preferences),
            **groups,
        )

    def write(self, folder: Path) -> None:
        arrays = {"targets": self.targets, "preferences": self.preferences}
        for name in _GROUPS:
            frames: Frames = vars(self)[name]
            arrays |= {name: frames.vectors} | {f"{name}/{key}": x for key, x in frames.images.items()}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        write_atomically(folder / FILE_NAME, pack_tensors(tensors, {}, FORMAT))


def read_evidence(folder: Path, spec: TaskSpec) -> Evidence:
    arrays = {k: x.numpy() for k, x in read_tensors(folder / FILE_NAME, "evidence", FORMAT, CURE)[0].items()}
    try:
        groups = {
            name: Frames(arrays[name], {c.key: arrays[f"{name}/{c.key}"] for c in spec.cameras})
            for name in _GROUPS
        }
        groups = {name: Frames.joined(spec, [frames]) for name, frames in groups.items()}
        return Evidence(targets=arrays["targets"], preferences=arrays["preferences"], **groups)
    except (KeyError, ValueError):
        raise UserError(f"{folder / FILE_NAME} is not that of this reward. {CURE}") from None


def gather_evidence(
    model: RewardModel,
    trajectories: Sequence[Trajectory],
    answers: Iterable[Answer],
    archive: Archive,
    rng: np.random.Generator,
    *,
    trusts_task: bool,
) -> Evidence:
    """Without `trusts_task`, only the operator can say that an episode succeeded."""
    spec, by = model.spec, model.note.by
    groups: dict[str, list[Frames]] = {name: [] for name in _GROUPS}
    targets: list[float] = []
    for trajectory in trajectories:
        frames = trajectory.frames
        won = trajectory.successes if trusts_task or trajectory.vouched_for else trajectory.successes[:0]
        end = int(won[0]) if len(won) else len(frames)
        if len(won):
            groups["successes"].append(frames[won[[0, -1]]])
        if by == "progress" and len(won):
            groups["shown"].append(frames)
            targets += np.minimum(np.arange(len(frames)) / end, 1).tolist() if end else [1.0] * len(frames)
        elif by == "examples" and len(won):
            groups["shown"].append(frames[won])
            targets += [1.0] * len(won)
        if not (by == "progress" and len(won)):
            groups["rest"].append(frames[:end])
        if trajectory.vetoed:
            groups["vetoed"].append(
                frames[np.argsort(-model.scores(frames))[: int(_FOOLING * len(frames)) + 1]]
            )
    liked = {pair: x for pair, x in preferences(answers).items() if all(map(archive.holds, pair))}
    for clip in (clip for pair in liked for clip in pair):
        seen = archive.observations(clip)
        groups["compared"].append(
            Frames.of(spec, [seen[p - clip.first] for p in clip.positions(FRAMES_OF_A_CLIP)])
        )
    joined = {name: Frames.joined(spec, parts) for name, parts in groups.items()}
    joined["compared"].vectors[:] = np.nan_to_num(joined["compared"].vectors, posinf=0, neginf=0)
    room = min(MAX_REST, MAX_REST_BYTES // sum(entry.size for entry in spec.observations))
    joined["rest"] = joined["rest"][rng.permutation(len(joined["rest"]))[:room]]
    return Evidence(targets=np.array(targets), preferences=np.array(list(liked.values())), **joined)
