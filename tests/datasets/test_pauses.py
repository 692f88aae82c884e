"""`data check` counts an operator's pauses, and `data filter` trims them."""

import numpy as np

import robotrl
from support.commands import result_of, run_command, succeed


def test_pauses_are_counted_and_trimmed_and_each_action_keeps_its_observation(tmp_path):
    demos, out = tmp_path / "demos", tmp_path / "trimmed"
    succeed("record", "experiment=pick_cube_lab", "--episodes", 2, "--out", demos)
    assert "vetoed episode 2\n" in succeed("data", "veto", demos, "--episodes", "2").err
    before = list(robotrl.open_episodes(demos))
    moving = [np.append(episode.actions[:-1].any(1), True) for episode in before]
    share = run_command("data", ["check", str(demos), "--json"])[1]["pause_share"]
    assert share == np.mean(~np.concatenate(moving)) > 0.05
    succeed("data", "filter", demos, "--trim-pauses", "--out", out)
    for old, new, kept in zip(before, robotrl.open_episodes(out), moving, strict=True):
        assert np.array_equal(new.actions, old.actions[kept]) and np.array_equal(
            new.rewards, old.rewards[kept]
        )
        seen = old.observations["cube_offset"][np.append(kept, True)]
        assert np.array_equal(new.observations["cube_offset"], seen) and new.success == old.success
    assert result_of("data", "verify", out)["ok"]
