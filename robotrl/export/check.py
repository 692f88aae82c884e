"""Compares what a back end computed with the torch policy, step by step with the state held equal."""

from dataclasses import dataclass

import numpy as np

from robotrl.core.specs import Array
from robotrl.export.exportable import Exportable
from robotrl.export.interpreter import Inputs, Outputs, next_state
from robotrl.export.program import Program
from robotrl.export.samples import torch_step

# A float32 export that is further than this share of a range from torch is wrong, not rounded.
TOLERANCE = 1e-4
# Logits this close may be rounded to either choice. Only they are then compared, not what follows from them.
_NEAR_TIE = 1e-3
_SAME_CHOICE = 1e-5  # of the range


@dataclass(frozen=True)
class Difference:
    """A discrete action is either the same or not, so only `worst` and `commands_changed` count it."""

    largest: float  # in the env's own units
    largest_share: float  # of the action's range
    rms_share: float
    commands_changed: float | None
    # Over actions, state and logits, as a share of the range or the size of each.
    worst: float


def compare(exportable: Exportable, inputs: Inputs, found: Outputs) -> Difference:
    program, spec = exportable.program, exportable.program.spec
    logits, memory = torch_step(exportable, inputs)
    unit = np.tanh(logits[:, -spec.action_size :])
    action, decided = spec.action.to_env_units(unit), _decided(program, logits)
    discrete = np.isin(np.arange(spec.action_size), list(spec.action.discrete))
    near_tie = spec.action.quantise(unit - _NEAR_TIE) != spec.action.quantise(unit + _NEAR_TIE)
    clear = decided & ~(discrete & near_tie)
    error = np.where(clear, np.abs(found.action - action), 0)
    share = error / np.maximum(2 * spec.action.centre_and_radius[1], np.finfo(np.float32).tiny)
    counted = np.hstack([np.tile(decided, program.memory_size), clear])[:, : program.state_size]
    errors = [share, _relative(found.state, next_state(program, memory, action), counted)]
    if found.logits is not None:
        is_choice = np.arange(program.logit_size) < program.logit_size - spec.action_size
        errors.append(_relative(found.logits, logits, decided | is_choice))
    return Difference(
        largest=float(error[:, ~discrete].max(initial=0)),
        largest_share=float(share[:, ~discrete].max(initial=0)),
        rms_share=float(np.sqrt(np.square(share[:, ~discrete]).sum() / max(clear[:, ~discrete].sum(), 1))),
        commands_changed=float((share[:, discrete] > _SAME_CHOICE).mean()) if discrete.any() else None,
        worst=float(np.hstack(errors).max()),
    )


def same_bits(expected: Outputs, found: Outputs) -> bool:
    pairs = (expected.action, found.action), (expected.state, found.state), (expected.logits, found.logits)
    return all(ours is None or theirs is None or np.array_equal(ours, theirs) for ours, theirs in pairs)


def _decided(program: Program, logits: Array) -> Array:
    """A column that is true for the steps with no near tie."""
    decided, first = np.ones((len(logits), 1), bool), 0
    for node in program.choices:
        ranked = np.sort(logits[:, first : first + node.size].reshape(len(logits), -1, node.groups), axis=1)
        decided &= (ranked[:, -1] - ranked[:, -2] > _NEAR_TIE).all(axis=1, keepdims=True)
        first += node.size
    return decided


def _relative(found: Array, expected: Array, counted: Array) -> Array:
    size = np.abs(expected).max(axis=1, keepdims=True, initial=1)
    return np.where(counted, np.abs(found - expected) / (2 * size), 0)
