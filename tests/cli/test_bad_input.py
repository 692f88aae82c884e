"""One message with the cause, exit status 2, and nothing left behind."""

import pytest

import robotrl
from robotrl.core.errors import UserError
from robotrl.link.connection import Connection, NoReply
from support.commands import STAMP, TINY, Process, free_address, refusal, succeed


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("trian", "Did you mean train?"),
        ("train stpes=5", "Did you mean steps?"),
        ("train agent.learning_rat=1", "Did you mean learning_rate?"),
        ("train task.nope=1", "task.nope is not a setting"),
        ("train task=pickcube", "Did you mean pick_cube?"),
        ("train task=Pendulum-v1", "task=gym task.id=ID"),
        (
            "train agent=ppo",
            "from: bc, cqn, dqn, dreamer, drqv2, flow, iql, mrq, rebrac, rlpd, sac, sindy, "
            "stream_ac, td3, tdmpc2",
        ),
        ("train experiment=nope", "no experiment named"),
        ("train steps=many", "steps must be a whole number"),
        ("train steps=-1", "at least 0"),
        ("train steps=1.5", "whole number"),
        ("train mine.yaml", "--config"),
        ("train task.id=Pendulum-v1", "with task=reach"),
        ("train steps 5", "key=value"),
        ("train --steps 5", "key=value"),
        ("train seed=0,1", "add -m"),
        ("train -m seed=0,x", "seed must be"),
        ("train run=${nope}", "cannot fill in run"),
        ("train agent.learning_rate=nan", "agent.learning_rate must be a number"),
        ("train agent.hidden=64", "list in brackets"),
        ("train agent.hidden=[]", "agent.hidden needs"),
        ("train agent.hidden=[99999999]", "at most 8192"),
        ("train agent.batch_size=99999999999", "at most"),
        ("train agent.target_critics=3", "agent.critics=2"),
        ("train agent=bc", "demos=DIR"),
        ("train device=tpu", "device cannot be"),
        ("train device=cuda:63", "no GPU"),
        ("train demos=missing", "holds no episodes"),
        ("train teleop.speed=1", "teleop=NAME"),
        ("train --config missing.yaml", "cannot read missing.yaml"),
        ("train --config /dev/null", "holds no settings"),
        ("train task=gym", "task.id is required"),
        ("train task=gym task.id=CartPole-v1 agent=td3", "Use agent=rlpd, sac, dqn, bc or dreamer"),
        ("train task=gym task.id=Nope-v0", "Nope"),
        ("train task=gym task.id=nope:Env-v0", "No module named 'nope'"),
        ("train task=gym task.id=Pendulum-v1 task.kwargs.nope=1", "nope"),
        ("train task=gym task.id=Pendulum-v1 teleop=scripted", "script"),
        ("train task=dmc task.id=cartpole-swingdown", "Did you mean cartpole-swingup?"),
        ("train task=pick_cube task.pixels=true agent.encoder=resnet18 agent.frames=2", "agent.frames=1"),
        ("train robot=franka robot.host=127.0.0.1", "robotrl learner"),
        ("learner task=reach", "robotrl actor"),
        ("learner --bind nonsense:port", "HOST:PORT"),
        ("learner demos=missing --bind FREE", "holds no episodes"),
        ("actor agent=sac", "no effect"),
        ("actor --robot ur5", "no robot named"),
        ("record --out demos", "--teleop"),
        ("record --teleop scripted --out demos --episodes 0", "above 0"),
        ("eval missing", "holds no policy"),
        ("export missing", "holds no policy"),
        ("data info missing", "holds no episodes"),
        ("pair not-a-token", "mistyped"),
        ("demo robot=franka robot.host=127.0.0.1", "simulation only"),
    ],
)
def test_refusals(command, cause, tmp_path):
    assert cause in refusal(*command.replace("FREE", free_address()).split())
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def demos():
    succeed("record", "--teleop", "scripted", "--episodes", 1, "--out", "demos", "task=reach")


def test_demonstrations_of_another_task_or_rate_are_refused(demos):
    assert "task reach against pick_cube" in refusal("train", "task=pick_cube", "demos=demos")
    assert "rate_hz 10.0 against 20.0" in refusal("train", "task=reach", "task.rate_hz=20", "demos=demos")
    assert "another task" in refusal("record", "--teleop", "scripted", "--out", "demos", "task=pick_cube")


def test_a_learner_and_its_first_actor_both_hear_that_the_demonstrations_do_not_fit(
    demos, tmp_path, monkeypatch
):
    # As with a slow learner, the actor gives up on its first request before the answer comes.
    ask = Connection.ask
    unheard = []

    def miss_the_first_refusal(*arguments, **options):
        try:
            return ask(*arguments, **options)
        except UserError as error:
            if unheard:
                raise
            unheard.append(error)
            raise NoReply from None

    monkeypatch.setattr(Connection, "ask", miss_the_first_refusal)
    address = free_address()
    with Process(tmp_path, "learner", "--bind", address, "demos=demos", "run=run") as learner:
        assert "another task" in refusal("actor", "--learner", address, *STAMP)
        assert learner.wait() == 2
    assert "another task" in learner.output and "another task" in str(unheard[0])
    assert not (tmp_path / "run").exists()


def test_a_recording_and_a_run_never_mix(demos):
    assert "demos=DIR" in refusal("train", "run=demos")
    succeed("train", *TINY, "steps=1", "run=run")
    assert "training run" in refusal("record", "--teleop", "scripted", "--out", "run")
    assert "its own demonstrations" in refusal("train", *TINY, "run=run", "demos=run")


def test_a_resume_never_drops_the_demonstrations_unasked(demos):
    words = ("train", *TINY, "agent.pretrain_updates=1", "steps=1", "run=run")
    succeed(*words, "demos=demos")
    assert "demonstration steps" in succeed(*words).err
    dropped = succeed(*words, "demos=null").err
    assert "demos to None" in dropped and "demonstration steps" not in dropped


def test_eval_names_a_run_inside_a_sweep_and_an_env_that_cannot_be_filmed():
    succeed("train", *STAMP, *TINY, "steps=1", "run=sweep/a")
    assert "such as sweep/a" in refusal("eval", "sweep")
    assert "Leave --video out" in refusal("eval", "sweep/a", "--video", "a.mp4")


def test_a_folder_with_the_users_own_files_is_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert "not a run" in refusal("train", "run=.")
    assert "as a folder" in refusal("train", "run=config.yaml")
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_an_env_that_raises_is_named_and_its_steps_are_kept():
    message = refusal("train", *STAMP, *TINY, "task.kwargs.raise_at=15", "run=run")
    assert "the belt snapped" in message and "envs.py, line" in message
    (episode,) = robotrl.open_episodes("run")
    assert (len(episode), episode.truncated, episode.end_reason) == (14, True, "fault")


@pytest.mark.parametrize("name", ["policy.json", "weights.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "empty", "newer"])
def test_a_damaged_or_newer_policy_is_named(name, damage, tmp_path):
    succeed("train", *STAMP, *TINY, "steps=1", "run=run")
    path = tmp_path / "run/policy" / name
    raw = path.read_bytes()
    newer = raw.replace(b'"format": 2', b'"format": 7').replace(b'format\\":2', b'format\\":7')
    path.write_bytes({"cut": raw[:-9], "empty": b"", "newer": newer}[damage])
    message = refusal("eval", "run")
    assert name in message
    assert ("format 7" in message) == (damage == "newer")


def test_a_robot_given_to_train_is_sent_to_the_actor():
    assert "robotrl actor" in refusal("train", "--robot", "franka", "steps=30")
