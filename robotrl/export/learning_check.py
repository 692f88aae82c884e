"""Checks that a learning header acts as its policy does and makes sound updates, and measures a step."""

from typing import Any, cast

import numpy as np

from robotrl.agents.protocols import Agent
from robotrl.core.errors import CheckFailed, UserError
from robotrl.core.logging import log
from robotrl.export.c_source import fill, template
from robotrl.export.check import TOLERANCE
from robotrl.export.exportable import describe_policy
from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.learning_header import LearningHeader
from robotrl.export.runner import Build, Runner, find_compiler
from robotrl.export.samples import random_inputs
from robotrl.export.targets import Emulated
from robotrl.policies.mlp import MlpPolicy

_STEPS = 100
_EMULATED_RAM_BYTES = 3 << 20


def check_learner(agent: Agent, header: LearningHeader, prefix: str, target: str | None) -> dict[str, Any]:
    exportable = describe_policy(agent.policy)
    program, inputs = exportable.program, random_inputs(exportable, _STEPS)
    spec, text = program.spec, header.text + fill(template("learner_trial.h"), prefix)
    build = Build(text, "trial", program.obs_size + 1, spec.action_size)
    acts, learns = (Inputs(np.insert(inputs.obs, 0, mode, axis=1), inputs.state) for mode in (0, 1))
    if not find_compiler():
        log.warning("warning: no C compiler was found, so the header is unchecked. Install gcc, or set CC.")
    else:
        with Runner(build) as host:
            found, after = host.run(acts).action, host.run(learns[:2]).action
        error = spec.action.to_unit_range(found) - spec.action.to_unit_range(
            interpret(program, inputs).action
        )
        # Before any step, neither has a scale for the observations, and each fills in its own.
        comparable = cast(MlpPolicy, agent.policy).normaliser.moments.count > 0
        if (comparable and not np.abs(error).max() <= 2 * TOLERANCE) or not np.isfinite(after).all():
            raise CheckFailed(
                "the header differs from torch, or refuses its updates, so nothing was written."
            )
    if not target:
        return {}
    if header.ram_bytes > _EMULATED_RAM_BYTES:
        raise UserError(
            f"it needs {header.ram_bytes >> 10:,} KB of RAM, and the emulated chip has "
            f"{_EMULATED_RAM_BYTES >> 10:,}. Give a smaller --ram, or leave --target out."
        )
    with Emulated(build, target=target) as chip:
        chip.run(learns[:1])
        cost = chip.measure(learns[:1], since="trial_step")
    return {
        "instructions": cost.instructions,
        "modelled_cycles": cost.modelled_cycles,
        "measured_flash_bytes": cost.flash_bytes,
        "measured_ram_bytes": cost.static_ram_bytes + cost.stack_bytes,
    }
