"""Torch, Python, the host and the Cortex-M4 compute the same step."""

import dataclasses
import re

import numpy as np
import pytest

from robotrl.core import registry
from robotrl.core.actions import ActionSpec, Continuous, Discrete
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.export.check import compare, same_bits
from robotrl.export.exportable import describe_policy
from robotrl.export.header import header_text
from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.onnx_model import onnx_bytes, run_onnx
from robotrl.export.quantise import quantise
from robotrl.export.runner import Build, Runner
from robotrl.export.samples import random_inputs
from robotrl.export.targets import Emulated
from robotrl.policies.loaded import LoadedPolicy
from support.agents import CHOICES, SPEC
from support.exports import STRICT, built, lively_policy, untraced

AGENTS = [
    # Those that are left out are refused, or tested below.
    *((name,) for name in registry.names("agent") if name not in ("cqn", "dqn", "flow", "sindy")),
    ("flow", "agent.method=fql"),
    ("td3", "agent.averages=[3,20]", "agent.action_history=2", "agent.integral={of:goal,steps:3}"),
    ("td3", "agent.action_history=1"),
    ("td3", "agent.action_history=5"),
    ("tdmpc2", "agent.activation=mish", "agent.latent=24"),
    ("dreamer", "agent.core=gated_linear", "agent.memory=24", "agent.variables=3", "agent.classes=5"),
]


def random_shape(seed):
    rng = np.random.default_rng(seed)
    obs, act = (int(size) for size in rng.integers(1, 24, 2))
    low = rng.normal(size=act)
    spec = TaskSpec(
        "shape", (ObservationSpec("state", (obs,)),), tuple(low.tolist()), tuple((low + 2.5).tolist())
    )
    hidden = rng.integers(3, 70, rng.integers(1, 4)).tolist()
    return lively_policy("rlpd", f"agent.hidden={hidden}", f"agent.layer_norm={seed % 2 == 1}", spec=spec)


def check_everywhere(policy, precision):
    exportable, program, inputs, build = built(policy, precision)
    expected = interpret(program, inputs)
    assert expected.logits[:, -1].std() > 0.01
    for runner in (Runner, Emulated):
        with runner(build, STRICT) as built_header:
            found = built_header.run(inputs)
        assert found.logits is not None and same_bits(expected, found)
        difference = compare(exportable, inputs, found)
        assert difference.worst <= 1e-5 if precision == "float32" else 0 < difference.rms_share < 0.05


@pytest.mark.parametrize("name", ["rlpd", "dreamer"])
def test_unordered_choices_agree_everywhere_and_are_whole_numbers(name):
    policy = lively_policy(name, spec=CHOICES)
    check_everywhere(policy, "float32")
    exportable, program, inputs, _ = built(policy)
    found = run_onnx(onnx_bytes(program, "choices"), program, inputs)
    assert compare(exportable, inputs, found).worst <= 1e-5
    for actions in (found.action, interpret(quantise(program, inputs), inputs).action):
        assert {2.0} < {2.0, *actions[:, 2]} <= set(range(2, 9))


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("words", AGENTS, ids=" ".join)
def test_every_agent_agrees_everywhere(words, precision):
    check_everywhere(lively_policy(*words), precision)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_agree_everywhere(seed, precision):
    check_everywhere(random_shape(seed), precision)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_layers_of_one_unit_agree_everywhere(precision):
    spec = TaskSpec("one", (ObservationSpec("state", (1,)),), (-1.0,), (1.0,))
    policy = lively_policy("rlpd", "agent.hidden=[1,17]", "agent.layer_norm=false", spec=spec)
    policy.network.hidden[0].bias.data.fill_(0.5)
    check_everywhere(policy, precision)


@pytest.mark.parametrize(
    ("runner", "flags"),
    [
        (Runner, ["-std=gnu11", "-O3", "-march=native"]),
        (Runner, ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]),
        (Emulated, ["-DPOLICY_PORTABLE"]),
        (Emulated, ["-O0"]),
        (Emulated, ["-Os", "-ffast-math", "-ffreestanding", "-fno-omit-frame-pointer"]),
    ],
)
def test_no_compiler_option_and_no_wild_observation_changes_a_bit(runner, flags):
    _, program, inputs, build = built(lively_policy("td3", "agent.action_history=2"), "int8")
    wild = Inputs(inputs.obs * np.logspace(-40, 37, len(inputs), dtype=np.float32)[:, None], inputs.state)
    with runner(build, flags) as header:
        assert all(same_bits(interpret(program, given), header.run(given)) for given in (inputs, wild))


@pytest.mark.parametrize("target", ["cortex-m0plus", "riscv32"])
@pytest.mark.parametrize("words", [("rlpd",), ("flow", "agent.method=fql"), *AGENTS[-3:]], ids=" ".join)
def test_chips_without_floating_point_give_the_same_int8_bits_in_integers_alone(words, target):
    _, program, inputs, build = built(lively_policy(*words), "int8")
    inputs.obs[3, 1] = np.nan
    with Emulated(build, STRICT, target) as chip:
        assert same_bits(interpret(program, inputs[:20]), chip.run(inputs[:20]))
        cost = chip.measure(inputs[:20])
    assert not cost.soft_float and 2 * program.macs < cost.instructions < 40 * program.macs + 20_000


@pytest.mark.parametrize("target", ["cortex-m0plus", "riscv32"])
def test_those_chips_give_the_same_float32_bits_in_software(target):
    _, program, inputs, build = built(lively_policy("rlpd"))
    with Emulated(build, STRICT, target) as chip:
        assert same_bits(interpret(program, inputs[:20]), chip.run(inputs[:20]))
        assert chip.measure(inputs[:20]).soft_float


def test_the_cortex_m4_uses_its_dsp_instructions_unless_told_not_to():
    _, _, inputs, build = built(lively_policy("td3"), "int8", trace=False)
    counts = []
    for flags in ([], ["-DPOLICY_PORTABLE"]):
        with Emulated(build, flags) as target:
            target.run(inputs[:1])
            counts.append(target.measure(inputs[:1]).instructions)
    assert counts[0] < 0.7 * counts[1]


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize(
    "words",
    [
        ("rlpd",),
        ("td3", "agent.hidden=[13,30,4,14,11]"),
        ("tdmpc2", "agent.activation=mish"),
        *AGENTS[-3::2],
        ("dreamer",),
    ],
    ids=" ".join,
)
def test_the_stated_ram_and_flash_cover_what_is_measured(words, precision):
    _, program, inputs, build = built(lively_policy(*words), precision)
    with Emulated(untraced(build), ["-Os"] if precision == "int8" else []) as target:
        target.run(inputs[:5])
        cost = target.measure(inputs[:5])
    flash, ram = (int(re.search(rf"{what}: at most (\d+)", build.header)[1]) for what in ("Flash", "RAM"))
    assert cost.static_ram_bytes == 0
    assert ram - 256 <= cost.stack_bytes + 4 * program.state_size <= ram
    assert 0.5 * flash <= cost.flash_bytes <= flash


@pytest.mark.parametrize("words", AGENTS, ids=" ".join)
def test_onnx_agrees_with_torch_and_is_safe(words):
    exportable = describe_policy(lively_policy(*words))
    model, inputs = onnx_bytes(exportable.program, "test"), random_inputs(exportable, 100)
    assert compare(exportable, inputs, run_onnx(model, exportable.program, inputs)).worst <= 1e-5
    broken = Inputs(inputs.obs + np.float32([0, np.nan, 0, 0, 0]), inputs.state)
    assert same_bits(interpret(exportable.program, broken), run_onnx(model, exportable.program, broken))


@pytest.mark.parametrize("words", AGENTS, ids=" ".join)
def test_over_an_episode_a_program_acts_as_the_policy_does(words):
    """A new TD-MPC2 policy does not plan yet, so it acts by its prior."""
    policy = lively_policy(*words)
    program, loaded = describe_policy(policy).program, LoadedPolicy(policy)
    state = np.zeros((1, program.state_size), np.float32)
    for obs in np.random.default_rng(0).normal(3, 4, (12, 5)).astype(np.float32):
        outputs = interpret(program, Inputs(obs[None], state))
        state = outputs.state
        np.testing.assert_allclose(outputs.action[0], loaded.act(obs), atol=1e-4)


@pytest.mark.parametrize("name", ["rlpd", "dreamer"])
def test_discrete_parts_with_any_number_of_choices_agree_everywhere(name):
    parts = (Discrete("valve", 2, 0, 1), Discrete("gear", 4, 1, 4), Discrete("notch", 7, -3, 3), Continuous())
    spec = TaskSpec.of("choices", [ObservationSpec("state", (5,))], ActionSpec(parts))
    policy = lively_policy(name, spec=spec)
    check_everywhere(policy, "float32")
    exportable, program, inputs, build = built(policy)
    found = run_onnx(onnx_bytes(program, "test"), program, inputs)
    assert compare(exportable, inputs, found).worst <= 1e-5
    valve, gear, notch = (set(column) for column in found.action[:, :3].astype(float).round(5).T)
    assert valve == {0, 1} and gear <= {1, 2, 3, 4} and notch <= set(range(-3, 4)) and len(notch) > 2
    assert "action[1]: gear, 1 to 4, in 4 even choices" in build.header


@pytest.mark.parametrize("field", ["action", "state", "logits"])
def test_the_comparison_notices_an_error_in_any_output(field):
    exportable, program, inputs, _ = built(lively_policy("dreamer"))
    outputs = interpret(program, inputs)
    for error in (0.01, np.nan):
        wrong = getattr(outputs, field).copy()
        wrong[:, 0] += error
        found = dataclasses.replace(outputs, **{field: wrong})
        assert not compare(exportable, inputs, found).worst <= 1e-4 and not same_bits(outputs, found)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize(("runner", "flags"), [(Runner, ["-ffast-math"]), (Emulated, [])])
def test_an_observation_that_is_not_finite_gives_the_action_nearest_to_zero(runner, flags, precision):
    spec = dataclasses.replace(SPEC, action_low=(-2.0, 0.25, -1.0))
    _, program, inputs, build = built(lively_policy(*AGENTS[-1], spec=spec), precision)
    bad = Inputs(np.array([[np.nan, 0, 0, 0, 0], [0, 0, 0, 0, -np.inf]]), inputs.state[-2:])
    with runner(build, flags) as header:
        outputs = header.run(bad)
    assert outputs.action.tolist() == [[0, 0.25, 0]] * 2
    assert outputs.state.tolist() == [[*row[: program.memory_size], 0, -1, 0] for row in bad.state]


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("name", ["rlpd", "tdmpc2", "dreamer"])
@pytest.mark.parametrize("offset", [0, 1e9], ids=["near_zero", "far_from_zero"])
def test_exports_agree_on_spikes_constant_inputs_tiny_scales_and_offsets(name, precision, offset):
    spec = TaskSpec("odd", (ObservationSpec("state", (3,), "float64"),), (-1.0,), (1.0,))
    seen = np.random.default_rng(0).normal([offset, 0, 45], [1, 1e-5, 0], (100, 3))
    seen[0, 1] = 65535
    policy = lively_policy(name, spec=spec, seen=seen)
    exportable, program, usual, build = built(policy, precision)
    seen[1:, 2] += 0.088
    inputs = Inputs(seen.astype(program.obs_dtype), np.zeros_like(usual.state))
    if precision == "int8":  # calibrated with the spike among its observations
        program = quantise(exportable.program, inputs)
        build = Build.of(program, header_text(program, "test", inputs), "policy", trace=True)
    expected = interpret(program, inputs)
    assert expected.logits[:, -1].std() > 0.01
    difference = compare(exportable, inputs, expected)
    assert difference.worst <= 1e-5 if precision == "float32" else difference.rms_share < 0.05
    if precision == "float32":
        found = run_onnx(onnx_bytes(program, "test"), program, inputs)
        assert compare(exportable, inputs, found).worst <= 1e-5
    for runner in (Runner, Emulated) if name == "rlpd" else (Runner,):
        with runner(build, STRICT) as built_header:
            assert same_bits(expected, built_header.run(inputs))
