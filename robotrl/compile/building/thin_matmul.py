"""A matmul library is slow when one side is tiny. As plain arithmetic, that fuses with its neighbours."""

from typing import Any

from torch.fx import GraphModule, Node

from robotrl.compile.building.matmul_nodes import matmuls, operand_values, rewrite

# Inductor unrolls sums of fewer than 8 terms.
MOST_TERMS = 7
MOST_COLUMNS = 4


def substitute(module: GraphModule) -> None:
    rewrite(module, [node for node in matmuls(module) if _is_thin(node)], _product)


def _is_thin(matmul: Node) -> bool:
    left, right = operand_values(matmul)
    terms, columns = right.shape[-2:]
    return terms <= MOST_TERMS or (columns <= MOST_COLUMNS and left.stride(-1) == 1)


def _product(left: Any, right: Any) -> Any:
    if right.node.meta["val"].shape[-2] <= MOST_TERMS:
        return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)
    return (left.unsqueeze(-2) * right.mT.contiguous().unsqueeze(-3)).sum(-1)
