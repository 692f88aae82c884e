"""`actor --robot serial`, with the C client at the other end of a noisy line."""

import select
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import pairwise

import numpy as np
import pytest

import robotrl
from robotrl.boards.board import Board
from robotrl.boards.line import Frame, Line
from robotrl.boards.settings import SerialSettings
from robotrl.boards.steps import events_in
from robotrl.boards.weights import packed_for
from robotrl.core.errors import CheckFailed, UserError
from robotrl.policies.folder import read_policy
from robotrl.policies.loaded import LoadedPolicy
from robotrl.storage.records import End, Step, unpack_action
from support.boards import NoisyBoard, firmware, lost_steps
from support.commands import Process, free_address, refusal, succeed, wait_for
from support.exports import lively_policy

# A robot steps at each tick, whether the host is ready or not.
AS_A_ROBOT = [(".simulated = 1", ".simulated = 0"), ("if (!robotrl_ready(&client)) continue;", "")]


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return firmware(tmp_path_factory.mktemp("firmware") / "simulated")


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return firmware(tmp_path_factory.mktemp("firmware") / "robot", edits=AS_A_ROBOT)


@contextmanager
def talking_to(noisy):
    with closing(Line(SerialSettings(noisy.port))) as line:
        board = Board(line)
        while not board.introduce():
            pass
        while not board.wants_weights:
            board.exchange(0)
        yield board


def quiet_policy(board, *words):
    policy = lively_policy(*words, spec=board.description.spec)
    policy.explores_uniformly.fill_(False)
    policy.pin_deviation(-20)
    return policy


def load(board, policy, version):
    board.offer(packed_for(board.description, policy, version))
    while not board.wants_weights:
        board.exchange(0)


def events(board, steps):
    """Lets it take at least that many, and then gathers all."""
    records = []
    while len(records) <= steps or not board.at_rest:
        records += board.exchange(8 * (len(records) <= steps))
        board.acknowledge()
    return [
        e
        for record in records
        for *_, e in events_in(record, board.session, board.description.spec, "", None)
    ]


@pytest.mark.parametrize(
    "words", [("rlpd", "agent.action_history=2"), ("td3", "agent.hidden=[13,20,9]")], ids=" ".join
)
def test_the_board_acts_as_the_policy_does(words, simulated):
    with NoisyBoard(simulated) as noisy, talking_to(noisy) as board:
        load(board, policy := quiet_policy(board, *words), 7)
        found, loaded = events(board, 20), LoadedPolicy(policy)
    for before, step in pairwise(found[:21]):
        wanted = loaded.act(np.frombuffer(before.observation[0], np.float32))
        assert unpack_action(step.action) == pytest.approx(wanted, abs=1e-4) and step.policy_version == 7


def test_torn_or_wrong_weights_leave_the_old_ones_acting(simulated):
    with NoisyBoard(simulated) as noisy:
        with talking_to(noisy) as board:
            load(board, policy := quiet_policy(board, "rlpd"), 1)
            board.offer(packed_for(board.description, policy, 2))
            while not 0 < board._status.checked < 30:
                board.exchange(0)
            assert not board.wants_weights
        with talking_to(noisy) as board:
            assert {e.policy_version for e in events(board, 5) if isinstance(e, Step)} == {1}
            board.offer(weights := packed_for(board.description, policy, 3))
            board._weights = weights[:-40] + bytes([weights[-40] ^ 1]) + weights[-39:]
            assert {e.policy_version for e in events(board, 400) if isinstance(e, Step)} == {1}
            load(board, policy, 4)
            assert events(board, 5)[-1].policy_version == 4


def test_a_robot_moves_only_while_it_hears_from_its_actor(robot):
    with NoisyBoard(robot, corrupted=0) as noisy, talking_to(noisy) as board:
        load(board, quiet_policy(board, "rlpd"), 1)
        time.sleep(0.1)
        assert not noisy.records()
        records = board.exchange(10)
        wait_for(lambda: (1, 10) in noisy.records())
        time.sleep(0.1)
        assert len(noisy.records()) == 11
        while len(records) < 11:
            records += board.exchange(0)
        *_, (_, position, end) = events_in(records[-1], board.session, board.description.spec, "", None)
    assert (position, type(end), end.reason) == (11, End, "paused")


def test_a_board_keeps_what_is_not_acknowledged_and_stops_when_it_is_full(robot):
    with NoisyBoard(robot) as noisy:
        with talking_to(noisy) as board:
            load(board, quiet_policy(board, "rlpd"), 1)
            seen = []
            while len(seen) < 255:
                seen += board.exchange(50)
        with talking_to(noisy) as board:
            again = []
            while len(again) < len(seen):
                again += board.exchange(0)
        assert again[: len(seen)] == seen and len(noisy.records()) <= 256


def test_a_restart_of_the_board_ends_the_actor(simulated):
    with NoisyBoard(simulated) as noisy, talking_to(noisy) as board:
        noisy.restarts = True
        with pytest.raises(CheckFailed, match="restarted"):
            while True:
                board.exchange(0)


def test_a_policy_that_the_board_cannot_run_is_refused_with_the_cure(simulated):
    with NoisyBoard(simulated) as noisy, talking_to(noisy) as board:
        for word, cure in (
            ("agent.hidden=[99,99]", "ROBOTRL_WEIGHTS"),
            ("agent.network=simba", "agent=rlpd"),
        ):
            with pytest.raises(UserError, match=cure):
                packed_for(board.description, lively_policy("rlpd", word, spec=board.description.spec), 0)


def test_firmware_in_qemu_answers_a_host_that_spoke_before_it_started(tmp_path):
    command = firmware(tmp_path / "firmware", emulated=True)
    for _ in range(10):
        with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
            qemu.stdin.write(Frame(b"D", 0).encoded())
            answered = select.select([qemu.stdout], [], [], 30)[0]
            qemu.kill()
        assert answered


def test_firmware_in_qemu_feeds_a_real_learner_and_a_killed_actor_loses_no_step(tmp_path):
    address, learning = (
        free_address(),
        ("steps=600", "compile=false", "agent.update_ratio=0.2", "agent.batch_size=16"),
    )
    with (
        NoisyBoard(firmware(tmp_path / "firmware", emulated=True)) as noisy,
        Process(tmp_path, "learner", "--bind", address, "run=run", *learning) as learner,
    ):
        words = "actor", "--robot=serial", f"robot.port={noisy.port}", "--learner", address, "--enable-motion"
        with Process(tmp_path, *words, "task=gym", "task.id=Pendulum-v1") as actor:
            wait_for(lambda: len(noisy.records()) > 150)
            actor.kill()
            actor.start()
            assert actor.wait() == learner.wait() == 0, actor.output + learner.output
    episodes = list(robotrl.open_episodes(tmp_path / "run"))
    assert lost_steps(noisy, episodes) == 0
    assert sum(map(len, episodes)) == sum(position > 0 for _, position in noisy.records()) >= 600
    assert read_policy(tmp_path / "run").policy.architecture.hidden == (64, 64)
    succeed("eval", tmp_path / "run", "--episodes", 1)


def test_what_a_board_cannot_do_is_refused_before_anything_moves(simulated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = "actor", "--robot=serial", "--enable-motion"
    assert "--enable-motion" in refusal(*words[:2])
    assert "robot.port" in refusal(*words)
    assert "cannot open" in refusal(*words, f"robot.port={tmp_path / 'none'}")
    assert "no teleop" in refusal(*words, "--console")
    assert "only `robotrl actor`" in refusal(
        "record", "--robot=serial", "--teleop=scripted", "--out=d", "task=reach"
    )
    with NoisyBoard(simulated) as noisy:
        other = f"robot.port={noisy.port}", "task=gym", "task.id=MountainCarContinuous-v0"
        assert "observations: 3 against 2" in refusal(*words, *other)
        assert not noisy.records()
    succeed("export", "--client")
    succeed("export", "--client")
    assert "robotrl_step" in (tmp_path / "robotrl_client.h").read_text()
