"""Times a compiled update beside its floor: the same matmuls and convolutions alone, run by torch.

    python benchmarks/floors.py tdmpc2 dreamer

Each has its default settings, 24 numbers in and 6 actions out. Figures are CPU ms on one core.
"""

import argparse
import json
import statistics
import time
import traceback
from collections.abc import Callable

import torch
from commands import RESULTS
from torch.utils._python_dispatch import TorchDispatchMode

from robotrl.agents.protocols import Agent, Setup
from robotrl.compile.cpu import keep_freed_memory
from robotrl.compile.stages import without_waiting
from robotrl.config.compose import compose
from robotrl.core.specs import TaskSpec
from robotrl.learning.compute import sized_agent
from robotrl.learning.synthetic import random_batch, synthetic_task

PRODUCTS = ("mm", "bmm", "addmm", "convolution", "convolution_backward")
UPDATES = 2  # an actor may be trained in every other one


class Products(TorchDispatchMode):
    def __init__(self, repeats: bool) -> None:
        super().__init__()
        self.calls, self.repeats = [], repeats

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in PRODUCTS and (self.repeats or not repeats_a_pass()):
            self.calls.append((func._op, args))
        return func(*args, **kwargs or {})


def repeats_a_pass() -> bool:
    """dreamer's stages run their forward pass again before a backward one, which the floor leaves out."""
    callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
    return torch.is_grad_enabled() and bool(callers & {"_backward_step", "_train_step"})


def build(words: list[str], spec: TaskSpec, compiled: bool) -> Agent:
    torch.manual_seed(0)
    return sized_agent(compose(words), spec, torch.device("cpu")).build(Setup(spec, compiled=compiled))


def floor(agent: Agent, repeats: bool = False) -> Callable[[], None]:
    """Runs the products of `UPDATES` updates of this eager agent."""
    keep_freed_memory()
    with Products(repeats) as products:
        for seed in range(UPDATES):
            agent.update(random_batch(agent, seed))

    @torch.no_grad()
    def run() -> None:
        for operator, arguments in products.calls:
            operator(*arguments)

    return run


def cpu_ms(run: Callable[[], object], repeats: int = 10) -> float:
    started = time.process_time()
    for _ in range(repeats):
        run()
    return 1000 * (time.process_time() - started) / repeats / UPDATES


def measure(words: list[str], spec: TaskSpec, rounds: int) -> dict[str, float]:
    eager, compiled = (build(words, spec, mode) for mode in (False, True))
    batches = [random_batch(eager, seed) for seed in range(UPDATES)]
    runs = {
        "compiled": lambda: [compiled.update(batch) for batch in batches],
        "eager": lambda: [eager.update(batch) for batch in batches],
        "products": floor(eager, repeats=True),
        "floor": floor(eager),
    }
    with without_waiting():
        runs["compiled"]()
    runs["compiled"]()
    times = [{name: cpu_ms(run) for name, run in runs.items()} for _ in range(rounds)]
    return {name: round(statistics.median(row[name] for row in times), 2) for name in runs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("agents", nargs="+")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.agents:
        result = measure([f"agent={name}"], synthetic_task(), arguments.rounds)
        (RESULTS / f"floor-{name}.json").write_text(json.dumps(result) + "\n")
        print(name, result, f"{result['compiled'] / result['floor']:.2f} times its floor")
