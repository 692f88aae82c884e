import json
import pickle
import re
import shutil
import textwrap

import gymnasium
import h5py
import minari
import numpy as np
import pyarrow.parquet as pq
import pytest

import robotrl
from robotrl.datasets import lerobot_writing
from support.commands import STAMP, TINY, cli, refusal, result_of, succeed
from support.datasets import assert_same_episodes, d4rl_file, lerobot_v21, varied_store


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(source, *words):
    succeed("data", "import", source, "--out", "new", *words)
    return list(robotrl.open_episodes("new"))


def refused(tmp_path, source, *words):
    before = set(tmp_path.iterdir())
    message = refusal("data", "import", source, "--out", "data/new", *words)
    assert set(tmp_path.iterdir()) == before
    return message


@pytest.mark.parametrize(("kind", "pixel_error"), [("csv", None), ("minari", 0), ("lerobot", 3)])
def test_a_round_trip_keeps_every_value(kind, pixel_error, tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_writing, "FRAMES_A_FILE", 7)
    store = varied_store(tmp_path / "store", camera=pixel_error is not None)
    assert result_of("data", "export", store, "--format", kind, "--out", "out")["steps"] == 18
    report = result_of("data", "import", "out", "--format", kind, "--out", "back")
    assert (report["steps"], report["source_steps"], report["source_episodes"]) == (18, 18, 4)
    assert_same_episodes(store, "back", pixel_error)
    assert result_of("data", "verify", "back") == result_of("data", "verify", store)
    succeed("data", "merge", store, "back", "--out", "both")  # so it is the same task


def test_minaris_own_reader_opens_an_export(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    store = varied_store(tmp_path / "store", camera=True)
    succeed("data", "export", store, "--format", "minari", "--out", "varied-v0")
    dataset = minari.load_dataset("varied-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (4, 18)
    for ours, theirs in zip(robotrl.open_episodes(store), dataset.iterate_episodes(), strict=True):
        assert (theirs.terminations[-1], theirs.truncations[-1]) == (ours.terminated, ours.truncated)
        np.testing.assert_array_equal(theirs.observations["wrist"], ours.observations["wrist"])
        assert dataset.action_space.contains(theirs.actions[0])


@pytest.mark.filterwarnings("ignore")
def test_a_set_that_minari_made_imports_as_its_gymnasium_task_and_trains(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    states, actions = np.float32(np.random.default_rng(0).uniform(-1, 1, (6, 3))), np.float32([[1.5]] * 5)
    ends = {"terminations": [False] * 5, "truncations": [False] * 4 + [True]}
    buffer = minari.data_collector.EpisodeBuffer(
        observations=states, actions=actions, rewards=[-1.0] * 5, **ends
    )
    minari.create_dataset_from_buffers("swing-v0", [buffer] * 2, gymnasium.make("Pendulum-v1"))
    task = ("task=gym", "task.id=Pendulum-v1")
    episodes = imported("swing-v0", *task)
    assert [(len(e), e.truncated) for e in episodes] == [(5, True)] * 2
    np.testing.assert_array_equal(episodes[1].observations["state"], states)
    succeed("train", *task, *TINY, "demos=new", "agent.pretrain_updates=2", "steps=2", "run=run")
    assert "observes state: float32[2]" in refused(tmp_path, "swing-v0", *STAMP)
    metadata = tmp_path / "swing-v0/data/metadata.json"
    metadata.write_text(metadata.read_text().replace('"total_steps": 10', '"total_steps": 11'))
    assert "says that it has 11 steps, but holds 10" in refused(tmp_path, "swing-v0")


def test_an_export_has_the_layout_that_lerobot_publishes(tmp_path):
    """As lerobot 0.7.1 defines v3.0, in its datasets/utils.py and datasets/dataset_metadata.py."""
    succeed(
        "data", "export", varied_store(tmp_path / "store", camera=True), "--format", "lerobot", "--out", "out"
    )
    root, camera = tmp_path / "out", "observation.images.wrist"
    assert {
        str(path.relative_to(root))
        for path in root.rglob("*.*")
        if path.is_file() and "robotrl" not in path.parts
    } == {
        "meta/info.json",
        "meta/stats.json",
        "meta/tasks.parquet",
        "meta/episodes/chunk-000/file-000.parquet",
        "data/chunk-000/file-000.parquet",
        f"videos/{camera}/chunk-000/file-000.mp4",
    }
    info, stats = (json.loads((root / f"meta/{name}.json").read_text()) for name in ("info", "stats"))
    assert [info[key] for key in ("codebase_version", "fps", "total_episodes", "total_frames")] == [
        "v3.0",
        10,
        4,
        18,
    ]
    frames = pq.read_table(root / info["data_path"].format(chunk_index=0, file_index=0))
    assert set(frames.column_names) == info["features"].keys() - {camera} == stats.keys() - {camera}
    for name in ("timestamp", "frame_index", "episode_index", "index", "task_index"):
        assert info["features"][name] == {
            "dtype": "float32" if name == "timestamp" else "int64",
            "shape": [1],
            "names": None,
        }
    assert frames["index"].to_pylist() == list(range(18)) and not any("/" in name for name in stats)
    assert stats["action"]["std"] == pytest.approx(np.std(frames["action"].to_pylist(), axis=0))
    assert np.shape(stats[camera]["mean"]) == (3, 1, 1)
    second = pq.read_table(root / "meta/episodes/chunk-000/file-000.parquet").to_pylist()[1]
    places = {
        f"{part}/{key}_index": 0
        for part in ("data", "meta/episodes", f"videos/{camera}")
        for key in ("chunk", "file")
    }
    assert {key: value for key, value in second.items() if not key.startswith("stats/")} == places | {
        "episode_index": 1,
        "tasks": ["varied"],
        "length": 4,
        "dataset_from_index": 3,
        "dataset_to_index": 7,
        f"videos/{camera}/from_timestamp": 0.3,
        f"videos/{camera}/to_timestamp": 0.7,
    }
    assert pq.read_table(root / "meta/tasks.parquet").schema.pandas_metadata["index_columns"] == ["task"]
    shutil.rmtree(root / "meta/robotrl")
    assert [len(episode) for episode in imported(root)] == [3, 4, 5, 6]


def test_lerobot_v21_imports_with_its_videos(tmp_path):
    (tmp_path / "map.yaml").write_text("image_size: [16, 24]")
    failed, won = imported(lerobot_v21(tmp_path / "set"), "--map", "map.yaml")
    assert won.observations["state"].tolist() == [[1, 0], [1, 1], [1, 2], [1, 3], [1, 3]]
    assert won.observations["top"].shape == (5, 16, 24, 3)
    assert won.observations["top"].mean((1, 2, 3)) == pytest.approx([0, 40, 80, 120, 120], abs=3)
    assert won.actions[:, 0].tolist() == [100, 101, 102, 103]
    assert (failed.terminated, won.terminated) == (False, True)


@pytest.mark.parametrize("ending", [".mp4", ".parquet"])
@pytest.mark.parametrize("fault", ["missing", "truncated"])
def test_a_missing_or_truncated_lerobot_file_is_named(ending, fault, tmp_path):
    (path,) = lerobot_v21(tmp_path / "set").rglob(f"episode_000001{ending}")
    path.unlink() if fault == "missing" else path.write_bytes(path.read_bytes()[:-200])
    message = refused(tmp_path, "set")
    assert path.name in message and fault in message


@pytest.mark.parametrize("following", [True, False])
def test_d4rl_episodes_end_at_terminals_and_timeouts(following, tmp_path):
    episodes = imported(d4rl_file(tmp_path / "hopper.hdf5", following=following))
    assert [(len(e), e.terminated) for e in episodes] == [(4, True), (4, False), (4, True)]
    assert episodes[1].observations["state"][:, 0].tolist() == [100, 101, 102, 103, 103 + following]
    assert episodes[1].rewards.tolist() == [0, 1, 2, 3]


def test_a_truncated_hdf5_file_or_a_missing_column_is_named(tmp_path):
    with h5py.File(path := d4rl_file(tmp_path / "a.hdf5"), "a") as file:
        del file["actions"]
    assert "no column 'actions'" in refused(tmp_path, path)
    path.write_bytes(path.read_bytes()[:-40])
    assert re.search(r"a\.hdf5.*truncated", refused(tmp_path, path))


def test_robomimic_demonstrations_import_in_order_with_their_cameras(tmp_path):
    with h5py.File("lift.hdf5", "w") as file:
        for number in range(11):
            demo = file.create_group(f"data/demo_{number}")
            for group, first in (("obs", 0), ("next_obs", 1)):
                demo[f"{group}/object"] = [[number, step + first] for step in (0.0, 1.0, 2.0)]
                demo[f"{group}/agentview_image"] = np.full((3, 8, 8, 3), number + first, np.uint8)
            demo["actions"], demo["rewards"], demo["dones"] = np.zeros((3, 7)), [0, 1, 1.0], [0, 1, 1]
        file["data"].attrs.update(total=33, env_args=json.dumps({"env_kwargs": {"control_freq": 20}}))
    episodes = imported("lift.hdf5")
    assert [episode.observations["object"][-1].tolist() for episode in episodes] == [
        [n, 3] for n in range(11)
    ]
    assert episodes[2].observations["agentview_image"][:, 0, 0, 0].tolist() == [2, 2, 2, 3]
    assert result_of("data", "info", "new")["robot_minutes"] == pytest.approx(33 / 20 / 60)


def test_a_pickle_is_refused_with_a_recipe_that_works(tmp_path):
    episode = {
        "observations": np.arange(8.0).reshape(4, 2),
        "actions": np.zeros((3, 1)),
        "rewards": [0, 0, 1],
    }
    (tmp_path / "FILE").write_bytes(pickle.dumps([episode] * 2))
    result = cli("data", "import", "FILE", "--format", "csv", "--out", "new")
    assert result.status == 2 and "is a pickle" in result.err
    exec(textwrap.dedent(result.err.partition("\n\n")[2]), {})
    assert [e.observations["state"].tolist() for e in robotrl.open_episodes("data/mine")] == [
        episode["observations"].tolist()
    ] * 2


def test_the_writer_takes_a_recordings_task_and_leaves_nothing_after_an_error(tmp_path):
    succeed("record", "--teleop", "scripted", "--episodes", 1, "--out", "demos", "task=reach")
    (shown,) = robotrl.open_episodes("demos")
    with robotrl.EpisodeWriter("copy", like="demos") as writer:
        writer.add(shown.observations, shown.actions, shown.rewards, terminated=True, success=True)
    assert_same_episodes("demos", "copy")
    with (
        pytest.raises(robotrl.UserError, match="episode 2 has 1 actions"),
        robotrl.EpisodeWriter("half") as writer,
    ):
        writer.add([[0.0], [1.0]], [[0.5]])
        writer.add([[0.0]] * 5, [[0.5]])
    assert {path.name for path in tmp_path.iterdir()} == {"demos", "copy"}


@pytest.mark.parametrize(
    ("kind", "cause"), [("hdf5", "not exported"), ("csv", "images wrist"), ("leroboot", "mean lerobot")]
)
def test_an_export_that_cannot_work_is_refused(kind, cause, tmp_path):
    assert cause in refusal(
        "data", "export", varied_store(tmp_path / "a", camera=True), "--format", kind, "--out", "b"
    )
    assert not (tmp_path / "b").exists()
