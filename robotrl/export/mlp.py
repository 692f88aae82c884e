"""The program of the model-free agents' policy."""

import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError
from robotrl.export import program as ops
from robotrl.export.choices import chosen_action, chosen_logits
from robotrl.export.exportable import Exportable, Images, linear, normalised
from robotrl.export.pictures import vision_features
from robotrl.nn.networks import LAYER_NORM_EPSILON, Ops
from robotrl.policies.mlp import MlpPolicy


class ProgramOps(Ops):
    def linear(self, x: ops.Node, layer: nn.Linear) -> ops.Node:
        return linear(x, layer)

    def layer_norm(self, x: ops.Node) -> ops.Node:
        return ops.layer_norm(x, LAYER_NORM_EPSILON)

    def relu(self, x: ops.Node) -> ops.Node:
        return ops.activate(x, "relu")


def describe_mlp(policy: MlpPolicy) -> Exportable:
    spec, size = policy.spec, policy.spec.action_size
    if policy.architecture.sequence > 1:
        raise UserError(
            "a policy that decides several actions at once cannot be exported. Train one that can from it "
            "with `robotrl distill`, or deploy it with `robotrl run`."
        )
    parts, memory, vision = [normalised(spec, policy.normaliser)], None, policy.encoder.vision
    if policy.history_size:
        # The newest action is part of every state, so the memory holds only the older ones.
        parts.append(ops.executed_action(spec))
        if policy.history_size > size:
            parts[-1] = ops.concat(ops.memory(policy.history_size - size), parts[-1])
            memory = parts[-1][size:]
    frames = policy.architecture.vision.frames
    x = policy.network.features(ops.concat(*parts, *vision_features(spec, vision, frames)), ProgramOps())

    def reference(obs: Tensor, older: Tensor, executed: Tensor, images: Images) -> tuple[Tensor, Tensor]:
        actions, seen = torch.cat([older, executed], dim=1), [vision.of_frames(images)] if vision else []
        outputs = policy.network(policy.normaliser(torch.cat([obs, actions, *seen], dim=1)))
        return chosen_logits(outputs, spec.action), actions[:, size:]

    action = chosen_action(x, policy.network.head, spec.action)
    return Exportable(ops.Program(spec, action, memory, frames), reference)
