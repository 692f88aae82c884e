"""What a stage records, which names its compiled form in the cache."""

import dataclasses

import pytest
import torch

from robotrl.compile import stages
from robotrl.core import registry
from support.agents import FILMED, OPTIONS, agent_settings, build_agent, random_batch

SMALL = ("agent.convolutions=[[4,4,4]]", "agent.batch_size=8")
MORE = (
    "rlpd agent.encoder_cloning_weight=0.1 agent.ibrl=true",
    "tdmpc2 agent.dropout=0.1 agent.uncertainty_penalty=1 agent.prior_penalty=0.1",
)


def recorded(name, *words):
    """The tapes of an agent's update and its planner."""
    shown = name.startswith("bc") or "ibrl" in name
    if name == "stream_ac":  # it takes no cameras
        agent = build_agent(name, *words, compiled=True)
    else:
        agent = build_agent(name, *SMALL, *words, spec=FILMED, compiled=True, has_demonstrations=shown)
    for seed in range(2):
        agent.update(random_batch(agent, seed))
    agent.policy.prepare(torch.device("cpu"), compiled=True)
    return [stage.tape for module in agent.modules() for stage in stages.stages_of(module)]


def other_numbers(settings, path="agent"):
    """Zero often turns a part off, so it stays."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            yield from other_numbers(value, f"{path}.{field.name}")
        elif field.name == "discount" or (isinstance(value, float) and value):
            yield f"{path}.{field.name}={0.9 * (value or 1)}"


@pytest.mark.parametrize("name", [*sorted(set(registry.names("agent")) - {"sindy"}), *OPTIONS, *MORE])
def test_a_change_of_a_mere_number_needs_no_other_compile(name, monkeypatch):
    monkeypatch.setattr(stages.builders, "submit", lambda tape: None)
    words = list(other_numbers(agent_settings(name, *SMALL * (name != "stream_ac"), spec=FILMED)))
    tapes = recorded(name)
    assert words and any(tapes) and recorded(name, *words) == tapes


def test_a_change_of_size_does(monkeypatch):
    monkeypatch.setattr(stages.builders, "submit", lambda tape: None)
    assert recorded("sac") != recorded("sac", "agent.hidden=[32,33]")


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x + x.item(),
        lambda x: x + 1 if x < 2 else x + 3,
        lambda x: x + torch.from_numpy(x.numpy().copy()),
        lambda x: x + torch.rand(()),
    ],
)
def test_a_method_that_a_tape_would_get_wrong_runs_eagerly(step, capsys):
    results = []
    for compiled in (False, True):
        owner = torch.nn.Module()
        owner.register_buffer("total", total := torch.ones(()))
        stage = stages.Stage(owner, lambda total=total: {"total": total.copy_(step(total))}, compiled)
        stage()
        total.fill_(1), torch.manual_seed(0)
        results.append([float(stage()["total"]) for _ in range(3)])
    assert results[0] == results[1] and not stage.compiled
    assert "cannot compile the update, so it runs more slowly: it " in capsys.readouterr().err
