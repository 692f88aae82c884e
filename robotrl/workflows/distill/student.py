"""The widest student whose header fits a budget, and how it learns from labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, TaskSpec
from robotrl.export.lowering import Footprint, lower
from robotrl.export.mlp import describe_mlp
from robotrl.export.pictures import for_a_header
from robotrl.export.quantise import quantise
from robotrl.export.samples import random_inputs
from robotrl.nn.augmentation import shifted
from robotrl.nn.encoders.vision import EncoderArchitecture
from robotrl.nn.images import MAX_CONVOLUTIONS
from robotrl.nn.optimiser import Adam
from robotrl.policies.choice import policy_for
from robotrl.policies.composed import ComposedPolicy
from robotrl.policies.mlp import MlpArchitecture, MlpPolicy
from robotrl.policies.protocols import Policy

WIDTHS, CAMERA_WIDTHS = range(256, 0, -4), range(256, 0, -16)
BATCH_SIZE, CAMERA_BATCH_SIZE = 256, 64
LEARNING_RATE, CAMERA_LEARNING_RATE = 3e-3, 1e-3
_FOOTPRINT_STEPS = 50
# On the student's actions while it collects, so that it also meets the states around its own path.
ROLLOUT_NOISE = 0.1


@dataclass(frozen=True)
class Budget:
    flash_bytes: int
    ram_bytes: int | None
    precision: str

    def allows(self, needed: Footprint) -> bool:
        return needed.flash_bytes <= self.flash_bytes and needed.ram_bytes <= (self.ram_bytes or math.inf)


def largest_student(spec: TaskSpec, teacher: Policy, budget: Budget) -> tuple[MlpPolicy, Footprint]:
    """Two ReLU layers of one width. What a header needs depends only on their shapes."""
    history = teacher.history_size // spec.action_size if isinstance(teacher, ComposedPolicy) else 0
    eyes = teacher.encoder.vision if isinstance(teacher, ComposedPolicy) else None
    memory = {
        name: vars(teacher.architecture)[name]
        for name in ("averages", "integral")
        if isinstance(teacher, MlpPolicy)
    }
    widths = CAMERA_WIDTHS if spec.cameras else WIDTHS
    for width in widths:
        if width**2 > budget.flash_bytes and width != widths[-1]:
            continue
        vision = _encoder(spec, width, _frames(teacher))
        student = policy_for(
            spec, MlpArchitecture((width, width), False, history, True, vision=vision, **memory)
        )
        if budget.allows(needed := footprint(student, budget.precision)):
            student.explores_uniformly.fill_(False)
            student.pin_deviation(math.log(ROLLOUT_NOISE))
            if eyes and student.encoder.vision and teacher.architecture.vision == vision:
                student.encoder.vision.load_state_dict(eyes.state_dict())
            return student, needed
    raise UserError(
        f"the smallest {budget.precision} student for {spec.name} needs {needed.flash_bytes:,} bytes of "
        f"flash and {needed.ram_bytes:,} of RAM. Allow at least that with --flash and --ram."
    )


def _frames(teacher: Policy) -> int:
    """The teacher's own. One that remembers in another way gets enough to show motion."""
    if isinstance(teacher, ComposedPolicy):
        return int(teacher.architecture.vision.frames)
    return int(vars(teacher.architecture).get("frames", 1 if teacher.spec.vector_size("policy") else 3))


def _encoder(spec: TaskSpec, width: int, frames: int) -> EncoderArchitecture:
    """The agents' small encoder, which narrows with the student's layers, and deepens for large pictures."""
    if not spec.cameras:
        return EncoderArchitecture()
    channels, side = min(16, 4 * math.ceil(width / 32)), min(min(c.shape[:2]) for c in spec.cameras)
    first = min(4, side)
    halvings = min(max(round(math.log2(side / first / 4)), 0), MAX_CONVOLUTIONS - 1)
    layers = (channels, first, first), *[(2 * channels, 3, 2)] * halvings
    return EncoderArchitecture(convolutions=layers, features=4 * channels, frames=frames)


def footprint(student: MlpPolicy, precision: str) -> Footprint:
    exportable = describe_mlp(student)
    program = for_a_header(exportable.program)
    if precision == "int8":
        program = quantise(program, random_inputs(exportable, _FOOTPRINT_STEPS))
    return lower(program).footprint


def fit(
    student: MlpPolicy, inputs: Array, pictures: Mapping[str, Sequence[Array]], labels: Array, updates: int
) -> None:
    """The rate falls to zero, which averages out a planner's noise."""
    vision, x, wanted = (
        student.encoder.vision,
        torch.from_numpy(inputs),
        student.coded(torch.from_numpy(labels)),
    )
    rate, size = (CAMERA_LEARNING_RATE, CAMERA_BATCH_SIZE) if vision else (LEARNING_RATE, BATCH_SIZE)
    adam = Adam(student, rate)
    for update in range(updates):
        adam.learning_rate.fill_(rate * min(1 - update / updates, (update + 1) / 20))
        rows = torch.randint(len(x), (size,))
        state = x[rows]
        if vision:
            stacks = {key: np.stack([kept[row] for row in rows.tolist()]) for key, kept in pictures.items()}
            images = {
                key: shifted(torch.from_numpy(s), torch.rand(size, 2), None) for key, s in stacks.items()
            }
            state = torch.cat([state, vision(images)], dim=1)
        adam.minimise((student.mode(state) - wanted[rows]).square().mean())
