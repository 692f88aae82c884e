"""Rewards from a sentence: through a stand-in server, and from real models."""

import numpy as np
import pytest

from robotrl.cli.reward import DEFAULT_MODEL
from robotrl.core.signals import Stop
from robotrl.rewards import vlm_server
from robotrl.storage.answers import read_answers
from support.commands import LAMP, cli, refusal, result_of, succeed
from support.rewards import StandIn


def asking(server, out, pairs):
    goal = "--description", "the dot is at the lamp", "--server", server.url, "--model", "stand-in"
    return "--by", "description", *goal, "--out", out, "--pairs", pairs


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(vlm_server, "FIRST_WAIT_S", 0.001)


def test_a_careless_server_teaches_the_task_and_is_asked_again_only_where_it_was_named(
    lamps, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with StandIn() as server:
        report = result_of("reward", "train", lamps, *asking(server, "reward", 100), "--updates", 25)
        assert report["ok"] and 30 < report["usable_pairs"] < 85
        assert {(a.labelled_by, a.model) for a in read_answers(tmp_path / "reward")} == {
            ("model", "stand-in")
        }
        learning = "agent.hidden=[32,32]", "agent.batch_size=32", "agent.update_ratio=1", "compile=false"
        words = (
            "train",
            *LAMP,
            *learning,
            "reward_model=reward",
            "refit.interval=200",
            "refit.updates=20",
            "steps=300",
        )
        monkeypatch.setenv("ROBOTRL_HOME", str(tmp_path / "another host"))
        assert "refit.server=URL" in refusal(*words) and len(server.replies) == 200
        succeed(*words, f"refit.server={server.url}", "run=run")
        assert len(read_answers(tmp_path / "run/reward")) == len(server.replies) - 200 == 20
    assert result_of("eval", "run", "--episodes", 10)["success_rate"] == 1
    failing = succeed("train", "run=run", "steps=420", "agent.update_ratio=0.2", "refit.updates=1")
    assert "training goes on without new answers" in failing.err


def test_a_slow_failing_or_limiting_server_loses_no_answer(lamps, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for another server")
    monkeypatch.setenv("ROBOTRL_API_KEY", "ours")
    monkeypatch.setattr(vlm_server, "TIMEOUT_S", 1.0)
    with StandIn(troubles=[None, 429, 429, None, 1.2, 503, 200, None, *[500] * vlm_server.TRIES]) as server:
        words = "reward", "train", lamps, *asking(server, tmp_path, 10), "--updates", 1
        assert "answers so far are kept" in refusal(*words)
        assert len(read_answers(tmp_path)) == 3
        server.troubles = [401]
        assert "ROBOTRL_API_KEY" in refusal(*words)
        assert result_of(*words)["pairs"] == 10
    assert [2 - answer.first for answer in read_answers(tmp_path)] == server.replies
    assert len(server.replies) == 20 and server.keys == {"Bearer ours"}


def test_siglip_labels_frames_and_tells_red_from_blue(lamps, tmp_path):
    from robotrl.rewards.vlm import open_model

    judge = open_model(DEFAULT_MODEL, "a plain red picture")
    red, blue = (np.full((32, 32, 3), colour, np.uint8) for colour in ((220, 0, 0), (0, 0, 220)))
    assert judge.compare(red, blue, Stop()) > 0.9 > 0.1 > judge.compare(blue, red, Stop())
    words = "--by", "description", "--description", "a yellow stripe", "--pairs", 2, "--updates", 1
    cli("reward", "train", lamps, *words, "--out", tmp_path)  # so few answers may fail the check
    assert [(a.labelled_by, a.model) for a in read_answers(tmp_path)] == [("model", DEFAULT_MODEL)] * 4


def test_a_small_chat_model_answers_by_what_it_is_shown():
    from robotrl.rewards.vlm import open_model

    judge = open_model("HuggingFaceTB/SmolVLM-256M-Instruct", "the image is red")
    red, blue = (np.full((32, 32, 3), colour, np.uint8) for colour in ((220, 0, 0), (0, 0, 220)))
    # One this small favours the first picture, whichever that is.
    assert 0.01 < judge.compare(red, blue, Stop()) != judge.compare(blue, red, Stop()) < 0.99
