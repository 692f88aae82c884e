"""What every registered agent must do."""

import dataclasses
import json

import numpy as np
import pytest
import torch

from robotrl.compile import stages
from robotrl.compile.tape import Tape
from robotrl.core import registry
from robotrl.learning.compute import arithmetic
from robotrl.nn.encoders.keypoints import KeypointEncoder
from robotrl.policies.folder import pack_policy, read_policy
from robotrl.policies.heads import PolicyHead
from support.agents import FILMED, OPTIONS, SPEC, build_agent, copy_of_state, random_batch

AGENTS = registry.names("agent")
pytestmark = pytest.mark.parametrize(
    "name",
    [
        *AGENTS,
        *OPTIONS,
        "rlpd agent.ibrl=true",
        *(f"{name} camera" for name in AGENTS if name != "stream_ac"),
    ],
)


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("--device", "cpu"))


@pytest.fixture
def build(name, device):
    """An agent of this kind on that device, after some updates."""
    filmed = name.endswith(" camera")
    words = ("agent.convolutions=[[4,4,4]]", "agent.batch_size=8") if filmed else ()

    def build(updates=0, **setup):
        spec = FILMED if filmed else SPEC
        agent = build_agent(name.removesuffix(" camera"), *words, spec=spec, device=device, **setup)
        agent.observe(np.random.default_rng(0).normal(1, 2, (50, 7)).astype(np.float32), np.arange(49.0))
        for seed in range(updates):
            agent.update(random_batch(agent, seed).to(device))
        return agent

    return build


def observations(envs, scale=1):
    rng = np.random.default_rng(0)
    vectors = {e.key: scale * rng.normal(size=(envs, *e.shape)).astype(np.float32) for e in SPEC.observations}
    return vectors | {"view": rng.integers(256, size=(envs, 8, 8, 3), dtype=np.uint8)}


def act(policy, observation, explore=False):
    envs = len(observation["joints"])
    executed = np.zeros((envs, SPEC.action_size), np.float32)
    rng = np.random.default_rng(0)
    return policy.step(observation, executed, policy.initial_state(envs), explore=explore, rng=rng)[0]


def test_updates_change_the_policy_and_report_finite_metrics(build, device):
    agent = build()
    # One update seldom changes a choice.
    count = 30 if agent.policy.spec.action.categorical else 1
    before = act(agent.policy, observations(3 * count))
    for seed in range(count):
        metrics = agent.update(random_batch(agent, seed).to(device))
    assert metrics and all(value.isfinite() and value.shape == () for value in metrics.values())
    assert not np.array_equal(before, act(agent.policy, observations(3 * count)))


@pytest.mark.parametrize("explore", [False, True])
def test_actions_are_batched_and_bounded(build, explore):
    actions = act(build(4).policy, observations(5, scale=100), explore)
    assert actions.shape == (5, SPEC.action_size)
    assert np.abs(actions).max() <= 1


def test_the_policy_never_sees_privileged_observations(build):
    policy, whole = build(4).policy, observations(2)
    assert np.array_equal(
        act(policy, whole), act(policy, {key: whole[key] for key in ("joints", "goal", "view")})
    )


def test_the_state_dict_is_all_that_the_next_update_depends_on(build, device):
    first, second = build(3), build(seed=9)
    second.load_state_dict(copy_of_state(first))
    for seed in range(3):
        for agent in (first, second):
            agent.update(random_batch(agent, seed).to(device))
    torch.testing.assert_close(copy_of_state(first), copy_of_state(second), rtol=0, atol=0)


def test_a_policy_folder_alone_gives_the_same_actions(name, build, device, tmp_path):
    policy = build(4).policy
    pack_policy(policy, name.split()[0], {}, 4).write(tmp_path)
    stored = read_policy(tmp_path).policy.to(device)
    stored.prepare(device)
    assert np.array_equal(act(policy, observations(4)), act(stored, observations(4)))


def test_an_update_that_is_not_finite_is_refused(build, device):
    agent = build(4)
    before = act(agent.policy, observations(2))
    weights = [parameter.clone() for parameter in agent.policy.parameters()]
    batch = random_batch(agent, 0).to(device)
    metrics = agent.update(batch.replace(state=batch.state * torch.nan))
    assert metrics["refused_updates"] == 1
    assert all(tensor.isfinite().all() for tensor in agent.state_dict().values())
    if any(isinstance(module, KeypointEncoder) for module in agent.modules()):
        # Its background still follows the batch's frames, which are sound, so only its weights stay.
        torch.testing.assert_close(list(agent.policy.parameters()), weights, rtol=0, atol=0)
    else:
        assert np.array_equal(before, act(agent.policy, observations(2)))


def test_fixed_settings_exist(name):
    settings = registry.load("agent", name.split()[0])
    assert set(settings.FIXED) <= {field.name for field in dataclasses.fields(settings)}


def only_float32(name):
    return set() if name.startswith("sindy") else {torch.float32}  # that one has no network


def test_bf16_updates_keep_float32_weights_and_finite_metrics(name, build, device):
    agent = build()
    with arithmetic("bf16", device):
        metrics = agent.update(random_batch(agent, 0).to(device))
    assert metrics["refused_updates"] == 0 and all(value.isfinite() for value in metrics.values())
    assert {parameter.dtype for parameter in agent.parameters()} == only_float32(name)


def test_the_traced_update_trains_the_same_tensors_as_the_eager_one(name, build, device, monkeypatch):
    def interpreted(stage, _):
        tape = Tape(*json.loads(json.dumps(stage.tape)))
        stage._player = torch.no_grad()(lambda tensors: tape.play(*stage._state, *tensors))

    monkeypatch.setattr(stages.builders, "submit", lambda tape: "a package")
    monkeypatch.setattr(stages.Stage, "_adopt", interpreted)
    # With demonstrations, a world model would only clone, which is never traced.
    shown = name.startswith("bc") or "ibrl" in name
    eager, traced = (build(compiled=mode, has_demonstrations=shown) for mode in (False, True))
    for seed in range(3):
        for agent in (eager, traced):
            agent.update(random_batch(agent, seed).to(device))
    torch.testing.assert_close(copy_of_state(traced), copy_of_state(eager), rtol=1e-4, atol=1e-5)


def test_bf16_leaves_every_head_and_every_tanh_of_an_action_in_float32(name, build, device):
    agent, types = build(has_demonstrations=name.startswith("bc") or "ibrl" in name), set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            if function.__name__ in ("tanh", "sigmoid", "softmax", "log_softmax"):
                types.add(arguments[0].dtype)
            return function(*arguments, **options or {})

    for path, module in agent.named_modules():
        if path.endswith("head") and list(module.parameters()) and not isinstance(module, PolicyHead):
            module.register_forward_hook(lambda _, __, output: types.add(output.dtype))
    with arithmetic("bf16", device), Watch():
        agent.update(random_batch(agent, 0).to(device))
    assert types == only_float32(name)
