import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import robotrl
from support.commands import STAMP, TINY, refusal, succeed
from support.envs import LastStepReward, Nested

QUICK = {"agent.hidden": [32, 32], "agent.batch_size": 64, "agent.learning_rate": 3e-3, "compile": False}


@pytest.mark.parametrize("agent", ["rlpd", "sac"])
def test_a_task_whose_only_reward_is_on_its_last_step_is_learned(agent, tmp_path):
    overrides = QUICK | {"agent.target_rate": 0.05, "agent.initial_temperature": 0.05}
    policy = robotrl.load_policy(robotrl.train(LastStepReward(), agent, 600, tmp_path, overrides=overrides))
    assert policy.act([0, 1, 0])[0] > 0.3
    assert policy.act([0, -1, 0])[0] < -0.3


def test_cloning_scripted_demonstrations_solves_reach(tmp_path):
    succeed("record", "--teleop", "scripted", "--episodes", 60, "--out", tmp_path / "demos", "task=reach")
    overrides = QUICK | {"agent.pretrain_updates": 600}
    run = robotrl.train("reach", "bc", 0, tmp_path / "run", demos=tmp_path / "demos", overrides=overrides)
    assert (run.steps, run.updates) == (0, 600)
    share = succeed("eval", run.path, "--episodes", 10).out.split("unassisted success ")[1].split("%")[0]
    assert int(share) >= 80


def test_nested_doubles_and_matrix_actions_are_stored_exactly_and_in_the_envs_units(tmp_path):
    env = gymnasium.make("Nested-v0", disable_env_checker=True)
    robotrl.train(env, steps=7, run=tmp_path, overrides=QUICK | {"agent.warmup_steps": 2})
    first, second = robotrl.open_episodes(tmp_path)
    joints = first.observations["arm/joints"]
    assert (joints.shape, joints.dtype, first.actions.shape, len(second)) == (
        (6, 2, 2),
        np.float64,
        (5, 2, 2),
        2,
    )
    assert joints[0].tolist() == [[0.1, 0.1]] * 2
    np.testing.assert_allclose(joints[1:], first.actions, rtol=1e-7)
    assert first.rewards.tolist() == [0.1] * 5
    assert (first.terminated, first.truncated) == (False, True)
    policy, (observation, _) = robotrl.load_policy(tmp_path), env.reset()
    assert Nested.action_space.contains(policy.act(observation))
    assert np.array_equal(policy.act(observation), policy.act([0.1, 0.1, 0.1, 0.1, 0]))
    for bad in ({"mode": 0}, [1, 2], [np.nan] * 5):
        with pytest.raises(robotrl.UserError, match="observation"):
            policy.act(bad)
    assert "2 episodes" in succeed("eval", tmp_path, "--episodes", 2).out


def test_eval_says_when_it_cannot_make_a_python_env_again(tmp_path):
    robotrl.train(gymnasium.wrappers.ClipReward(gymnasium.make("Stamp-v0"), 0, 1), steps=3, run=tmp_path)
    assert "task.id=module:Id" in refusal("eval", tmp_path)
    assert "return 325.00" in succeed("eval", tmp_path, *STAMP, "--episodes", 1).out


def test_an_unregistered_env_is_evaluated_under_the_id_it_is_given_later(tmp_path):
    robotrl.train(LastStepReward(), steps=3, run=tmp_path)
    succeed("eval", tmp_path, "task=gym", "task.id=support.envs:LastStepReward-v0")
    assert "another task" in refusal("eval", tmp_path, *STAMP)


def test_an_envs_arguments_are_part_of_the_task_from_python_and_from_the_command_line(tmp_path):
    robotrl.train(gymnasium.make("Pendulum-v1", g=9.0), steps=3, run=tmp_path)
    words = ("train", "task=gym", "task.id=Pendulum-v1", "steps=4", f"run={tmp_path}")
    assert "task.kwargs.g 9.0 against 1" in refusal(*words, "task.kwargs.g=1")
    succeed(*words, "task.kwargs.g=9")


@pytest.mark.parametrize(
    ("method", "answer", "message"),
    [
        ("reset", np.zeros(3), r"reset must return \(observation, info\)"),
        ("reset", (np.zeros(4), {}), r"ndarray\[4\] for the observation state, which must be float32\[3\]"),
        ("reset", ({"other": 1}, {}), "nothing for the observation state"),
        ("step", (np.zeros(3), 0, False, {}), "terminated, truncated, info"),
        ("step", (np.zeros(3), None, False, False, {}), "nothing for a reward"),
        ("step", (np.zeros(3), np.zeros(2), False, False, {}), "a reward, which must be one number"),
    ],
)
def test_an_env_that_breaks_gymnasiums_contract_is_told_how(method, answer, message, tmp_path):
    env = LastStepReward()
    setattr(env, method, lambda *_, **__: answer)
    with pytest.raises(robotrl.UserError, match=message):
        robotrl.train(env, steps=3, run=tmp_path)


def test_gymnasiums_mujoco_envs_work_as_installed(tmp_path):
    assert robotrl.train("HalfCheetah-v5", steps=3, run=tmp_path).steps == 3


def test_dm_control_counts_steps_before_action_repeat_and_renders(tmp_path):
    succeed(
        "train",
        "task=dmc",
        "task.id=cup-catch",
        *TINY,
        "agent.update_ratio=0.01",
        "steps=1010",
        f"run={tmp_path}",
    )
    assert [(len(e), e.terminated) for e in robotrl.open_episodes(tmp_path)] == [(500, False), (5, False)]
    assert "1000.0 steps" in succeed("eval", tmp_path, "--episodes", 1, "--video", tmp_path / "a.mp4").out
    assert (tmp_path / "a.mp4").stat().st_size > 10_000


def test_metrics_go_to_a_plain_file_and_the_progress_line_tells_the_truth(tmp_path):
    result = succeed("train", *STAMP, *TINY, "steps=50", "log_interval=10", f"run={tmp_path}")
    assert "will need up to 122 MB" in result.err
    line = (
        "50/50 steps | 0.1 robot min | return 325.0 | intervened 0% | update ratio 1.60 | sent 50, stored 50"
    )
    assert line in result.err
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [(line["steps"], line["episode_return"]) for line in lines if "episode_return" in line] == [
        (25, 325),
        (50, 325),
    ]
    assert lines[-1]["updates"] == 80 and lines[-1]["critic_loss"] > 0


def test_robot_minutes_include_resets(tmp_path):
    robotrl.train(
        "pick_cube", steps=150, run=tmp_path, teleop="scripted", overrides={"agent.update_ratio": 0}
    )
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert 150 / 600 < last["robot_minutes"] < 2 * 150 / 600


def test_an_offline_wandb_run_holds_the_metrics_and_the_config(tmp_path):
    words = ("train", *STAMP, *TINY, "steps=25", "wandb.mode=offline", "agent.n_step=5", f"run={tmp_path}")
    subprocess.run([sys.executable, "-m", "robotrl", *words], check=True, timeout=180)
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(log))
    config = {item.key: json.loads(item.value_json) for r in records for item in r.run.config.update}
    logged = {
        "/".join(i.nested_key) or i.key: json.loads(i.value_json) for r in records for i in r.history.item
    }
    assert (config["agent"]["n_step"], config["task"]["id"]) == (5, "support.envs:Stamp-v0")
    assert (logged["episode_return"], logged["updates"]) == (325, 30)


def wandb_records(path):
    """A LevelDB log: blocks of 32 KB, holding chunks with a 7-byte head. The file has a 7-byte head too."""
    from wandb.proto.wandb_internal_pb2 import Record

    raw, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(raw):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        length, kind = int.from_bytes(raw[at + 4 : at + 6], "little"), raw[at + 6]
        pending += raw[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # a whole record, or its last chunk
            yield Record.FromString(pending)
            pending = b""


def test_a_sweep_gives_each_job_its_own_folder(tmp_path):
    succeed("train", "-m", *STAMP, *TINY, "steps=3", "seed=0,1", "agent=rlpd,sac", f"run={tmp_path}/a")
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == [
        f"seed={seed}_agent={agent}" for seed in (0, 1) for agent in ("rlpd", "sac")
    ]
    succeed("train", "-m", *STAMP, *TINY, "steps=3", "seed=range(2)", f"run={tmp_path}/b/s${{seed}}")
    assert sorted(path.name for path in (tmp_path / "b").iterdir()) == ["s0", "s1"]
