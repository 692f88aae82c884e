"""Puts the C kernels in place of matmuls. One skips the zeros that ReLUs leave."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from robotrl.compile.building.matmul_nodes import matmuls, operand_values, operands, rewrite

aten = torch.ops.aten
# Below these, packing the operands costs about as much as the zeros save.
FEWEST_ROWS, SMALLEST_SIDE = 64, 128
# Above this many multiplications, a library's blocking for the caches is worth more.
MOST_DENSE = 1 << 27

_MAKE_ZEROS = (aten.relu.default, aten.threshold_backward.default)
_VIEWS = (
    aten.t.default,
    aten.transpose.int,
    aten.permute.default,
    aten.expand.default,
    aten.view.default,
    aten.detach.default,
)


def _shape_of_product(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(*left.shape[:2], right.shape[2])


DECLARATIONS = {}
for _name in ("sparse_bmm", "dense_bmm"):
    torch.library.define(
        f"robotrl::{_name}", "(Tensor left, Tensor right) -> Tensor", tags=[torch.Tag.flexible_layout]
    )
    torch.library.register_fake(f"robotrl::{_name}", _shape_of_product)
    DECLARATIONS[getattr(torch.ops.robotrl, _name).default] = [
        f"AOTITorchError aoti_torch_cpu_{_name}(AtenTensorHandle, AtenTensorHandle, AtenTensorHandle*)"
    ]
sparse_bmm, dense_bmm = DECLARATIONS


def substitute_sparse(module: GraphModule) -> None:
    """Rewrites each large matmul that has an operand from a ReLU or its gradient."""
    rewrite(module, [node for node in matmuls(module) if _gains(node)], _sparse_product)


def substitute_dense(module: GraphModule) -> None:
    small = [node for node in matmuls(module) if _multiplications(node) <= MOST_DENSE]
    rewrite(module, small, lambda left, right: dense_bmm(_batched(left), _batched(right)))


def _multiplications(matmul: Node) -> int:
    left, right = operand_values(matmul)
    return left.shape[-2:].numel() * right.shape[-1]


def _sparse_product(left: Any, right: Any) -> Any:
    if _has_zeros(left.node):
        return sparse_bmm(_batched(left), _batched(right))
    return sparse_bmm(_batched(right).mT, _batched(left).mT).mT


def _batched(matrix: Any) -> Any:
    return matrix if matrix.node.meta["val"].ndim == 3 else matrix.unsqueeze(0)


def _gains(matmul: Node) -> bool:
    (left, right), (left_value, right_value) = operands(matmul)[-2:], operand_values(matmul)
    rows, (inner, columns) = left_value.shape[-2], right_value.shape[-2:]
    if not _has_zeros(left):
        rows, columns = columns, rows
    large = min(rows, inner) >= FEWEST_ROWS and columns >= SMALLEST_SIDE
    return large and (_has_zeros(left) or _has_zeros(right))


def _has_zeros(node: Node) -> bool:
    return _has_zeros(operands(node)[0]) if node.target in _VIEWS else node.target in _MAKE_ZEROS
