"""Files as other tools really write them, and as a killed recorder leaves them."""

import json
import shutil
import tracemalloc

import av
import cv2
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

import robotrl
from robotrl.datasets import importing
from support.bags import ROVER_MAP, Recording, rover_bag
from support.commands import refusal, result_of, succeed
from support.datasets import lerobot_v3


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rover.yaml").write_text(ROVER_MAP)


def imported(source, *words, out="out"):
    result_of("data", "import", source, *words, "--out", out)
    return list(robotrl.open_episodes(out))


def refused(source, *words):
    return refusal("data", "import", source, *words, "--out", "out")


def test_a_joint_that_never_moved_does_not_sway_a_clone():
    source = lerobot_v3(
        "still",
        length=30,
        more=lambda step: {"action": (at := [3.0 * step, 45.0]), "observation.state": at},
    )
    imported(source)
    result_of("train", "online=false", "agent=bc", "demos=out", "steps=300", "compile=false", "run=run")
    policy = robotrl.load_policy("run")
    assert policy.act([15, 45.088]) == pytest.approx(policy.act([15, 45]))
    assert policy.act([15, 45]) == pytest.approx([15, 45], abs=3)


@pytest.mark.parametrize("dtype", ["image", "depth"])
def test_depth_in_png_files_keeps_its_millimetres(dtype):
    def png(step):
        depth = np.full((8, 8), 400 + 70 * step, np.uint16)
        return {"observation.images.depth": {"bytes": cv2.imencode(".png", depth)[1].tobytes(), "path": None}}

    features = {"observation.images.depth": {"dtype": dtype, "shape": [8, 8, 1]}}
    depth = imported(lerobot_v3("set", more=png, features=features))[0].observations["depth"]
    assert depth.dtype == np.uint16 and depth[:10, 3, 3, 0].tolist() == list(range(400, 1100, 70))
    result_of("data", "export", "out", "--format", "lerobot", "--out", "again")
    assert np.array_equal(imported("again", out="back")[0].observations["depth"], depth)


def test_a_depth_video_of_12_bits_becomes_millimetres():
    root = lerobot_v3("set", episodes=1, camera=True)
    info = json.loads((root / "meta/info.json").read_text())
    info["features"]["observation.images.top"]["info"] = {"is_depth_map": True, "video.depth_max": 4.0}
    (root / "meta/info.json").write_text(json.dumps(info))
    metres = 0.4 + 0.3 * np.arange(10)
    levels = np.round(4095 * np.log((metres + 3.5) / 3.51) / np.log(7.5 / 3.51)).astype(np.uint16)
    with av.open(next(root.glob("videos/*/*/*.mp4")), "w") as video:
        stream = video.add_stream("libx265", 10, {"x265-params": "lossless=1:log-level=none"})
        stream.height, stream.width, stream.pix_fmt = 32, 32, "gray12le"
        for level in levels:
            frame = av.VideoFrame(32, 32, "gray12le")
            frame.planes[0].update(np.full(frame.planes[0].buffer_size // 2, level).tobytes())
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    (episode,) = imported(root)
    assert episode.observations["top"][:10, 5, 5, 0] == pytest.approx(1000 * metres, abs=1.5)


def test_timestamps_that_start_late_still_find_their_frames():
    episodes = imported(lerobot_v3("set", camera=True, late_s=0.1))
    assert [len(episode) for episode in episodes] == [10] * 3
    assert episodes[2].observations["top"][:10].mean((1, 2, 3)) == pytest.approx(range(0, 100, 10), abs=3)


def test_an_episode_that_is_listed_under_another_file_is_found():
    episodes = imported(lerobot_v3("set", listed_files=[0, 0, 2]))
    assert [episode.observations["state"][0, 0] for episode in episodes] == [0, 1, 2]


def test_the_map_that_is_offered_for_a_camera_with_no_videos_works(tmp_path):
    shutil.rmtree(lerobot_v3("set", camera=True) / "videos")
    (tmp_path / "map.yaml").write_text(refused("set").split("`")[1])
    assert list(imported("set", "--map", "map.yaml")[0].observations) == ["state"]


@pytest.mark.parametrize("cut", ["data/*/file-002.parquet", "videos/*/*/file-002.mp4"])
def test_the_whole_episodes_of_an_interrupted_recording_are_saved(cut):
    last = next(lerobot_v3("set", camera=True).glob(cut))
    last.write_bytes(last.read_bytes()[:-400])
    assert "--partial takes what is whole" in refused("set")
    assert "episode 2 is left out" in succeed("data", "import", "set", "--partial", "--out", "out").err
    assert [len(episode) for episode in robotrl.open_episodes("out")] == [10, 10]


def test_episodes_that_were_never_listed_are_saved_too():
    next(lerobot_v3("set").glob("meta/episodes/*/*")).write_bytes(b"PAR1")
    assert len(imported("set", "--partial")) == 3


@pytest.mark.parametrize("name", ["pointer.hdf5", "set/data/chunk-000/file-001.parquet"])
def test_a_git_lfs_pointer_is_named_as_one(name, tmp_path):
    lerobot_v3("set")
    (tmp_path / name).write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    assert "Run `git lfs pull`" in refused(name.partition("/")[0])


def test_an_export_has_the_quantiles_of_all_its_steps():
    imported(lerobot_v3("set", episodes=20))
    result_of("data", "export", "out", "--format", "lerobot", "--out", "again")
    with open("again/meta/stats.json") as file:  # noqa: PTH123
        state = json.load(file)["observation.state"]
    assert (state["q01"], state["q50"], state["q99"]) == ([0, 0], [9.5, 4.5], [19, 9])
    assert "stats/action/q99" in pq.read_schema("again/meta/episodes/chunk-000/file-000.parquet").names


def demonstrations(*episodes, attributes=()):
    with h5py.File("demos.hdf5", "w") as file:
        for number, arrays in enumerate(episodes):
            demo = file.create_group(f"data/demo_{number}")
            demo.update({"obs/q": np.arange(4.0)[:, None], "actions": np.full((4, 2), 0.3), **arrays})
            demo.attrs.update(attributes[number] if attributes else {})
    return "demos.hdf5"


def test_a_success_attribute_decides_which_episodes_are_rewarded():
    source = demonstrations({}, {}, attributes=[{"success": True}, {"success": False}])
    assert [episode.success for episode in imported(source)] == [True, False]
    result_of("reward", "label", "out", "--by", "last-step")
    assert [e.rewards.sum() for e in robotrl.open_episodes("out", reward="last-step")] == [1, 0]


@pytest.mark.parametrize(
    ("won", "lost"),
    [
        ({"dones": [0, 0, 0, 1]}, {"dones": [0, 0, 0, 0]}),
        ({"dones": [0, 0, 1, 1]}, {"dones": [0, 0, 0, 1]}),
        ({"dones": [0, 0, 0, 1], "rewards": [0, 0, 0, 1]}, {"dones": [0, 0, 0, 1], "rewards": [0, 0, 0, 0]}),
    ],
    ids=["done_mode 0", "done_mode 2", "done_mode 1"],
)
def test_robomimics_successes_are_kept_and_a_failure_does_not_terminate(won, lost):
    episodes = imported(demonstrations(won, lost))
    assert [(episode.success, episode.terminated) for episode in episodes] == [(True, True), (False, False)]


def test_training_on_rewards_that_are_all_zero_warns():
    source = demonstrations(*[{"rewards": np.zeros(4), "dones": [0, 0, 0, 1]}] * 2)
    assert [episode.success for episode in imported(source)] == [None, None]
    trained = succeed(
        "train", "online=false", "agent=iql", "demos=out", "steps=2", "compile=false", "run=run"
    )
    assert "no reward in" in trained.err and "differs from 0" in trained.err


def test_isaac_labs_other_arrays_are_named_and_left_alone():
    source = demonstrations(*[{"initial_state/q": np.ones((1, 3))}] * 2)
    with h5py.File(source, "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"sim_args": {"dt": 0.01, "decimation": 5}})
    assert "not imported: initial_state/q" in succeed("data", "import", source, "--out", "out").err
    assert result_of("data", "info", "out")["robot_minutes"] == pytest.approx(8 / 20 / 60, abs=1e-4)


def test_maniskills_last_observation_depth_and_success_are_kept():
    with h5py.File("trajectory.h5", "w") as file:
        for number in range(2):
            camera = "obs/sensor_data/base_camera"
            file.create_group(f"traj_{number}").update(
                {
                    "obs/agent/qpos": np.arange(5.0)[:, None],
                    f"{camera}/rgb": np.zeros((5, 16, 16, 3), np.uint8),
                    f"{camera}/depth": np.full((5, 16, 16, 1), 812, np.int16),
                    "actions": np.zeros((4, 2)),
                    "success": np.arange(4) == 3 + number,
                    "terminated": np.arange(4) == 3 + number,
                }
            )
    won, lost = imported("trajectory.h5")
    assert (won.success, won.terminated, lost.success, len(won)) == (True, True, False, 4)
    assert won.observations["agent/qpos"][:, 0].tolist() == [0, 1, 2, 3, 4]
    assert (won.observations["base_camera/depth"] == 812).all()


def test_a_folder_of_alohas_episodes_with_jpegs_and_one_that_was_cut(tmp_path):
    (folder := tmp_path / "aloha").mkdir()
    jpeg = cv2.imencode(".jpg", np.full((16, 24, 3), (200, 100, 0), np.uint8))[1].ravel()
    for number in (2, 10, 11):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file["observations/qpos"], file["action"] = np.full((2, 5, 14), float(number))
            file["observations/images/top"] = np.tile(np.pad(jpeg, (0, 99)), (5, 1))
            file["base_action"], file["compress_len"] = np.zeros((5, 2)), np.full((1, 5), len(jpeg))
    (folder / "episode_11.hdf5").write_bytes(b"\x89HDF")
    assert "--partial" in refused("aloha")
    episodes = imported("aloha", "--partial")
    assert [(e.observations["qpos"][0, 0], e.actions.shape) for e in episodes] == [
        (2, (5, 16)),
        (10, (5, 16)),
    ]
    assert episodes[0].observations["top"][0, 8, 8].tolist() == pytest.approx([200, 100, 0], abs=3)


@pytest.mark.parametrize(
    "text",
    [
        "x y u\n1 2 0.5\n3 4 -0.5\n",
        "#   x     y     u\n  1.0   2.0   0.5 \n  3.0 \t 4.0  -0.5 \n",
        "% x y u\r\n1 2 0,5\r\n3 4 -0,5\r\n",
    ],
)
def test_a_log_with_spaces_between_its_cells(text, tmp_path):
    (tmp_path / "log.txt").write_text(text)
    (tmp_path / "map.yaml").write_text("observations: {state: [x, y]}\naction: [u]")
    (episode,) = imported("log.txt", "--map", "map.yaml")
    assert episode.observations["state"][:2].tolist() == [[1, 2], [3, 4]]
    assert episode.actions.tolist() == [[0.5], [-0.5]]


@pytest.mark.parametrize("text", ["1,2,0.5\n3,4,-0.5\n", "1.0e-3 2 -.5\n3 4 -0.5\n"])
def test_a_log_with_no_header_is_named_as_one(text, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    (tmp_path / "map.yaml").write_text("observations: {state: [x, y]}\naction: [u]")
    assert "has no header" in refused("log.csv", "--map", "map.yaml")


def test_a_planned_trajectory_is_followed_step_by_step(tmp_path):
    def way(seconds):
        return float(np.interp(seconds, [0, 2, 4], [0, 0.8, 0]))

    with Recording("bag") as bag:
        for tick in range(250):
            bag.joints(100 + tick / 50, [way(tick / 50 - 0.5), 0])
        bag.trajectory(100.5, {seconds: way(seconds) for seconds in np.arange(0.5, 4.1, 0.5)})
    arm = "{kind: joints, topic: /arm, type: JointTrajectory, range: {a: [-1, 1]}, step: 0.05, "
    arm += "speed_per_s: 0.5}"
    (tmp_path / "map.yaml").write_text(f"{ROVER_MAP.partition('actions')[0]}actions:\n  arm: {arm}")
    (episode,) = imported("bag", "--map", "map.yaml")
    assert episode.actions[:, 0] == pytest.approx([0.8] * 20 + [-0.8] * 20 + [0] * 4, abs=1e-4)


@pytest.mark.parametrize("clock", [False, True])
def test_steps_follow_a_simulators_time(clock):
    with Recording("bag") as bag:
        for tick in range(100):
            recorded, simulated = 1.7e9 + tick / 12.5, 10 + tick / 50
            if clock:
                bag.clock(recorded - 0.001, simulated)
            bag.joints(recorded, [tick / 50, 0], stamp=0 if clock else simulated)
            bag.twist(recorded + 0.001, 0.5)
    (episode,) = imported("bag", "--map", "rover.yaml")
    assert np.diff(episode.observations["joints"][:, 0]) == pytest.approx([0.1] * 19, abs=1e-5)


def test_messages_from_before_the_clock_began_make_no_episode():
    with Recording("bag") as bag:
        for seconds in [0] * 5 + [100 + tick / 50 for tick in range(100)]:
            bag.joints(seconds, [seconds, 0])
            bag.twist(seconds and seconds + 0.001, 0.5)
    assert [len(episode) for episode in imported("bag", "--map", "rover.yaml")] == [19]


@pytest.mark.parametrize("metadata", ["missing", "without its storage"])
def test_a_bag_needs_no_metadata(metadata):
    note = rover_bag("bag") / "metadata.yaml"
    note.write_text(note.read_text().replace("storage_identifier: mcap", 'storage_identifier: ""'))
    if metadata == "missing":
        note.unlink()
    assert [len(episode) for episode in imported("bag", "--map", "rover.yaml")] == [19]


def test_a_folder_of_bags_needs_no_format_and_what_is_whole_of_a_cut_one_is_saved():
    last = next([rover_bag(f"monday/{name}") for name in "abc"][-1].glob("*.mcap"))
    assert len(imported("monday", "--map", "rover.yaml", out="whole")) == 3
    whole = last.read_bytes()
    for cut, episodes in ((500, 3), (len(whole) // 2, 2)):  # in its summary, and in its only chunk
        last.write_bytes(whole[:-cut])
        assert "--partial" in refused("monday", "--map", "rover.yaml")
        found = imported("monday", "--map", "rover.yaml", "--partial", out=f"cut{cut}")
        assert [len(episode) for episode in found] == [19] * episodes


def test_the_cure_for_velocities_that_are_nan_works(tmp_path):
    cure = refused(rover_bag("bag", velocity=np.nan), "--map", "rover.yaml").split("`")[1]
    (tmp_path / "map.yaml").write_text(ROVER_MAP.replace("[a, b]", f"[a, b], {cure}"))
    assert [len(episode) for episode in imported("bag", "--map", "map.yaml")] == [19]


@pytest.mark.parametrize("kind", ["bags", "videos"])
def test_ten_times_the_files_take_no_more_memory(kind, monkeypatch):
    # Files this small would not fill one batch of records.
    monkeypatch.setattr(importing, "in_batches", lambda records: ([record] for record in records))
    peaks = []
    for number, count in enumerate((1, 1, 10)):  # the first loads modules
        if kind == "videos":
            lerobot_v3(f"set{number}", episodes=count, length=20, camera=True, side=128)
        for bag in range(count * (kind == "bags")):
            rover_bag(f"set{number}/{bag}")
        words = ["--map", "rover.yaml"] * (kind == "bags")
        tracemalloc.start()
        try:
            assert (
                result_of("data", "import", f"set{number}", *words, "--out", f"out{number}")["episodes"]
                == count
            )
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1] + 100_000
