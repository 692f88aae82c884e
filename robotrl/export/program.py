"""One deterministic step of a policy, as a graph of operations on vectors.

Each kind of policy describes itself with the functions here. The C, int8 and ONNX back ends read only that.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from robotrl.core.specs import Array, TaskSpec

Function = Literal["relu", "tanh", "sigmoid", "silu", "mish", "symlog"]


class Node(msgspec.Struct, eq=False):
    inputs: tuple["Node", ...]
    size: int

    def __getitem__(self, span: slice) -> "Node":
        start, stop, _ = span.indices(self.size)
        return Slice((self,), stop - start, start)

    def __add__(self, other: "Node") -> "Node":
        return Binary((self, other), self.size, "+")

    def __sub__(self, other: "Node") -> "Node":
        return Binary((self, other), self.size, "-")

    def __mul__(self, other: "Node") -> "Node":
        return Binary((self, other), self.size, "*")


class Input(Node):
    # "executed" is the last action really taken, in [-1, 1]. It and the memory start an episode at zero.
    name: Literal["obs", "memory", "executed"]


class Constant(Node):
    values: Array


class Slice(Node):
    start: int


class Concat(Node):
    """Its inputs, one after another."""


class Repeat(Node):
    """Its one input, in each entry."""


class Binary(Node):
    operator: Literal["+", "-", "*"]


class Bound(Node):
    """The observation, kept between `low` and `high`, which are measured from `Program.origin`."""

    origin: Array
    low: Array
    high: Array


class Standardise(Node):
    """(x - centre) * scale, of the observation."""

    centre: Array
    scale: Array


class Dense(Node):
    weight: Array  # (outputs, inputs)
    bias: Array
    relu: bool = False


class Norm(Node):
    """LayerNorm if centred, else RMSNorm. A learned gain or shift is a separate operation."""

    centred: bool
    epsilon: float


class Activation(Node):
    function: Function


class Softmax(Node):
    """Within each group. Entry i is in group i % groups."""

    groups: int


class Choice(Node):
    """One-hot of the first largest logit in each group. Entry i is in group i % groups."""

    groups: int


@dataclass(frozen=True)
class Window:
    """What one output of a convolution reads. It is padded with zeros."""

    # Of its input.
    height: int
    width: int
    channels: int
    kernel: int
    stride: int
    padding: int

    @property
    def outputs(self) -> tuple[int, int]:
        """Rows and columns."""
        reach = 2 * self.padding - self.kernel
        return (self.height + reach) // self.stride + 1, (self.width + reach) // self.stride + 1

    @property
    def size(self) -> int:
        return self.kernel**2 * self.channels


class Convolutions(Node):
    """Some frames of one camera through layers, each a dense one on a patch: frame, row, column, channel.

    It gives the last layer's rows, one after another. With `moments` it gives, over that layer's squares,
    each channel's mean x, y, xx, xy and yy.
    """

    camera: int
    frames: range
    # Taken off each pixel: one number, or a picture.
    centre: Array
    windows: tuple[Window, ...]
    layers: tuple["Dense | IntegerDense", ...]
    moments: bool = False


class Vision(Node):
    """All cameras through a torch module. ONNX takes the module, and a header what `convolved` makes."""

    module: Any
    convolved: Callable[[], Node]


# The rest are an int8 program's, in which all else is fixed point. See `fixed_point.py`.


class Read(Node):
    """From floats. `table` has a row for each entry, or one for all."""

    table: Array


class Origin(Node):
    """The observation as it is, where a table has taken the place of its `Bound`."""

    origin: Array


class Write(Node):
    """To floats."""


class Pick(Node):
    """The value at a one-hot input's place."""

    values: Array


class Narrow(Node):
    """Its inputs as int16, one after another. Each is read from floats by a table, or else scaled."""

    recipes: tuple[Array | tuple[int, int], ...]


class IntegerDense(Node):
    """int16 inputs, int8 weights and int32 sums. Each output is its sum * scale >> shift."""

    weight: Array
    bias: Array
    scale: Array
    shift: int
    relu: bool
    # It gives the next layer's int16, through a ReLU, and its shift is 32.
    narrows: bool


@dataclass(frozen=True)
class Program:
    """Its state is one vector: the memory, then the last executed action. A stateless program has none."""

    spec: TaskSpec
    # Before the tanh, the rounding of discrete parts and the task's units, which all policies share.
    action: Node
    # What the next step reads as its memory.
    memory: Node | None = None
    # How many of each camera's newest frames a step is given.
    frames: int = 1
    precision: Literal["float32", "int8"] = "float32"
    # A classifier's: its one action is a probability, and a success is this many in a row at that or more.
    success_rule: tuple[int, float] | None = None

    @cached_property
    def nodes(self) -> list[Node]:
        """Each after its inputs."""
        ordered: dict[Node, None] = {}

        def visit(node: Node) -> None:
            if node not in ordered:
                for source in node.inputs:
                    visit(source)
                ordered[node] = None

        for output in filter(None, (self.memory, self.action)):
            visit(output)
        return list(ordered)

    def rewritten(self, rewrite: Callable[[Node], Node]) -> "Program":
        """`rewrite` is given each node with its inputs already rewritten."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = rewrite(msgspec.structs.replace(node, inputs=tuple(new[x] for x in node.inputs)))
        return replace(self, action=new[self.action], memory=self.memory and new[self.memory])

    @property
    def picture_shapes(self) -> list[tuple[int, ...]]:
        return [(self.frames, *camera.shape) for camera in self.spec.cameras]

    @property
    def picture_bytes(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.picture_shapes))

    @property
    def obs_size(self) -> int:
        return self.spec.vector_size("policy")

    @cached_property
    def origin(self) -> Array | None:
        """Of observations too far from zero for float32. They come as float64, and it is taken off first."""
        origins = (
            node.origin for node in self.nodes if isinstance(node, Bound | Origin) and node.origin.any()
        )
        return next(origins, None)

    @property
    def obs_dtype(self) -> type[np.floating]:
        return np.float32 if self.origin is None else np.float64

    @property
    def memory_size(self) -> int:
        return self.memory.size if self.memory else 0

    @property
    def state_size(self) -> int:
        remembers = any(isinstance(node, Input) and node.name != "obs" for node in self.nodes)
        return self.memory_size + self.spec.action_size if remembers else 0

    @property
    def choices(self) -> list[Choice]:
        return [node for node in self.nodes if isinstance(node, Choice)]

    @property
    def logit_size(self) -> int:
        """The logits are what each choice is made from, then the action before its tanh."""
        return sum(node.size for node in self.choices) + self.action.size

    @property
    def layers(self) -> list[tuple[Dense | IntegerDense, int]]:
        """Each with the number of times that a step applies it."""
        found = [(node, 1) for node in self.nodes if isinstance(node, Dense | IntegerDense)]
        for node in self.nodes:
            if isinstance(node, Convolutions):
                found += zip(node.layers, (math.prod(w.outputs) for w in node.windows), strict=True)
        return found

    @property
    def weights(self) -> int:
        return sum(layer.weight.size for layer, _ in self.layers)

    @property
    def macs(self) -> int:
        return sum(layer.weight.size * times for layer, times in self.layers)


def observation(spec: TaskSpec) -> Node:
    return Input((), spec.vector_size("policy"), "obs")


def executed_action(spec: TaskSpec) -> Node:
    return Input((), spec.action_size, "executed")


def memory(size: int) -> Node:
    return Input((), size, "memory")


def constant(values: ArrayLike) -> Node:
    flat = _floats(values).ravel()
    return Constant((), len(flat), flat)


def concat(*parts: Node) -> Node:
    parts = tuple(part for part in parts if part.size)
    return parts[0] if len(parts) == 1 else Concat(parts, sum(part.size for part in parts))


def repeated(x: Node, size: int) -> Node:
    return Repeat((x,), size)


def bound(obs: Node, origin: ArrayLike, low: ArrayLike, high: ArrayLike) -> Node:
    return Bound((obs,), obs.size, _floats(origin), _floats(low), _floats(high))


def standardise(x: Node, centre: ArrayLike, scale: ArrayLike) -> Node:
    return Standardise((x,), x.size, _floats(centre), _floats(scale))


def dense(x: Node, weight: ArrayLike, bias: ArrayLike | None = None) -> Node:
    matrix = _floats(weight)
    assert matrix.shape[1] == x.size
    return Dense((x,), len(matrix), matrix, _floats(np.zeros(len(matrix)) if bias is None else bias))


def layer_norm(x: Node, epsilon: float) -> Node:
    return Norm((x,), x.size, True, epsilon)


def rms_norm(x: Node, epsilon: float) -> Node:
    return Norm((x,), x.size, False, epsilon)


def activate(x: Node, function: Function) -> Node:
    if function == "relu" and isinstance(x, Dense):
        return msgspec.structs.replace(x, relu=True)
    return Activation((x,), x.size, function)


def softmax(x: Node, groups: int) -> Node:
    return Softmax((x,), x.size, groups)


def choose(logits: Node, groups: int) -> Node:
    return Choice((logits,), logits.size, groups)


def _floats(values: ArrayLike) -> Array:
    return np.asarray(values, np.float32).copy()
