"""Writes a program as one self-contained C99 header."""

import numpy as np

from robotrl.core.actions import Discrete
from robotrl.core.specs import Array
from robotrl.export.c_source import array_definition, check_prefix, comment_text, fill, float_literal
from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.lowering import Footprint, Lowered
from robotrl.export.program import Program

SELF_TEST_STEPS = 4
# Of an action's radius. The bits should be the same, but a compiler may carry floats in more precision.
_SELF_TEST_TOLERANCE = 1e-4

_OPENING = """\
#ifndef ${P}_ROBOTRL_H
#define ${P}_ROBOTRL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define ${P}_OBS_DIM $obs$doubles
#define ${P}_ACT_DIM $act
#define ${P}_STATE_DIM $state

/* Define it to be shown the logits of each discrete choice, and then the action before its tanh. */
#ifndef ${P}_TRACE
#define ${P}_TRACE(values, count) (void)0
#endif

#if defined(__GNUC__)
#define ${P}_ALIGNED __attribute__((aligned(4)))
#define ${P}_KERNEL static __attribute__((noinline, unused))
#define ${P}_MEMCPY __builtin_memcpy
#define ${P}_FABS __builtin_fabsf
#else
#define ${P}_ALIGNED
#define ${P}_KERNEL static
#define ${P}_MEMCPY memcpy
#define ${P}_FABS fabsf
#endif

/* A copy of a kernel for one array would hold the address of each weight. */
#if defined(__GNUC__) && !defined(__clang__)
#define ${P}_ONE_COPY __attribute__((noclone))
#else
#define ${P}_ONE_COPY
#endif

#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_SIMD32) && \\
    !defined(__ARM_BIG_ENDIAN) && !defined(${P}_PORTABLE)
#define ${P}_DSP 1
#else
#define ${P}_DSP 0
#endif

/* A fused multiply-add rounds differently, and is slower on a Cortex-M4F. So is a reordered load. */
#if defined(__clang__)
#define ${P}_UNFUSED _Pragma("STDC FP_CONTRACT OFF")
#else
#define ${P}_UNFUSED
#endif
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off", "no-fast-math", "no-tree-loop-distribute-patterns")
#if defined(__arm__)
#pragma GCC optimize("O2", "no-schedule-insns", "no-schedule-insns2", "no-tree-ter")
#endif
#endif

"""

_STATE = """
typedef struct { float values[${P}_STATE_DIM]; } ${p}_state;

static inline void ${p}_reset(${p}_state *state)
{
    int i;
    for (i = 0; i < ${P}_STATE_DIM; i++) state->values[i] = 0.0f;
}

static inline void ${p}_executed(${p}_state *state, const float *action)
{
    float *executed = state->values + ${P}_STATE_DIM - ${P}_ACT_DIM;
    const float *units = ${p}_units;
    int i;
    for (i = 0; i < ${P}_ACT_DIM; i++, units += 4) {
        executed[i] = units[1] > 0.0f ? ${p}_clamp((action[i] - units[0]) / units[1], -1.0f, 1.0f) : 0.0f;
    }
}
"""

_SELF_TEST = """
#ifdef ${P}_SELF_TEST
$arrays
/* Returns 0 if this build gives the actions that the export did, and otherwise how many differ. */
static inline int ${p}_self_test(void)
{
    float action[${P}_ACT_DIM];
    int step, i, wrong = 0;$reset
    for (step = 0; step < $steps; step++) {
        ${p}_act($state${p}_test_obs + step * ${P}_OBS_DIM, action);
        for (i = 0; i < ${P}_ACT_DIM; i++) {
            const float error = action[i] - ${p}_test_actions[step * ${P}_ACT_DIM + i];
            wrong += !(${P}_FABS(error) <= $tolerance * ${p}_units[4 * i + 1]);
        }
    }
    return wrong;
}
#endif
"""

_CLOSING = """
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC pop_options
#endif

#endif
"""


def header_text(program: Program, title: str, test_observations: Array, prefix: str = "policy") -> str:
    check_prefix(prefix)
    lowered = Lowered(program)
    sizes = {"obs": program.obs_size, "act": program.spec.action_size, "state": program.state_size}
    doubles = "" if program.origin is None else f"\n#define {prefix.upper()}_OBS_DOUBLE 1"
    return "".join(
        [
            _top_comment(program, title, prefix, lowered.footprint),
            fill(_OPENING, prefix, **sizes, doubles=doubles),
            *(array_definition(prefix, name, values) for name, values in lowered.constants.items()),
            *(fill(f"\n{kernel.source}", prefix) for kernel in lowered.kernels.values()),
            fill(_STATE * bool(program.state_size) + _act(program, lowered), prefix),
            _self_test(program, test_observations[:SELF_TEST_STEPS], prefix),
            _CLOSING,
        ]
    )


def _obs_type(program: Program) -> str:
    return "float" if program.origin is None else "double"


def _act(program: Program, lowered: Lowered) -> str:
    types = {"floats": "float", "integers": "int16_t"}
    lines = [
        *(f"{types[kind]} {kind}[{length}] ${{P}}_ALIGNED;" for kind, length in lowered.arrays.items()),
        "int i, finite = 1;",
        *lowered.statements,
        *["${p}_executed(state, action);"] * bool(program.state_size),
        "return !finite;",
    ]
    state = "${p}_state *state, " * bool(program.state_size)
    body = "".join(f"    {line}\n" for line in lines)
    parameters = f"({state}const {_obs_type(program)} *obs, float *action)"
    return (
        f"\nstatic inline int ${{p}}_act_checked{parameters}\n{{\n{body}}}\n"
        f"\nstatic inline void ${{p}}_act{parameters}\n{{\n"
        f"    (void)${{p}}_act_checked({'state, ' * bool(state)}obs, action);\n}}\n"
    )


def _self_test(program: Program, observations: Array, prefix: str) -> str:
    state, actions = np.zeros((1, program.state_size), np.float32), []
    for row in observations:
        outputs = interpret(program, Inputs(row[None], state))
        state = outputs.state
        actions.append(outputs.action)
    arrays = {"test_obs": observations, "test_actions": np.concatenate(actions)}
    return fill(
        _SELF_TEST,
        prefix,
        arrays="".join(array_definition(prefix, *item) for item in arrays.items()),
        steps=len(observations),
        reset=f"\n    {prefix}_state state;\n    {prefix}_reset(&state);" * bool(program.state_size),
        state="&state, " * bool(program.state_size),
        tolerance=float_literal(_SELF_TEST_TOLERANCE),
    )


def _top_comment(program: Program, title: str, prefix: str, footprint: Footprint) -> str:
    spec, p = program.spec, prefix
    lines = [title, f"{program.precision}, {program.macs} multiply-accumulates a step.", ""]
    if program.state_size:
        lines += [
            f"{p}_state state;",
            f"{p}_reset(&state);             at the start of each episode",
            f"{p}_act(&state, obs, action);  at each step",
            f"{p}_executed(&state, action);  afterwards, only if another action was taken",
        ]
    else:
        lines.append(f"void {p}_act(const {_obs_type(program)} obs[], float action[])")
    lines += ["", "Observations and actions are in the task's own units."]
    if program.origin is not None:
        lines.append("Observations are doubles, since some lie too far from zero for a float.")
    first = 0
    for entry in spec.vectors("policy"):
        one_hot = "" if entry.one_hot_from is None else f", one-hot from {entry.one_hot_from}"
        lines.append(f"obs[{first}..{first + entry.size - 1}]: {entry.key}{one_hot}")
        first += entry.size
    for index, part in enumerate(spec.action.parts):
        meaning = f"{part.low:g} to {part.high:g}"
        if part == Discrete(part.name):
            meaning = "-1 closes, 0 stays, 1 opens"
        elif isinstance(part, Discrete) and not part.ordered:
            meaning += ", a whole number"
        elif isinstance(part, Discrete):
            meaning += f", in {part.choices} even choices"
        lines.append(f"action[{index}]: {part.name and part.name + ', '}{meaning}")
    kept = ", and leaves the memory as it was" * bool(program.memory_size)
    lines += [
        "",
        f"Call it at {spec.rate_hz / spec.action_repeat:g} Hz."
        if spec.rate_hz
        else "The task states no rate.",
        f"An observation or a result that is not finite gives the safe action{kept}.",
        f"The safe action is {', '.join(f'{value:g}' for value in spec.fallback_action)}.",
        f"{p}_act_checked is {p}_act with a status: 1 if it gave the safe action, and otherwise 0.",
        "",
        "On a Cortex-M4F, built by GCC with optimisation:",
        f"Flash: at most {footprint.flash_bytes} bytes, {footprint.constant_bytes} of them constants, "
        "for each source file that calls it.",
        f"RAM: at most {footprint.ram_bytes} bytes: {footprint.stack_bytes} of stack, "
        f"{footprint.state_bytes} of state, and no heap.",
        "",
        f"Define {p.upper()}_SELF_TEST to get int {p}_self_test(void), which returns 0 on a faithful build.",
    ]
    return "/*\n" + "".join(f" * {comment_text(line)}".rstrip() + "\n" for line in lines) + " */\n"
