"""Small agents, and batches of noise for them."""

import dataclasses

import torch

from robotrl.agents.protocols import Setup
from robotrl.config.compose import compose
from robotrl.core.actions import ActionSpec, Continuous, Discrete
from robotrl.core.batch import (
    GOAL_STATE,
    REACHES_GOAL,
    SUCCESS_DELAY,
    SUCCESS_REWARD,
    Batch,
    name_observations,
)
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.learning.compute import sized_agent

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
    "flow agent.method=fql",
    "mrq agent.consistency=cosine",
    "cqn agent.sequence=4",
    "tdmpc2 agent.in_sample=true",
]


def build_agent(name, *words, seed=0, spec=SPEC, **setup):
    if name == "dqn" and not spec.action.categorical:
        spec = dataclasses.replace(
            spec,
            gripper_entries=(),
            discrete_entries=((0, 5), (1, 2), (2, 3)),
            categorical_entries=(0, 1, 2),
            action_high=(2.0, 1.0, 1.0),
        )
    config = compose([*f"agent={name}".split(), "agent.hidden=[32,32]", "agent.batch_size=32", *words])
    settings = sized_agent(config, spec, torch.device("cpu"))
    torch.manual_seed(seed)
    return settings.build(Setup(spec, seed, **{"has_demonstrations": True, **setup}))


def random_batch(agent, seed):
    sampling, generator = agent.sampling, torch.Generator().manual_seed(seed)
    size, window = sampling.batch_size, sampling.window
    times = 2 if sampling.endpoints_only else window + 1

    def uniform(*shape):
        return torch.rand(size, *shape, generator=generator) * 2 - 1

    spec, frames = agent.policy.spec, times + sampling.image_history * (1 + sampling.endpoints_only)
    return Batch(
        observations=name_observations(
            state=uniform(times, spec.vector_size("policy")),
            privileged=uniform(times, spec.vector_size("privileged")),
            images={entry.key: (uniform(frames, *entry.shape).abs() * 255).byte() for entry in spec.images},
        ),
        actions=uniform(window + sampling.next_action, spec.action_size),
        rewards=uniform(window),
        terminated=(uniform(window) > 0.8).float(),
        valid=torch.ones(size, window + sampling.next_action),
        is_offline=(uniform() > 0).float(),
        is_expert=(uniform(window) > 0).float(),
        extras={name: 60 * uniform(window).abs() for name in sampling.signals}
        | ({"weight": torch.ones(size)} if sampling.priority_exponent else {})
        | (
            {GOAL_STATE: uniform(spec.vector_size("policy")), REACHES_GOAL: torch.ones(size)}
            if sampling.goals
            else {}
        )
        | ({SUCCESS_REWARD: uniform().relu(), SUCCESS_DELAY: uniform().abs()} if sampling.successes else {}),
    )


def copy_of_state(agent):
    return {name: tensor.clone() for name, tensor in agent.state_dict().items()}
