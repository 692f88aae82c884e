"""Learning from learned rewards, judged by the simulator's truth. Preferences are scripted.

    python benchmarks/rewards.py reach offline description
    python benchmarks/rewards.py progress --seeds 100
    python benchmarks/rewards.py lab --seeds 102 103

A result that exists is kept: delete it, and its folder under --runs, to measure again.
"""

import argparse
import json
import subprocess
from functools import partial
from pathlib import Path

from commands import command, kept, logged, robotrl, train

WAYS = {"examples": ("--by", "examples"), "preferences": ("--by", "preferences", "--scripted")}
LAB, REACH = ("experiment=pick_cube_lab",), ("task=reach", "task.episode_steps=50")
PROGRESS_TASKS = ("door-open", "button-press")
_SIDE = ("task.pixels=true", "task.cameras.side.size=[64,64]", "task.cameras.wrist.size=[64,64]")
DESCRIBED = {
    "pick_cube": (("experiment=pick_cube_lab", *_SIDE), "a robot gripper holds a cube up in the air"),
    "peg_insert": (("experiment=peg_insert_lab",), "a peg is inserted all the way into its hole"),
    "push_cube": (("task=push_cube", *_SIDE), "a cube sits on its target on the table"),
}


def recordings(words: tuple[str, ...], seed: int, folder: Path) -> tuple[list[Path], float]:
    """20 scripted demonstrations that linger, 12 misses, and the robot minutes of both."""
    demos, misses, record = folder / "demos", folder / "misses", ("record", "--teleop", "scripted", *words)
    missing = "teleop.miss_m=0.08" if words != REACH else "teleop.miss_m=0.2", "task.episode_steps=50"
    made = (
        robotrl(*record, "--episodes", 20, "--linger", 10, "--out", demos, f"seed={seed}"),
        robotrl(*record, "--episodes", 12, "--out", misses, *missing, f"seed={seed + 1000}"),
    )
    return [demos, misses], sum(summary["robot_minutes"] for summary in made)


def fitted(out: Path, *words: object) -> dict:
    """The report of `reward train`, also of a reward that its check refuses."""
    if not (path := out.with_suffix(".json")).exists():
        done = subprocess.run(command("reward", "train", *words, "--out", out), stdout=subprocess.PIPE)
        report = json.loads(done.stdout)
        assert "error" not in report, report
        path.write_text(json.dumps({k: x for k, x in report.items() if not isinstance(x, list | str | None)}))
    return json.loads(path.read_text())


def curve(run: Path) -> list[list[float]]:
    return [[row["steps"], row["evaluation_success"]] for row in logged(run, "evaluation_success")]


def online(task: tuple[str, ...], way: str, seed: int, folder: Path) -> dict:
    """The lab's agent clones the demonstrations too. On `reach` it gets nothing but the reward."""
    data, minutes = recordings(task, seed, folder)
    reward, run = folder / way, folder / f"{way}-run"
    check = fitted(reward, *data, *WAYS[way], "--seed", seed) if way in WAYS else {}
    given = [f"demos={data[0]}", "teleop=null"] if task == LAB else []
    given += [f"reward_model={reward}"] if check else []
    examined = "evaluation.interval=4000", "evaluation.episodes=50"
    train(run, *task, *given, "steps=4000", f"seed={seed}", *examined)
    answers = (
        json.loads(path.read_text())["answers"] if (path := run / "reward/answers.json").exists() else []
    )
    return {
        "check": check,
        "recording_minutes": minutes,
        "pairs": check.get("pairs", 0) + len(answers),
        "curve": curve(run),
        "training": robotrl("data", "info", run),
        "evaluation": robotrl("eval", run, "--episodes", 100, "--seed", seed),
    }


def offline(way: str, seed: int, folder: Path) -> dict:
    data, _ = recordings(LAB, seed, folder)
    fitted(reward := folder / "preferences", *data, *WAYS["preferences"], "--seed", seed)
    if not (merged := folder / "merged").exists():
        robotrl("data", "merge", *data, "--out", merged)
    source = {"task": (), "model": (f"reward_model={reward}",), "ipl": (f"preferences={reward}",)}[way]
    run = folder / f"offline-{way}"
    train(run, "online=false", "agent=iql", f"demos={merged}", *source, "steps=4000", f"seed={seed}")
    return {"evaluation": robotrl("eval", run, "--episodes", 50, "--seed", seed)}


def progress(task: str, shaped: bool, seed: int, folder: Path) -> dict:
    """The agent never sees the demonstrations, as if they were videos."""
    words, demos = ("task=metaworld", f"task.id={task}", f"seed={seed}"), folder / "demos"
    robotrl("record", "--teleop", "scripted", "--episodes", 5, "--out", demos, *words)
    if shaped:
        fitted(folder / "progress", demos, "--by", "progress", "--seed", seed)
    run, reward = (
        folder / ("shaped" if shaped else "sparse"),
        [f"reward_model={folder / 'progress'}"] * shaped,
    )
    examined = "evaluation.interval=3000", "evaluation.episodes=20"
    train(run, *words, *reward, "agent.update_ratio=1", "steps=30000", *examined)
    return {"curve": curve(run)}


def described(task: str, seed: int, folder: Path) -> dict:
    words, sentence = DESCRIBED[task]
    asking = "--by", "description", "--description", sentence, "--inputs", "side", "--seed", seed
    return fitted(folder / "description", *recordings(words, seed, folder)[0], *asking)


def cases(part: str, seed: int, runs: Path) -> dict:
    def folder(name: str) -> Path:
        return runs / f"rewards-{name}-{seed}"

    if part in ("lab", "reach"):
        return {
            way: partial(online, LAB if part == "lab" else REACH, way, seed, folder(part))
            for way in (*WAYS, *["task"] * (part == "reach"))
        }
    if part == "offline":
        return {way: partial(offline, way, seed, folder("lab")) for way in ("task", "model", "ipl")}
    if part == "description":
        return {task: partial(described, task, seed, folder(task)) for task in DESCRIBED}
    return {
        f"{task}-{name}": partial(progress, task, name == "shaped", seed, folder(task))
        for task in PROGRESS_TASKS
        for name in ("sparse", "shaped")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["lab", "reach", "offline", "progress", "description"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[102])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    for part in arguments.parts:
        for seed in arguments.seeds:
            for name, measure in cases(part, seed, arguments.runs).items():
                print(f"{part}-{name}-{seed}: {kept(f'rewards/{part}-{name}-{seed}', measure)}", flush=True)


if __name__ == "__main__":
    main()
