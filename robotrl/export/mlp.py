"""The program of the model-free agents' policy."""

import torch
from torch import Tensor, nn

from robotrl.core.averages import Averages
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
    seen, executed, vision = (
        normalised(spec, policy.normaliser),
        ops.executed_action(spec),
        policy.encoder.vision,
    )
    averages, frames = policy.encoder.averages, policy.architecture.vision.frames
    # The newest action is part of every state, so the memory holds only the older ones. Then come the
    # averages, standardised, and 1 once the episode has begun.
    older = max(policy.history_size - size, 0)
    before = ops.memory(older + averages.size + bool(averages.size))
    parts, memory = [seen], []
    if policy.history_size:
        parts.append(ops.concat(before[:older], executed))
        memory += [parts[-1][size:]] * bool(older)
    if averages.size:
        parts.append(_averaged(averages, before[older:], ops.concat(seen, executed)))
        memory += [parts[-1], before[-1:] - before[-1:] + ops.constant([1])]
    x = policy.network.features(ops.concat(*parts, *vision_features(spec, vision, frames)), ProgramOps())

    def reference(obs: Tensor, memory: Tensor, executed: Tensor, images: Images) -> tuple[Tensor, Tensor]:
        normaliser, actions = policy.normaliser, torch.cat([memory[:, :older], executed], dim=1)
        blank = memory[:, older : older + averages.size]
        inputs = [
            obs,
            actions[:, : policy.history_size],
            blank,
            *([vision.of_frames(images)] if vision else []),
        ]
        x, memories = normaliser(torch.cat(inputs, dim=1)), [actions[:, size:]]
        if averages.size:
            newest = torch.cat([x[:, : normaliser.size], executed], dim=1).repeat(1, len(averages.starts))
            kept = newest + memory[:, -1:] * (1 - torch.from_numpy(averages.rates)) * (blank - newest)
            x[:, normaliser.size + policy.history_size :][:, : averages.size] = kept
            memories += [kept, torch.ones(len(obs), 1)]
        return chosen_logits(policy.network(x), spec.action), torch.cat(memories, dim=1)

    action = chosen_action(x, policy.network.head, spec.action)
    return Exportable(ops.Program(spec, action, ops.concat(*memory) if memory else None, frames), reference)


def _averaged(averages: Averages, memory: ops.Node, newest: ops.Node) -> ops.Node:
    newest, begun = ops.concat(*[newest] * len(averages.starts)), ops.repeated(memory[-1:], averages.size)
    return newest + begun * ops.constant(1 - averages.rates) * (memory[:-1] - newest)
