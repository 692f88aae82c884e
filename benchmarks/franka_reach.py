"""Learns `reach` through real libfranka and the stand-in Franka, with the commands that a lab would type.

    scripts/setup-franka-standin && python benchmarks/franka_reach.py

It records scripted demonstrations, trains with a learner and an actor and scripted interventions, and then
evaluates the policy alone. The exit status is 1 below 90% success.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.franka_standin import OVERRIDES, StandIn

ROBOTRL = Path(sys.executable).with_name("robotrl")
# What `robotrl calibrate` would write. With no goal, each episode draws its own in this box.
TASK = """\
task:
  name: reach
  workspace:
    low_m: [0.35, -0.15, 0.15]
    high_m: [0.6, 0.15, 0.4]
    quaternion: [0, 1, 0, 0]
    max_rotation_rad: 0.3
"""
FIXED_GOAL = """\
  goal: {position_m: [0.55, 0.08, 0.2]}
  reset_pose: {position_m: [0.45, -0.03, 0.3]}
  reset_spread_m: 0.05
"""
REQUIRED_SUCCESS = 0.9


def start(standin, folder, *words):
    print(f"$ robotrl {shlex.join(words)}", file=sys.stderr)
    return subprocess.Popen(
        standin.namespace.command(ROBOTRL, *words, "--json"),
        cwd=folder,
        env={**os.environ, "ROBOTRL_HOME": str(folder / "home")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )


def result(process):
    printed = process.communicate()[0]
    if process.returncode:
        sys.exit(f"that command failed with status {process.returncode}")
    return json.loads(printed)


def learn(standin, folder, arguments):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.yaml").write_text(TASK + FIXED_GOAL if arguments.fixed_goal else TASK)
    franka = ["--robot", "franka", "--enable-motion", *OVERRIDES, "robot.limits.homing_speed_m_per_s=0.2"]
    task = ["--config", "task.yaml", "--teleop", "scripted", f"seed={arguments.seed}"]
    steps = f"steps={arguments.steps}"

    demos = ["--episodes", str(arguments.demos), "--out", "demos"]
    result(start(standin, folder, "record", *franka, *task, *demos))
    learning = ["run=run", "demos=demos", f"seed={arguments.seed}", "compile=false", steps]
    learner = start(standin, folder, "learner", *learning)
    try:
        result(start(standin, folder, "actor", *franka, *task, steps))
        result(learner)
    finally:
        learner.kill()
    episodes = ["--episodes", str(arguments.episodes), "--seed", str(arguments.seed)]
    return {
        "demonstrations": result(start(standin, folder, "data", "info", "demos")),
        "training": result(start(standin, folder, "data", "info", "run")),
        "evaluation": result(start(standin, folder, "eval", "run", *franka, *episodes)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fixed-goal", action="store_true", help="one goal, not a new one in each episode")
    parser.add_argument("--demos", type=int, default=20)
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--keep", metavar="DIR", help="keep the demonstrations and the run here")
    arguments = parser.parse_args()
    began = time.monotonic()
    with StandIn() as standin, tempfile.TemporaryDirectory() as folder:
        results = learn(standin, Path(arguments.keep or folder).resolve(), arguments)
        seconds = time.monotonic() - began
        results |= {"wall_minutes": seconds / 60, "share_of_real_time": standin.ask().time_s / seconds}
    print(json.dumps(results, indent=2))
    sys.exit(results["evaluation"]["success_rate"] < REQUIRED_SUCCESS)


if __name__ == "__main__":
    main()
