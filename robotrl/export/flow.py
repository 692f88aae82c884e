"""The program of a flow's one-step student."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from robotrl.core.errors import UserError
from robotrl.export import program as ops
from robotrl.export.exportable import Exportable, Images, array, linear, normalised
from robotrl.export.mlp import ProgramOps
from robotrl.export.pictures import vision_features
from robotrl.policies.flow import FlowPolicy


def describe_flow(policy: FlowPolicy) -> Exportable:
    """Its memory is the ring of noise less its first state, the chunk's rest, and 1 where that is unused."""
    spec, size, student = policy.spec, policy.spec.action_size, policy.head.student
    if student is None:
        raise UserError(
            "only a flow with agent.method=fql can be exported. Train one, train a policy that can from this "
            "one with `robotrl distill`, or deploy it with `robotrl run`."
        )
    length, whole, table = policy.architecture.sequence, policy.output_size, policy.head.noise_table
    rest, vision, frames = whole - size, policy.encoder.vision, policy.architecture.vision.frames

    def reference(obs: Tensor, memory: Tensor, executed: Tensor, images: Images) -> tuple[Tensor, Tensor]:
        ring, plan, left = memory.split([len(table), rest, rest], 1)
        ring, plan, left = ring + table, pad(plan, (0, size)), pad(left, (0, size))
        seen = torch.cat([obs, vision.of_frames(images)], 1) if vision else obs
        fresh = student(torch.cat([policy.normaliser(seen), ring[:, :whole]], 1))
        keeps = left[:, :size].repeat(1, length)
        plan, left = keeps * plan + (1 - keeps) * fresh, keeps * left + (1 - keeps)
        return plan[:, :size], torch.cat([ring.roll(-1, 1) - table, plan[:, size:], left[:, size:]], 1)

    memory, first = ops.memory(len(table) + 2 * rest), ops.constant(array(table))
    ring = memory[: len(table)] + first
    x = ops.concat(normalised(spec, policy.normaliser), *vision_features(spec, vision, frames), ring[:whole])
    fresh = linear(student.features(x, ProgramOps()), student.head)
    turned = ops.concat(ring[1:], ring[:1]) - first
    if not rest:
        return Exportable(ops.Program(spec, fresh, turned, frames), reference)
    padding = memory[:size] * ops.constant(np.zeros(size))  # a bare constant has no batch axis in ONNX
    plan, left = ops.concat(memory[len(table) :][:rest], padding), ops.concat(memory[-rest:], padding)
    keeps = ops.concat(*[left[:size]] * length)
    renews = ops.constant(np.ones(whole)) - keeps
    plan, left = keeps * plan + renews * fresh, keeps * left + renews
    caveat = (
        "the export runs each chunk to its end, so reset its state after anything else has moved the robot"
    )
    following = ops.concat(turned, plan[size:], left[size:])
    return Exportable(ops.Program(spec, plan[:size], following, frames), reference, caveat)
