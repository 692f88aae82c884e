import dataclasses
import re
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import robotrl
from robotrl.export import exporting
from robotrl.export.c_source import float_literal
from robotrl.export.check import run_header
from robotrl.export.header import header_text
from robotrl.policies.folder import pack_policy, read_policy
from support.agents import SPEC, build_agent
from support.commands import cli, refusal, succeed

STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-pedantic", "-Werror"]
OBSERVATIONS = np.random.default_rng(0).normal(3, 4, (300, 5)).astype(np.float32)


def policy_folder(folder, name="rlpd", *words, spec=SPEC):
    agent = build_agent(name, *words, spec=spec)
    agent.observe(np.random.default_rng(1).normal(3, 4, (99, 7)).astype(np.float32), np.zeros(98))
    with torch.no_grad():
        agent.policy.network.head.weight *= 4
    pack_policy(agent.policy, name, {}, 0).write(folder)
    return folder


@pytest.mark.parametrize(
    ("name", "hidden"), [("rlpd", "[256,256]"), ("rlpd", "[2]"), ("sac", "[33,7,19]"), ("bc", "[32,32]")]
)
def test_the_compiled_header_acts_like_the_loaded_policy(name, hidden, tmp_path):
    folder = policy_folder(tmp_path / "policy", name, f"agent.hidden={hidden}")
    assert "Largest difference" in succeed("export", folder, "--out", tmp_path / "p.h").out
    from_c = run_header((tmp_path / "p.h").read_text(), "policy", OBSERVATIONS, ["gcc", *STRICT])
    policy = robotrl.load_policy(folder)
    np.testing.assert_allclose(from_c, [policy.act(row) for row in OBSERVATIONS], atol=4e-5)
    assert set(from_c[:, 2]) <= {-1, 0, 1}
    assert from_c[:, 0].std() > 0.01


@pytest.mark.parametrize("flags", [[], ["-ffast-math"]])
def test_an_observation_that_is_not_finite_gives_the_action_nearest_to_zero(flags, tmp_path):
    spec = dataclasses.replace(SPEC, action_low=(-2.0, 0.25, -1.0))
    header = header_text(read_policy(policy_folder(tmp_path, spec=spec)))
    bad = np.array([[np.nan, 0, 0, 0, 0], [0, 0, 0, 0, -np.inf]])
    assert run_header(header, "policy", bad, ["gcc", *flags]).tolist() == [[0, 0.25, 0]] * 2


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_literals_round_trip(value):
    literal = float_literal(value)
    assert re.fullmatch(r"-?\d\.\d+e[-+]\d+f", literal)
    assert np.float32(literal[:-1]) == np.float32(value)


def test_two_policies_link_from_c_and_cpp_files_and_a_hostile_name_stays_a_comment(tmp_path):
    spec = dataclasses.replace(SPEC, name="café */ #error broken /* ??/\n\\")
    for prefix in ("left", "right"):
        folder = policy_folder(tmp_path / prefix, spec=spec)
        succeed("export", folder, "--out", tmp_path / f"{prefix}.h", "--prefix", prefix)
    includes = '#include "left.h"\n#include "right.h"\n#include "left.h"\n'
    body = "{ float o[LEFT_OBS_DIM] = {0}, a[3]; left_act(o, a); right_act(o, a); return a[0] > 9; }\n"
    (tmp_path / "a.c").write_text(f"{includes}int from_c(void) {body}")
    (tmp_path / "b.cpp").write_text(f"{includes}int main() {body}")
    for command in (["gcc", "-std=c99", *STRICT, "-c", "a.c"], ["g++", *STRICT, "b.cpp", "a.o"], ["./a.out"]):
        subprocess.run(command, cwd=tmp_path, check=True)


def test_a_header_that_does_not_match_fails_the_check_and_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(
        exporting, "header_text", lambda *given: header_text(*given).replace("= bias[j]", "= 0")
    )
    result = cli("export", policy_folder(tmp_path), "--out", tmp_path / "p.h")
    assert result.status == 1 and "differs from torch" in result.err
    assert not (tmp_path / "p.h").exists()


def test_without_a_compiler_the_header_is_written_and_called_unchecked(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "unchecked" in succeed("export", policy_folder(tmp_path), "--out", tmp_path / "p.h").err


@pytest.mark.parametrize("prefix", ["", "9lives", "a-b", "_x", "é", "a;b", "x\n"])
def test_a_bad_prefix_is_refused(prefix, tmp_path):
    assert "--prefix" in refusal(
        "export", policy_folder(tmp_path), "--out", tmp_path / "p.h", f"--prefix={prefix}"
    )


def test_export_never_overwrites_what_is_no_header(tmp_path):
    assert "not a header" in refusal("export", policy_folder(tmp_path), "--out", tmp_path / "policy.json")
