"""Policies with lively weights, and their headers."""

import dataclasses

import numpy as np
import torch

from robotrl.export.exportable import describe_policy
from robotrl.export.header import header_text
from robotrl.export.pictures import for_a_header
from robotrl.export.quantise import quantise
from robotrl.export.runner import Build
from robotrl.export.samples import random_inputs
from robotrl.nn.normaliser import Normaliser
from robotrl.policies.folder import pack_policy
from support.agents import SPEC, build_agent

STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wshadow", "-pedantic", "-Werror"]


def lively_policy(name="rlpd", *words, spec=SPEC, seen=None):
    """A new agent's biases and gains are all alike, which would hide a dropped one."""
    policy = build_agent(name, *words, spec=spec).policy
    rng = np.random.default_rng(1)
    with torch.no_grad():
        for parameter in policy.parameters():
            fan_in = (
                parameter[0].numel()
                if parameter.ndim == 4
                else parameter.shape[-1]
                if parameter.ndim > 1
                else 16
            )
            parameter.add_(torch.randn_like(parameter) / fan_in**0.5)
    for module in policy.modules():
        if isinstance(module, Normaliser):
            module.observe(rng.normal(3, 4, (99, spec.vector_size("policy"))) if seen is None else seen)
    return policy


def policy_folder(folder, name="rlpd", *words, spec=SPEC):
    pack_policy(lively_policy(name, *words, spec=spec), name, {}, 0).write(folder)
    return folder


def built(policy, precision="float32", trace=True):
    """The exportable, its program at that precision, steps to run, and what to compile."""
    exportable = describe_policy(policy)
    exportable = dataclasses.replace(exportable, program=for_a_header(exportable.program))
    inputs = random_inputs(exportable, 300 if policy.spec.cameras else 100)
    program = quantise(exportable.program, inputs) if precision == "int8" else exportable.program
    build = Build.of(program, header_text(program, "test", inputs), "policy", trace=trace)
    return exportable, program, inputs, build


def untraced(build):
    return dataclasses.replace(build, logits=0)
