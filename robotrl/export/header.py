"""Writes a program as one self-contained C99 header."""

import numpy as np

from robotrl.core.actions import Discrete
from robotrl.core.specs import TaskSpec
from robotrl.export.buffers import C_TYPES
from robotrl.export.c_kernel import BITS
from robotrl.export.c_source import array_definition, check_prefix, comment_text, fill
from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.lowering import Footprint, Lowered, lower
from robotrl.export.program import Program

SELF_TEST_STEPS = 4
# Of an action's radius. The bits should be the same, but a compiler may carry floats in more precision.
_SELF_TEST_TOLERANCE = 1e-4

_OPENING = """\
#ifndef ${P}_ROBOTRL_H
#define ${P}_ROBOTRL_H

#include <stdint.h>
#if __STDC_HOSTED__ || !defined(__GNUC__)
#include <math.h>
#include <string.h>
#endif

#define ${P}_OBS_DIM $obs
#define ${P}_ACT_DIM $act
#define ${P}_STATE_DIM $state
$more
/* Define it to be shown the logits of each discrete choice, and then the action before its tanh. */
#ifdef ${P}_TRACE
#define ${P}_TRACED 1
#else
#define ${P}_TRACED 0
#define ${P}_TRACE(values, count) (void)0
#endif

#if defined(__GNUC__)
#define ${P}_ALIGNED __attribute__((aligned(4)))
#define ${P}_KERNEL static __attribute__((noinline, unused))
#define ${P}_MEMCPY __builtin_memcpy
#define ${P}_FABS __builtin_fabsf
#define ${P}_SQRT __builtin_sqrtf
#define ${P}_WORDS(pointer) __builtin_assume_aligned(pointer, 4)
#define ${P}_UNUSED __attribute__((unused))
#define ${P}_NAKED static __attribute__((naked, noinline, unused))
#else
#define ${P}_ALIGNED
#define ${P}_KERNEL static
#define ${P}_MEMCPY memcpy
#define ${P}_FABS fabsf
#define ${P}_SQRT sqrtf
#define ${P}_WORDS(pointer) (pointer)
#endif

#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_SIMD32) && \\
    !defined(__ARM_BIG_ENDIAN) && !defined(${P}_PORTABLE)
#define ${P}_DSP 1
#else
#define ${P}_DSP 0
#endif

#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FP) && (__ARM_FP & 4) && !defined(${P}_PORTABLE)
#define ${P}_VFP 1
#else
#define ${P}_VFP 0
#endif

#if defined(__GNUC__) && __GNUC__ >= 8
#define ${P}_UNROLLED _Pragma("GCC unroll 4")
#else
#define ${P}_UNROLLED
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
    $executed
}
"""

_SUCCESS = """
/* Give it each step's probability. `streak` is yours, and 0 at the start of an episode. */
static inline int ${p}_is_success(int *streak, const float *probability)
{
    /* Floats from zero up are in the order of their bits. */
    *streak = ${p}_bits(probability) < $bits ? 0 : *streak + (*streak < $run);
    return *streak == $run;
}
"""

_SELF_TEST = """
#ifdef ${P}_SELF_TEST
$arrays
/* Returns 0 if this build gives the actions that the export did, and otherwise how many differ. */
static inline int ${p}_self_test(void)
{
    float action[${P}_ACT_DIM];
    int step, i, wrong = 0;$prelude
    for (step = 0; step < $steps; step++) {
        ${p}_act($arguments, action);
        for (i = 0; i < ${P}_ACT_DIM; i++) {
            const float *const expected = &${p}_test_actions[step * ${P}_ACT_DIM + i];
            wrong += $differs;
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


def header_text(program: Program, title: str, tested: Inputs, prefix: str = "policy") -> str:
    """The self-test runs the first observations of `tested`."""
    check_prefix(prefix)
    lowered = lower(program)
    if program.success_rule or program.precision == "int8":
        lowered.code.use(BITS)
    sizes = {"obs": program.obs_size, "act": program.spec.action_size, "state": program.state_size}
    more = "".join(f"#define {prefix.upper()}_{name} {value}\n" for name, value in _defines(program).items())
    state = _STATE.replace("$executed", lowered.executed) * bool(program.state_size)
    return "".join(
        [
            _top_comment(program, title, prefix, lowered.footprint),
            fill(_OPENING, prefix, **sizes, more=more),
            *(array_definition(prefix, name, values) for name, values in lowered.code.constants.items()),
            *(fill(f"\n{kernel.source}", prefix) for kernel in lowered.code.kernels.values()),
            fill(state + _act(program, lowered), prefix),
            _success(program, prefix),
            _self_test(program, tested[:SELF_TEST_STEPS], prefix),
            _CLOSING,
        ]
    )


def _defines(program: Program) -> dict[str, object]:
    defines: dict[str, object] = {} if program.origin is None else {"OBS_DOUBLE": 1}
    if program.spec.cameras:
        defines |= {"CAMERAS": len(program.spec.cameras), "FRAMES": program.frames}
        defines |= {f"PICTURE{index}_BYTES": size for index, size in enumerate(program.picture_bytes)}
    return defines


def _parameters(program: Program) -> dict[str, str]:
    """Their types, by name."""
    return {
        **({"state": "${p}_state *"} if program.state_size else {}),
        "obs": "const float *" if program.origin is None else "const double *",
        **({"pictures": "const uint8_t *const *"} if program.spec.cameras else {}),
        "action": "float *",
    }


def _act(program: Program, lowered: Lowered) -> str:
    lines = [
        *(
            f"{C_TYPES[kind]} {kind}[{size}]{' ${P}_ALIGNED' * (kind == 'integers')};"
            for kind, size in lowered.arrays.items()
        ),
        "int i, finite = 1;",
        "(void)i, (void)obs;",
        *lowered.code.lines,
        *["${p}_executed(state, action);"] * bool(program.state_size),
        "return !finite;",
    ]
    body, names = "".join(f"    {line}\n" for line in lines), _parameters(program)
    parameters = ", ".join(kind + name for name, kind in names.items())
    return (
        f"\nstatic inline int ${{p}}_act_checked({parameters})\n{{\n{body}}}\n"
        f"\nstatic inline void ${{p}}_act({parameters})\n{{\n"
        f"    (void)${{p}}_act_checked({', '.join(names)});\n}}\n"
    )


def _success(program: Program, prefix: str) -> str:
    if not program.success_rule:
        return ""
    run, threshold = program.success_rule
    return fill(_SUCCESS, prefix, run=run, bits=f"{int(np.float32(threshold).view(np.int32)):#x}L")


def _self_test(program: Program, tested: Inputs, prefix: str) -> str:
    """Every step has the first one's pictures, which take much flash."""
    state, actions, pictures = np.zeros((1, program.state_size), np.float32), [], tested[:1].pictures
    for row in tested.obs:
        outputs = interpret(program, Inputs(row[None], state, pictures))
        state = outputs.state
        actions.append(outputs.action)
    stored = {f"test_picture{index}": stacks for index, stacks in enumerate(pictures)}
    arrays = {"test_obs": tested.obs, "test_actions": np.concatenate(actions), **stored}
    differs = f"{prefix}_bits(&action[i]) != {prefix}_bits(expected)"
    if program.precision == "float32":
        arrays["test_tolerance"] = _SELF_TEST_TOLERANCE * program.spec.action.centre_and_radius[1]
        differs = f"!({prefix.upper()}_FABS(action[i] - *expected) <= {prefix}_test_tolerance[i])"
    listed = ", ".join(f"{prefix}_{name}" for name in stored)
    prelude = [f"const uint8_t *const pictures[] = {{{listed}}};"] * bool(stored)
    prelude += [f"{prefix}_state state;", f"{prefix}_reset(&state);"] * bool(program.state_size)
    obs = f"{prefix}_test_obs + step * {prefix.upper()}_OBS_DIM" if program.obs_size else "0"
    return fill(
        _SELF_TEST,
        prefix,
        arrays="".join(array_definition(prefix, name, x) for name, x in arrays.items() if x.size),
        steps=len(tested),
        prelude="".join(f"\n    {line}" for line in prelude),
        arguments="&state, " * bool(program.state_size) + obs + ", pictures" * bool(stored),
        differs=differs,
    )


def _top_comment(program: Program, title: str, prefix: str, footprint: Footprint) -> str:
    spec, p = program.spec, prefix
    lines = [title, f"{program.precision}, {program.macs} multiply-accumulates a step.", ""]
    if program.state_size:
        lines += [
            f"{p}_state state;",
            f"{p}_reset(&state);  at the start of each episode",
            f"{p}_act(&{', '.join(_parameters(program))});  at each step",
            f"{p}_executed(&state, action);  afterwards, only if another action was taken",
        ]
    else:
        obs, pictures = "float" if program.origin is None else "double", "pictures[], "
        lines.append(f"void {p}_act(const {obs} obs[], {pictures * bool(spec.cameras)}float action[])")
    if program.success_rule:
        run, threshold = program.success_rule
        lines.append(f"{p}_is_success(&streak, action) is 1 after {run} in a row of {threshold:g} or more.")
    lines += ["", *interface_lines(spec, program.frames)]
    if program.origin is not None:
        lines.append("Observations are doubles, since some lie too far from zero for a float.")
    pictured = f"{footprint.picture_bytes} of pictures, " * bool(spec.cameras)
    kept = ", and leaves the memory as it was" * bool(program.memory_size)
    lines += [
        f"An observation or a result that is not finite gives the safe action{kept}.",
        f"{p}_act_checked is {p}_act with a status: 1 if it gave the safe action, and otherwise 0.",
        "",
        "On a Cortex-M4F, built by GCC with optimisation:",
        f"Flash: at most {footprint.flash_bytes} bytes, {footprint.constant_bytes} of them constants, "
        "for each source file that calls it.",
        f"RAM: at most {footprint.ram_bytes} bytes: {footprint.stack_bytes} of stack, "
        f"{footprint.state_bytes} of state, {pictured}and no heap.",
        "",
        f"Define {p.upper()}_SELF_TEST to get int {p}_self_test(void), which returns 0 on a faithful build.",
    ]
    return "/*\n" + "".join(f" * {comment_text(line)}".rstrip() + "\n" for line in lines) + " */\n"


def interface_lines(spec: TaskSpec, frames: int = 1) -> list[str]:
    """For a header's top comment."""
    lines = ["Observations and actions are in the task's own units."]
    first = 0
    for entry in spec.vectors("policy"):
        one_hot = "" if entry.one_hot_from is None else f", one-hot from {entry.one_hot_from}"
        lines.append(f"obs[{first}..{first + entry.size - 1}]: {entry.key}{one_hot}")
        first += entry.size
    for index, camera in enumerate(spec.cameras):
        height, width, colours = camera.shape
        stack = f"its last {frames} frames, oldest first, each " * (frames > 1)
        lines.append(
            f"pictures[{index}] points to {camera.key}: {stack}{height} rows of "
            f"{width} pixels of {colours} bytes"
        )
    for index, part in enumerate(spec.action.parts):
        meaning = f"{part.low:g} to {part.high:g}"
        if part == Discrete(part.name):
            meaning = "-1 closes, 0 stays, 1 opens"
        elif isinstance(part, Discrete) and not part.ordered:
            meaning += ", a whole number"
        elif isinstance(part, Discrete):
            meaning += f", in {part.choices} even choices"
        lines.append(f"action[{index}]: {part.name and part.name + ', '}{meaning}")
    rate = (
        f"Call it at {spec.rate_hz / spec.action_repeat:g} Hz."
        if spec.rate_hz
        else "The task states no rate."
    )
    return [
        *lines,
        "",
        rate,
        f"The safe action is {', '.join(f'{value:g}' for value in spec.fallback_action)}.",
    ]
