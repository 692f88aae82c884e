import cv2
import numpy as np
import pytest

import robotrl
from robotrl.cli.main import run_command
from support.commands import refusal, result_of, succeed
from support.datasets import assert_same_episodes, picture, varied_store

FAULTS = [None, "idle", "saturated", "frozen", "nan"]


@pytest.fixture
def flawed(tmp_path):
    """A clean episode, and then one with each fault, from step 6."""
    rng = np.random.default_rng(0)
    with robotrl.EpisodeWriter(tmp_path / "flawed", rate_hz=10) as writer:
        for number, fault in enumerate(FAULTS):
            states, actions = rng.normal(size=(41, 2)), rng.uniform(-0.9, 0.9, (40, 2))
            frames = np.stack([picture(step) for step in range(41)])
            if fault == "idle":
                states[5:30], actions[4:30], frames[5:30] = states[5], actions[4], frames[5]
            actions[5:, 1] = 1 if fault == "saturated" else actions[5:, 1]
            frames[5:15] = frames[5] if fault == "frozen" else frames[5:15]
            states[6, 0] = np.nan if fault == "nan" else states[6, 0]
            writer.add({"state": states, "view": frames}, actions, [number] * 40, success=number % 2 == 1)
    return tmp_path / "flawed"


def test_check_finds_each_fault_where_it_is_and_nothing_else(flawed):
    status, report = run_command("data", ["check", str(flawed), "--json"])
    assert status == 1
    assert [(f["episode"], f["kind"], f["step"]) for f in report["findings"]] == [
        (number, fault, 6) for number, fault in enumerate(FAULTS, 1) if fault
    ]


def test_check_finds_a_gap_in_time_and_passes_scripted_demonstrations(tmp_path):
    (tmp_path / "log.csv").write_text(
        "t,x,u\n" + "".join(f"{t / 10},{t},0.{t + 1}\n" for t in (0, 1, 2, 3, 9, 10))
    )
    (tmp_path / "map.yaml").write_text("{observations: {state: x}, action: u, time: t}")
    succeed("data", "import", tmp_path / "log.csv", "--map", tmp_path / "map.yaml", "--out", tmp_path / "log")
    (finding,) = run_command("data", ["check", str(tmp_path / "log"), "--json"])[1]["findings"]
    assert (finding["kind"], finding["step"], finding["text"]) == ("gap", 4, "0.60 s pass in one step")
    succeed("record", "--teleop", "scripted", "--episodes", 3, "--out", tmp_path / "demos", "task=pick_cube")
    succeed("data", "check", tmp_path / "demos")


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        (["--clean"], [0]),
        (["--success"], [1, 3]),
        (["--failure", "--min-return", 41], [2, 4]),
        (["--episodes", "1-2, 5"], [0, 1, 4]),
    ],
)
def test_filter_keeps_what_passes(flawed, tmp_path, flags, kept):
    succeed("data", "filter", flawed, *flags, "--out", tmp_path / "kept")
    assert [episode.rewards[0] for episode in robotrl.open_episodes(tmp_path / "kept")] == kept


def test_filters_and_a_merge_give_back_the_whole_with_its_labels_and_layers(tmp_path):
    store = varied_store(tmp_path / "store")
    succeed("reward", "label", store)
    for name, episodes in {"a": "1-3", "b": "3-4"}.items():
        succeed("data", "filter", store, "--episodes", episodes, "--out", tmp_path / name)
    succeed("data", "merge", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "whole")
    assert_same_episodes(store, tmp_path / "whole")
    assert [e.rewards.sum() for e in robotrl.open_episodes(tmp_path / "whole", reward="last-step")] == [
        1,
        0,
        0,
        1,
    ]
    succeed("data", "verify", tmp_path / "whole")


def test_what_cannot_be_merged_or_filtered_writes_nothing(flawed, tmp_path):
    out = ("--out", tmp_path / "new")
    assert "another task" in refusal("data", "merge", flawed, varied_store(tmp_path / "other"), *out)
    emptied = refusal("data", "filter", flawed, "--episodes", "2-99", "--min-steps", 99, *out)
    assert "no episode is left (--episodes drops 1, --min-steps drops " in emptied
    assert "count from 1" in refusal("data", "filter", flawed, "--episodes", "0-2", *out)
    assert "needs a condition" in refusal("data", "filter", flawed, *out)
    assert "takes no --format" in refusal("data", "merge", flawed, "--format", "csv", *out)
    assert not (tmp_path / "new").exists()


def test_show_lists_draws_and_films(flawed, tmp_path):
    assert succeed("data", "show", flawed).out.splitlines()[-2].split() == [
        "4",
        "40",
        "120",
        "0",
        "True",
        "time_limit",
    ]
    assert result_of("data", "show", flawed, "--episode", 5)["rows"][6]["state"][0] is None
    for name in ("a.png", "a.mp4"):
        succeed("data", "show", flawed, "--episode", 2, "--out", tmp_path / name)
    assert cv2.imread(tmp_path / "a.png").std() > 0
    assert cv2.VideoCapture(tmp_path / "a.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 41
    assert "no episode 6" in refusal("data", "show", flawed, "--episode", 6)
