"""`export --learn`: the header's updates are torch's, it learns, and it refuses what is not finite."""

import ctypes
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from robotrl.core.batch import FOLLOWS, Batch, name_observations
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.export.flat_network import flat_layers, weights_of
from robotrl.export.learning_header import learning_header
from support.agents import build_agent
from support.commands import ROBOTRL, refusal, succeed
from support.exports import STRICT

EXAMPLE = Path(__file__).parents[2] / "examples/bare_metal"
SPEC = TaskSpec(
    "chip", (ObservationSpec("state", (3,)),), (-2.0, 0.0), (2.0, 0.5), horizon=100, safe_action=(1, 0)
)
GOES_ON, TIME_LIMIT, TERMINATED = ACTING, ENDED, NOT_FINITE = range(3)
LIBRARY = """
#include "learner.h"
policy_learner learner;
void start(void) { policy_start(&learner, 1); }
int learn(float *obs, float reward, int end, float *action) {
    return (int)policy_learn(&learner, obs, reward, (policy_ending)end, action);
}
float *actor(void) { return learner.actor; }
float *critic(void) { return learner.critic[0]; }
int refused(void) { return (int)learner.refused; }
#ifdef POLICY_REPLAY
/* What the next update will draw. */
void draws(int *slots, float *noise) {
    uint32_t seed = learner.seed;
    for (int row = 0; row < POLICY_BATCH_SIZE; row++) {
        do slots[row] = (int)(policy_random(&seed) % learner.filled); while (!learner.leaves[slots[row]]);
        for (int i = 0; i < POLICY_ACT_DIM; i++) *noise++ = policy_normal(&seed);
    }
}
void update(void) { policy_update(&learner); }
#endif
"""


class Chip:
    def __init__(self, agent, folder):
        (folder / "learner.h").write_text(learning_header(agent, "test", "policy", None).text)
        (folder / "library.c").write_text(LIBRARY)
        subprocess.run(
            ["gcc", "-O2", "-shared", "-fPIC", *STRICT, "library.c", "-lm"], cwd=folder, check=True
        )
        self.c, self.action = ctypes.CDLL(str(folder / "a.out")), np.zeros(2, np.float32)
        self.c.actor.restype = self.c.critic.restype = ctypes.POINTER(ctypes.c_float)
        self.c.start()

    def learn(self, obs, reward=0.0, ending=GOES_ON):
        return self.c.learn(np.float32(obs).ctypes, ctypes.c_float(reward), ending, self.action.ctypes)

    def weights(self, like):
        return [
            np.ctypeslib.as_array(own(), x.shape).copy()
            for own, x in zip((self.c.actor, self.c.critic), like, strict=True)
        ]


def weights(agent, members=1):
    critics = [weights_of(flat_layers(agent.critic, member)) for member in range(members)]
    return [weights_of(flat_layers(agent.policy.network, outputs=2)), np.concatenate(critics)]


def seasoned(name, *words):
    """With statistics, as a run leaves it."""
    agent, rng = build_agent(name, "agent.hidden=[20,16]", *words, spec=SPEC), np.random.default_rng(0)
    agent.observe(rng.uniform(-4, 6, (200, 3)).astype(np.float32), rng.uniform(-9, 9, 200))
    return agent


def batch_of(states, actions, rewards, terminated, valid, **extras):
    states, actions, rewards, terminated, valid = (
        torch.tensor(np.array(x), dtype=torch.float32) for x in (states, actions, rewards, terminated, valid)
    )
    seen = name_observations(states, states[..., :0], {})
    return Batch(seen, actions, rewards, terminated, valid, 0 * valid[:, 0], 0 * valid, extras)


def assert_same_changes(first, ours, theirs):
    for before, found, expected in zip(first, ours, theirs, strict=True):
        assert np.linalg.norm(found - expected) < 2e-3 * np.linalg.norm(expected - before) > 0


def test_streaming_updates_match_torch_across_the_ends_of_episodes(tmp_path):
    agent, rng = seasoned("stream_ac"), np.random.default_rng(1)
    chip, first = Chip(agent, tmp_path), weights(agent)
    for last in (TERMINATED, TIME_LIMIT):
        chip.learn(obs := rng.uniform(-3, 5, 3).astype(np.float32))
        agent.observe(obs[None], np.zeros(0))
        for step, ending in enumerate((GOES_ON, GOES_ON, last)):
            following, reward = rng.uniform(-3, 5, 3).astype(np.float32), rng.uniform(-9, 9)
            action = SPEC.action.to_unit_range(chip.action)
            assert chip.learn(following, reward, ending) == (ENDED if ending else ACTING)
            agent.observe(following[None], np.array([reward]))
            follows = {FOLLOWS: torch.tensor([float(step > 0)])}
            agent.update(
                batch_of(
                    [[obs, following]], [[action]], [[reward]], [[ending == TERMINATED]], [[1]], **follows
                )
            )
            obs = following
            assert_same_changes(first, chip.weights(first), weights(agent))


@pytest.mark.parametrize("norm", [True, False])
def test_td3s_updates_match_torch(norm, tmp_path):
    agent, rng = (
        seasoned("td3", "agent.n_step=2", f"agent.critic_layer_norm={norm}"),
        np.random.default_rng(1),
    )
    agent.policy.network.head.bias.data[0] = agent.target_actor.head.bias.data[0] = 2.6
    chip, first, slots = Chip(agent, tmp_path), weights(agent, 2), []
    for last in (TERMINATED, TIME_LIMIT):
        for step, ending in enumerate((GOES_ON,) * 5 + (last,)):
            obs, reward = rng.uniform(-3, 5, 3).astype(np.float32), rng.uniform(-9, 9)
            if step:
                slots[-1][1:] = SPEC.action.to_unit_range(chip.action), reward, ending == TERMINATED, 1
            chip.learn(obs, reward, ending)
            agent.observe(obs[None], np.array([reward] * bool(step)))
            slots.append([obs, np.zeros(2), 0, 0, 0])
    for _ in range(4):
        drawn, noise = np.zeros(32, np.int32), np.zeros((32, 2), np.float32)
        chip.c.draws(drawn.ctypes, noise.ctypes)
        chip.c.update()
        states = [[slots[at][0], slots[at + 1 + slots[at + 1][4]][0]] for at in drawn]
        steps = ([[slots[at + step][part] for step in (0, 1)] for at in drawn] for part in range(1, 5))
        agent.rng.normal = lambda _, noise=noise: torch.from_numpy(noise)
        agent.update(batch_of(states, *steps))
    assert_same_changes(first, chip.weights(first), weights(agent, 2))


@pytest.mark.parametrize("name", ["stream_ac", "td3"])
def test_what_is_not_finite_gives_the_safe_action_and_changes_no_weight(name, tmp_path):
    agent = seasoned(name, *["agent.warmup_steps=1"] * (name == "td3"))
    chip, like = Chip(agent, tmp_path), weights(agent, 1)
    for obs, reward in ([[1, np.nan, 3], 0], [[1, 2, 3], np.inf]):
        assert [chip.learn([step, 2, 3], 1.0) for step in range(4)] == [ACTING] * 4
        before = chip.weights(like)
        assert chip.learn(obs, reward) == NOT_FINITE and chip.action.tolist() == [1, 0]
        np.testing.assert_array_equal(*map(np.hstack, (before, chip.weights(like))))
    # An overflow inside an update, from finite inputs.
    critic = np.ctypeslib.as_array(chip.c.critic(), like[1].shape)
    critic[-17:] = 3e38
    before = chip.weights(like)
    assert [chip.learn([step, 2, 3], 1.0) for step in range(4)] == [ACTING] * 4
    assert (
        chip.c.refused() > 2
        and np.array_equal(before[1], critic)
        and np.isfinite(chip.weights(like)[0]).all()
    )


def test_a_streaming_step_is_bounded_whatever_the_reward():
    agent = seasoned("stream_ac")
    before = weights(agent)
    agent.update(
        batch_of([[[1, 2, 3], [2, 3, 4]]], [[[0.1, 0.2]]], [[1e6]], [[0]], [[1]], **{FOLLOWS: torch.ones(1)})
    )
    moved = [np.abs(new - old).sum() for new, old in zip(weights(agent), before, strict=True)]
    assert moved == pytest.approx([1 / 3, 1 / 2], rel=1e-3)


def test_the_example_swings_the_pendulum_up_in_qemu(tmp_path):
    folder, words = (
        shutil.copytree(EXAMPLE, tmp_path / "example"),
        ("task=gym", "task.id=Pendulum-v1", "steps=0"),
    )
    succeed("train", *words, "agent=stream_ac", "agent.hidden=[16,16]", f"run={tmp_path / 'run'}")
    succeed("export", tmp_path / "run", "--learn", "--out", folder / "learner.h")
    command = ["make", "--silent", "--no-print-directory", "learn", "CFLAGS=-DEPISODES=200"]
    first, *_, last = map(int, subprocess.check_output(command, cwd=folder, stdin=subprocess.DEVNULL).split())
    assert first < -1000 < -700 < last


@pytest.mark.parametrize("name", ["stream_ac", "td3"])
def test_the_stated_memory_covers_what_is_measured(name, tmp_path):
    words = "task=gym", "task.id=Pendulum-v1", f"agent={name}", "agent.hidden=[24,16]", "compile=false"
    succeed("train", *words, *["agent.batch_size=8"] * (name == "td3"), "steps=120", f"run={tmp_path}")
    export = "export", tmp_path, "--learn", "--out", tmp_path / "l.h"
    result = json.loads(
        subprocess.check_output([ROBOTRL, *map(str, export), "--ram=40KB", "--target=cortex-m4", "--json"])
    )
    assert 0.8 * result["ram_bytes"] < result["measured_ram_bytes"] <= result["ram_bytes"] <= 40 << 10
    assert result["measured_flash_bytes"] <= result["flash_bytes"]
    assert "Give --ram" in refusal(*export, "--ram=4KB")
    assert "floating point" in refusal(*export, "--precision=int8")
    assert "without --learn" in refusal("eval", tmp_path, "--header", tmp_path / "l.h")


def test_what_a_header_cannot_learn_is_refused(tmp_path):
    for word, cure in (("agent=rlpd", "agent=td3"), ("agent.action_history=2", "agent.action_history=0")):
        succeed("train", "experiment=pendulum_on_chip", word, f"run={tmp_path / word}")
        assert cure in refusal("export", tmp_path / word, "--learn", "--out", tmp_path / "l.h")
    assert "whole run" in refusal(
        "export", shutil.copytree(tmp_path / word / "policy", tmp_path / "p"), "--learn"
    )
