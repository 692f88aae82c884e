import shutil
from pathlib import Path

import numpy as np
import pytest

import robotrl
from support.commands import refusal, succeed
from support.datasets import assert_same_episodes, varied_store

KINDS = Path(__file__).parents[1] / "fixtures/kinds1"


def test_last_step_rewards_all_but_known_failures_and_leaves_the_original(tmp_path):
    store = varied_store(tmp_path / "a")
    succeed("reward", "label", store, "--by", "last-step")
    assert_same_episodes(store, varied_store(tmp_path / "b"))
    labelled = list(robotrl.open_episodes(store, reward="last-step"))
    assert labelled[0].rewards.tolist() == [0, 0, 1]
    assert [(e.rewards.sum(), e.terminated) for e in labelled] == [
        (1, True),
        (0, False),
        (0, False),
        (1, True),
    ]


def test_a_classifier_rewards_the_step_that_it_sees_succeed(tmp_path):
    shutil.copytree(KINDS / "vetoed", tmp_path / "run")
    succeed("reward", "label", tmp_path / "run", "--classifier", KINDS / "classifier")
    (episode,) = robotrl.open_episodes(tmp_path / "run", reward="classifier")
    assert episode.rewards.tolist() == [0] * (len(episode) - 1) + [1] and episode.terminated
    assert "another task" in refusal(
        "reward", "label", varied_store(tmp_path / "a"), "--classifier", KINDS / "classifier"
    )


@pytest.mark.parametrize("terminated", [False, True])
def test_closeness_falls_with_the_distance_to_a_demonstration(terminated, tmp_path):
    line = np.array([[-1.0], [1.0], [-1.0]])
    for name, offsets in {"shown": [0], "logs": [0, 0.2, 0.5]}.items():
        with robotrl.EpisodeWriter(tmp_path / name) as writer:
            for offset in offsets:
                writer.add(line + offset, np.zeros((2, 2)), terminated=terminated)
    succeed("reward", "label", tmp_path / "logs", "--demos", tmp_path / "shown", "--name", "near")
    rewards = [episode.rewards[0] for episode in robotrl.open_episodes(tmp_path / "logs", reward="near")]
    distances = np.array([0, 0.2, 0.5]) * 2**0.5 / 1.01
    assert rewards == pytest.approx(np.exp(-0.5 * distances / 2) - terminated)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--by", "closeness"], "needs --demos"),
        (["--name", "operator"], "cannot name"),
        (["--out", "x"], "no --out"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, cause, tmp_path):
    assert cause in refusal("reward", "label", varied_store(tmp_path / "a"), *flags)
