"""Small agents, and batches of noise for them."""

import dataclasses

import torch

from robotrl.agents.protocols import Setup
from robotrl.config.compose import compose
from robotrl.core.actions import ActionSpec, Continuous, Discrete
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.learning.compute import sized_agent
from robotrl.learning.synthetic import random_batch as random_batch

SPEC = TaskSpec(
    name="toy",
    observations=(
        ObservationSpec("joints", (3,)),
        ObservationSpec("friction", (2,), role="privileged"),
        ObservationSpec("goal", (2,)),
    ),
    action_low=(-2.0, 0.0, -1.0),
    action_high=(2.0, 0.5, 1.0),
    gripper_entries=(2,),
)
FILMED = dataclasses.replace(
    SPEC, observations=(*SPEC.observations, ObservationSpec("view", (8, 8, 3), "uint8"))
)

# Two unordered choices in place of the last entries.
CHOICES = TaskSpec.of(
    "choices",
    SPEC.observations,
    ActionSpec(
        (Discrete("", 3, -1, 1, ordered=False), Continuous("", 0, 0.5), Discrete("", 7, 2, 8, ordered=False))
    ),
)

# An agent's name, and a setting that makes it another method.
OPTIONS = [
    "rlpd agent.network=simba",
    "rlpd agent.value_loss=hl_gauss",
    "rlpd agent.dropout=0.1",
    "rlpd agent.priority_exponent=0.6",
    "rlpd agent.exploration=gsde",
    "rlpd agent.sequence=4",
    "rlpd agent.exploration=smooth agent.cloning_error=absolute agent.soft_force_n=20",
    "rlpd agent.actor_dropout=0.1",
    "rlpd agent.bound_targets=true agent.cloning_noise=0.1 agent.weight_decay=0.3 agent.actor_averaging=10",
    "td3 agent.averages=[2,10] agent.action_history=2 agent.mixed_noise=true",
    "flow agent.method=fql",
    "mrq agent.consistency=cosine",
    "cqn agent.sequence=4",
    "tdmpc2 agent.in_sample=true",
    "tdmpc2 agent.ensemble=2 agent.optimism=0.1 agent.dyna=true agent.soft_force_n=20",
    "dreamer agent.core=ffm agent.sequence=5 agent.burn_in=2 agent.ensemble=2 agent.soft_force_n=20",
]


def agent_settings(name, *words, spec=SPEC):
    words = ["agent.hidden=[32,32]", "agent.batch_size=32", *words]
    if name == "sindy":  # it has no network
        words = [word for word in words if not word.startswith(("agent.hidden", "agent.convolutions"))]
    if name == "stream_ac":  # it has no batch
        words = [word for word in words if not word.startswith("agent.batch_size")]
    config = compose([*f"agent={name}".split(), *words])
    return sized_agent(config, spec, torch.device("cpu"))


def build_agent(name, *words, seed=0, spec=SPEC, **setup):
    if name == "dqn" and not spec.action.categorical:
        spec = dataclasses.replace(
            spec,
            gripper_entries=(),
            discrete_entries=((0, 5), (1, 2), (2, 3)),
            categorical_entries=(0, 1, 2),
            action_high=(2.0, 1.0, 1.0),
        )
    settings = agent_settings(name, *words, spec=spec)
    torch.manual_seed(seed)
    return settings.build(Setup(spec, seed, **{"has_demonstrations": True, **setup}))


def copy_of_state(agent):
    return {name: tensor.clone() for name, tensor in agent.state_dict().items()}
