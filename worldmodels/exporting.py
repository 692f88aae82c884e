"""The programs of TD-MPC2's policy prior and of Dreamer's recurrent policy, for `robotrl export`."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError
from robotrl.export import program as ops
from robotrl.export.choices import chosen_action, chosen_logits, coded_action
from robotrl.export.exportable import Exportable, Images, action_mean, array, linear, normalised
from robotrl.export.pictures import encoded, seen
from robotrl.export.program import Node
from robotrl.nn.networks import LAYER_NORM_EPSILON
from robotrl_worldmodels.dreamer.cores import BlockGru, BlockLinear, GatedLinear
from robotrl_worldmodels.dreamer.layers import RMS_EPSILON
from robotrl_worldmodels.dreamer.policy import DreamerPolicy
from robotrl_worldmodels.tdmpc2.ensemble import FixedEncoder
from robotrl_worldmodels.tdmpc2.policy import Tdmpc2Policy
from robotrl_worldmodels.tdmpc2.settings import SIMPLEX


def describe_tdmpc2(policy: Tdmpc2Policy) -> Exportable:
    encoder, prior = policy.model.encoder, policy.model.pi.network

    def hidden(x: Node, layer: nn.Module) -> Node:
        return ops.activate(
            ops.layer_norm(linear(x, layer), LAYER_NORM_EPSILON), policy.architecture.activation
        )

    spec, frames = policy.spec, policy.architecture.frames
    x = normalised(spec, encoder.normaliser)
    if isinstance(encoder, FixedEncoder):
        size, pointed = encoder.size - x.size, encoder.of_pictures
        # No header holds colour keypoints, so this description only refuses.
        points = (
            [seen(spec, size, encoder, pointed, lambda: encoded(spec, encoder, frames)[0])] if size else []
        )
        x = ops.concat(*points, x)
    else:

        def convolved() -> Node:
            features = ops.concat(*encoded(spec, encoder.images, frames))
            return features if encoder.points is None else hidden(features, encoder.points)

        parts = (
            [seen(spec, encoder.picture_size, encoder, encoder.pictures, convolved)] if encoder.keys else []
        )
        parts += [] if encoder.vectors is None else [hidden(x, encoder.vectors)]
        x, norm = linear(ops.concat(*parts), encoder.head), encoder.simplices.norm
        x = ops.layer_norm(x, norm.eps) * ops.constant(array(norm.weight)) + ops.constant(array(norm.bias))
        x = ops.softmax(x, x.size // SIMPLEX)
    for layer in prior.hidden:
        x = hidden(x, layer)

    def reference(obs: Tensor, memory: Tensor, executed: Tensor, images: Images) -> tuple[Tensor, Tensor]:
        return prior(encoder(obs, images)).chunk(2, dim=-1)[0], memory

    caveat = (
        "this is the policy prior, which does not plan and may act worse. Measure it with `robotrl eval "
        "RUN planning_ms=0`, or copy the planner with `robotrl distill`."
    )
    return Exportable(ops.Program(spec, action_mean(x, prior.head), frames=frames), reference, caveat)


def describe_dreamer(policy: DreamerPolicy) -> Exportable:
    spec, rssm, encoder = policy.spec, policy.rssm, policy.encoder

    def newest(images: Images) -> Images:
        return {key: stacks[:, 0] for key, stacks in images.items()}

    def convolved() -> Node:
        squash = partial(ops.activate, function="symlog") if policy.architecture.keypoints else _activate
        return ops.concat(*map(squash, encoded(spec, encoder.images, 1)))

    size = encoder.images.size
    parts = [seen(spec, size, encoder, lambda x: encoder.pictures(newest(x)), convolved)] if size else []
    if encoder.vectors is not None:
        parts.append(
            _layers(ops.activate(normalised(spec, encoder.normaliser), "symlog"), encoder.vectors.hidden)
        )
    before = ops.memory(rssm.size)
    executed = coded_action(ops.executed_action(spec), spec.action)
    deter = _core(policy, before[: rssm.deter_size], before[rssm.deter_size :], executed)
    both = ops.concat(deter, *parts)
    logits = linear(_layers(both, rssm.posterior.hidden), rssm.posterior.head)
    latent = ops.concat(deter, ops.choose(logits, policy.architecture.variables))
    action = chosen_action(_layers(latent, policy.actor.hidden), policy.actor.head, spec.action)

    def reference(obs: Tensor, latent: Tensor, executed: Tensor, images: Images) -> tuple[Tensor, Tensor]:
        embedding = encoder(obs, newest(images))
        latent, logits = rssm.observe(latent, executed, latent.new_ones(len(obs), 1), embedding, None)
        return torch.cat([logits, chosen_logits(policy.actor(latent), spec.action)], dim=-1), latent

    return Exportable(ops.Program(spec, action, latent), reference)


def _activate(x: Node) -> Node:
    return ops.activate(ops.rms_norm(x, RMS_EPSILON), "silu")


def _layers(x: Node, layers: Iterable[nn.Module]) -> Node:
    for layer in layers:
        x = _activate(linear(x, layer))
    return x


def _blocks(x: Node, layer: BlockLinear) -> list[Node]:
    size = layer.weight.shape[1]
    return [
        ops.dense(x[index * size : (index + 1) * size], array(weight.T), array(bias))
        for index, (weight, bias) in enumerate(zip(layer.weight, layer.bias, strict=True))
    ]


def _core(policy: DreamerPolicy, deter: Node, stoch: Node, action: Node) -> Node:
    core, size = policy.rssm.core, deter.size

    def embedded(*parts: Node) -> Node:
        return ops.concat(*(_layers(x, [layer]) for x, layer in zip(parts, core.embeddings, strict=True)))

    # A subclass may compute something else.
    if type(core) is BlockGru:
        hidden = linear(embedded(deter, stoch, action), core.shared) + ops.concat(*_blocks(deter, core.own))
        gates = _blocks(_activate(hidden), core.gates)
        block = size // len(gates)
        reset, candidate, update = (
            ops.concat(*(part[first : first + block] for part in gates)) for first in (0, block, 2 * block)
        )
        candidate = ops.activate(reset, "sigmoid") * candidate
    elif type(core) is GatedLinear:
        both = linear(embedded(stoch, action), core.gates)
        candidate, update = both[:size], both[size:]
    else:
        raise UserError(
            f"agent.core={policy.architecture.core} cannot be exported. Train a policy that can from "
            "this one with `robotrl distill`."
        )
    gate = ops.activate(update - ops.constant([1.0] * size), "sigmoid")
    return deter + gate * (ops.activate(candidate, "tanh") - deter)
