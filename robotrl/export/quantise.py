"""Turns a program into integers: 8-bit weights on 16-bit activations, and fixed point between the layers."""

from collections import defaultdict
from dataclasses import replace as with_fields

import numpy as np
from msgspec.structs import replace

from robotrl.core.errors import CheckFailed
from robotrl.core.specs import Array
from robotrl.export import fixed_point
from robotrl.export import program as ops
from robotrl.export.convolution import PIXEL_STEPS
from robotrl.export.fixed_point import INT16_LIMIT, ONE
from robotrl.export.interpreter import Inputs, convolved, node_values
from robotrl.export.program import Dense, IntegerDense, Node, Program

WEIGHT_LIMIT = 127
SUM_LIMIT = 2**31 - 1
# An activation saturates at this multiple of the largest seen in calibration, which leaves 13 bits for that.
HEADROOM = 4.0
# Of the mean variance. Keeps the rounding from relying on correlations that a few episodes show by chance.
_DAMPING = 0.01
_SMALLEST_RANGE = 1e-3
_PATCHES = 20_000  # that calibrate each convolution
# A standardised observation saturates here, which leaves its sensor's own resolution.
_LARGEST_INPUT = 1024 * ONE


def quantise(program: Program, calibration: Inputs) -> Program:
    quantiser = _Quantiser(program, calibration)
    memory = program.memory
    if memory and not _is_state(memory):
        memory = ops.Write((quantiser.fixed[memory],), memory.size)
    return with_fields(program, action=quantiser.fixed[program.action], memory=memory, precision="int8")


class _Quantiser:
    def __init__(self, program: Program, calibration: Inputs) -> None:
        self._calibration, self._values = calibration, node_values(program, calibration)
        self._readers: dict[Node, list[Node | None]] = defaultdict(list)
        for output in filter(None, (program.action, program.memory)):
            self._readers[output].append(None)
        for node in program.nodes:
            for source in node.inputs:
                self._readers[source].append(node)
        self.fixed: dict[Node, Node] = {}
        # The int16 form of a node, and what one of its steps is worth.
        self._narrow: dict[Node, tuple[Node, float]] = {}
        # Layers that several nodes share.
        self._convolutions: dict[int, tuple[tuple[IntegerDense, ...], float | None]] = {}
        for node in program.nodes:
            if _is_float(node):
                self.fixed[node] = ops.Read(*self._read(node, 1 / ONE, _LARGEST_INPUT))
            elif np.abs(self._values[node]).max() < fixed_point.LIMIT / ONE:
                self._add(node)
            else:
                raise CheckFailed(
                    "on its own observations, the policy reaches values beyond the 16,384 that int8 holds. "
                    "Use --precision float32."
                )

    def _add(self, node: Node) -> None:
        step = None
        if isinstance(node, ops.Constant):
            new: Node = replace(node, values=fixed_point.fixed(node.values).astype(np.int32))
        elif isinstance(node, ops.Convolutions):
            new, step = self._convolved(node)
        elif not isinstance(node, Dense):
            new = replace(node, inputs=tuple(self.fixed[x] for x in node.inputs))
        elif _is_lookup(node):
            values = fixed_point.fixed(node.weight[0] + node.bias).astype(np.int32)
            new = ops.Pick((self.fixed[node.inputs[0]],), 1, values)
        else:
            (source,), outputs = node.inputs, self._values[node] if self._feeds_only_layers(node) else None
            x, input_step = self._narrowed(source)
            layer, step = _integer_layer(node, self._values[source], input_step, outputs)
            new = replace(layer, inputs=(x,))
        if step:
            self._narrow[node] = new, step
        else:
            self.fixed[node] = new

    def _feeds_only_layers(self, node: Node) -> bool:
        return all(isinstance(reader, Dense) for reader in self._readers[node])

    def _narrowed(self, node: Node) -> tuple[Node, float]:
        if node not in self._narrow:
            step, sources = _step(self._values[node]), []
            recipes: list[Array | tuple[int, int]] = []
            for part in _parts(node):
                if _is_float(part):
                    (source,), _, table = self._read(part, step, INT16_LIMIT)
                    recipes.append(table)
                else:
                    source, (scale, shift) = self.fixed[part], fixed_point.multiplier(1 / (step * ONE))
                    recipes.append((int(scale), shift))
                sources.append(source)
            self._narrow[node] = ops.Narrow(tuple(sources), node.size, tuple(recipes)), step
        return self._narrow[node]

    def _read(self, node: Node, step: float, limit: int) -> tuple[tuple[Node], int, Array]:
        """A `Read`'s fields. Its table takes the place of the node's bounds and standardising."""
        size, centre, scale, low, high = (
            node.size,
            np.zeros(1),
            np.ones(1),
            np.array([-np.inf]),
            np.array([np.inf]),
        )
        if isinstance(node, ops.Standardise):
            centre, scale, node = node.centre, node.scale, node.inputs[0]
        if isinstance(node, ops.Bound):
            low, high, node = node.low, node.high, ops.Origin(node.inputs, size, node.origin)
        columns = np.broadcast_arrays(centre, scale.astype(np.float64) / step, low, high)
        return (node,), size, fixed_point.read_table(columns[0], columns[1], columns[2], columns[3], limit)

    def _convolved(self, node: ops.Convolutions) -> tuple[Node, float | None]:
        if id(node.layers) not in self._convolutions:
            share, rng = _PATCHES * 16 // len(self._calibration) + 1, np.random.default_rng(0)
            kept = [
                # The largest value sets the range, so its row is always among them.
                [x[[*rng.permutation(len(x))[:share], np.abs(x).max(axis=1).argmax()]] for x in seen]
                for seen, _ in convolved(node, self._calibration)
            ]
            seen, layers = [np.concatenate(parts) for parts in zip(*kept, strict=True)], []
            step: float | None = 1 / PIXEL_STEPS
            for index, layer in enumerate(node.layers):
                assert isinstance(layer, Dense) and step
                narrows = index + 1 < len(node.layers) or self._feeds_only_layers(node)
                integer, step = _integer_layer(layer, seen[index], step, seen[index + 1] if narrows else None)
                layers.append(integer)
            self._convolutions[id(node.layers)] = tuple(layers), step
        integers, step = self._convolutions[id(node.layers)]
        return replace(
            node, centre=np.round(node.centre * PIXEL_STEPS).astype(np.int16), layers=integers
        ), step


def _is_state(node: Node) -> bool:
    """It only moves floats that it was given."""
    if isinstance(node, ops.Slice | ops.Concat):
        return all(map(_is_state, node.inputs))
    return isinstance(node, ops.Input)


def _is_float(node: Node) -> bool:
    return isinstance(node, ops.Standardise | ops.Bound) or _is_state(node)


def _is_lookup(node: Dense) -> bool:
    """A layer that only looks up a choice's value must keep it exact."""
    return node.size == 1 and isinstance(node.inputs[0], ops.Choice)


def _parts(node: Node) -> list[Node]:
    return [part for x in node.inputs for part in _parts(x)] if isinstance(node, ops.Concat) else [node]


def _integer_layer(
    layer: Dense, seen: Array, input_step: float, outputs: Array | None
) -> tuple[IntegerDense, float | None]:
    """With `outputs` and a ReLU it gives int16, and then also what one step of that is worth."""
    weight, bias, sum_step = _round_layer(layer, seen, input_step)
    if outputs is None or not layer.relu:
        scale, shift = fixed_point.multiplier(sum_step * ONE)
        return IntegerDense((), layer.size, weight, bias, scale, shift, layer.relu, False), None
    # The multiplier must stay under one half to fit an int32.
    step = max(_step(outputs), 2.001 * sum_step.max())
    scale = np.round(sum_step / step * 2**32).astype(np.int32)
    return IntegerDense((), layer.size, weight, bias, scale, 32, True, True), step


def worst_sums(weight: Array, bias: Array) -> Array:
    """No int16 input can take a row's sum, or any partial sum in any order, further from zero than this."""
    return np.abs(weight.astype(float)).sum(axis=1) * INT16_LIMIT + np.abs(bias.astype(float))


def _step(values: Array) -> float:
    return max(float(np.abs(values).max()), _SMALLEST_RANGE) * HEADROOM / INT16_LIMIT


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
