"""`reward train --by`, `reward check`, and runs that learn from the result."""

import json
import shutil

import av
import cv2
import numpy as np
import pytest

import robotrl
from robotrl.config.compose import compose
from robotrl.core.batch import Sampling
from robotrl.learning.run_folder import RunFolder
from robotrl.rewards.frames import Frames
from robotrl.rewards.model import read_reward
from robotrl.storage.answers import Answer, AnswerLog, Clip, preferences, read_answers
from robotrl.storage.records import End, Label, Start, Step, pack_action, seal, seal_label
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.learning import live_reward, open_learner
from support.commands import LAMP, TINY, cli, refusal, result_of, succeed
from support.rewards import lamp_episodes, lamp_picture

QUICK = ("--updates", 60)


def scores(folder, *places):
    model = read_reward(folder)
    return model.scores(Frames.of(model.spec, [{"view": lamp_picture(place)} for place in places]))


@pytest.fixture(scope="module")
def examples(lamps, tmp_path_factory):
    out = tmp_path_factory.mktemp("examples") / "reward"
    report = result_of("reward", "train", lamps, "--by", "examples", "--out", out, *QUICK)
    assert (report["ok"], report["auc"], report["successes"], report["failures"]) == (True, 1, 5, 5)
    return out


def test_examples_pay_only_for_a_success(examples):
    far, near, there = scores(examples, 0.2, 0.6, 0.8)
    assert max(far, near) < 0.2 and there > 0.8


def test_pictures_serve_as_examples(tmp_path):
    (tmp_path / "done").mkdir()
    for index, place in enumerate((0.78, 0.82, 0.86)):
        larger = cv2.resize(lamp_picture(place), (96, 96), interpolation=cv2.INTER_NEAREST)
        cv2.imwrite(str(tmp_path / "done" / f"shot {index}.PNG"), larger[..., ::-1])
    words = "reward", "train", tmp_path / "done", "--by", "examples", "--out", tmp_path / "reward", *QUICK
    assert "other steps" in refusal(*words, "--inputs", "view")
    assert "unchecked" in succeed(*words, lamp_episodes(tmp_path / "play", 0, 4)).out
    far, there = scores(tmp_path / "reward", 0.3, 0.8)
    assert far < 0.2 and there > 0.8


def test_a_video_alone_teaches_progress_to_any_task_with_that_camera(tmp_path):
    with av.open(str(tmp_path / "walk.mp4"), "w") as video:
        stream = video.add_stream("mpeg4", 10, width=32, height=32, bit_rate=10**6)
        for place in np.linspace(0.1, 0.8, 23):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(lamp_picture(place), "rgb24")))
        video.mux(stream.encode())
    words = "reward", "train", tmp_path / "walk.mp4", "--by", "progress", "--out", tmp_path / "reward"
    assert "--inputs" in refusal(*words)
    succeed(*words, "--inputs", "view", "--size", "32x32", "--updates", 150)
    assert np.diff(scores(tmp_path / "reward", 0.15, 0.45, 0.8)).min() > 0.15
    succeed(
        "train", *LAMP, *TINY, f"reward_model={tmp_path / 'reward'}", "steps=15", f"run={tmp_path / 'run'}"
    )


def test_scripted_preferences_resume_and_teach_both_a_reward_and_ipl(lamps, tmp_path):
    out, words = tmp_path / "reward", ("reward", "train", lamps, "--by", "preferences", "--scripted")
    result_of(*words, "--out", out, "--pairs", 30, "--updates", 15)
    first = read_answers(out)
    report = result_of(*words, "--out", out, "--pairs", 35, *QUICK)
    assert (report["pairs"], report["labelled_by"], report["ok"]) == (35, "scripted", True)
    assert read_answers(out)[:30] == first
    offline = "train", "online=false", f"demos={lamps}", f"preferences={out}", "compile=false", "steps=3"
    assert "agent=iql" in refusal(*offline, f"run={tmp_path / 'no'}")
    succeed(*offline, "agent=iql", "agent.batch_size=64", f"run={tmp_path / 'ipl'}")
    succeed("data", "backup", tmp_path / "ipl", "--out", tmp_path / "copy")
    assert len(read_answers(tmp_path / "copy/inputs/preferences")) == 35


def test_ipl_learns_the_preferred_action_with_no_reward(tmp_path):
    rng = np.random.default_rng(0)
    with robotrl.EpisodeWriter(tmp_path / "data") as writer:
        for sign in (1, -1) * 6:
            actions = np.full((40, 1), 0.8 * sign, np.float32)
            writer.add(rng.normal(size=(41, 2)).astype(np.float32), actions)
    with EpisodeStore(tmp_path / "data") as store:
        clips = [Clip(episode.hex(), 5, 16) for episode in store.episode_ids()]
    answers = [Answer((a, b), 0.0, "scripted") for a in clips[::2] for b in clips[1::2]]
    (tmp_path / "answers").mkdir()
    AnswerLog(tmp_path / "answers").add(*answers)
    words = f"demos={tmp_path / 'data'}", f"preferences={tmp_path / 'answers'}", f"run={tmp_path / 'run'}"
    succeed(
        "train", "online=false", "agent=iql", "agent.hidden=[32]", "agent.batch_size=128", "steps=400", *words
    )
    assert robotrl.load_policy(tmp_path / "run").act(np.zeros(2, np.float32)) < -0.4


def test_a_models_pair_counts_only_when_both_orders_agree():
    a, b, c, d = (Clip(f"{n:032x}", 1, 1) for n in range(4))
    given = [((a, b), 0), ((b, a), 1), ((a, c), 1), ((c, a), 1), ((a, d), 1)]
    assert preferences(Answer(pair, first, "model") for pair, first in given) == {(a, b): 0}
    assert preferences([Answer((b, a), 1, "human"), Answer((a, c), 0.5, "human")]) == {(a, b): 0, (a, c): 0.5}


def test_a_check_counts_only_new_episodes_and_a_reward_at_chance_is_refused(examples, lamps, tmp_path):
    reward = shutil.copytree(examples, tmp_path / "reward")
    assert result_of("reward", "check", reward, lamps)["successes"] == 5
    assert "4 failures" in refusal("reward", "check", reward, lamp_episodes(tmp_path / "few", 5, 3, seed=1))
    with robotrl.EpisodeWriter(tmp_path / "muddled", like=lamps) as writer:
        for index in range(12):
            pictures = np.array([lamp_picture(0.3), lamp_picture(0.8 if index % 4 < 2 else 0.4)])
            writer.add(
                {"view": pictures}, [[0.0]], [index % 2], terminated=bool(index % 2), success=bool(index % 2)
            )
    checked = cli("reward", "check", reward, tmp_path / "muddled")
    assert checked.status == 1 and "not clearly better" in checked.out and (reward / "check.png").exists()
    assert "not clearly better" in refusal(
        "train", *LAMP, f"reward_model={reward}", f"run={tmp_path / 'run'}"
    )


def test_a_good_reward_is_replaced_neither_by_a_refused_one_nor_by_another_way(examples, lamps, tmp_path):
    reward = shutil.copytree(examples, tmp_path / "reward")
    before = {path.name: path.read_bytes() for path in reward.iterdir()}
    with robotrl.EpisodeWriter(tmp_path / "alike", like=lamps) as writer:
        for won in (True, False) * 10:
            writer.add({"view": [lamp_picture(0.3)] * 3}, [[0.0]] * 2, [0, won], terminated=won, success=won)
    words = "reward", "train", tmp_path / "alike", "--out", reward, "--updates", 1, "--by"
    assert cli(*words, "examples").status == 1 and "new folder" in refusal(*words, "progress")
    assert {path.name: path.read_bytes() for path in reward.iterdir()} == before


def test_a_run_fits_its_own_copy_again_and_resumes_without_the_original(examples, tmp_path):
    reward, run = shutil.copytree(examples, tmp_path / "reward"), f"run={tmp_path / 'run'}"
    words = "train", *LAMP, *TINY, run, "agent.update_ratio=0.2"
    succeed(*words, f"reward_model={reward}", "steps=40", "refit.interval=30", "refit.updates=5")
    assert read_reward(tmp_path / "run/reward").note.fitted_at >= 30 > read_reward(reward).note.fitted_at
    assert "cannot change on resume" in refusal("train", run, "reward_model=null")
    shutil.rmtree(reward)
    succeed(*words, f"reward_model={reward}", "steps=45")
    succeed("data", "backup", tmp_path / "run", "--out", tmp_path / "copy")
    succeed("train", f"init={tmp_path / 'copy'}", f"run={tmp_path / 'next'}", "steps=2", "compile=false")
    assert read_reward(tmp_path / "next/reward").note.id == read_reward(examples).note.id


def episode(name, pictures, *, won):
    seen = [[picture.tobytes()] for picture in pictures]
    steps = [Step(x, pack_action([0]), 7.0 * (last := won and x is seen[-1]), last) for x in seen[1:]]
    events = Start(seen[0], "online"), *steps, End("terminated" if won else "time_limit", won)
    return [seal(name * 16, position, event) for position, event in enumerate(events)]


def test_replay_sees_only_scores_and_follows_a_veto_and_a_new_fit(examples, lamps, tmp_path):
    with EpisodeStore(lamps) as data:
        spec = data.spec
    words = *TINY, f"reward_model={examples}", f"run={tmp_path}", "refit.interval=3", "refit.updates=40"
    glare = lamp_picture(0.8)
    glare[:, :8] = 40, 200, 40
    with RunFolder(tmp_path) as run, open_learner(compose(words), run, spec, {}) as learner:

        def rewards(*records):
            learner.store.append(records)
            learner.ingest()
            batch = learner.replay.sample(Sampling(64), np.random.default_rng(0))
            # The success lasts for good, at its score.
            batch.rewards.mul_(1 - learner.agent.discount * batch.terminated)
            pairs = zip(batch.images["view"][:, -1].numpy(), batch.rewards[:, 0].tolist(), strict=True)
            return {picture.tobytes(): reward for picture, reward in pairs}

        honest = episode(b"a", [lamp_picture(x) for x in (0.3, 0.5, 0.8)], won=True)
        found = rewards(*honest, *episode(b"b", [lamp_picture(0.2), glare], won=False))
        assert found[lamp_picture(0.8).tobytes()] == pytest.approx(scores(examples, 0.8)[0], abs=1e-5)
        assert found[glare.tobytes()] > 0.7, "it must fool the reward"
        assert [live_reward(learner).is_suspect(name * 16) for name in (b"a", b"b")] == [False, True]
        assert rewards(seal_label(Label(b"b" * 16, False, as_stored=True)))[glare.tobytes()] == 0
        again = episode(b"c", [lamp_picture(0.1), brighter := glare | 1], won=False)
        assert rewards(*again)[brighter.tobytes()] > 0.7
        learner.replay.refit_if_due()
        found = rewards()
        assert found[brighter.tobytes()] < 0.2 and found[lamp_picture(0.8).tobytes()] > 0.7


def test_once_the_policy_succeeds_shaping_changes_a_return_only_by_where_it_starts(lamps, tmp_path):
    succeed("reward", "train", lamps, "--by", "progress", "--out", tmp_path / "reward", *QUICK)
    with EpisodeStore(lamps) as data:
        spec = data.spec
    config = compose([*TINY, f"reward_model={tmp_path / 'reward'}", "agent.discount=0.9"])
    with RunFolder(tmp_path / "run") as run, open_learner(config, run, spec, {}) as learner:
        gains = []
        for number in range(10):
            learner.store.append(episode(bytes([number]), map(lamp_picture, (0.3, 0.5, 0.2, 0.8)), won=True))
            learner.ingest()
            batch = learner.replay.sample(Sampling(32, window=3), np.random.default_rng(0))
            returns = (batch.rewards.numpy() * 0.9 ** np.arange(3)).sum(1) + batch.extras["potential"].numpy()
            gains.append(returns - 7 * 0.9 ** (batch.valid.sum(1).numpy() - 1))
    assert gains[0].min() > 1 and gains[-1] == pytest.approx(0, abs=1e-4)
    assert batch.extras["potential"].std() > 0.1


def test_the_simulators_truth_ends_no_episode_of_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = "task=reach", "task.episode_steps=25"
    succeed("record", "--teleop", "scripted", "--episodes", 2, "--out", "demos", *task)
    succeed("reward", "train", "demos", "--by", "examples", "--out", "reward", "--updates", 5)
    succeed("train", *task, *TINY, "teleop=scripted", "reward_model=reward", "steps=50", "run=run")
    episodes = list(robotrl.open_episodes("run"))
    assert [len(e) for e in episodes] == [25, 25] and any(e.rewards.any() for e in episodes)


def test_a_reward_is_fitted_again_on_top_of_a_base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = "task=reach", "task.episode_steps=12", *TINY
    succeed("record", "--teleop", "scripted", "--episodes", 2, "--out", "demos", "task=reach")
    succeed("reward", "train", "demos", "--by", "progress", "--out", "reward", "--updates", 2)
    succeed("train", *task, "steps=1", "run=base")
    words = "base=base", "demos=demos", "reward_model=reward", "agent.pretrain_updates=1", "refit.updates=1"
    assert "fitted the reward again" in succeed("train", *task, *words, "refit.interval=13", "steps=15").err


def test_bad_input_names_its_cure_and_replaces_nothing(examples, lamps, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "broken.mp4").write_text("no video")
    train, out = ("reward", "train", lamps, "--by"), ("--out", tmp_path / "new")
    for words, cure in (
        ((*train, "examples", "--out", tmp_path), "new folder"),
        ((*train, "examples", "--pairs", 3, *out), "no --pairs"),
        ((*train, "closeness", *out), "Choose from"),
        ((*train, "description", *out), "--description"),
        (
            (*train, "description", "--description", "lit", "--server", "localhost", "--model", "m", *out),
            "URL",
        ),
        ((*train, "progress", tmp_path / "broken.mp4", *out), "no video"),
        (("reward", "check", lamps, lamps), "no learned reward"),
        (("train", "task=reach", f"reward_model={examples}", f"run={tmp_path / 'new'}"), "another task"),
        (("train", *LAMP, f"reward_model={examples}", "rlif=true"), "Leave one out"),
    ):
        assert cure in refusal(*words)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.mp4", "notes.txt"]
    assert json.loads((examples / "check.json").read_text())["ok"]
