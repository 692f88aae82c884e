"""`robotrl reward train`, and a task that takes its reward from the result."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch

import robotrl
from robotrl.nn.encoders.vision import EncoderArchitecture
from robotrl.rewards.classifier import Classifier, Rule, read_classifier
from robotrl.rewards.examples import FAILURE, IN_DOUBT, SUCCESS, Example, gather, split
from robotrl.rewards.fitting import choose_rule, errors
from robotrl.rewards.network import looking_at
from robotrl.storage.inspection import store_stats
from robotrl.storage.records import Step, seal_label
from robotrl.storage.store import EpisodeStore
from support.commands import LAMP, TINY, refusal, succeed

RANDOM = (*TINY, "agent.warmup_steps=100000")
RECORD = ("record", "--teleop", "scripted", "task=pick_cube")


def report(folder):
    return json.loads((folder / "report.json").read_text())


def example(truth):
    return Example("folder", 1, np.zeros((len(truth), 0)), {}, np.array(truth))


def constant(spec, logit, folder, run=1):
    classifier = Classifier(looking_at(spec, ["tool_position"]), EncoderArchitecture())
    with torch.no_grad():
        classifier.network.head.weight.zero_()
        classifier.network.head.bias.fill_(logit)
    classifier.rule = Rule(0.5, run)
    classifier.write(folder)
    return f"classifier={folder}"


@pytest.fixture(scope="module")
def lamp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamp")
    succeed("train", *LAMP, *RANDOM, "steps=300", f"run={folder / 'run'}")
    succeed("reward", "train", folder / "run", "--out", folder / "reward", "--updates", 60)
    return folder


@pytest.fixture(scope="module")
def picks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("picks")
    succeed(*RECORD, "--episodes", 5, "--linger", 4, "--out", folder)
    return folder


def test_it_learns_from_pictures_and_reports_by_held_out_episode(lamp):
    found = report(lamp / "reward")
    assert (found["false_successes"], found["missed_successes"]) == (0, 0)
    assert 0 < found["held_out_successes"] < found["held_out_episodes"]
    # Its episodes end at their first successful frame, so a longer run would miss them all.
    assert found["consecutive_frames"] == 1 and found["false_success_interval"][1] > 0.2
    assert cv2.imread(str(lamp / "reward/mistakes.png")).shape[1] > 700


def test_the_pretrained_encoder_trains_one_and_its_folder_is_enough(lamp, tmp_path):
    succeed(
        "reward", "train", lamp / "run", "--out", tmp_path / "first", "--encoder", "resnet18", "--updates", 60
    )
    assert report(tmp_path / "first")["missed_successes"] == 0
    shutil.move(tmp_path / "first", tmp_path / "moved")
    won = next(episode for episode in robotrl.open_episodes(lamp / "run") if episode.success)
    start, end = ({"view": won.observations["view"][index]} for index in (0, -1))
    classifier = read_classifier(tmp_path / "moved")
    assert classifier.probability(start) < 0.5 < classifier.probability(end)


def test_the_split_keeps_episodes_whole_and_gives_each_part_both_kinds():
    examples = [example([0, 0, number % 2]) for number in range(20)]
    parts = split(examples, np.random.default_rng(0))
    assert [len(part) for part in parts] == [12, 4, 4] and {x for part in parts for x in part} == set(
        examples
    )
    assert all({x.succeeds for x in part} == {True, False} for part in parts)


def test_one_wrong_frame_in_a_hundred_is_a_wrong_episode_and_a_longer_run_cures_it():
    flicker = np.zeros(100)
    flicker[40:42] = 1
    scored = [
        (example([FAILURE] * 100), flicker),
        (example([0, 0, 1, 1, 1, 1]), np.array([0, 0, 1, 1, 1, 1.0])),
    ]
    assert errors(Rule(0.9, 1), scored) == (1, 0) and errors(Rule(0.9, 5), scored) == (0, 1)
    assert choose_rule(scored).run == 3
    lookalike = [(example([0, 0, 0, 1, 1]), np.array([0.93, 0.93, 0.93, 0.97, 0.97]))]
    assert choose_rule(lookalike).threshold == 0.95


def test_lingering_records_more_successes_in_episodes_that_still_train(picks, tmp_path):
    for episode in robotrl.open_episodes(picks):
        assert episode.rewards[-6:].tolist() == [0, 1, 1, 1, 1, 1] and episode.success and episode.terminated
    succeed(
        "train",
        "task=pick_cube",
        *TINY,
        "agent.pretrain_updates=2",
        "steps=2",
        f"demos={picks}",
        f"run={tmp_path}",
    )
    out = succeed("reward", "train", picks, "--out", tmp_path / "reward", "--updates", 100)
    assert "no episode fails" in out.err and report(tmp_path / "reward")["consecutive_frames"] == 2


def test_the_classifier_alone_rewards_and_ends_and_eval_goes_by_the_truth(picks, tmp_path):
    with EpisodeStore(picks) as store:
        never, always = (
            constant(store.spec, -9, tmp_path / "never"),
            constant(store.spec, 9, tmp_path / "always", 3),
        )
    succeed(*RECORD, "--episodes", 1, "--out", tmp_path / "blind", never, "task.episode_steps=50")
    (blind,) = robotrl.open_episodes(tmp_path / "blind")
    assert (len(blind), blind.rewards.sum(), blind.success) == (50, 0, False)
    assert blind.observations["tool_position"][-1, 2] + blind.observations["cube_offset"][-1, 2] > 0.15
    succeed("train", "task=pick_cube", *RANDOM, "steps=9", always, f"run={tmp_path / 'run'}")
    assert [e.rewards.tolist() for e in robotrl.open_episodes(tmp_path / "run")] == [[0, 0, 1]] * 3
    assert "success 0%" in succeed("eval", tmp_path / "run", "--episodes", 1, "classifier=null").out
    assert "success 100%" in succeed("eval", tmp_path / "run", "--episodes", 1).out
    resumed = ("train", "task=pick_cube", *RANDOM, f"run={tmp_path / 'run'}")
    succeed(*resumed, "steps=12")
    assert [e.rewards.tolist() for e in robotrl.open_episodes(tmp_path / "run")] == [[0, 0, 1]] * 4
    succeed(*resumed, "steps=15", "task.episode_steps=3", "classifier=null")
    assert list(robotrl.open_episodes(tmp_path / "run"))[-1].rewards.tolist() == [0, 0, 0]


def test_a_veto_becomes_a_label_and_unchecked_successes_do_not(picks, tmp_path):
    with EpisodeStore(picks) as store:
        always, classifier = (
            constant(store.spec, 9, tmp_path / "always", 3),
            read_classifier(tmp_path / "always"),
        )
    succeed("train", "task=pick_cube", *RANDOM, "steps=9", always, f"run={tmp_path / 'run'}")
    with EpisodeStore(tmp_path / "run", writable=True) as store:
        assert all(r.event.success_probability > 0.99 for r in store.rows() if isinstance(r.event, Step))
        assert gather([store], classifier) == []
        first, second, _ = store_stats(store).ended.values()
        store.append([seal_label(first.label(False)), seal_label(second.label(True))])
        truths = [found.truth.tolist() for found in gather([store], classifier)]
    assert truths == [[FAILURE] * 3, [IN_DOUBT, IN_DOUBT, SUCCESS]]


def test_bad_input_is_named(lamp, picks, tmp_path):
    train, out = ("reward", "train"), ("--out", tmp_path / "out")
    assert "holds no episodes" in refusal(*train, tmp_path, *out)
    assert "another task" in refusal(*train, picks, lamp / "run", *out)
    assert "view" in refusal(*train, lamp / "run", "--inputs", "veiw", *out)
    succeed(*RECORD, "--episodes", 2, "--out", tmp_path / "few")
    assert "these hold 2" in refusal(*train, tmp_path / "few", tmp_path / "few", *out)
    assert not (tmp_path / "out").exists()
    using, run = f"classifier={lamp / 'reward'}", f"run={tmp_path / 'run'}"
    assert "looks at view" in refusal("train", "task=pick_cube", using, run)
    assert "observation view" in refusal("train", *LAMP, "task.kwargs.side=24", using, run)
    assert "holds no classifier" in refusal("train", *LAMP, f"classifier={picks}", run)
    assert "not a classifier" in refusal(
        "train", *LAMP, f"classifier={lamp / 'run/checkpoint.safetensors'}", run
    )
    assert "envs=1" in refusal("train", *LAMP, using, "envs=2", run)
    assert "robotrl actor" in refusal("learner", using)
    assert "rlif=False" in refusal("train", *LAMP, *RANDOM, "rlif=true", "--console", f"run={lamp / 'run'}")
    assert "nobody could take over" in refusal("train", *LAMP, "rlif=true", run)


@pytest.mark.parametrize("name", ["report.json", "mistakes.png", "classifier.safetensors"])
def test_it_replaces_no_file_of_the_users(name, lamp, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    assert f"{name} is not from" in refusal("reward", "train", lamp / "run", "--out", tmp_path)
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_it_replaces_its_own_files_even_when_damaged(lamp, tmp_path):
    out = shutil.copytree(lamp / "reward", tmp_path / "reward")
    (out / "classifier.safetensors").write_text("damaged")
    succeed("reward", "train", lamp / "run", "--out", out, "--updates", 1)
    assert read_classifier(out).rule.run == report(out)["consecutive_frames"]
