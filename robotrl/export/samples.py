"""Steps to calibrate and check an export on, each with the state that the torch policy would have had."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array
from robotrl.export.exportable import Exportable
from robotrl.export.interpreter import Inputs
from robotrl.export.program import Program, Standardise
from robotrl.storage.records import Codec, Start, Step, unpack_action
from robotrl.storage.store import EpisodeStore

RECORDED_STEPS, RANDOM_STEPS = 2000, 500
_EPISODES, _LONGEST_EPISODE, _RANDOM_EPISODES = 48, 1000, 10
# With cameras, a step costs so much more that a fifth as many are used. This much is read of the episodes.
_FEWER_WITH_CAMERAS, _PICTURE_BYTES = 5, 256 << 20


@dataclass(frozen=True)
class _Episode:
    observations: Array
    # What led to each observation, in the env's own units. The first row means nothing.
    actions: Array
    frames: tuple[Array, ...]  # of each camera


def recorded_inputs(exportable: Exportable, run: Path) -> Inputs | None:
    """From episodes spread over the whole run. None where it has none of this task."""
    spec = exportable.program.spec
    folder = run.resolve().parent if run.resolve().name == "policy" else run
    if not EpisodeStore.exists(folder):
        return None
    with EpisodeStore(folder) as store:
        # A classifier reads some of a task's observations, and no actions.
        reads_some = exportable.program.success_rule and set(spec.observations) <= set(
            store.spec.observations
        )
        if not reads_some and store.spec.difference(spec):
            return None
        ids, codec, episodes = store.episode_ids(), Codec(store.spec), []
        room = _PICTURE_BYTES // max(sum(exportable.program.picture_bytes), 1)
        chosen = _spread(len(ids), min(_EPISODES, max(room // 100, 1)))
        for index in chosen:
            rows = store.episode_rows(ids[index])[: min(_LONGEST_EPISODE, room // len(chosen) + 1)]
            if events := [row.event for row in rows if isinstance(row.event, Start | Step)]:
                observed = [codec.unpack(event.observation) for event in events]
                vectors = np.array(
                    [policy_vector(spec, x, 1)[0] for x in observed], exportable.program.obs_dtype
                )
                frames = tuple(np.array([x[camera.key] for x in observed]) for camera in spec.cameras)
                actions = [
                    unpack_action(e.action) if isinstance(e, Step) else store.spec.action_low for e in events
                ]
                episodes.append(_Episode(vectors, np.array(actions, np.float32), frames))
    if not episodes:
        return None
    inputs = _replay(exportable, episodes)
    return inputs[_spread(len(inputs), RECORDED_STEPS // (_FEWER_WITH_CAMERAS if spec.cameras else 1))]


def random_inputs(exportable: Exportable, steps: int = RANDOM_STEPS) -> Inputs:
    """Observations with the mean and deviation of training, after random actions."""
    spec, rng = exportable.program.spec, np.random.default_rng(0)
    mean, deviation = _statistics(exportable.program)
    shape = (_RANDOM_EPISODES, steps // _RANDOM_EPISODES // (_FEWER_WITH_CAMERAS if spec.cameras else 1))
    observations = rng.normal(mean, deviation, (*shape, len(mean))).astype(exportable.program.obs_dtype)
    actions = spec.action.to_env_units(rng.uniform(-1, 1, (*shape, spec.action_size)))
    frames = [tuple(_random_frames(rng, shape[1], c.shape) for c in spec.cameras) for _ in observations]
    return _replay(exportable, list(map(_Episode, observations, actions, frames)))


def _random_frames(rng: np.random.Generator, count: int, shape: tuple[int, ...]) -> Array:
    """Noisy squares of colour. In noise alone, one picture is much like another."""
    squares = rng.integers(0, 224, (count, 4, 4, shape[2]), np.uint8)
    rows, columns = (4 * np.arange(side) // side for side in shape[:2])
    return squares[:, rows][:, :, columns] + rng.integers(0, 33, (count, *shape), np.uint8)


def joined(*parts: Inputs | None) -> Inputs:
    given = [part for part in parts if part]
    pictures = tuple(map(np.concatenate, zip(*(x.pictures for x in given), strict=True)))
    return Inputs(np.concatenate([x.obs for x in given]), np.concatenate([x.state for x in given]), pictures)


def torch_step(exportable: Exportable, inputs: Inputs) -> tuple[Array, Array]:
    """The logits and the next memory."""
    memory, executed = map(torch.tensor, np.split(inputs.state, [exportable.program.memory_size], axis=1))
    cameras = zip(exportable.program.spec.cameras, inputs.pictures, strict=True)
    images = {camera.key: torch.tensor(stacks) for camera, stacks in cameras}
    with torch.inference_mode():
        logits, memory = exportable.reference(torch.tensor(inputs.obs), memory, executed, images)
    return logits.numpy(), memory.numpy()


def _replay(exportable: Exportable, episodes: list[_Episode]) -> Inputs:
    program = exportable.program
    # Longest first, so that those still running are always the first rows.
    episodes = sorted(episodes, key=lambda episode: -len(episode.actions))
    state = np.zeros((len(episodes), program.state_size), np.float32)
    steps: list[Inputs] = []
    for time in range(len(episodes[0].actions)):
        running = [episode for episode in episodes if time < len(episode.actions)]
        if time and program.state_size:
            executed = program.spec.action.to_unit_range(
                np.array([episode.actions[time] for episode in running])
            )
            state = np.hstack([torch_step(exportable, steps[-1])[1][: len(running)], executed])
        # An episode's first frame repeats.
        stacked = np.arange(time + 1 - program.frames, time + 1).clip(0)
        stacks = ([frames[stacked] for frames in episode.frames] for episode in running)
        obs = np.array([episode.observations[time] for episode in running])
        steps.append(Inputs(obs, state[: len(running)], tuple(map(np.array, zip(*stacks, strict=True)))))
    return joined(*steps)


def _statistics(program: Program) -> tuple[Array, Array]:
    size = program.obs_size
    for node in program.nodes:
        if isinstance(node, Standardise) and node.size >= size:
            origin = 0 if program.origin is None else program.origin.astype(np.float64)
            return origin + node.centre[:size], 1 / np.maximum(np.abs(node.scale[:size]), 1e-30)
    return np.zeros(size), np.ones(size)


def _spread(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
