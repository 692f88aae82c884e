"""Turns a program's dense layers into 8-bit weights on 16-bit activations. The rest stays float32."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from robotrl.core.errors import CheckFailed
from robotrl.core.specs import Array
from robotrl.export.arithmetic import INT16_LIMIT
from robotrl.export.interpreter import Inputs, node_values
from robotrl.export.program import Choice, Dense, IntegerDense, Node, Program, Quantise, Standardise

WEIGHT_LIMIT = 127
SUM_LIMIT = 2**31 - 1
# An activation saturates at this multiple of the largest seen in calibration, which leaves 13 bits for that.
HEADROOM = 4.0
# Of the mean variance. Keeps the rounding from relying on correlations that a few episodes show by chance.
_DAMPING = 0.01
_SMALLEST_RANGE = 1e-3


def quantise(program: Program, calibration: Inputs) -> Program:
    values = node_values(program, calibration)
    if not all(np.isfinite(value).all() for value in values.values()):
        raise CheckFailed("the policy overflows float32 on its own observations, so it cannot be calibrated.")
    readers = defaultdict(list)
    for node in program.nodes:
        for source in node.inputs:
            readers[source].append(node)
    rewritten: dict[Node, Node] = {}
    # The int16 form of a node, and what one of its steps is worth.
    integers: dict[Node, tuple[Node, float]] = {}
    for node in program.nodes:
        # A layer that only looks up a choice's value must keep it exact.
        if not isinstance(node, Dense) or (node.size == 1 and isinstance(node.inputs[0], Choice)):
            rewritten[node] = replace(node, inputs=tuple(rewritten[x] for x in node.inputs))
            continue
        (source,) = node.inputs
        if source not in integers:
            integers[source] = _to_int16(rewritten[source], _step(values[source]))
        x, step = integers[source]
        weight, bias, sum_step = _round_layer(node, values[source], step)
        feeds_only_layers = node not in (program.action, program.memory) and all(
            isinstance(reader, Dense) for reader in readers[node]
        )
        if node.relu and feeds_only_layers:
            # The multiplier must stay under one half to fit an int32.
            out_step = max(_step(values[node]), 2.001 * sum_step.max())
            multiplier = np.round(sum_step / out_step * 2**32).astype(np.int32)
            integers[node] = IntegerDense((x,), node.size, weight, bias, multiplier, True), out_step
        else:
            rewritten[node] = IntegerDense((x,), node.size, weight, bias, sum_step.astype("f4"), node.relu)
    return Program(program.spec, rewritten[program.action], program.memory and rewritten[program.memory])


def worst_sums(weight: Array, bias: Array) -> Array:
    """No int16 input can take a row's sum, or any partial sum in any order, further from zero than this."""
    return np.abs(weight.astype(float)).sum(axis=1) * INT16_LIMIT + np.abs(bias.astype(float))


def _step(values: Array) -> float:
    return max(float(np.abs(values).max()), _SMALLEST_RANGE) * HEADROOM / INT16_LIMIT


def _to_int16(x: Node, step: float) -> tuple[Node, float]:
    if isinstance(x, Standardise):
        return Quantise(x.inputs, x.size, x.centre, x.scale / np.float32(step)), step
    return Quantise((x,), x.size, None, np.array(1 / step, np.float32)), step


def _round_layer(layer: Dense, seen: Array, input_step: float) -> tuple[Array, Array, Array]:
    """Weights, biases, and what one step of each row's sum is worth."""
    exact, seen = layer.weight.astype(np.float64), seen.astype(np.float64)
    mean, spread = seen.mean(axis=0), _error_spread(seen)
    # A row of tiny weights still needs room for its bias.
    least = np.maximum(np.abs(layer.bias) / input_step / (SUM_LIMIT / 2), 1e-20)
    steps = np.maximum(np.abs(exact).max(axis=1) / WEIGHT_LIMIT, least)
    while True:
        weight = _round_weights(exact / steps[:, None], spread)
        mean_error = (exact - weight * steps[:, None]) @ mean
        bias = np.round((layer.bias + mean_error) / (steps * input_step))
        excess = worst_sums(weight, bias) / SUM_LIMIT
        if (excess <= 1).all():
            return weight.astype(np.int8), bias.astype(np.int32), steps * input_step
        # Such a row gives up resolution until it cannot overflow.
        steps = np.where(excess > 1, steps * excess * 1.05, steps)


def _error_spread(seen: Array) -> Array:
    """Row i says how later weights best make up for an error in weight i, given how the inputs correlate."""
    centred = seen - seen.mean(axis=0)
    covariance = centred.T @ centred / len(seen)
    covariance += np.eye(len(covariance)) * (_DAMPING * covariance.diagonal().mean() + 1e-12)
    factor = np.linalg.cholesky(np.linalg.inv(covariance)).T
    spread: Array = factor / factor.diagonal()[:, None]
    return spread


def _round_weights(weight: Array, spread: Array) -> Array:
    """Input by input, passing each rounding error on to the weights not yet rounded, as GPTQ does."""
    exact = np.ascontiguousarray(weight.T)
    rounded, errors = np.zeros_like(exact), np.zeros_like(exact)
    for index, column in enumerate(exact):
        wanted = column - spread[:index, index] @ errors[:index]
        rounded[index] = np.clip(np.round(wanted), -WEIGHT_LIMIT, WEIGHT_LIMIT)
        errors[index] = wanted - rounded[index]
    return rounded.T
