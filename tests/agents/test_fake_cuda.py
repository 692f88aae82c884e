"""The GPU path, as far as a fake device can show it."""

import warnings

import numpy as np
import pytest
import torch

import robotrl
from robotrl.compile import stages
from robotrl.config.compose import compose
from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.learning.compute import sized_agent
from robotrl.learning.devices import choose_device
from robotrl.learning.learner import Learner
from support.agents import FILMED, OPTIONS, SPEC, build_agent, copy_of_state, random_batch
from support.fake_cuda import CUDA, fake_cuda

AGENTS = registry.names("agent")


@pytest.fixture
def gpu():
    with fake_cuda() as device:
        yield device


def built(name, **setup):
    filmed = name.endswith(" camera")
    words = ("agent.convolutions=[[4,4,4]]", "agent.batch_size=8") if filmed else ()
    shown = name.startswith("bc") or "ibrl" in name
    spec = FILMED if filmed else SPEC
    return build_agent(
        name.removesuffix(" camera"), *words, spec=spec, device=CUDA, has_demonstrations=shown, **setup
    )


def test_the_fake_refuses_and_counts_what_cuda_would(gpu):
    there = torch.ones(3, device=CUDA)
    assert (there + torch.tensor(1.0))[1:].is_cuda and not gpu.syncs
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(3)
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()
    for waits in (
        there.cpu,
        there.tolist,
        there.sum().item,
        lambda: there[there > 0],
        lambda: torch.ones(2).to(CUDA),
    ):
        gpu.syncs.clear()
        waits()
        assert gpu.syncs
    torch.rand(2, device=CUDA), torch.randn(2)
    assert len(gpu.cpu_noise) == 1


@pytest.mark.parametrize(
    "name", [*AGENTS, *OPTIONS, "rlpd agent.ibrl=true", *(f"{x} camera" for x in AGENTS if x != "stream_ac")]
)
def test_no_update_waits_for_the_gpu_or_draws_noise_on_the_cpu(gpu, name):
    agent = built(name)
    batches = [random_batch(agent, seed) for seed in range(2)]
    gpu.syncs.clear(), gpu.cpu_noise.clear()
    agent.observe(np.random.default_rng(0).normal(1, 2, (50, 7)).astype(np.float32), np.arange(49.0))
    for batch in batches:
        metrics = agent.update(batch.to(CUDA))
    assert (gpu.syncs, gpu.cpu_noise) == ([], [])
    assert all(value.is_cuda and value.isfinite().all() for value in metrics.values())
    spec, policy = agent.policy.spec, agent.policy
    blank = {entry.key: np.zeros((1, *entry.shape), entry.dtype) for entry in spec.observations}
    still, rng = np.zeros((1, spec.action_size), np.float32), np.random.default_rng(0)
    assert np.isfinite(policy.step(blank, still, policy.initial_state(1), explore=True, rng=rng)[0]).all()


def test_an_agent_on_a_gpu_goes_on_exactly_from_its_state(gpu):
    first, second = built("rlpd"), built("rlpd", seed=1)
    first.update(random_batch(first, 0).to(CUDA))
    second.load_state_dict(first.state_dict())
    for agent in (first, second):
        agent.update(random_batch(agent, 1).to(CUDA))
    torch.testing.assert_close(copy_of_state(first), copy_of_state(second), rtol=0, atol=0)


def test_a_learner_keeps_its_frames_on_the_gpu_and_never_waits_in_an_update(
    gpu, monkeypatch, tmp_path, capsys
):
    update, waits = Learner.update_if_due, []

    def watched(learner):
        before = len(gpu.syncs)
        updated = update(learner)
        waits.extend(gpu.syncs[before:])
        return updated

    monkeypatch.setattr(Learner, "update_if_due", watched)
    small = {"hidden": [16], "batch_size": 8, "warmup_steps": 10, "priority_exponent": 0.6, "update_ratio": 1}
    overrides = {"agent": small, "task.pixels": True, "replay.capacity": 100, "compile": False}
    run = robotrl.train("reach", steps=20, run=tmp_path, overrides=overrides)
    assert run.updates == 10 and not waits
    said = capsys.readouterr().err
    assert "device: cuda:0 (a fake GPU)" in said and "frames stay on the GPU" in said


def too_old_a_card(*_, **__):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")


def too_old_a_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
    return False


@pytest.mark.parametrize(
    ("name", "broken", "cause"),
    [
        ("torch.ones", too_old_a_card, "no kernel image"),
        ("torch.cuda.is_available", too_old_a_driver, "too old"),
    ],
)
def test_a_gpu_that_cannot_run_a_kernel_is_named_and_not_used(gpu, name, broken, cause, capsys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(name, broken)
        assert choose_device("auto").type == "cpu" and cause in capsys.readouterr().err
        with pytest.raises(UserError, match=f"{cause}.*device=cpu"):
            choose_device("cuda")


@pytest.mark.parametrize("name", ["rlpd camera", "tdmpc2", "dreamer"])
def test_a_cuda_graph_trains_as_the_eager_update_does(name, gpu, monkeypatch, capsys):
    # Here the tape sees the CPU that the fake stands on.
    record = stages.record

    def on_the_gpu(*arguments):
        tape, used = record(*arguments)
        steps = [
            (op, args, kwargs | {"device": {"device": "cuda"}} if "device" in kwargs else kwargs)
            for op, args, kwargs in tape.steps
        ]
        return tape._replace(steps=steps), used

    monkeypatch.setattr(stages, "record", on_the_gpu)
    monkeypatch.setattr(stages.builders, "submit", lambda tape: None)
    eager, captured = built(name), built(name, compiled=True)
    for seed in range(3):
        for agent in (eager, captured):
            agent.update(random_batch(agent, seed).to(CUDA))
    assert "cannot compile" not in capsys.readouterr().err
    torch.testing.assert_close(copy_of_state(captured), copy_of_state(eager), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "slow"), [("tdmpc2", 1e9), ("dreamer", 1e7)])
def test_a_gpu_learner_picks_a_size_that_its_actor_can_run(name, slow, capsys):
    def size(budget, *words):
        return sized_agent(compose([f"agent={name}", *words]), SPEC, CUDA, actor_budget=budget).size

    assert size(None) == size(1e12) == size(slow, "agent.size=paper") == "paper"
    assert "control period" not in capsys.readouterr().err
    assert size(slow) == "small" and "control period" in capsys.readouterr().err
