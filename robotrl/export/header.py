"""Writes a policy as one self-contained C99 header."""

from robotrl.agents.mlp_policy import MlpPolicy
from robotrl.agents.networks import LAYER_NORM_EPSILON
from robotrl.errors import UserError
from robotrl.export.c_source import check_prefix, comment_text, float_array, float_literal
from robotrl.policies.folder import StoredPolicy
from robotrl.spec import GRIPPER_THRESHOLD, Array, TaskSpec

_DENSE = """
/* Weights are stored input by input, so the inner loop runs over consecutive memory. */
static inline void {p}_dense(const float *weight, const float *bias, const float *in, int inputs,
    float *out, int outputs)
{{
    int i, j;
    for (j = 0; j < outputs; j++) out[j] = bias[j];
    for (i = 0; i < inputs; i++, weight += outputs) {{
        const float x = in[i];
        for (j = 0; j < outputs; j++) out[j] += weight[j] * x;
    }}
}}

static inline void {p}_relu(float *x, int size)
{{
    int i;
    for (i = 0; i < size; i++) x[i] = x[i] < 0.0f ? 0.0f : x[i];
}}
"""

_LAYER_NORM = """
static inline void {p}_layer_norm(float *x, int size)
{{
    float mean = 0.0f, variance = 0.0f, scale;
    int i;
    for (i = 0; i < size; i++) mean += x[i];
    mean /= (float)size;
    for (i = 0; i < size; i++) variance += (x[i] - mean) * (x[i] - mean);
    scale = 1.0f / sqrtf(variance / (float)size + {epsilon});
    for (i = 0; i < size; i++) x[i] = (x[i] - mean) * scale;
}}
"""

_ACT = """
/* Reads the bits, because -ffast-math lets a compiler assume that every float is finite. */
static inline int {p}_all_finite(const float *x, int size)
{{
    int i;
    for (i = 0; i < size; i++) {{
        uint32_t bits;
        memcpy(&bits, &x[i], sizeof bits);
        if ((bits & 0x7f800000u) == 0x7f800000u) return 0;
    }}
    return 1;
}}

static inline void {p}_act(const float *obs, float *action)
{{
    float a[{width}], b[{width}];
    int i, finite = {p}_all_finite(obs, {P}_OBS_DIM);
    for (i = 0; i < {P}_OBS_DIM; i++) a[i] = (obs[i] - {p}_obs_mean[i]) * {p}_obs_scale[i];
{layers}
    finite = finite && {p}_all_finite({out}, {P}_ACT_DIM);
    for (i = 0; i < {P}_ACT_DIM; i++) {{
        float value = tanhf({out}[i]);
{gripper}        value = finite ? {p}_action_centre[i] + {p}_action_radius[i] * value : 0.0f;
        value = value < {p}_action_low[i] ? {p}_action_low[i] : value;
        action[i] = value > {p}_action_high[i] ? {p}_action_high[i] : value;
    }}
}}
"""


def header_text(stored: StoredPolicy, prefix: str = "policy") -> str:
    check_prefix(prefix)
    policy = stored.policy
    if not isinstance(policy, MlpPolicy):
        raise UserError(f"a {policy.kind} policy cannot be written as C. Deploy it with `robotrl run`.")
    spec, upper = policy.spec, prefix.upper()
    arrays = _constants(policy)
    widths = [spec.vector_size("policy"), *policy.architecture.hidden, spec.action_size]
    names = {"p": prefix, "P": upper}
    act = _ACT.format(
        **names,
        width=max(widths),
        layers=_layer_calls(prefix, widths, policy.architecture.layer_norm),
        out="ab"[(len(widths) - 1) % 2],
        gripper=_gripper_snap(spec),
    )
    return "".join(
        [
            _top_comment(stored, prefix, sum(array.size for array in arrays.values()), max(widths)),
            f"#ifndef {upper}_ROBOTRL_H\n#define {upper}_ROBOTRL_H\n\n",
            "#include <math.h>\n#include <stdint.h>\n#include <string.h>\n\n",
            f"#define {upper}_OBS_DIM {widths[0]}\n#define {upper}_ACT_DIM {widths[-1]}\n\n",
            *(float_array(f"{prefix}_{name}", values) for name, values in arrays.items()),
            _DENSE.format(**names),
            _LAYER_NORM.format(**names, epsilon=float_literal(LAYER_NORM_EPSILON))
            * policy.architecture.layer_norm,
            act,
            "\n#endif\n",
        ]
    )


def _constants(policy: MlpPolicy) -> dict[str, Array]:
    spec, network = policy.spec, policy.network
    arrays = {"obs_mean": policy.normaliser.mean.numpy(), "obs_scale": policy.normaliser.scale.numpy()}
    arrays["action_centre"], arrays["action_radius"] = spec.action_centre_and_radius
    arrays["action_low"], arrays["action_high"] = spec.action_bounds
    for index, layer in enumerate([*network.hidden, network.head]):
        # The head's second half is the exploration noise, which a deployed policy does without.
        outputs = spec.action_size if layer is network.head else None
        weights = layer.state_dict()
        arrays[f"weight{index}"] = weights["weight"][:outputs].T.numpy()
        arrays[f"bias{index}"] = weights["bias"][:outputs].numpy()
    return arrays


def _layer_calls(p: str, widths: list[int], layer_norm: bool) -> str:
    calls = []
    for index in range(len(widths) - 1):
        source, result, size = "ab"[index % 2], "ba"[index % 2], widths[index + 1]
        calls.append(
            f"{p}_dense({p}_weight{index}, {p}_bias{index}, {source}, {widths[index]}, {result}, {size});"
        )
        if index < len(widths) - 2:
            calls += [f"{p}_layer_norm({result}, {size});"] * layer_norm + [f"{p}_relu({result}, {size});"]
    return "\n".join(f"    {call}" for call in calls)


def _gripper_snap(spec: TaskSpec) -> str:
    if not spec.gripper_entries:
        return ""
    entries, edge = (
        " || ".join(f"i == {entry}" for entry in spec.gripper_entries),
        float_literal(GRIPPER_THRESHOLD),
    )
    return f"        if ({entries}) value = value > {edge} ? 1.0f : (value < -{edge} ? -1.0f : 0.0f);\n"


def _top_comment(stored: StoredPolicy, prefix: str, constants: int, width: int) -> str:
    spec = stored.description.spec
    lines = [
        f"{stored.description.agent} policy for {spec.name} after {stored.version} updates, from robotrl.",
        "",
    ]
    lines += [f"void {prefix}_act(const float obs[], float action[]), both in the task's own units", ""]
    first = 0
    for entry in spec.vectors("policy"):
        lines.append(f"obs[{first}..{first + entry.size - 1}]: {entry.key}")
        first += entry.size
    for index, (low, high) in enumerate(zip(spec.action_low, spec.action_high, strict=True)):
        name = f"{spec.action_names[index]}, " if index < len(spec.action_names) else ""
        meaning = "-1 closes, 0 stays, 1 opens" if index in spec.gripper_entries else f"{low:g} to {high:g}"
        lines.append(f"action[{index}]: {name}{meaning}")
    lines.append("")
    if spec.rate_hz:
        lines.append(f"Call it at {spec.rate_hz / spec.action_repeat:g} Hz.")
    lines.append("An observation that is not finite gives the action nearest to zero.")
    lines.append(f"Constants: {4 * constants} bytes for each source file that calls it.")
    lines.append(f"Buffers: {8 * width} bytes of stack.")
    return "/*\n" + "".join(f" * {comment_text(line)}".rstrip() + "\n" for line in lines) + " */\n"
