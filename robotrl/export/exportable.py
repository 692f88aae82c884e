"""What a kind of policy supplies for export: a function in the entry point group `robotrl.exporters`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.core.specs import Array, TaskSpec
from robotrl.export import program as ops
from robotrl.export.program import Node, Program
from robotrl.nn.normaliser import Normaliser
from robotrl.policies.protocols import Policy

# By camera, (steps, frames, height, width, colours).
Images = Mapping[str, Tensor]
# From observation, memory, executed action and pictures to the logits and the next memory, one row a step.
Reference = Callable[[Tensor, Tensor, Tensor, Images], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Exportable:
    program: Program
    # The same step by the policy's own torch modules, which every back end is checked against.
    reference: Reference
    # What a user should know of how the export differs from the policy.
    caveat: str | None = None


def describe_policy(policy: Policy) -> Exportable:
    if policy.kind not in registry.names("exporter"):
        raise UserError(
            f"a {policy.kind} policy cannot be exported. Train one that can from it with `robotrl distill`, "
            "or deploy it with `robotrl run`."
        )
    exportable: Exportable = registry.load("exporter", policy.kind)(policy)
    return exportable


def array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


def linear(x: Node, layer: nn.Module) -> Node:
    assert isinstance(layer, nn.Linear)
    return ops.dense(x, array(layer.weight), None if layer.bias is None else array(layer.bias))


def action_mean(x: Node, head: nn.Module) -> Node:
    """The head's second half is the exploration noise, which a deployed policy does without."""
    assert isinstance(head, nn.Linear)
    size = head.out_features // 2
    return ops.dense(x, array(head.weight[:size]), array(head.bias[:size]))


def normalised(spec: TaskSpec, normaliser: Normaliser) -> Node:
    """The observation alone, since the rest of a normaliser's inputs pass through it."""
    parts = normaliser.origin, normaliser.low, normaliser.high, normaliser.mean, normaliser.scale
    *bounds, mean, scale = (array(part[: normaliser.size]) for part in parts)
    return ops.standardise(ops.bound(ops.observation(spec), *bounds), mean, scale)
