"""The program of the model-free agents' policy."""

from functools import partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError
from robotrl.export import program as ops
from robotrl.export.choices import chosen_action, chosen_logits
from robotrl.export.exportable import Exportable, Images, array, linear, normalised
from robotrl.export.pictures import vision_features
from robotrl.nn.networks import LAYER_NORM_EPSILON, Ops
from robotrl.policies.integral import LARGEST_ERROR, LARGEST_SUM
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
    encoder, frames, executed = policy.encoder, policy.architecture.vision.frames, ops.executed_action(spec)
    # The newest action is part of every state, so the memory holds only the older ones.
    older, integrated = max(policy.history_size - size, 0), encoder.integrated
    sizes = [older, integrated.stop - integrated.start, encoder.averages.size, int(encoder.averages.size > 0)]
    whole = ops.memory(sum(sizes))
    actions, total, averages, begun = (whole[a:b] for a, b in pairwise(accumulate(sizes, initial=0)))
    seen, parts, memory = normalised(spec, policy.normaliser), [], []
    if policy.history_size:
        parts.append(ops.concat(actions, executed))
        memory += [parts[-1][size:]] * bool(older)
    if encoder.integral:
        error = seen[integrated] + ops.constant(array(_zero_offset(policy)))
        total = total + _clamped(error, LARGEST_ERROR) * ops.constant(
            [1 / encoder.integral.steps] * total.size
        )
        memory.append(total := _clamped(total, LARGEST_SUM))
        seen = ops.concat(seen[: integrated.start], seen[integrated] + total, seen[integrated.stop :])
    if averages.size:
        # They are kept standardised. `begun` is 0 at an episode's start, and 1 from then on.
        newest = ops.concat(*[seen, executed] * len(encoder.averages.starts))
        kept = ops.repeated(begun, averages.size) * ops.constant(1 - encoder.averages.rates)
        parts.append(newest + kept * (averages - newest))
        memory += [parts[-1], begun - begun + ops.constant([1])]
    x = ops.concat(seen, *parts, *vision_features(spec, encoder.vision, frames))
    action = chosen_action(policy.network.features(x, ProgramOps()), policy.network.head, spec.action)
    program = ops.Program(spec, action, ops.concat(*memory) if memory else None, frames)
    return Exportable(program, partial(_reference, policy, sizes))


def _zero_offset(policy: MlpPolicy) -> Tensor:
    """How far the integrated observation's mean is from zero, in its deviations."""
    normaliser = policy.normaliser
    return ((normaliser.origin + normaliser.mean) * normaliser.scale)[policy.encoder.integrated]


def _clamped(x: ops.Node, limit: float) -> ops.Node:
    bound = ops.constant([limit] * x.size)
    return ops.activate(x + bound, "relu") - ops.activate(x - bound, "relu") - bound


def _reference(
    policy: MlpPolicy, sizes: list[int], obs: Tensor, memory: Tensor, executed: Tensor, images: Images
) -> tuple[Tensor, Tensor]:
    encoder, (older, total, averages, begun) = policy.encoder, memory.split(sizes, dim=1)
    actions, seen = (
        torch.cat([older, executed], dim=1),
        [encoder.vision.of_frames(images)] if encoder.vision else [],
    )
    x = policy.normaliser(torch.cat([obs, actions[:, : policy.history_size], averages, *seen], dim=1))
    if encoder.integral:
        error = x[:, encoder.integrated] + _zero_offset(policy)
        total = torch.from_numpy(encoder.integral.added(total.numpy(), error.numpy()))
        x[:, encoder.integrated] += total
    if encoder.averages.size:
        newest = torch.cat([x[:, : obs.shape[1]], executed], dim=1).repeat(1, len(encoder.averages.starts))
        averages = newest + begun * (1 - torch.from_numpy(encoder.averages.rates)) * (averages - newest)
        x[:, obs.shape[1] + policy.history_size :][:, : averages.shape[1]] = averages
    following = torch.cat([actions[:, executed.shape[1] :], total, averages, torch.ones_like(begun)], dim=1)
    return chosen_logits(policy.network(x), policy.spec.action), following
