"""The parts of a program that make unordered choices, and read them."""

import numpy as np
import torch
from torch import Tensor, nn

from robotrl.core.actions import ActionSpec
from robotrl.export import program as ops
from robotrl.export.exportable import array
from robotrl.export.program import Node
from robotrl.nn.choices import ChoiceCode


def chosen_action(x: Node, head: nn.Module, action: ActionSpec) -> Node:
    """Before the tanh. `head` gives the other entries' means, their noise, and then the choices' logits."""
    assert isinstance(head, nn.Linear)
    code, weight, bias = ChoiceCode(action), array(head.weight), array(head.bias)
    rows = list(range(code.ordered_size))
    for part, count in enumerate(action.categorical.values()):
        first = 2 * code.ordered_size + part * code.width
        rows += range(first, first + count)
    outputs = ops.dense(x, weight[rows], bias[rows])
    if not code.parts:
        return outputs
    entries, ordered, first = [], 0, code.ordered_size
    for entry in range(action.size):
        if count := action.categorical.get(entry, 0):
            entries.append(
                ops.dense(ops.choose(outputs[first : first + count], 1), _before_tanh(count)[None])
            )
            first += count
        else:
            entries.append(outputs[ordered : (ordered := ordered + 1)])
    return ops.concat(*entries)


def chosen_logits(outputs: Tensor, action: ActionSpec) -> Tensor:
    """In torch, what `chosen_action` traces: each choice's logits, and then the action."""
    code = ChoiceCode(action)
    logits = code.grouped(outputs[:, 2 * code.ordered_size :])
    parts = [logits[:, part, :count] for part, count in enumerate(action.categorical.values())]
    picked = [torch.from_numpy(_before_tanh(part.shape[1]))[part.argmax(-1), None] for part in parts]
    return torch.cat([*parts, torch.cat([outputs[:, : code.ordered_size], *picked], 1)[:, code.order]], 1)


def coded_action(executed: Node, action: ActionSpec) -> Node:
    """As `ChoiceCode` gives it. A one-hot place is relu(1 - |distance from that choice|)."""
    code = ChoiceCode(action)
    if not code.parts:
        return executed
    halves = np.repeat((array(code.counts) - 1) / 2, code.width)
    weight = np.eye(action.size)[np.repeat(array(code.categorical), code.width)] * halves[:, None]
    bias = halves - np.tile(np.arange(code.width), code.parts)
    above, below = (ops.activate(ops.dense(executed, s * weight, s * bias), "relu") for s in (1, -1))
    one_hot = ops.activate(ops.constant(np.ones(code.logit_size)) - above - below, "relu")
    return ops.concat(*(executed[entry : entry + 1] for entry in code.ordered.tolist()), one_hot)


def _before_tanh(count: int) -> np.ndarray:
    """For each choice, a value that is rounded to it. The outermost are a quarter of a step inside."""
    return np.arctanh(np.linspace(-1, 1, count) * (1 - 0.5 / (count - 1))).astype(np.float32)
