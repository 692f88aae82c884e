"""`doctor --learner`: proves a learner's machine on synthetic data, with no simulator or network."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from robotrl.agents.protocols import Agent, Setup
from robotrl.compile.cpu import torch_threads
from robotrl.compile.stages import stages_of, without_waiting
from robotrl.config.schema import Config
from robotrl.core.errors import UserError
from robotrl.learning.compute import arithmetic, sized_agent
from robotrl.learning.devices import choose_device
from robotrl.learning.synthetic import random_batch, synthetic_task
from robotrl_hardware.doctor.report import Report

FAMILIES = ("rlpd", "flow", "tdmpc2", "dreamer")
INPUTS = {"state": 0, "cameras": 2}
COMPARED_UPDATES = 2  # an actor may be trained in every other one
# Of the weights' change. Adam's first steps follow only a gradient's sign, which rounding flips near zero.
MOST_DIFFERENCE = 0.25
TIMED_S = 2.0


@dataclass(frozen=True)
class Row:
    agent: str
    inputs: str
    compiled: bool
    difference: float
    updates_per_s: float
    update_ratio: float  # that this sustains at the control rate
    asked_ratio: float
    memory_mb: float

    @property
    def ok(self) -> bool:
        return self.compiled and self.difference <= MOST_DIFFERENCE

    def __str__(self) -> str:
        verdict = (
            f"compiled updates are {self.difference:.1%} from plain ones"
            if self.compiled
            else "cannot compile"
        )
        return (
            f"{'ok' if self.ok else 'FAILED':7}{self.agent} from {self.inputs}: {verdict}. "
            f"{self.updates_per_s:.0f} updates a second, in {self.memory_mb:,.0f} MB, allow "
            f"agent.update_ratio={self.update_ratio:.3g} (it is {self.asked_ratio:g})."
        )


def check_learner(report: Report, configs: Sequence[Config], rate_hz: float) -> dict[str, Any]:
    """There is one config for each agent."""
    options = configs[0].options
    device = choose_device(options.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    report.show(f"torch {torch.__version__} on {name}, for a control rate of {rate_hz:g} Hz")
    cases, rows = [(config, inputs) for config in configs for inputs in INPUTS], []
    with torch_threads(options.threads), arithmetic(options.precision, device):
        # All compiles start first, side by side, and all end before anything is timed.
        with without_waiting():
            for config, inputs in cases:
                _trained(_agent(config, inputs, device, compiled=True), device)
        for config, inputs in cases:
            _trained(_agent(config, inputs, device, compiled=True), device)
        for config, inputs in cases:
            rows.append(_measure(config, inputs, device, rate_hz))
            report.show(str(rows[-1]))
    sound = sum(row.ok for row in rows)
    report.show(f"{sound} ok, {len(rows) - sound} failed")
    table = [asdict(row) for row in rows]
    return {"ok": sound == len(rows), "device": name, "rate_hz": rate_hz, "agents": table}


def _agent(config: Config, inputs: str, device: torch.device, *, compiled: bool) -> Agent:
    spec = synthetic_task(cameras=INPUTS[inputs])
    settings = sized_agent(config, spec, device, quiet=True)
    torch.manual_seed(0)
    # With demonstrations, a world model would only clone at first.
    shown = config.name("agent") not in ("tdmpc2", "dreamer")
    agent: Agent = settings.build(Setup(spec, 0, device, compiled, shown))
    if not list(agent.parameters()):
        raise UserError(f"agent={config.name('agent')} has no network to compile or time. Leave agent= out.")
    return agent


def _trained(agent: Agent, device: torch.device) -> torch.Tensor:
    """How its weights change."""
    before = torch.nn.utils.parameters_to_vector(agent.parameters()).detach()
    for seed in range(COMPARED_UPDATES):
        agent.update(random_batch(agent, seed).to(device))
    return torch.nn.utils.parameters_to_vector(agent.parameters()).detach() - before


def _measure(config: Config, inputs: str, device: torch.device, rate_hz: float) -> Row:
    expected = _trained(_agent(config, inputs, device, compiled=False), device)
    if on_gpu := device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    agent = _agent(config, inputs, device, compiled=True)
    difference = float((_trained(agent, device) - expected).norm() / expected.norm())
    batch, updates, started = random_batch(agent, 0), 0, time.perf_counter()
    while time.perf_counter() < started + TIMED_S:
        agent.update(batch.to(device))
        updates += 1
    if on_gpu:
        torch.cuda.synchronize(device)
    speed = updates / (time.perf_counter() - started)
    held = sum(tensor.nbytes for tensor in (*agent.state_dict().values(), *batch.observations.values()))
    return Row(
        str(config.name("agent")),
        inputs,
        all(stage.is_native for stage in stages_of(agent)),
        round(difference, 4),
        round(speed, 1),
        round(speed / rate_hz, 2),
        agent.schedule.update_ratio,
        math.ceil((torch.cuda.max_memory_allocated(device) if on_gpu else held) / 1e6),
    )
