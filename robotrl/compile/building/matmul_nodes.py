"""Finds the float32 matmuls of a traced update, and puts other code in their place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

aten = torch.ops.aten
_MATMULS = (aten.mm.default, aten.bmm.default, aten.addmm.default)


def matmuls(module: GraphModule) -> list[Node]:
    return [
        node
        for node in module.graph.nodes
        if node.target in _MATMULS
        and not node.kwargs
        and all(value.dtype == torch.float32 for value in operand_values(node))
    ]


def operands(node: Node) -> list[Node]:
    return [argument for argument in node.args if isinstance(argument, Node)]


def operand_values(matmul: Node) -> list[Tensor]:
    """The left and right matrices as they were traced."""
    return [operand.meta["val"] for operand in operands(matmul)[-2:]]


def rewrite(module: GraphModule, nodes: list[Node], multiply: Callable[[Any, Any], Any]) -> None:
    """`multiply` is traced on proxies of the left and right matrices."""
    graph = module.graph
    for node in nodes:
        tracer = GraphAppendingTracer(graph)
        *bias, left, right = (Proxy(operand, tracer) for operand in operands(node))
        with graph.inserting_before(node):
            product = multiply(left, right).contiguous().view(*node.meta["val"].shape)
            result = (product + bias[0] if bias else product).node
        result.meta["val"] = node.meta["val"]
        node.replace_all_uses_with(result)
        graph.erase_node(node)
    module.recompile()
