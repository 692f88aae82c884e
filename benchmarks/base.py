"""Improves a policy that half works, on `pick_cube_lab` with no operator.

    python benchmarks/base.py residual --seeds 103 104 105
    python benchmarks/base.py half_working --seeds 108 109 110
    python benchmarks/base.py peg

That policy is a flow with chunks of 8, cloned from 5 scripted demonstrations, or as `CLONES` says. As a
base, another process serves it, with a delay of two steps. The variants with no base learn from those
demonstrations. `peg` is lab.py's `peg_insert`, on a flow that is cloned from its 20 demonstrations.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import lab
from commands import kept, logged, robotrl

LAB = ("experiment=pick_cube_lab", "teleop=null")
ADDRESS = "127.0.0.1:8017"
SERVED = f"base=ws://{ADDRESS}"
FLOW = ("agent=flow", "agent.sequence=8", "agent.pretrain_updates=2000")
# Other bases: how many demonstrations, and the seed.
CLONES = {"half_working": (4, 0), "base_of_4": (4, 100), "base_of_3": (3, 100)}
WEAKER = [SERVED, "base_delay_s=0.15", "steps=4500", "evaluation.interval=1500"]
VARIANTS = {
    "residual": [SERVED],
    **dict.fromkeys(CLONES, WEAKER),
    "residual_with_demos": [SERVED, "DEMOS"],
    "ibrl_with_demos": [SERVED, "DEMOS", "agent.base_method=ibrl"],
    "rlpd": ["DEMOS"],
    "best_of_n": [*FLOW, "DEMOS"],
    "fql": [*FLOW, "DEMOS", "agent.method=fql"],
    "dsrl": [*FLOW, "DEMOS", "agent.method=dsrl"],
    "gorl": [*FLOW, "DEMOS", "agent.method=dsrl", "agent.refit_interval=1000"],
}


@contextmanager
def serving(policy: Path) -> Iterator[None]:
    words = [sys.executable, "-m", "robotrl", "serve", policy, "--bind", ADDRESS]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not (line := server.stderr.readline()).startswith("serving"):
                sys.exit(line)
            yield
        finally:
            server.terminate()


def measure(variant: str, seed: int, runs: Path) -> dict:
    count, origin = CLONES.get(variant, (5, 100))
    demos, clone = (runs / f"{name}-{count}-{origin}" for name in ("demos", "clone"))
    run, cloning = runs / f"{variant}-{seed}", ("agent.method=clone", "steps=0", f"seed={origin}")
    robotrl("record", LAB[0], "--episodes", count, "--out", demos, f"seed={origin}")
    robotrl("train", *LAB, *FLOW, *cloning, f"demos={demos}", f"run={clone}")
    words = [word.replace("DEMOS", f"demos={demos}") for word in VARIANTS[variant]]
    scoring = "evaluation.interval=1000", "evaluation.episodes=50", "steps=4000"
    with serving(clone) if SERVED in words else nullcontext():
        robotrl("train", *LAB, *scoring, *words, f"seed={seed}", f"run={run}")
    curve = {row["steps"]: row["evaluation_success"] for row in logged(run, "evaluation_success")}
    return {"curve": curve, "training": robotrl("data", "info", run)}


def peg(seed: int, runs: Path) -> dict:
    words = ["experiment=peg_insert_lab", f"seed={seed}"]
    inputs, spent = lab.prepare("peg_insert", words, seed, runs / f"peg-inputs-{seed}")
    clone, run = runs / f"peg-clone-{seed}", runs / f"peg-{seed}"
    cloning = *FLOW, "agent.method=clone", "agent.batch_size=64", "teleop=null", "steps=0"
    robotrl("train", *words, inputs[0], *cloning, f"run={clone}")
    starts = "--episodes", 100, "--seed", seed, "classifier=null"
    with serving(clone):
        alone = robotrl("eval", SERVED, *words, "teleop=null", *starts)
        robotrl("train", *words, *inputs, SERVED, "compile=true", f"steps={lab.EARLY_STEPS}", f"run={run}")
        scored = robotrl("eval", run, SERVED, *starts)
    return {**spent, "base": alone, "training": robotrl("data", "info", run), "evaluation": scored}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", nargs="+", choices=[*VARIANTS, "peg"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[103])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks/base"))
    arguments = parser.parse_args()
    for variant in arguments.variants:
        for seed in arguments.seeds:
            measured = partial(peg if variant == "peg" else partial(measure, variant), seed, arguments.runs)
            print(variant, seed, kept(f"base/{variant}-{seed}", measured), flush=True)
