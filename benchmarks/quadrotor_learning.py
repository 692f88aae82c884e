"""Trains the quadrotor's experiments through the `robotrl` command, times them, and flies each policy.

    python benchmarks/quadrotor_learning.py hover quick --seeds 100 101 102

A result that exists is kept: delete it to measure again.
"""

import argparse
import resource
import shutil
import tempfile
from functools import partial
from pathlib import Path

from commands import kept, robotrl

from robotrl import open_episodes
from robotrl_sim.quadrotor import dynamics

FLIGHTS, EIGHTS, SWARM_FLIGHTS = 300, 10, 200
PERIODS_S = (15, 5.5, 3.5)
HOVER, ADAPTIVE, SWARM = (f"experiment=quadrotor{name}" for name in ("", "_adaptive", "_swarm"))
QUICK = (
    "steps=110000",
    "agent.anneal=[5000,10500]",
    "curriculum.position.factor=1.12",
    "curriculum.action.start=0.3",
)
VARIANTS = {
    "hover": (HOVER,),
    "quick": (HOVER, *QUICK),
    "one_noise": (HOVER, "agent.mixed_noise=false"),
    "adaptive": (ADAPTIVE,),
    "hib": (ADAPTIVE, "agent.inference_weight=1"),
    "no_averages": (ADAPTIVE, "agent.averages=[]"),
    "swarm": (SWARM,),
    "blind": (SWARM, "task.neighbours=false"),
}
# Of a vehicle's own weight. A weaker one seldom recovers from the start, and below 1 it cannot fly at all.
ENOUGH_LIFT = 1.5
NOMINAL_LIFT = 4 * dynamics.THRUST_N_PER_RPM2 * dynamics.MAX_RPM**2 / (dynamics.MASS_KG * dynamics.GRAVITY)


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(name: str, seed: int, run: Path) -> dict:
    words, starts = VARIANTS[name], ("--seed", seed, "--episodes")
    # Just past the warm-up, to fill the compile caches.
    with tempfile.TemporaryDirectory() as scratch:
        robotrl("train", *words, "steps=5200", "compile=true", f"run={scratch}")
    # A resumed run would be timed for only a part of its steps.
    shutil.rmtree(run, ignore_errors=True)
    began = children_cpu_s()
    trained = robotrl("train", *words, "threads=1", f"seed={seed}", f"run={run}")
    result = {
        "steps": trained["steps"],
        "updates": trained["updates"],
        "cpu_s": round(children_cpu_s() - began, 1),
    }
    if words[0] == SWARM:
        return result | {"flights": robotrl("eval", run, *starts, 4 * SWARM_FLIGHTS)}
    if words[0] == ADAPTIVE:
        robotrl("run", run, *starts, FLIGHTS, "--out", run / "flights")
        flights = [(e.observations["vehicle"][0], e.success) for e in open_episodes(run / "flights")]
        strong = [
            lasted
            for v, lasted in flights
            if NOMINAL_LIFT * v[dynamics.THRUST] / v[dynamics.MASS] >= ENOUGH_LIFT
        ]
        lasted = {
            "lasted": sum(x for _, x in flights) / len(flights),
            "strong_lasted": sum(strong) / len(strong),
        }
        return result | lasted | {"strong_share": len(strong) / len(flights)}
    result["hover"] = robotrl("eval", run, *starts, FLIGHTS)
    for period in PERIODS_S if name == "hover" else ():
        eight = "task.trajectory=figure_eight", f"task.period_s={period}"
        result[f"eight in {period} s"] = robotrl("eval", run, *starts, EIGHTS, *eight)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    for name in arguments.variants:
        for seed in arguments.seeds:
            run = arguments.runs / f"quadrotor-{name}-{seed}"
            print(name, seed, kept(f"quadrotor/{name}-{seed}", partial(measure, name, seed, run)), flush=True)


if __name__ == "__main__":
    main()
