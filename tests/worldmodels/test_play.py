"""Play with no reward, goal pictures, and learning a task afterwards."""

import copy
import json

import cv2
import numpy as np
import pytest
import torch

import robotrl
from robotrl.core.batch import UNREWARDED
from robotrl.learning.checkpoint import read_checkpoint
from robotrl.nn.encoders.colours import colour_keypoints
from robotrl_worldmodels.tdmpc2.agent import Tdmpc2
from support.agents import build_agent, copy_of_state, random_batch
from support.commands import TINY, refusal, succeed
from support.world_envs import Shove

SHOVE = ("task=gym", "task.id=support.world_envs:Shove-v0")
SMALL = {
    "tdmpc2": ("agent.samples=16", "agent.prior_samples=4", "agent.elites=4", "agent.iterations=1"),
    "dreamer": ("agent.memory=16", "agent.variables=4", "agent.sequence=5", "agent.horizon=3"),
}
each_agent = pytest.mark.parametrize("name", SMALL)


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    run = tmp_path_factory.mktemp("play") / "run"
    sizes = ("agent.hidden=[32]", "agent.batch_size=32", "agent.warmup_steps=250", "agent.learning_rate=5e-3")
    succeed(
        "train",
        "reward=explore",
        *SHOVE,
        *SMALL["tdmpc2"],
        *sizes,
        "agent.horizon=1",
        "steps=300",
        f"run={run}",
    )
    return run


def saved(path, picture):
    cv2.imwrite(str(path), picture[..., ::-1])
    return path


def test_each_hue_gives_its_own_place_whatever_the_light_and_grey_gives_none():
    picture = torch.full((21, 41, 3), 120, dtype=torch.uint8)
    picture[4:7, 29:32], picture[14:17, 9:12] = torch.tensor([200, 10, 10]), torch.tensor([10, 10, 200])
    for light in (1.0, 0.5):
        points = colour_keypoints((light * picture).byte())
        assert points[2].nonzero().flatten().tolist() == [0, 8]
        torch.testing.assert_close(
            points[:2, [0, 8]], torch.tensor([[0.5, -0.5], [-0.5, 0.5]]), atol=2e-3, rtol=0
        )


@pytest.mark.parametrize("puck", [-0.5, 0.5])
def test_a_goal_picture_moves_the_puck_wherever_it_shows_the_larger_pusher(play, puck, tmp_path):
    # Twice the camera's size, as a photograph would be larger.
    goal = saved(tmp_path / "goal.png", Shove.picture(-puck, puck).repeat(2, 0).repeat(2, 1))
    succeed("run", play, "--goal", goal, "--episodes", 2, "--out", tmp_path / "out", "compile=false")
    ends = [episode.rewards[-1] for episode in robotrl.open_episodes(tmp_path / "out")]
    assert ends == pytest.approx([puck] * 2, abs=0.15)


def test_a_recording_can_show_the_goal(play, tmp_path):
    said = succeed("run", play, "--goal", play, "--episodes", 1, "--out", tmp_path, "compile=false").err
    assert "what is red" in said and "blue" not in said
    wanted, reached = ([*robotrl.open_episodes(folder)][-1].rewards[-1] for folder in (play, tmp_path))
    assert reached == pytest.approx(wanted, abs=0.15)


def test_a_goal_that_cannot_be_followed_is_refused(play, tmp_path):
    good, text = saved(tmp_path / "good.png", Shove.picture(0, 0)), tmp_path / "notes.png"
    text.write_text("no picture")
    goals = {
        "is no picture": [text],
        "does not exist": [tmp_path / "missing.png"],
        "view": [f"side={good}"],
        "Crop it": [saved(tmp_path / "square.png", Shove.picture(0, 0)[:, 8:24])],
        "nothing that the model knows": [saved(tmp_path / "empty.png", Shove.picture(0, 9))],
        "strongly coloured": [saved(tmp_path / "red.png", 0 * Shove.picture(0, 0) + np.uint8([220, 20, 20]))],
        "the same camera": [good, "--goal", good],
    }
    for message, words in goals.items():
        assert message in refusal("run", play, "--episodes", 1, "--goal", *words)
    succeed("train", *SHOVE, *TINY, "steps=0", f"run={tmp_path / 'plain'}")
    assert "reward=explore" in refusal("run", tmp_path / "plain", "--goal", good)


def test_imagine_checks_no_reward_of_a_model_that_has_seen_none(play, tmp_path):
    printed = succeed("imagine", play, "--episodes", 1, "--out", tmp_path, "compile=false").out
    assert "latent: better" in printed and "reward" not in printed


def test_what_cannot_play_is_refused(play, tmp_path):
    new = ("train", *SHOVE, "reward=explore", f"run={tmp_path / 'new'}")
    assert "agent=tdmpc2" in refusal(*new, "agent=rlpd")
    assert "at least 2" in refusal(*new, "agent.ensemble=0")
    assert "play lacks" in refusal(*new, "agent=dreamer", "agent.objective=repo")
    assert "rlif" in refusal(*new, "rlif=true")
    assert f"init={play}" in refusal("train", f"run={play}", "reward=task")


@each_agent
def test_play_learns_the_same_whatever_the_task_pays(name):
    agents = [build_agent(name, *SMALL[name], "agent.ensemble=3", explores=True, has_demonstrations=False)]
    agents.append(copy.deepcopy(agents[0]))
    for seed in range(3):
        batch = random_batch(agents[0], seed)
        metrics = agents[0].update(batch)
        agents[1].update(batch.replace(rewards=5 - batch.rewards))
    torch.testing.assert_close(*map(copy_of_state, agents), rtol=0, atol=0)
    assert metrics["q" if name == "tdmpc2" else "value"] > 0


@each_agent
def test_the_steps_of_play_teach_no_reward_later(name):
    agent = build_agent(name, *SMALL[name], "agent.ensemble=3", after_play=True, has_demonstrations=False)
    batch = random_batch(agent, 0)
    for unrewarded in (1.0, 0.0):
        batch.extras[UNREWARDED].fill_(unrewarded)
        assert (agent.update(batch)["reward_loss"] == 0) == bool(unrewarded)


def test_the_models_disagree_where_there_has_been_no_data():
    agent = build_agent("tdmpc2", "agent.ensemble=4", "agent.learning_rate=1e-2", has_demonstrations=False)
    batch = random_batch(agent, 0)
    batch = batch.replace(state=0.2 * batch.state[:, :1].expand_as(batch.state) + 1)
    for _ in range(40):
        agent.update(batch)
    model, known = agent.policy.model, batch.state[:, 0]
    near, far = (model.next_and_disagreement(z, batch.actions[:, 0])[1].mean() for z in (known, -known))
    assert far > 3 * near


def test_fine_tuning_keeps_the_model_and_the_steps_but_no_reward_or_value(play, tmp_path, monkeypatch):
    succeed("train", f"init={play}", "steps=0", f"run={tmp_path}")
    (before, _), (after, progress) = (
        read_checkpoint(run / "checkpoint.safetensors") for run in (play, tmp_path)
    )
    kept, new = (
        "policy.model.dynamics.members.head.weight",
        ("policy.model.reward.head.weight", "target.head.weight"),
    )
    assert torch.equal(after[kept], before[kept])
    assert all(before[name].any() and not after[name].any() for name in new)
    assert (progress.reward, progress.agent["optimism"], progress.agent["dyna"]) == ("task", 0, True)
    assert (progress.agent["update_ratio"], progress.agent["horizon"]) == (1, 1), (
        "only play's own settings go"
    )

    batches, update = [], Tdmpc2.update
    monkeypatch.setattr(Tdmpc2, "update", lambda agent, batch: batches.append(batch) or update(agent, batch))
    succeed("train", f"run={tmp_path}", *SMALL["tdmpc2"], "agent.warmup_steps=20", "steps=25")
    rewards, played, valid = (
        torch.cat(parts)
        for parts in zip(*((b.rewards, b.extras[UNREWARDED], b.valid) for b in batches), strict=True)
    )
    assert 0.8 < played.sum() / valid.sum() < 1
    assert not rewards[played > 0].any() and rewards[(played == 0) & (valid > 0)].all()


def test_dreamer_plays_learns_offline_and_goes_on_online(tmp_path):
    words = ("agent=dreamer", *TINY, *SMALL["dreamer"], "agent.convolutions=[[4,4,4]]")
    played, tuned, offline, online = (tmp_path / name for name in ("played", "tuned", "offline", "online"))
    succeed("train", *SHOVE, *words, "reward=explore", "steps=20", f"run={played}")
    succeed("train", *words, f"init={played}", "steps=14", f"run={tuned}")
    succeed("train", *words, "online=false", f"demos={played}", "steps=3", f"run={offline}")
    succeed("train", f"init={offline}", "steps=4", "compile=false", f"run={online}")
    for run in (tuned, online):
        assert "ensemble_loss" in json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert read_checkpoint(online / "checkpoint.safetensors")[1].agent["uncertainty_penalty"] > 0


def test_moto_charges_imagined_steps_that_are_unlike_the_data_in_proportion_to_the_rewards():
    agent = build_agent("dreamer", *SMALL["dreamer"], "agent.ensemble=4", "agent.uncertainty_penalty=0.5")
    shaping, probabilities = agent.shaping, torch.rand(32, 32)
    known = 0.1 * torch.randn(32, 48) + 1
    optimiser = torch.optim.Adam(shaping.parameters(), 1e-2)
    for _ in range(500):
        optimiser.zero_grad()
        shaping.disagreement.loss(known, probabilities[:1].expand(32, 32)).backward()
        optimiser.step()
        shaping.note(torch.tensor([0.0, 100.0]))
    near, far = (agent.paid(torch.zeros(32), latents).mean() for latents in (known, -known))
    assert far == pytest.approx(-50, abs=1) and near > -10
