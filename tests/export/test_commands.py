"""`export`, `eval --header` and `distill`."""

import json
import re
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import robotrl
from robotrl.cli.export import byte_size
from robotrl.cli.main import build_parser
from robotrl.core import registry
from robotrl.export import exporting
from robotrl.export.header import header_text
from robotrl.policies.folder import pack_policy, read_policy
from robotrl_sim.quadrotor.task import Quadrotor, QuadrotorSettings
from support.commands import TINY, cli, refusal, succeed
from support.exports import lively_policy, policy_folder

HERE = Path(__file__).parent
PENDULUM = ("task=gym", "task.id=Pendulum-v1", "task.kwargs.max_episode_steps=40")


def result_of(name, *words):
    """What --json would print. That flag would take this process's stdout for good."""
    arguments = build_parser(name).parse_intermixed_args([str(word) for word in words])
    return json.loads(json.dumps(import_module(f"robotrl.cli.{name}").run(arguments), allow_nan=False))


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    """A run with 240 steps."""
    run = tmp_path_factory.mktemp("pendulum")
    words = ("agent=sac", "agent.update_ratio=0.1", "steps=240")
    succeed("train", *PENDULUM, *words, *TINY, f"run={run}")
    return run


def with_policy(run, folder, *words):
    """A policy folder for the same task."""
    description = read_policy(run).description
    policy = lively_policy(*words, spec=description.spec)
    if words[0] == "tdmpc2":
        policy.phase.fill_(2)
    pack_policy(policy, words[0], description.origin, 0).write(folder)
    return folder


def test_int8_is_calibrated_on_the_runs_episodes_and_measured_on_the_target(pendulum, tmp_path):
    words = ("--precision", "int8", "--target", "cortex-m4", "--out", tmp_path / "p.h")
    result = result_of("export", pendulum, *words)
    assert result["observations_compared"] == 246
    assert 0 < result["max_difference_share"] < 0.01
    assert result["macs"] < result["instructions"] < result["modelled_cycles"]
    assert result["macs"] < result["measured_flash_bytes"] <= result["flash_bytes"]
    assert 0 < result["stack_bytes"] < result["ram_bytes"]


def test_int8_without_episodes_says_so(pendulum, tmp_path):
    words = ("--precision", "int8", "--out", tmp_path / "p.h")
    assert "warning" not in succeed("export", pendulum / "policy", *words).err
    assert (
        "random observations"
        in succeed("export", shutil.copytree(pendulum / "policy", tmp_path / "p"), *words).err
    )


def test_a_header_in_closed_loop_returns_what_the_policy_does(pendulum, tmp_path):
    other = with_policy(pendulum, tmp_path / "other", "td3", "agent.action_history=3")
    succeed("export", other, "--out", tmp_path / "p.h", "--prefix", "swing")
    words = ("eval", other, "--episodes", 2)
    own, host, target = (
        result_of(*words, *flags)["return_mean"]
        for flags in (
            (),
            ("--header", tmp_path / "p.h"),
            ("--header", tmp_path / "p.h", "--target=cortex-m4"),
        )
    )
    assert host == target == pytest.approx(own, rel=1e-4)
    # A flag that did nothing would not notice this change.
    text = (tmp_path / "p.h").read_text()
    (tmp_path / "p.h").write_text(text.replace("int i, finite = 1;", "int i, finite = 0;"))
    assert result_of(*words, "--header", tmp_path / "p.h")["return_mean"] != pytest.approx(own, rel=1e-4)


@pytest.mark.parametrize("names_its_weights", [True, False])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_eval_refuses_another_policys_header(precision, names_its_weights, pendulum, tmp_path):
    own, header = with_policy(pendulum, tmp_path / "own", "td3"), tmp_path / "p.h"
    twin = with_policy(pendulum, tmp_path / "twin", "td3", "agent.hidden=[24,8]")
    succeed("export", own, "--out", header, "--precision", precision)
    if not names_its_weights:
        header.write_text(re.sub(r" Weights: \w+\.", "", header.read_text()))
    succeed("eval", own, "--header", header, "--episodes", 1)
    for other in (twin, pendulum):
        assert "another policy" in refusal("eval", other, "--header", header)


def test_a_header_of_the_first_release_still_evaluates(tmp_path):
    run = shutil.copytree(HERE.parent / "fixtures/format1/run", tmp_path / "run")
    assert "1 episode:" in succeed("eval", run, "--header", HERE / "first_release.h", "--episodes", 1).out


def test_eval_refuses_what_is_not_this_tasks_header(pendulum, tmp_path):
    assert "no header" in refusal("eval", pendulum, "--header", tmp_path / "missing.h")
    assert "not a C header" in refusal("eval", pendulum, "--header", pendulum / "episodes.sqlite")
    assert "11 observations" in refusal("eval", pendulum, "--header", HERE / "first_release.h")
    assert "--header" in refusal("eval", pendulum, "--target", "cortex-m4")


@pytest.mark.parametrize(
    ("damage", "target", "message"),
    [
        ("oops", (), "failed to build"),
        *(("__builtin_trap();", t, "crashed") for t in ((), ("--target=cortex-m4",))),
    ],
)
def test_a_broken_header_fails_with_one_message(damage, target, message, pendulum, tmp_path):
    path = tmp_path / "p.h"
    succeed("export", pendulum, "--out", path)
    path.write_text(path.read_text().replace("int i, finite = 1;", f"int i, finite = 1; {damage}"))
    result = cli("eval", pendulum, "--header", path, *target)
    assert result.status == 1 and message in result.err and len(result.err.splitlines()) == 1


def test_an_onnx_file_runs_in_onnxruntime(tmp_path):
    folder = policy_folder(tmp_path)
    succeed("export", folder, "--out", tmp_path / "p.onnx")
    obs = np.float32([[1, 2, 3, 4, 5]])
    (action,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, {"obs": obs})
    np.testing.assert_allclose(action[0], robotrl.load_policy(folder).act(obs[0]), atol=1e-5)
    assert "only --out" in refusal("export", folder, "--out", tmp_path / "p.onnx", "--precision", "int8")


@pytest.mark.parametrize(
    ("precision", "right", "wrong", "message"),
    [
        ("float32", "sums[row] = *w++;", "sums[row] = 0.5f * *w++;", "differs from torch"),
        ("int8", "sums[i] = w[2];", "sums[i] = w[2] + 999;", "differs from the int8 arithmetic"),
    ],
)
def test_a_header_with_a_wrong_bias_fails_the_check_and_is_not_written(
    precision, right, wrong, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(exporting, "header_text", lambda *given: header_text(*given).replace(right, wrong))
    result = cli("export", policy_folder(tmp_path), "--out", tmp_path / "p.h", "--precision", precision)
    assert result.status == 1 and message in result.err
    assert not (tmp_path / "p.h").exists()


def test_without_a_compiler_the_header_is_written_and_called_unchecked(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "unchecked" in succeed("export", policy_folder(tmp_path), "--out", tmp_path / "p.h").err


def test_without_the_arm_tools_the_target_is_refused_with_their_names(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "gcc-arm-none-eabi" in refusal("export", policy_folder(tmp_path), "--target", "cortex-m4")


@pytest.mark.parametrize("prefix", ["", "9lives", "a-b", "_x", "é", "a;b", "x\n"])
def test_a_bad_prefix_is_refused(prefix, tmp_path):
    assert "--prefix" in refusal(
        "export", policy_folder(tmp_path), "--out", tmp_path / "p.h", f"--prefix={prefix}"
    )


def test_export_replaces_only_its_own_exports(tmp_path):
    folder = policy_folder(tmp_path)
    (tmp_path / "board.h").write_text("/* Pins, for the policy from robotrl. */\n#define LED 13\n")
    (tmp_path / "junk.onnx").write_bytes(b"\xff" * 9)
    onnx.save(onnx.ModelProto(producer_name="pytorch"), tmp_path / "theirs.onnx")
    for name in ("policy.json", "board.h", "junk.onnx", "theirs.onnx"):
        before = (tmp_path / name).read_bytes()
        assert "that robotrl exported" in refusal("export", folder, "--out", tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    shutil.copy(HERE / "first_release.h", tmp_path / "p.h")
    for name in ("p.h", "p.h", "p.onnx", "p.onnx"):
        succeed("export", folder, "--out", tmp_path / name)


@pytest.mark.parametrize(("flag", "suffix"), [("--plot", ".png"), ("--video", ".avi")])
def test_a_plot_or_a_video_never_destroys_a_file(flag, suffix, tmp_path):
    spec = Quadrotor(QuadrotorSettings()).spec
    pack_policy(lively_policy("td3", spec=spec), "td3", {"task": {"name": "quadrotor"}}, 0).write(tmp_path)
    (path := tmp_path / f"flight{suffix}").write_bytes(b"the only copy")
    succeed("eval", tmp_path, "--episodes", 1, flag, path)
    assert (tmp_path / f"flight.earlier-1{suffix}").read_bytes() == b"the only copy" != path.read_bytes()


@pytest.mark.parametrize("what", ["flash", "ram"])
def test_a_policy_one_byte_over_its_budget_is_refused_with_the_way_forward(what, tmp_path):
    words = ("export", policy_folder(tmp_path), "--out", tmp_path / "p.h")
    needed = result_of(*words)[f"{what}_bytes"]
    succeed(*words, f"--{what}", needed)
    (tmp_path / "p.h").unlink()
    assert "robotrl distill" in refusal(*words, f"--{what}", needed - 1)
    assert not (tmp_path / "p.h").exists()


def test_sizes_are_read_as_people_write_them():
    assert {byte_size(text) for text in ("16384", "16k", "16KB", "16 KiB", "0.015625MB", "16384B")} == {16384}
    for text in ("", "0", "-1", "16GB", "1e3", "nan", "\uff19"):
        assert "such as 16KB" in refusal("export", "run", f"--flash={text}")


def test_every_kind_of_policy_has_an_exporter_or_is_known_to_have_none():
    # These search for their action, act by their critics, need a base, or are only ever sent to actors.
    without = {"cqn", "sindy", "switching", "proposal", "residual", "guided"}
    assert {*registry.names("exporter"), *without} == set(registry.names("policy"))


def test_a_student_fits_its_budget_and_acts_like_its_teacher(pendulum, tmp_path):
    teacher, student = with_policy(pendulum, tmp_path / "teacher", "td3", "agent.hidden=[8]"), tmp_path / "s"
    words = ("--flash", "8KB", "--precision", "int8")
    result = result_of("distill", teacher, "--out", student, *words, "--labels", 600, "--episodes", 2)
    assert result["labels"] == sum(map(len, robotrl.open_episodes(student))) == 600
    assert result["student"]["return_mean"] == pytest.approx(result["teacher"]["return_mean"], rel=0.02)
    exported = result_of("export", student, "--out", tmp_path / "s.h", *words, "--target", "cortex-m4")
    assert 7500 < exported["flash_bytes"] == result["flash_bytes"] <= 8192
    first, *_, last = robotrl.open_episodes(student)
    errors = []
    for episode in (first, last):
        policy = robotrl.load_policy(teacher)
        errors.append(
            np.abs([policy.act(obs) for obs in episode.observations["state"][:-1]] - episode.actions).max()
        )
    assert errors[0] < 1e-5 < errors[1], "the teacher acts first, and then the student"


@pytest.mark.parametrize(
    "words", [("tdmpc2",), ("dreamer",), ("td3", "agent.action_history=2")], ids=" ".join
)
def test_any_teacher_can_be_distilled(words, pendulum, tmp_path):
    teacher = with_policy(pendulum, tmp_path, *words)
    result = result_of("distill", teacher, "--labels", 50, "--episodes", 1, "--ram", 500)
    assert result["labels"] == 80 and result["ram_bytes"] <= 500
    assert ("plans_skipped" in result["teacher"]) == (words[0] == "tdmpc2")
    assert read_policy(teacher / "student").policy.history_size == 2 * (words[0] == "td3")


def test_distill_refuses_early_and_leaves_nothing_behind(pendulum, tmp_path):
    words = ("distill", pendulum, "--out", tmp_path / "s")
    assert "Allow at least" in refusal(*words, "--flash", 500)
    assert "another task" in refusal(*words, "task.id=MountainCarContinuous-v0")
    assert "--labels" in refusal(*words, "--labels", 10**9)
    assert "simulation" in refusal(*words, "robot=franka")
    assert not (tmp_path / "s").exists()
    assert "not empty" in refusal("distill", pendulum, "--out", pendulum)
