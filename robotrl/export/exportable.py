"""What a kind of policy supplies for export: a function in the entry point group `robotrl.exporters`."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.core.specs import Array, TaskSpec
from robotrl.export import program as ops
from robotrl.export.program import Node, Program
from robotrl.nn.normaliser import Normaliser
from robotrl.policies.protocols import Policy

# From observation, memory and executed action to the program's logits and its next memory, one row a step.
Reference = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Exportable:
    program: Program
    # The same step by the policy's own torch modules, which every back end is checked against.
    reference: Reference
    # What a user should know of how the export differs from the policy.
    caveat: str | None = None


def describe_policy(policy: Policy) -> Exportable:
    refuse_images(policy.spec)
    if policy.kind not in registry.names("exporter"):
        raise UserError(
            f"a {policy.kind} policy cannot be exported. Train one that can from it with `robotrl distill`, "
            "or deploy it with `robotrl run`."
        )
    exportable: Exportable = registry.load("exporter", policy.kind)(policy)
    return exportable


def refuse_images(spec: TaskSpec) -> None:
    if images := [entry.key for entry in spec.cameras]:
        raise UserError(
            f"this policy sees images ({', '.join(images)}), and an exported one takes only vectors. "
            "Deploy it on a computer with `robotrl run`, or train on a task that observes its state."
        )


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


def normalised(x: Node, normaliser: Normaliser) -> Node:
    """`x` starts with the observation."""
    size = normaliser.size
    origin, low, high = (array(part[:size]) for part in (normaliser.origin, normaliser.low, normaliser.high))
    bounded = ops.bound(x[:size], origin, low, high)
    x = ops.concat(bounded, x[size:]) if x.size > size else bounded
    return ops.standardise(x, array(normaliser.mean), array(normaliser.scale))
