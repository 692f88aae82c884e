"""Episodes with every kind of value, and small files in other projects' layouts."""

import json
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import robotrl
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.storage.records import Codec, End, Label, Start, Step, pack_action, seal, seal_label
from robotrl.storage.store import EpisodeStore
from support.stamps import episode_id

VECTORS = (
    ObservationSpec("arm/joints", (2, 2), "float64"),
    ObservationSpec("=goal", (3,)),
    ObservationSpec("mode", (), "int64"),
    ObservationSpec("friction", (1,), role="privileged"),
    ObservationSpec("touching", (2,), "bool", role="logged"),
)
CAMERA = ObservationSpec("wrist", (33, 47, 3), "uint8")


def picture(step, shape=CAMERA.shape):
    """Smooth shading, and a sharp block that moves."""
    rows, columns = np.indices(shape[:2])
    frame = np.stack([rows * 3, columns * 4, (rows + columns + 9 * step) % 200], axis=-1).astype(np.uint8)
    frame[5:15, (3 * step) % 30 :][:, :10] = (250, 30, 30)
    return frame


def varied_store(folder, camera=False):
    """A success, an assisted time limit, a vetoed success, and one with no rewards that a crash cut."""
    entries = (*VECTORS, CAMERA) if camera else VECTORS
    spec = TaskSpec("varied", entries, (-2.0, 0.0), (2.0, 1.0), rate_hz=20.0, action_repeat=2)
    rng, codec = np.random.default_rng(0), Codec(spec)

    def observe(step):
        values = {entry.key: rng.normal(size=entry.shape) * 10.0 ** rng.integers(-9, 9) for entry in VECTORS}
        return codec.pack(
            values | {"mode": 2**60 + step, "touching": [True, step % 2], "wrist": picture(step)}
        )

    endings = [End("terminated", True), End("time_limit", False), End("terminated", True), None]
    with EpisodeStore.for_writing(folder, spec, {"task": {"name": "varied"}}) as store:
        for number, end in enumerate(endings):
            events = [Start(observe(0), "demonstration", "scripted", reset_s=1.5)]
            for step in range(1, 4 + number):
                reward, over = rng.normal() if end else None, step == 3 + number and number in (0, 2)
                action = pack_action(rng.uniform(0, 1, 2))
                events.append(
                    Step(observe(step), action, reward, over, number == 1 and step > 2, env_steps=2 - over)
                )
            store.append(
                [seal(episode_id(number), *pair) for pair in enumerate(filter(None, [*events, end]))]
            )
        store.append([seal_label(Label(episode_id(2), False, (5,)))])
    return folder


def assert_same_episodes(first, second, pixel_error=0):
    pairs = list(zip(robotrl.open_episodes(first), robotrl.open_episodes(second), strict=True))
    assert pairs
    for a, b in pairs:
        assert list(a.observations) == list(b.observations)
        for key, rows in a.observations.items():
            if rows.ndim == 4 and pixel_error:
                assert np.abs(rows.astype(int) - b.observations[key]).mean((1, 2, 3)).max() <= pixel_error
            else:
                np.testing.assert_array_equal(rows, b.observations[key], strict=True)
        for name in ("actions", "rewards", "intervened", "terminated", "truncated", "success", "end_reason"):
            np.testing.assert_array_equal(getattr(a, name), getattr(b, name), strict=True, err_msg=name)


def d4rl_file(path, episodes=3, length=4, size=2, following=True):
    """Observations count up through each episode. Every second one terminates, and the others time out."""
    number, step = np.divmod(np.arange(episodes * length), length)
    states = np.repeat((100.0 * number + step)[:, None], size, axis=1).astype(np.float32)
    with h5py.File(path, "w") as file:
        file["observations"], file["actions"] = states, np.float32(step[:, None] / length)
        file["rewards"], file["infos/qpos"] = np.float32(step), states
        file["terminals"], file["timeouts"] = ((step == length - 1) & (number % 2 == odd) for odd in (0, 1))
        file["metadata/algorithm"] = "SAC"
        if following:
            file["next_observations"] = states + 1
    return path


def lerobot_v21(root, lengths=(3, 4), fps=10, names=None, values=lambda step: {}):
    """One data file and one video for each episode. `values` replaces columns of a frame."""
    vector = {"dtype": "float32", "shape": [len(names or "xy")], "names": names}
    features = dict.fromkeys(("observation.state", "action"), vector)
    features |= {"observation.images.top": {"dtype": "video", "shape": [32, 48, 3]}}
    features |= {name: {"dtype": "float32", "shape": [1]} for name in ("timestamp", "next.reward")}
    features |= {
        "next.done": {"dtype": "bool", "shape": [1]},
        "episode_index": {"dtype": "int64", "shape": [1]},
    }
    info = {"codebase_version": "v2.1", "fps": fps, "chunks_size": 1000, "features": features}
    info |= {"total_episodes": len(lengths), "total_frames": sum(lengths)}
    info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    for folder in ("meta", "data/chunk-000", "videos/chunk-000/observation.images.top"):
        (root / folder).mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    lines = [
        json.dumps({"episode_index": n, "tasks": ["push"], "length": length})
        for n, length in enumerate(lengths)
    ]
    (root / "meta/episodes.jsonl").write_text("\n".join(lines))
    for number, length in enumerate(lengths):
        rows = [
            {"observation.state": [number, step], "action": [100.0 + step, -5.0], "timestamp": step / fps}
            | {"episode_index": number, "next.done": step == length - 1, "next.reward": float(number)}
            | values(step)
            for step in range(length)
        ]
        place = {"episode_chunk": 0, "episode_index": number, "video_key": "observation.images.top"}
        pq.write_table(pa.Table.from_pylist(rows), root / info["data_path"].format(**place))
        with av.open(root / info["video_path"].format(**place), "w") as video:
            stream = video.add_stream("libx264", fps)
            stream.height, stream.width, stream.pix_fmt = 32, 48, "yuv420p"
            for step in range(length):
                shade = np.full((32, 48, 3), 40 * step % 256, np.uint8)
                video.mux(stream.encode(av.VideoFrame.from_ndarray(shade, format="rgb24")))
            video.mux(stream.encode())
    return root


def lerobot_v3(
    root, episodes=3, length=10, more=None, features=None, camera=False, side=32, late_s=0, listed_files=None
):
    """One data file and one video for each episode. Frame i has the grey level 10 i."""
    root, top, listed = Path(root), "observation.images.top", []
    features = {name: {"dtype": "float32", "shape": [2]} for name in ("observation.state", "action")} | (
        features or {}
    )
    features |= {top: {"dtype": "video", "shape": [side, side, 3]}} if camera else {}
    info = {"codebase_version": "v3.0", "fps": 10, "features": features}
    info |= {"total_episodes": episodes, "total_frames": episodes * length}
    info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    for folder in ("meta/episodes/chunk-000", "data/chunk-000", f"videos/{top}/chunk-000"):
        (root / folder).mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    for number in range(episodes):
        rows = [
            {
                "observation.state": [number, step],
                "action": [step / 50, -0.25],
                "timestamp": step / 10 + late_s,
            }
            | {"episode_index": number, **(more(step) if more else {})}
            for step in range(length)
        ]
        place = {"chunk_index": 0, "file_index": number}
        pq.write_table(pa.Table.from_pylist(rows), root / info["data_path"].format(**place))
        file = listed_files[number] if listed_files else number
        listed.append(
            {"episode_index": number, "length": length, "data/chunk_index": 0, "data/file_index": file}
        )
        if camera:
            span = {"from_timestamp": 0.0, "to_timestamp": length / 10}
            listed[-1] |= {f"videos/{top}/{key}": value for key, value in (place | span).items()}
            with av.open(root / info["video_path"].format(**place, video_key=top), "w") as video:
                stream = video.add_stream("libx264", 10)
                stream.height, stream.width, stream.pix_fmt = side, side, "yuv420p"
                for step in range(length):
                    shade = np.full((side, side, 3), 10 * step % 250, np.uint8)
                    video.mux(stream.encode(av.VideoFrame.from_ndarray(shade, format="rgb24")))
                video.mux(stream.encode())
    pq.write_table(pa.Table.from_pylist(listed), root / "meta/episodes/chunk-000/file-000.parquet")
    return root
