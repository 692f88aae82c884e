"""Puts the C kernel in place of each small convolution, with the cast before it and the ReLU after it."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

aten = torch.ops.aten
# With more weights for each output, they no longer stay in the L1 cache, and torch's library is quicker.
MOST_TAPS = 512
_SETTINGS, _C_SETTINGS = "int[] settings, float scale, float shift", "const int64_t*, int64_t, double, double"

torch.library.define(
    "robotrl::convolve",
    f"(Tensor input, Tensor weight, Tensor bias, {_SETTINGS}) -> Tensor",
    tags=[torch.Tag.flexible_layout],
)
torch.library.define(
    "robotrl::convolve_back",
    f"(Tensor gradient, Tensor output, Tensor input, Tensor weight, {_SETTINGS}) -> (Tensor, Tensor, Tensor)",
    tags=[torch.Tag.flexible_layout],
)
convolve, convolve_back = torch.ops.robotrl.convolve.default, torch.ops.robotrl.convolve_back.default
DECLARATIONS = {
    convolve: [
        f"AOTITorchError aoti_torch_cpu_convolve({'AtenTensorHandle, ' * 3}{_C_SETTINGS}, AtenTensorHandle*)"
    ],
    convolve_back: [
        f"AOTITorchError aoti_torch_cpu_convolve_back({'AtenTensorHandle, ' * 4}{_C_SETTINGS}"
        f"{', AtenTensorHandle*' * 3})"
    ],
}


@torch.library.register_fake("robotrl::convolve")
def _output(input: Tensor, weight: Tensor, bias: Tensor, settings: list[int], *_: float) -> Tensor:
    sides = zip(input.shape[1:3], weight.shape[2:], settings[:2], settings[2:4], strict=True)
    height, width = ((side + 2 * padding - kernel) // stride + 1 for side, kernel, stride, padding in sides)
    return weight.new_empty(len(input), height, width, len(weight))


@torch.library.register_fake("robotrl::convolve_back")
def _gradients(
    gradient: Tensor, output: Tensor, input: Tensor, weight: Tensor, settings: list[int], *_: float
) -> tuple[Tensor, ...]:
    shapes = (len(input) * settings[-1], *input.shape[1:]), weight.shape, weight.shape[:1]
    return tuple(weight.new_empty(shape) for shape in shapes)


def substitute(module: GraphModule) -> None:
    graph = module.graph
    tracer = GraphAppendingTracer(graph)
    # The backward ones first, since they look for the ReLUs that the forward ones then take in.
    for target, rewrite in (aten.convolution_backward.default, _back), (aten.convolution.default, _forward):
        for node in reversed(graph.find_nodes(op="call_function", target=target)):
            with graph.inserting_before(node):
                rewrite(node, tracer)
    graph.eliminate_dead_code()
    module.recompile()


def _forward(node: Any, tracer: GraphAppendingTracer) -> None:
    source, weight, bias, stride, padding, *rest = node.args
    if not _suits(weight, *rest):
        return
    last, relu = node, [user.target for user in node.users] == [aten.relu.default]
    if relu:
        (last,) = node.users
    pictures, scale, shift = _pictures(source, tracer)
    weights: Any = Proxy(weight, tracer)
    biases = Proxy(bias, tracer) if bias else weights.new_zeros(len(weight.meta["val"]))
    output = convolve(pictures, weights, biases, [*stride, *padding, int(relu), 0], scale, shift)
    _replace(last, output.permute(0, 3, 1, 2))


def _back(node: Any, tracer: GraphAppendingTracer) -> None:
    gradient, source, weight, _, stride, padding, *rest, wanted = node.args
    if not _suits(weight, *rest):
        return
    relu = gradient.target == aten.threshold_backward.default and gradient.args[2] == 0
    given = (_channels_last(x, tracer) for x in (gradient.args[:2] if relu else (gradient, gradient)))
    pictures, scale, shift = _pictures(source, tracer)
    settings = [*stride, *padding, int(relu), int(wanted[0])]
    results = convolve_back(*given, pictures, Proxy(weight, tracer), settings, scale, shift)
    for user in list(node.users):
        index = user.args[1]
        _replace(user, results[index] if index else results[index].permute(0, 3, 1, 2))


def _suits(weight: Node, dilation: list[int], transposed: bool, _: object, groups: int) -> bool:
    value = weight.meta["val"]
    plain = list(dilation) == [1, 1] and not transposed and groups == 1
    return plain and value.dtype == torch.float32 and value.shape[1:].numel() <= MOST_TAPS


def _pictures(source: Any, tracer: GraphAppendingTracer) -> tuple[Any, float, float]:
    """The bytes, where the input is bytes * scale - offset with its channels moved. Else the input."""
    if source.target == aten.permute.default and list(source.args[1]) == [0, 3, 1, 2]:
        shifted = source.args[0]
        if _with_number(shifted, aten.sub.Tensor) and _with_number(
            scaled := shifted.args[0], aten.mul.Tensor
        ):
            raw = scaled.args[0]
            if raw.meta["val"].dtype == torch.uint8:
                return Proxy(raw, tracer), scaled.args[1], -shifted.args[1]
    return _channels_last(source, tracer), 1.0, 0.0


def _with_number(node: Node, operator: object) -> bool:
    return node.target == operator and isinstance(node.args[1], float) and not node.kwargs


def _channels_last(node: Node, tracer: GraphAppendingTracer) -> Any:
    return Proxy(node, tracer).permute(0, 2, 3, 1)


def _replace(old: Node, new: Any) -> None:
    """In the old one's layout, which the views that follow rely on."""
    if (value := old.meta.get("val")) is None:
        return
    if value.is_contiguous():
        new = new.contiguous()
    new.node.meta["val"] = value
    old.replace_all_uses_with(new.node)
