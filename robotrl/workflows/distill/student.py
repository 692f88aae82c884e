"""The widest student whose header fits a budget, and how it learns from labels."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, TaskSpec
from robotrl.export.interpreter import Inputs
from robotrl.export.lowering import Footprint, Lowered
from robotrl.export.mlp import describe_mlp
from robotrl.export.quantise import quantise
from robotrl.nn.optimiser import Adam
from robotrl.policies.choice import policy_for
from robotrl.policies.mlp import MlpArchitecture, MlpPolicy

WIDTHS = range(256, 0, -4)
BATCH_SIZE = 256
LEARNING_RATE = 3e-3
# On the student's actions while it collects, so that it also meets the states around its own path.
ROLLOUT_NOISE = 0.1


@dataclass(frozen=True)
class Budget:
    flash_bytes: int
    ram_bytes: int | None
    precision: str

    def allows(self, needed: Footprint) -> bool:
        return needed.flash_bytes <= self.flash_bytes and needed.ram_bytes <= (self.ram_bytes or math.inf)


def largest_student(spec: TaskSpec, action_history: int, budget: Budget) -> tuple[MlpPolicy, Footprint]:
    """Two ReLU layers of one width. What a header needs depends only on their shapes."""
    for width in WIDTHS:
        if width**2 > budget.flash_bytes:
            continue
        student = policy_for(
            spec, MlpArchitecture((width, width), False, action_history, noise_after_tanh=True)
        )
        if budget.allows(needed := footprint(student, budget.precision)):
            student.explores_uniformly.fill_(False)
            student.pin_deviation(math.log(ROLLOUT_NOISE))
            return student, needed
    smallest = policy_for(spec, MlpArchitecture((WIDTHS[-1],) * 2, False, action_history))
    needed = footprint(smallest, budget.precision)
    raise UserError(
        f"the smallest {budget.precision} student for {spec.name} needs {needed.flash_bytes:,} bytes of "
        f"flash and {needed.ram_bytes:,} of RAM. Allow at least that with --flash and --ram."
    )


def footprint(student: MlpPolicy, precision: str) -> Footprint:
    program = describe_mlp(student).program
    if precision == "int8":
        program = quantise(program, Inputs(np.ones((1, program.obs_size)), np.ones((1, program.state_size))))
    return Lowered(program).footprint


def fit(student: MlpPolicy, inputs: Array, labels: Array, updates: int) -> None:
    """The rate falls to zero, which averages out a planner's noise."""
    adam, x, wanted = (
        Adam(student, LEARNING_RATE),
        torch.from_numpy(inputs),
        student.coded(torch.from_numpy(labels)),
    )
    for update in range(updates):
        adam.learning_rate.fill_(LEARNING_RATE * min(1 - update / updates, (update + 1) / 20))
        rows = torch.randint(len(x), (BATCH_SIZE,))
        adam.minimise((student.mode(x[rows]) - wanted[rows]).square().mean())
