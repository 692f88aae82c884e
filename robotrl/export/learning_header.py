"""`export --learn`: a header that goes on learning, by stream AC or TD3, from where a run is."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from robotrl.agents.protocols import Agent
from robotrl.agents.returns import RewardScale
from robotrl.agents.stream_ac import LARGEST_ACTION, StreamAc
from robotrl.agents.td3 import SATURATED, SATURATION_WEIGHT, Td3, Td3Settings
from robotrl.core.errors import UserError
from robotrl.core.specs import Array
from robotrl.export.c_source import array_definition, comment_text, fill, float_literal, template
from robotrl.export.flat_network import flat_layers, sizes_of, weights_of
from robotrl.export.header import interface_lines
from robotrl.nn.networks import Mlp

DEFAULT_RAM_BYTES = 256 << 10
LEAST_REPLAY, MOST_REPLAY = 200, 1_000_000
# Upper bounds on a Cortex-M4, which the tests check. The code includes the C library's functions.
CODE_BYTES, _FRAME_BYTES = 20 << 10, 768
# Of TD3's settings, those that the header has no code for.
_NOT_ON_A_CHIP = (
    *("action_history", "averages", "anneal", "exploration_decay_updates", "target_actor", "mixed_noise"),
    *("pessimistic_actor", "actor_penalty", "critic_penalty", "inference_weight", "integral", "least_reward"),
)
_OPENING = """\
#ifndef ${P}_ROBOTRL_H
#define ${P}_ROBOTRL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* On a Cortex-M4F, a fused multiply-add is slower than the two apart. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off", "unroll-loops")
#endif

"""


@dataclass(frozen=True)
class LearningHeader:
    text: str
    flash_bytes: int
    ram_bytes: int
    replay_steps: int


def learning_header(agent: Agent, title: str, prefix: str, ram_bytes: int | None) -> LearningHeader:
    """TD3's replay takes all the RAM that is left."""
    if not isinstance(agent, StreamAc | Td3):
        raise UserError("a header learns by stream AC or TD3. Train with agent=stream_ac or agent=td3.")
    _require_plain(agent)
    spec, is_td3, network = agent.policy.spec, isinstance(agent, Td3), agent.policy.network
    assert isinstance(network, Mlp)
    actor = flat_layers(network, outputs=spec.action_size)
    critics = [flat_layers(agent.critic, member) for member in range(1 + is_td3)]
    arrays = {
        "first_statistics": _statistics(agent),
        "first_actor": weights_of(actor),
        "first_critic": np.concatenate(list(map(weights_of, critics))),
        "units": np.column_stack([*spec.action.centre_and_radius, *spec.action.bounds]),
        "safe_action": spec.fallback_action,
    }
    numbers = {
        "OBS_DIM": spec.vector_size("policy"),
        "ACT_DIM": spec.action_size,
        "LAYERS": len(actor),
        "WIDEST": max(*sizes_of(actor), *sizes_of(critics[0])),
        "CRITICS": len(critics),
        "ACTOR_WEIGHTS": len(arrays["first_actor"]),
        "CRITIC_WEIGHTS": len(weights_of(critics[0])),
        **_hyperparameters(agent),
    }
    needed, slot_bytes = _ram_bytes(numbers), 4 * (numbers["OBS_DIM"] + numbers["ACT_DIM"] + 1) + 1
    allowed, least = ram_bytes or DEFAULT_RAM_BYTES, needed + is_td3 * LEAST_REPLAY * slot_bytes
    if least > allowed:
        raise UserError(
            f"learning needs {least:,} bytes of RAM, and --ram allows {allowed:,}. "
            f"Give --ram {least} or more, or train smaller networks, such as agent.hidden=[32,32]."
        )
    replay = min((allowed - needed) // slot_bytes, MOST_REPLAY) * is_td3
    numbers |= {"REPLAY": replay} if is_td3 else {}
    flash, needed = CODE_BYTES + sum(x.nbytes for x in arrays.values()), needed + replay * slot_bytes
    members, _, method = template("td3.h" if is_td3 else "stream_ac.h").partition("/* ---- */\n")
    shapes = {"actor": (network, actor), "critic": (agent.critic, critics[0])}
    code = [
        _OPENING,
        *(
            f"#define ${{P}}_{name} {float_literal(x) if isinstance(x, float) else int(x)}\n"
            for name, x in numbers.items()
        ),
        "\n",
        *(array_definition(prefix, name, values) for name, values in arrays.items()),
        template("noise.h"),
        template("network.h"),
        *(
            f"\nstatic const ${{p}}_shape ${{p}}_{name}_shape = "
            f"{{{len(layers)}, {int(mlp.layer_norm)}, {{{', '.join(map(str, sizes_of(layers)))}}}}};"
            for name, (mlp, layers) in shapes.items()
        ),
        "\n" + template("learner.h").replace("$members", members).replace("$method", method),
    ]
    comment = _top_comment(agent, title, prefix, flash, needed, replay)
    return LearningHeader(
        comment + fill("".join(code).replace(f" {prefix.upper()}_ALIGNED", ""), prefix), flash, needed, replay
    )


def _require_plain(agent: StreamAc | Td3) -> None:
    spec = agent.policy.spec
    if spec.cameras or spec.action.discrete or agent.policy.normaliser.origin.any():
        raise UserError(
            "a header learns only from float32 numbers, with continuous actions. Export this policy without "
            "--learn."
        )
    if isinstance(agent, Td3):
        usual = {name: vars(Td3Settings())[name] for name in _NOT_ON_A_CHIP}
        usual |= {"use_privileged": False} if agent.privileged_size else {}
        words = [
            f"agent.{name}={json.dumps(value)}"
            for name, value in usual.items()
            if vars(agent.settings)[name] != value
        ]
        if words:
            raise UserError(f"a header lacks some of this run's options. Train one with {' '.join(words)}.")


def _hyperparameters(agent: StreamAc | Td3) -> dict[str, Any]:
    steps = agent.reward_scale.steps_ahead / RewardScale.TYPICAL_VALUE
    values: dict[str, Any] = dataclasses.asdict(agent.settings) | {"discount": agent.discount}
    if isinstance(agent, Td3):
        values["target_noise"] = (
            values["exploration_noise"] if values["target_noise"] is None else values["target_noise"]
        )
        floats = (
            "actor_learning_rate update_ratio target_rate exploration_noise target_noise target_noise_clip"
        )
        more = {name.upper(): values[name] for name in ("batch_size", "n_step", "actor_interval")}
        more |= {
            "WARMUP_STEPS": max(values["warmup_steps"], 1),
            "SCALES_REWARDS": values["normalise_rewards"],
        }
        more |= {"SATURATED": SATURATED, "SATURATION_WEIGHT": SATURATION_WEIGHT}
        more |= {"STARTS_UNTRAINED": bool(agent.policy.explores_uniformly)}
    else:
        floats = "trace_decay exploration_std actor_caution critic_caution"
        more = {"LARGEST_ACTION": LARGEST_ACTION, "SCALES_REWARDS": True}
    names = "discount", "learning_rate", *floats.split()
    return {name.upper(): float(values[name]) for name in names} | {"REWARD_STEPS": steps} | more


def _statistics(agent: StreamAc | Td3) -> Array:
    moments, (rewards, _, size, largest) = (
        agent.policy.normaliser.moments,
        agent.reward_scale.moments.summary(),
    )
    mean, deviation, least, greatest = moments.summary()
    counts = np.minimum([moments.count, rewards], 1e5)
    return np.hstack([counts[0], mean, deviation**2, least, greatest, counts[1], size, largest]).astype(
        np.float32
    )


def _ram_bytes(numbers: dict[str, Any]) -> int:
    """The learner without its replay, and the stack."""
    actor, critic, widest, layers = (
        numbers[name] for name in ("ACTOR_WEIGHTS", "CRITIC_WEIGHTS", "WIDEST", "LAYERS")
    )
    words = 6 * numbers["OBS_DIM"] + 2 * (layers + 1) * (widest + 1) + 32
    if "BATCH_SIZE" in numbers:
        words += 4 * (actor + 2 * critic) + max(actor, critic) + 2 * numbers["BATCH_SIZE"]
    else:
        words += 2 * (actor + critic)
    return int(4 * (words + 4 * widest + 3 * numbers["ACT_DIM"]) + _FRAME_BYTES)


def _top_comment(agent: Agent, title: str, p: str, flash_bytes: int, ram_bytes: int, replay: int) -> str:
    lines = [
        title,
        f"It goes on learning by TD3, with a replay of {replay} steps."
        if replay
        else "It goes on learning by stream AC.",
        "",
        f"static {p}_learner learner;",
        f"{p}_start(&learner, seed);  once",
        f"status = {p}_learn(&learner, obs, reward, ending, action);  at each step",
        f"status = {p}_act(&learner, obs, action);  or this, to neither explore nor learn",
        "",
        "`reward`, `ending` and the executed `action` are those of the step that led to `obs`.",
        f"With any status but {p.upper()}_ACTING, the action is safe, and the next call starts an episode.",
        "",
        *interface_lines(agent.policy.spec),
        "",
        "On a Cortex-M4F, built by GCC with optimisation and linked with -lm:",
        f"Flash: at most {flash_bytes} bytes. RAM: at most {ram_bytes} bytes, and no heap.",
    ]
    return "/*\n" + "".join(f" * {comment_text(line)}".rstrip() + "\n" for line in lines) + " */\n"
