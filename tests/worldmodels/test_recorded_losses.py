"""Three updates give the metrics in recorded_losses.json, so the gradients and the optimisers count too."""

import dataclasses
import json
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from robotrl.core.batch import Sampling
from robotrl.core.specs import ObservationSpec
from robotrl.replay.buffer import Replay
from robotrl.replay.transforms import smooth_rewards
from robotrl.storage.records import End, Start, Step, pack_action
from support import stamps
from support.agents import SPEC, build_agent, random_batch

CAMERA = dataclasses.replace(
    SPEC, observations=(*SPEC.observations, ObservationSpec("view", (16, 16, 3), "uint8"))
)
SIZES = {"tdmpc2": "agent.actor_interval=1", "dreamer": "agent.sequence=6 agent.horizon=3 agent.memory=16"}
SHARED = {
    "state": "agent.modem.enabled=false",
    "camera": "agent.modem.enabled=false",
    "modem": "agent.modem.clone_updates=1",
    "dreamsmooth": "agent.modem.enabled=false agent.reward_smoothing=gaussian",
}
CASES = {f"{name} {case}": f"{SIZES[name]} {words}" for name in SIZES for case, words in SHARED.items()} | {
    "tdmpc2 camera": "agent.actor_interval=1 agent.modem.enabled=false agent.moving_scene=false "
    "agent.convolutions=[[8,4,2]] agent.inverse_weight=0",
    "tdmpc2 fowm": "agent.modem.enabled=false agent.in_sample=true agent.critics=3",
    "tdmpc2 camera maps": "agent.modem.enabled=false agent.keypoints=false agent.shift_pixels=2",
    "tdmpc2 dropout": "agent.modem.enabled=false agent.critics=3 agent.dropout=0.1 agent.n_step=1",
}


def smoothed_rewards(kernel, steps):
    """Of an episode whose only reward comes last."""
    replay, action = Replay(stamps.SPEC, 100), pack_action([0, 0])
    seen = [stamps.stamped(1, step).observation for step in range(steps + 1)]
    events = [Step(seen[step], action, 5.0 * (step == steps)) for step in range(1, steps + 1)]
    for position, event in enumerate([Start(seen[0], "online"), *events, End("time_limit")]):
        replay.add(stamps.episode_id(1), position, event)
    batch = replay.sample(Sampling(200), np.random.default_rng(0), [partial(smooth_rewards, kernel, ())])
    return torch.zeros(steps).index_put((batch.state[:, 0, 1].long(),), batch.rewards[:, 0])


def three_updates(case):
    # torch's versions draw different truncated normals from one seed.
    with mock.patch.object(
        torch.nn.init, "trunc_normal_", lambda weight: weight.data.normal_().clamp_(-2, 2)
    ):
        agent = build_agent(case.split()[0], *CASES[case].split(), spec=CAMERA if "camera" in case else SPEC)
    with torch.no_grad():
        # Heads start at zero, which would hide most of each loss.
        for parameter in agent.parameters():
            parameter.add_(0.1 * torch.randn(parameter.shape))
    found = []
    for seed in range(3):
        batch = random_batch(agent, seed)
        batch.valid[::4, -1] = 0
        if kernel := agent.sampling.reward_spread:
            batch.rewards[:] = smoothed_rewards(kernel, agent.sampling.window)
        found.append({name: float(value) for name, value in agent.update(batch).items()})
    return found


@pytest.mark.parametrize("case", CASES)
def test_updates_give_the_recorded_losses(case):
    recorded = json.loads(Path(__file__).with_name("recorded_losses.json").read_text())[case]
    assert three_updates(case) == [pytest.approx(metrics, rel=2e-4, abs=1e-6) for metrics in recorded]
