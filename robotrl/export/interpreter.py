"""Runs a program in numpy, with the bits that its header gives."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robotrl.core.specs import Array
from robotrl.export import arithmetic, convolution, fixed_point
from robotrl.export import program as ops
from robotrl.export.dense_kernels import halved
from robotrl.export.program import Node, Program

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_STEPS_AT_ONCE = 16  # of a convolution, whose patches take much memory


@dataclass(frozen=True)
class Inputs:
    """One row for each step. The rows do not depend on one another."""

    obs: Array
    state: Array
    # For each camera, (steps, frames, height, width, colours), oldest frame first.
    pictures: tuple[Array, ...] = ()

    def __len__(self) -> int:
        return len(self.obs)

    def __getitem__(self, rows: slice | Array) -> "Inputs":
        return Inputs(self.obs[rows], self.state[rows], tuple(stacks[rows] for stacks in self.pictures))


@dataclass(frozen=True)
class Outputs:
    action: Array  # in the env's own units
    state: Array
    # None from a build that does not trace them.
    logits: Array | None = None


def interpret(program: Program, inputs: Inputs) -> Outputs:
    spec, values = program.spec, node_values(program, inputs)
    before = inputs.state[:, : program.memory_size]
    raw, memory = values[program.action], values[program.memory] if program.memory else before
    finite = np.isfinite(np.hstack([_from_origin(program, inputs.obs), raw, memory])).all(
        axis=1, keepdims=True
    )
    logits, memory = (
        np.hstack([*(values[node.inputs[0]] for node in program.choices), raw]),
        np.where(finite, memory, before),
    )
    if program.precision == "int8":
        action = fixed_point.squash(raw, fixed_point.action_table(spec.action))
        action = np.where(finite, action, spec.fallback_action)
        executed = fixed_point.write(fixed_point.read(action, fixed_point.executed_table(spec.action)))
        return Outputs(
            action, np.hstack([memory, executed])[:, : program.state_size], fixed_point.write(logits)
        )
    with np.errstate(all="ignore"):
        action = np.where(finite, spec.action.to_env_units(arithmetic.tanh(raw)), spec.fallback_action)
    return Outputs(action, next_state(program, memory, action), logits)


def next_state(program: Program, memory: Array, action: Array) -> Array:
    return np.hstack([memory, program.spec.action.to_unit_range(action).clip(-1, 1)])[:, : program.state_size]


def node_values(program: Program, inputs: Inputs) -> dict[Node, Array]:
    memory, executed = np.split(inputs.state, [program.memory_size], axis=1)
    given = {"obs": _from_origin(program, inputs.obs), "memory": memory, "executed": executed}
    values: dict[Node, Array] = {}
    apply = _apply_fixed if program.precision == "int8" else _apply
    with np.errstate(all="ignore"):  # what is not finite gives the safe action
        for node in program.nodes:
            if isinstance(node, ops.Input):
                values[node] = given[node.name].astype(np.float32)
            elif isinstance(node, ops.Constant):
                wide = node.values.astype(np.float32 if program.precision == "float32" else np.int64)
                values[node] = np.broadcast_to(wide, (len(inputs), node.size))
            elif isinstance(node, ops.Convolutions):
                values[node] = np.concatenate([last for _, last in convolved(node, inputs)])
            else:
                values[node] = apply(node, *(values[source] for source in node.inputs))
    return values


def convolved(node: ops.Convolutions, inputs: Inputs) -> Iterator[tuple[list[Array], Array]]:
    """For a few steps at a time: each layer's patches followed by the last one's outputs, and the result."""
    integers = isinstance(node.layers[0], ops.IntegerDense)
    for first in range(0, len(inputs), _STEPS_AT_ONCE):
        frames = inputs.pictures[node.camera][first : first + _STEPS_AT_ONCE, node.frames]
        x = (
            frames * np.int64(convolution.PIXEL_STEPS) if integers else frames.astype(np.float32)
        ) - node.centre
        seen = []
        for window, layer in zip(node.windows, node.layers, strict=True):
            seen.append(convolution.patches(x, window))
            x = (_apply_fixed if integers else _apply)(layer, seen[-1]).reshape(
                len(x), 1, *window.outputs, -1
            )
        yield (
            [*seen, x.reshape(-1, x.shape[-1])],
            convolution.moments(x[:, 0]) if node.moments else x.reshape(len(x), -1),
        )


def _from_origin(program: Program, obs: Array) -> Array:
    with np.errstate(all="ignore"):
        return (obs if program.origin is None else obs.astype(np.float64) - program.origin).astype(np.float32)


def _grouped(x: Array, groups: int) -> Array:
    return x.reshape(len(x), -1, groups).swapaxes(1, 2)


def _apply(node: Node, x: Array, *others: Array) -> Array:
    match node:
        case ops.Slice():
            return x[:, node.start : node.start + node.size]
        case ops.Repeat():
            return x.repeat(node.size, axis=1)
        case ops.Concat():
            return np.hstack([x, *others])
        case ops.Binary():
            return _OPERATORS[node.operator](x, *others)
        case ops.Bound():
            return np.clip(x, node.low, node.high)
        case ops.Standardise():
            return (x - node.centre) * node.scale
        case ops.Dense():
            return _dense(node, x)
        case ops.Norm():
            if node.centred:
                x = x - arithmetic.total(x) / node.size
            return x * (1 / np.sqrt(arithmetic.total(x * x) / node.size + node.epsilon))
        case ops.Activation():
            return arithmetic.FUNCTIONS[node.function](x)
        case ops.Softmax():
            groups = _grouped(x, node.groups)
            grown = arithmetic.exp(groups - groups.max(axis=-1, keepdims=True))
            return (grown * (1 / arithmetic.total(grown))).swapaxes(1, 2).reshape(x.shape)
        case ops.Choice():
            best = _grouped(x, node.groups).argmax(axis=-1)
            return np.eye(node.size // node.groups, dtype=x.dtype)[best].swapaxes(1, 2).reshape(x.shape)
    raise TypeError(node)


def _apply_fixed(node: Node, x: Array, *others: Array) -> Array:
    match node:
        case ops.Origin():
            return x
        case ops.Read():
            return fixed_point.read(x, node.table)
        case ops.Write():
            return fixed_point.write(x)
        case ops.Narrow():
            return np.hstack(list(map(_narrowed, (x, *others), node.recipes)))
        case ops.IntegerDense():
            return _integer_dense(node, x)
        case ops.Pick():
            return node.values.astype(np.int64)[x.argmax(axis=1), None]
        case ops.Binary():
            return fixed_point.OPERATORS[node.operator](x, *others)
        case ops.Norm():
            return fixed_point.norm(x, node.centred, node.epsilon)
        case ops.Activation():
            return fixed_point.FUNCTIONS[node.function](x)
        case ops.Softmax():
            return fixed_point.softmax(_grouped(x, node.groups)).swapaxes(1, 2).reshape(x.shape)
        case ops.Choice():
            return _apply(node, x) * fixed_point.ONE
    return _apply(node, x, *others)


def _dense(node: ops.Dense, x: Array) -> Array:
    weight, bias = halved(node)
    sums = np.tile(bias, (len(x), 1))
    for column, weights in zip(np.ascontiguousarray(x.T), np.ascontiguousarray(weight.T), strict=True):
        sums += column[:, None] * weights
    return sums + np.abs(sums) if node.relu else sums


def _narrowed(x: Array, recipe: Array | tuple[int, int]) -> Array:
    if isinstance(recipe, tuple):
        return np.clip(x * recipe[0] >> recipe[1], -fixed_point.INT16_LIMIT, fixed_point.INT16_LIMIT)
    return fixed_point.read(x, recipe)


def _integer_dense(node: ops.IntegerDense, x: Array) -> Array:
    # A double holds these sums exactly, and numpy has no fast integer matmul.
    sums = (x.astype(np.float64) @ node.weight.T.astype(np.float64)).astype(np.int64) + node.bias
    limit = fixed_point.INT16_LIMIT if node.narrows else fixed_point.LIMIT
    return np.clip(sums * node.scale >> node.shift, 0 if node.relu else -limit, limit)
