"""Any ordinary space of Gymnasium's, from training to C."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import robotrl
from robotrl.core.pictures import decode_depth, encode_depth
from robotrl_sim.gym import GymEnv
from robotrl_sim.gym_spaces import read_observation
from support.commands import refusal, result_of, succeed
from support.spaces import LAYOUTS, Pictured, Switchboard, Workshop, craftsman

WORKSHOP, SWITCHBOARD = (
    ("task=gym", f"task.id=support.spaces:{name}-v0") for name in ("Workshop", "Switchboard")
)
SMALL = ("agent.hidden=[32,32]", "agent.batch_size=32", "agent.learning_rate=3e-3", "compile=false")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mean_reward(env, run="run", episodes=30):
    """In a user's own loop, with what the env gives and takes."""
    policy, rewards = robotrl.load_policy(run), []
    for seed in range(episodes):
        policy.reset()
        rewards.append(env.step(policy.act(env.reset(seed=seed)[0]))[1])
    return np.mean(rewards)


def assert_exports(*precision):
    result_of("export", "run", "--out", "policy.h", *precision)
    both = [result_of("eval", "run", *header)["return_mean"] for header in ((), ("--header", "policy.h"))]
    assert both[1] == pytest.approx(both[0], abs=0.05)


def test_the_default_agent_learns_one_continuous_and_one_discrete_action():
    succeed("train", *WORKSHOP, *SMALL, "steps=700", "agent.update_ratio=1", "run=run")
    assert mean_reward(Workshop()) > 1.8
    assert_exports()
    actions = np.concatenate([episode.actions for episode in robotrl.open_episodes("run")])
    assert set(actions[:, 1]) == {1, 2, 3, 4, 5}


def test_dqn_learns_several_choices_at_once_and_a_student_copies_it():
    quick = "agent.warmup_steps=50", "agent.epsilon_updates=1000", "agent.discount=0.5"
    succeed("train", *SWITCHBOARD, "agent=dqn", *SMALL, *quick, "steps=700", "run=run")
    assert mean_reward(Switchboard()) == 2
    assert_exports("--precision", "int8")
    succeed(
        "distill",
        "run",
        "--flash",
        "8KB",
        "--out",
        "student",
        "--labels",
        200,
    )
    assert mean_reward(Switchboard(), "student") == 2


def test_dreamer_clones_them_through_its_model():
    succeed("record", *WORKSHOP, "--teleop", "support.spaces:craftsman", "--episodes", 20, "--out", "demos")
    sizes = "agent.hidden=[32]", "agent.memory=32", "agent.variables=4", "agent.classes=8", "agent.bins=31"
    quick = "agent.batch_size=16", "agent.sequence=3", "agent.horizon=1", "agent.rate_warmup_updates=10"
    cloning = "demos=demos", "agent.modem.clone_updates=200", "agent.modem.cloning_weight=10"
    rest = "agent.learning_rate=5e-3", "compile=false", "steps=0", "run=run"
    succeed("train", *WORKSHOP, "agent=dreamer", *sizes, *quick, *cloning, *rest)
    assert mean_reward(Workshop()) > 1.7
    assert_exports()


@pytest.mark.parametrize("agent", ["bc", "rlpd"])
def test_a_function_demonstrates_and_its_choices_are_cloned(agent):
    succeed("record", *WORKSHOP, "--teleop", "support.spaces:craftsman", "--episodes", 20, "--out", "demos")
    assert all(episode.rewards.tolist() == [2, 2] for episode in robotrl.open_episodes("demos"))
    words = f"agent={agent}", "demos=demos", "agent.pretrain_updates=200", "steps=0", "run=run"
    succeed("train", *WORKSHOP, *SMALL, *words)
    assert mean_reward(Workshop()) > 1.9


def test_a_function_that_gives_no_action_of_the_env_is_named():
    words = "record", *WORKSHOP, "--out", "demos", "--teleop"
    assert "give it a part ['push']" in refusal(*words, "support.spaces:switcher")
    assert "Did you mean craftsman?" in refusal(*words, "support.spaces:craftman")
    assert "entry tool a whole number from 1 to 5" in refusal(*words, "support.spaces:clumsy")


def test_one_function_is_an_operator_or_a_base():
    said = succeed(
        "record", *WORKSHOP, "--teleop", "support.spaces:craftsman", "--episodes", 1, "--out", "demos"
    )
    assert "state: one of 4 choices" in said.err
    assert result_of("eval", *WORKSHOP, "base=support.spaces:craftsman")["return_mean"] == pytest.approx(4)
    assert "base=ws://localhost:8000" in refusal("eval", *WORKSHOP, "base=localhost:8000")


def test_a_writer_takes_an_env_as_its_task_and_a_deployment_adds_to_its_episodes():
    env = gymnasium.make("Workshop-v0")
    with robotrl.EpisodeWriter("demos", like=env) as writer:
        for seed in range(10):
            seen, actions = [env.reset(seed=seed)[0]], []
            for _ in range(2):
                actions.append(craftsman({"state": seen[-1]}))
                seen.append(env.step({**actions[-1], "push": np.float32(actions[-1]["push"])})[0])
            writer.add(seen, actions, [2, 2], terminated=True)
    assert list(robotrl.open_episodes("demos"))[-1].observations["state"].tolist() == seen
    succeed(
        "train",
        *WORKSHOP,
        *SMALL,
        "agent=bc",
        "demos=demos",
        "agent.pretrain_updates=200",
        "steps=0",
        "run=run",
    )
    for _ in range(2):
        succeed("run", "run", "--episodes", 4, "--out", "deployed")
    starts = [tuple(episode.observations["state"]) for episode in robotrl.open_episodes("deployed")]
    assert len(starts) == 8 and starts[:4] != starts[4:]
    succeed("train", *WORKSHOP, *SMALL, "demos=deployed", "agent.pretrain_updates=2", "steps=2", "run=next")
    assert "is a training run" in refusal("run", "run", "--episodes", 1, "--out", "next")


def test_agents_that_cannot_take_an_action_say_which_can():
    assert "Use agent=rlpd, sac, dqn, bc or dreamer" in refusal("train", *WORKSHOP, "agent=td3")
    assert "Use rlpd" in refusal("train", *WORKSHOP, "agent=dqn")
    assert "agent.sequence=4 is for continuous" in refusal("train", *WORKSHOP, "agent.sequence=4")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cue_that_is_only_in_the_picture_is_learned(layout):
    task = "task=gym", "task.id=support.spaces:Pictured-v0", f"task.kwargs.layout={layout}"
    small = (
        "agent.convolutions=[[8,4,4]]",
        "agent.features=8",
        "agent.warmup_steps=20",
        "agent.update_ratio=1",
    )
    said = succeed("train", *task, *SMALL, *small, "steps=200", "run=run").err
    assert "state: a picture" in said and "16 high, 24 wide" in said
    assert mean_reward(Pictured(layout)) > 0.9


@pytest.mark.parametrize(
    ("space", "reading", "expected"),
    [
        (spaces.Box(0, 255, (5, 5, 5), np.uint8), None, "125 numbers"),
        (spaces.Box(-np.inf, np.inf, (16, 39)), None, "624 numbers"),
        (spaces.Box(0, 255, (64, 64), np.uint8), "numbers", "4096 numbers"),
        (spaces.Box(0, 255, (3, 8, 4), np.uint8), "CHW", "a picture, CHW: 8 high, 4 wide, values 0 to 255"),
        (spaces.Discrete(16), None, "one of 16 choices"),
        (spaces.Discrete(16), "numbers", "1 number"),
    ],
)
def test_how_an_observation_is_read(space, reading, expected):
    (entry,) = read_observation("env", space, (), {"state": reading} if reading else {})
    assert entry.reading == expected and entry.stored(space.sample()).shape == entry.shape


def test_a_picture_outside_its_bounds_is_refused_and_not_clipped():
    env = gymnasium.wrappers.TransformObservation(Pictured("float"), lambda picture: 255 * picture, None)
    with pytest.raises(robotrl.UserError, match=r"from 0 to 255, and not 0 to 1.*true bounds"):
        GymEnv(env).reset(0)


def test_every_depth_comes_back_and_no_channel_jumps():
    depth = np.arange(65536, dtype=np.uint16).reshape(1, -1, 1)
    assert np.array_equal(decode_depth(encode_depth(depth)), depth)
    assert np.abs(np.diff(encode_depth(depth)[0, 100:].astype(int), axis=0)).max() == 1


def test_tuples_of_observations_and_a_wrapper_that_hides_the_bounds():
    halves = spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.Box(-8, 8, (1,))))
    env = gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1"))
    env = gymnasium.wrappers.TransformObservation(env, lambda seen: (seen[:2], seen[2:]), halves)
    robotrl.train(env, steps=3, run="run", overrides={"compile": False})
    assert GymEnv(env).spec.action_high == (2,)
    assert robotrl.load_policy("run").act(env.reset(seed=0)[0]).shape == (1,)
