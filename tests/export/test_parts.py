"""The arithmetic, the quantiser and the cycle model."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from robotrl.core.actions import ActionSpec, Continuous
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.export import arithmetic, fixed_point
from robotrl.export import program as ops
from robotrl.export.buffers import Buffer, place
from robotrl.export.check import same_bits
from robotrl.export.header import header_text
from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.quantise import SUM_LIMIT, quantise, worst_sums
from robotrl.export.runner import Build, Runner
from robotrl.export.targets import Emulated

SANITISED = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
EXACT = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": torch.nn.functional.silu,
    "mish": torch.nn.functional.mish,
    "symlog": lambda x: x.sign() * x.abs().log1p(),
}


def spec_of(obs, act):
    return TaskSpec("parts", (ObservationSpec("state", (obs,)),), (-1.0,) * act, (1.0,) * act)


def stateless(obs):
    return Inputs(obs.astype(np.float32), np.zeros((len(obs), 0), np.float32))


def one_layer(weight, bias):
    spec = spec_of(*weight.shape[::-1])
    return ops.Program(spec, ops.dense(ops.observation(spec), weight, bias))


def build_of(program, inputs):
    return Build.of(program, header_text(program, "", inputs), "policy", trace=True)


@pytest.mark.parametrize("name", arithmetic.FUNCTIONS)
def test_each_function_is_within_a_few_roundings_of_the_true_one_and_the_same_in_c(name):
    sizes = np.concatenate([np.linspace(0, 50, 2000), np.logspace(-30, 12, 500)])
    inputs = stateless(np.concatenate([sizes, -sizes]).reshape(-1, 50))
    spec = spec_of(50, 50)
    program = ops.Program(spec, ops.activate(ops.observation(spec), name))
    found, exact = interpret(program, inputs), EXACT[name](torch.tensor(inputs.obs).double()).numpy()
    np.testing.assert_allclose(
        found.logits, exact, rtol=5e-7, atol=5e-7 if name not in ("silu", "mish") else 5e-6
    )
    with Runner(build_of(program, inputs)) as host:
        assert same_bits(found, host.run(inputs))


@pytest.mark.parametrize("name", fixed_point.FUNCTIONS)
def test_each_fixed_point_function_is_near_the_true_one_and_the_same_in_c(name):
    sizes = np.concatenate([np.linspace(0, 20, 2000), np.logspace(-6, 2.9, 500)])
    inputs = stateless(np.concatenate([sizes, -sizes]).reshape(-1, 50))
    spec = spec_of(50, 50)
    program = quantise(ops.Program(spec, ops.activate(ops.observation(spec), name)), inputs)
    found, exact = interpret(program, inputs), EXACT[name](torch.tensor(inputs.obs).double()).numpy()
    np.testing.assert_allclose(found.logits, exact, rtol=2e-4, atol=1e-3)
    with Runner(build_of(program, inputs), SANITISED) as host:
        assert same_bits(found, host.run(inputs))


@pytest.mark.parametrize("size", [1e-4, 0.01, 1, 200])
def test_a_fixed_point_norm_holds_at_any_size(size):
    spec, rng = spec_of(37, 37), np.random.default_rng(0)
    program = ops.Program(spec, ops.layer_norm(ops.observation(spec), 1e-5))
    inputs = stateless(size * rng.normal(0.5, 1, (40, 37)))
    integers = quantise(program, inputs)
    np.testing.assert_allclose(
        interpret(integers, inputs).logits, interpret(program, inputs).logits, atol=0.012
    )
    with Runner(build_of(integers, inputs), SANITISED) as host:
        assert same_bits(interpret(integers, inputs), host.run(inputs))


@given(
    st.floats(-1e30, 1e30).filter(lambda x: not 0 < abs(x) < 1e-20),
    st.floats(0, 1e30),
    st.integers(-(2**30), 2**30),
)
def test_an_integer_action_never_leaves_its_bounds(low, width, logit):
    action = ActionSpec((Continuous("", low, low + width),))
    (found,) = fixed_point.squash(np.array([logit]), fixed_point.action_table(action))
    assert action.bounds[0][0] <= found <= action.bounds[1][0]


def test_no_input_can_overflow_a_sum():
    """Full-scale weights on 1,500 saturated inputs would sum to three times what an int32 holds."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (4, 1500))
    weight, bias = signs * [[0.5], [0.5], [1e-12], [0]], np.array([0, 2500, 1, 0])
    program = quantise(one_layer(weight, bias), stateless(rng.normal(size=(50, 1500))))
    layer = program.action
    assert 0.8 * SUM_LIMIT < worst_sums(layer.weight, layer.bias).max() <= SUM_LIMIT
    worst = stateless(np.concatenate([signs, -signs]) * 1e6)
    expected = interpret(program, worst)
    assert (expected.logits[[0, 1], [0, 1]] > 1e4).all() and (expected.logits[[4, 5], [0, 1]] < -5e3).all()
    assert expected.logits[0, 2:] == pytest.approx([1, 0], abs=1e-4)
    for runner, flags in ((Runner, SANITISED), (Emulated, [])):
        with runner(build_of(program, worst), flags) as header:
            assert same_bits(expected, header.run(worst))


def test_each_channel_has_its_own_scale():
    rng = np.random.default_rng(0)
    sizes = np.logspace(-4, 2, 7)
    program = one_layer(rng.normal(size=(7, 9)) * sizes[:, None], sizes)
    inputs = stateless(rng.normal(size=(300, 9)))
    error = interpret(quantise(program, inputs), inputs).logits - interpret(program, inputs).logits
    assert (np.abs(error).max(axis=0) < 0.1 * sizes + 1 / fixed_point.ONE).all()


def test_calibration_beats_rounding_to_nearest_on_new_inputs_that_correlate():
    rng = np.random.default_rng(0)
    weight, obs = rng.normal(size=(8, 64)), 1 + rng.normal(size=(1000, 12)) @ rng.normal(size=(12, 64))
    program, held_out = one_layer(weight, np.zeros(8)), stateless(obs[500:])
    steps = np.abs(weight).max(axis=1, keepdims=True) / 127
    nearest = held_out.obs @ (np.round(weight / steps) * steps - weight).T
    calibrated = interpret(quantise(program, stateless(obs[:500])), held_out).logits - held_out.obs @ weight.T
    assert np.square(calibrated).mean() < 0.3 * np.square(nearest).mean()


def test_a_memory_that_moves_up_is_not_overwritten_as_it_is_copied():
    spec, memory = spec_of(2, 1), ops.memory(6)
    program = ops.Program(spec, memory[5:], ops.concat(ops.observation(spec), memory[:4]))
    inputs = Inputs(np.float32([[1, 2]]), np.float32([[3, 4, 5, 6, 7, 0, 0]]))
    with Runner(build_of(program, inputs)) as host:
        assert host.run(inputs).state.tolist() == [[1, 2, 3, 4, 5, 6, 0]]


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9), st.integers(0, 4)), min_size=1, max_size=12))
def test_buffers_that_are_needed_together_never_overlap(shapes):
    buffers = [Buffer("floats", size, first, first + span) for size, first, span in shapes]
    length = place(buffers)["floats"]
    for time in range(14):
        cells = [b.offset + cell for b in buffers if b.first <= time <= b.last for cell in range(b.size)]
        assert len(set(cells)) == len(cells) and set(cells) <= set(range(length))


@pytest.mark.parametrize(
    ("code", "instructions", "cycles"),
    [
        ("", 0, 0),
        ("vldr s0, [r0]; vldr s1, [r0]; ldr r3, [r0]", 3, 2 + 1 + 1),
        ("vldmia r0, {s0-s7}; push {r4, r5}; pop {r4, r5}; ldrd r2, r3, [r0]", 4, 9 + 3 + 3 + 3),
        ("vfma.f32 s0, s1, s2; vdiv.f32 s0, s1, s2", 2, 3 + 14),
        ("vmul.f32 s0, s1, s2; vadd.f32 s3, s3, s0", 2, 1 + 2),
        ("vmul.f32 s0, s1, s2; vadd.f32 s0, s3, s4", 2, 1 + 1),
        ("movs r3, #10; 1: subs r3, #1; bne 1b", 21, 1 + 10 + 9 * 3 + 1),
        ("cmp r0, r0; it ne; movne r3, #1", 3, 3),
    ],
)
def test_the_cycle_model_follows_its_table(code, instructions, cycles):
    header = f"""
        static __attribute__((naked)) void policy_act(const float *obs, float *action) {{
            __asm__("{code}; bx lr");
        }}"""
    inputs = stateless(np.zeros((1, 8)))
    with Emulated(Build(header, "policy", 8, 1)) as target:
        target.run(inputs)
        cost = target.measure(inputs)
    # The jump into it and the return are taken branches.
    assert (cost.instructions, cost.modelled_cycles) == (instructions + 2, cycles + 6)
