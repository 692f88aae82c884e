"""The programs of TD-MPC2's policy prior and of Dreamer's recurrent policy, for `robotrl export`."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError
from robotrl.export import program as ops
from robotrl.export.choices import chosen_action, chosen_logits, coded_action
from robotrl.export.exportable import Exportable, action_mean, array, linear, normalised
from robotrl.export.program import Node
from robotrl.nn.networks import LAYER_NORM_EPSILON
from robotrl_worldmodels.dreamer.cores import BlockGru, BlockLinear, GatedLinear
from robotrl_worldmodels.dreamer.layers import RMS_EPSILON
from robotrl_worldmodels.dreamer.policy import DreamerPolicy
from robotrl_worldmodels.tdmpc2.policy import Tdmpc2Policy
from robotrl_worldmodels.tdmpc2.settings import SIMPLEX


def describe_tdmpc2(policy: Tdmpc2Policy) -> Exportable:
    encoder, prior = policy.model.encoder, policy.model.pi.network

    def hidden(x: Node, layer: nn.Module) -> Node:
        return ops.activate(
            ops.layer_norm(linear(x, layer), LAYER_NORM_EPSILON), policy.architecture.activation
        )

    x = normalised(ops.observation(policy.spec), encoder.normaliser)
    if not policy.architecture.ensemble:
        assert encoder.vectors is not None
        x, norm = linear(hidden(x, encoder.vectors), encoder.head), encoder.simplices.norm
        x = ops.layer_norm(x, norm.eps) * ops.constant(array(norm.weight)) + ops.constant(array(norm.bias))
        x = ops.softmax(x, x.size // SIMPLEX)
    for layer in prior.hidden:
        x = hidden(x, layer)

    def reference(obs: Tensor, memory: Tensor, executed: Tensor) -> tuple[Tensor, Tensor]:
        return prior(encoder(obs, {})).chunk(2, dim=-1)[0], memory

    caveat = (
        "this is the policy prior, which does not plan and may act worse. Measure it with `robotrl eval "
        "--header`, or copy the planner with `robotrl distill`."
    )
    return Exportable(ops.Program(policy.spec, action_mean(x, prior.head)), reference, caveat)


def describe_dreamer(policy: DreamerPolicy) -> Exportable:
    spec, rssm, encoder = policy.spec, policy.rssm, policy.encoder
    assert encoder.vectors is not None
    before = ops.memory(rssm.size)
    executed = coded_action(ops.executed_action(spec), spec.action)
    deter = _core(policy, before[: rssm.deter_size], before[rssm.deter_size :], executed)
    squashed = ops.activate(normalised(ops.observation(spec), encoder.normaliser), "symlog")
    both = ops.concat(deter, _layers(squashed, encoder.vectors.hidden))
    logits = linear(_layers(both, rssm.posterior.hidden), rssm.posterior.head)
    latent = ops.concat(deter, ops.choose(logits, policy.architecture.variables))
    action = chosen_action(_layers(latent, policy.actor.hidden), policy.actor.head, spec.action)

    def reference(obs: Tensor, latent: Tensor, executed: Tensor) -> tuple[Tensor, Tensor]:
        latent, logits = rssm.observe(latent, executed, latent.new_ones(len(obs), 1), encoder(obs, {}), None)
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
