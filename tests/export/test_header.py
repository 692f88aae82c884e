"""The header as a C programmer meets it."""

import dataclasses
import json
import re
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import robotrl
from robotrl.export.c_source import float_literal
from robotrl.export.header_policy import read_header
from robotrl.export.interpreter import Inputs
from robotrl.export.runner import Runner
from robotrl.export.targets import TARGETS
from robotrl_sim.quadrotor.task import Quadrotor, QuadrotorSettings
from support.agents import SPEC
from support.commands import succeed
from support.exports import STRICT, built, lively_policy, policy_folder

OBSERVATIONS = np.random.default_rng(0).normal(3, 4, (300, 5)).astype(np.float32)
RECURRENT = ("dreamer", "agent.memory=16", "agent.variables=2", "agent.classes=4")


def call(folder, *command):
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_c(folder, header, body):
    """What a program with this `main` prints."""
    (folder / "policy.h").write_text(header)
    includes = '#define POLICY_SELF_TEST\n#include "policy.h"\n#include <stdio.h>\n'
    (folder / "main.c").write_text(f"{includes}int main(void) {{ {body} return 0; }}\n")
    call(folder, "gcc", "-std=c99", *STRICT, "main.c", "-lm")
    return call(folder, "./a.out")


@pytest.mark.parametrize(
    ("name", "hidden"), [("rlpd", "[256,256]"), ("rlpd", "[2]"), ("sac", "[33,7,19]"), ("bc", "[32,32]")]
)
def test_the_compiled_header_acts_like_the_loaded_policy(name, hidden, tmp_path):
    folder = policy_folder(tmp_path / "policy", name, f"agent.hidden={hidden}")
    assert "Largest difference" in succeed("export", folder, "--out", tmp_path / "p.h").out
    with Runner(read_header(tmp_path / "p.h"), STRICT) as host:
        from_c = host.run(Inputs(OBSERVATIONS, OBSERVATIONS[:, :0])).action
    policy = robotrl.load_policy(folder)
    np.testing.assert_allclose(from_c, [policy.act(row) for row in OBSERVATIONS], atol=4e-5)
    assert set(from_c[:, 2]) <= {-1, 0, 1}
    assert from_c[:, 0].std() > 0.01


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_literals_round_trip(value):
    literal = float_literal(value)
    assert re.fullmatch(r"-?\d\.\d+e[-+]\d+f", literal)
    assert np.float32(literal[:-1]) == np.float32(value)


def test_three_policies_link_from_c_and_cpp_files_and_a_hostile_name_stays_a_comment(tmp_path):
    spec = dataclasses.replace(SPEC, name="café */ #error broken /* ??/\n$p %s {x} \\")
    for prefix, words, precision in (
        ("left", (), "float32"),
        ("right", (), "int8"),
        ("M", RECURRENT, "int8"),
    ):
        folder = policy_folder(tmp_path / prefix, *words, spec=spec)
        succeed(
            "export", folder, "--out", tmp_path / f"{prefix}.h", "--prefix", prefix, "--precision", precision
        )
    includes = "".join(f'#include "{name}.h"\n' for name in ("left", "right", "M", "left"))
    body = """{
        void (*const released)(const float *, float *) = left_act;
        float o[LEFT_OBS_DIM] = {0}, a[RIGHT_ACT_DIM];
        M_state state;
        released(o, a), right_act(o, a), M_reset(&state), M_act(&state, o, a);
        return a[0] > 9;
    }\n"""
    (tmp_path / "a.c").write_text(f"{includes}int from_c(void) {body}")
    (tmp_path / "b.cpp").write_text(f"#define M_SELF_TEST\n{includes}int main() {body}")
    (tmp_path / "unused.c").write_text(includes)
    call(tmp_path, "gcc", "-std=c99", *STRICT, "-c", "a.c", "unused.c")
    call(tmp_path, "g++", *STRICT, "b.cpp", "a.o", "unused.o")
    call(tmp_path, "./a.out")
    call(tmp_path, "arm-none-eabi-g++", *TARGETS["cortex-m4"].flags, "-Os", *STRICT, "-c", "b.cpp")
    call(tmp_path, "arm-none-eabi-gcc", "-mcpu=cortex-m0plus", "-Os", *STRICT, "-c", "a.c")


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_every_name_is_prefixed_and_every_weight_is_const_and_aligned(precision, tmp_path):
    header = built(lively_policy(*RECURRENT), precision)[-1].header
    assert all(name.startswith("POLICY_") for name in re.findall(r"#\s*define (\w+)", header))
    assert set(re.findall(r"#include (\S+)", header)) == {"<math.h>", "<stdint.h>", "<string.h>"}
    (tmp_path / "policy.c").write_text(header)
    call(
        tmp_path,
        "arm-none-eabi-gcc",
        *TARGETS["cortex-m4"].flags,
        "-O1",
        "-fkeep-inline-functions",
        "-c",
        "policy.c",
    )
    defined = [
        line.split() for line in call(tmp_path, "arm-none-eabi-nm", "--defined-only", "policy.o").splitlines()
    ]
    assert {kind for _, kind, _ in defined} == {"t", "r"}
    assert all(name.startswith("policy_") for *_, name in defined)
    assert all(int(address, 16) % 4 == 0 for address, kind, _ in defined if kind == "r")
    assert call(tmp_path, "arm-none-eabi-nm", "--undefined-only", "policy.o") == ""


def test_the_top_comment_states_inputs_units_and_rate():
    spec = dataclasses.replace(SPEC, rate_hz=50.0, action_repeat=2, action_names=("x", "y", "hand"))
    comment = built(lively_policy(spec=spec))[-1].header.partition("*/")[0]
    for line in (
        "obs[0..2]: joints",
        "obs[3..4]: goal",
        "action[1]: y, 0 to 0.5",
        "hand, -1 closes",
        "at 25 Hz",
    ):
        assert line in comment


@pytest.mark.parametrize(("words", "precision"), [((), "float32"), (RECURRENT, "int8")])
def test_the_self_test_passes_and_notices_a_damaged_weight(words, precision, tmp_path):
    header = built(lively_policy(*words), precision)[-1].header
    start = header.index("{", header.rindex("_weights", 0, header.index("policy_safe_action")))
    first_line = header[start + 2 : header.index("\n", start + 2)]
    damaged = header.replace(first_line, "9, " * first_line.count(","))
    body = 'printf("%d", policy_self_test());'
    assert run_c(tmp_path, header, body) == "0"
    assert int(run_c(tmp_path, damaged, body)) > 0


def test_a_state_is_reset_and_told_of_a_takeover(tmp_path):
    policy = lively_policy("td3", "agent.action_history=2")
    body = """
        const float obs[] = {1, 2, 3, 4, 5}, taken[] = {1, 0.125f, -1};
        float action[3];
        policy_state state;
        policy_reset(&state), policy_act(&state, obs, action), policy_act(&state, obs, action);
        policy_reset(&state), policy_act(&state, obs, action), policy_executed(&state, taken);
        policy_act(&state, obs, action);
        printf("%.9g", (double)action[0]);"""
    expected = policy(torch.tensor([[1, 2, 3, 4, 5, 0, 0, 0, 0.5, -0.5, -1]]))[0][0, 0].tanh().item() * 2
    assert float(run_c(tmp_path, built(policy)[-1].header, body)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("stored", [True, False], ids=["stored", "not stored"])
def test_a_nan_turns_the_quadrotors_rotors_off_and_the_caller_is_told(stored, precision, tmp_path):
    spec = Quadrotor(QuadrotorSettings()).spec
    folder = policy_folder(tmp_path, "td3", "agent.action_history=2", spec=spec)
    if not stored:
        description = json.loads((folder / "policy.json").read_text())
        del description["spec"]["safe_action"]
        (folder / "policy.json").write_text(json.dumps(description))
    succeed("export", folder, "--out", tmp_path / "p.h", "--precision", precision)
    body = """
        float obs[POLICY_OBS_DIM] = {0}, action[POLICY_ACT_DIM];
        policy_state state;
        policy_reset(&state);
        printf("%d ", policy_act_checked(&state, obs, action));
        obs[7] = NAN;
        policy_act(&state, obs, action);
        for (int i = 0; i < 4; i++) printf("%g ", (double)action[i]);
        printf("%d", policy_act_checked(&state, obs, action));"""
    assert run_c(tmp_path, (tmp_path / "p.h").read_text(), body) == "0 -1 -1 -1 -1 1"


def test_a_result_that_is_not_finite_gives_the_safe_action_too(tmp_path):
    policy = lively_policy("td3", spec=dataclasses.replace(SPEC, safe_action=(1.5, 0.25, 1.0)))
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter.abs_().mul_(1e30)
    header = built(policy)[-1].header
    body = """
        float obs[] = {9, 9, 9, 9, 9}, action[3];
        const int status = policy_act_checked(obs, action);
        printf("%d %g %g %g", status, (double)action[0], (double)action[1], (double)action[2]);"""
    assert run_c(tmp_path, header, body) == "1 1.5 0.25 1"
