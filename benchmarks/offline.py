"""Learning from stored episodes. The data sets come from scripted and partly trained policies.

    python benchmarks/offline.py data agents finetuning options ranking

Stopped at any point, the same command goes on from there. A result that exists is kept: delete it, and its
folder under --runs, to measure again.
"""

import argparse
import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from commands import kept, logged
from scipy import stats

import robotrl
from robotrl.cli.main import run_command

AGENTS = ("bc", "rebrac", "iql", "tdmpc2")
UPDATES = 5000
# Every `rlpd` here is this size, which takes far less CPU time than the default.
NARROW = (
    "agent.hidden=[128,128]",
    "agent.batch_size=128",
    "agent.target_critics=1",
    "agent.target_rate=0.02",
)
EXPLORING = ("agent.n_step=5", "agent.initial_temperature=0.03", "agent.entropy_per_action=0")
WALKER = ("task=dmc", "task.id=walker-walk", *NARROW, "agent.update_ratio=1", "agent.discount=0.96")
# The steps after which the walker's policy is kept. One of them is the medium policy.
STAGES, MEDIUM = (2000, 5000, 8000, 11_000, 14_000, 20_000, 30_000, 44_000), 14_000
FINETUNED = "iql"
EXAMINED = ("evaluation.interval=500", "evaluation.episodes=100")


def command(*words: object) -> dict:
    status, result = run_command(str(words[0]), [*map(str, words[1:]), "--json"])
    if status:
        raise SystemExit(status)
    return result


class Lab:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder, seed

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (done := self.folder / f"{name}.done").exists():
            make(self.folder / name)
            done.touch()
        return self.folder / name

    def record(self, name: str, episodes: int, *words: str, offset: int = 0) -> Path:
        words += ("task=pick_cube", "--teleop", "scripted", f"seed={self.seed + offset}")
        return self.made(name, lambda out: command("record", *words, "--episodes", episodes, "--out", out))

    def train(self, name: str, *words: object) -> Path:
        words = (f"seed={self.seed}", "compile=true", "checkpoint_interval_s=120", *words)
        return self.made(name, lambda run: command("train", f"run={run}", *words))

    def evaluate(self, run: Path, episodes: int) -> dict:
        result = command("eval", run, "--episodes", episodes, "--seed", self.seed, "compile=true")
        return {key: result[key] for key in ("return_mean", "success_rate", "steps_mean")}

    def pick_cube(self) -> Path:
        """20 good demonstrations, 20 that aim badly, and the first 4,000 steps of a run that had only 2."""
        good, bad = self.record("good", 20), self.record("bad", 20, "teleop.miss_m=0.05", offset=1000)
        weak = (f"demos={self.record('two', 2, offset=2000)}", *NARROW, "agent.update_ratio=0.5")
        partly = self.train("partly", "task=pick_cube", *weak, "agent.pretrain_updates=200", "steps=4000")
        return self.made("pick_cube", lambda out: command("data", "merge", good, bad, partly, "--out", out))

    def walker_stage(self, steps: int) -> Path:
        def make(out: Path) -> None:
            run = self.folder / "walker-run"
            command("train", *WALKER, f"seed={self.seed}", "compile=true", f"run={run}", f"steps={steps}")
            shutil.copytree(run, out, ignore=shutil.ignore_patterns("episodes.*", "best"), dirs_exist_ok=True)

        for earlier in STAGES[: STAGES.index(steps)][-1:]:
            self.walker_stage(earlier)
        return self.made(f"walker-{steps}", make)

    def walker(self) -> Path:
        """30 episodes of a policy that was stopped early, with its exploration noise."""
        return self.train(
            "walker", f"init={self.walker_stage(MEDIUM)}", "agent.update_ratio=0", "steps=30000"
        )

    def offline(self, task: str, agent: str) -> Path:
        data = getattr(self, task)()
        return self.train(
            f"{task}-{agent}", "online=false", f"agent={agent}", f"demos={data}", f"steps={UPDATES}"
        )


def curve(run: Path) -> list[list[float]]:
    """Steps, robot minutes and success at each evaluation."""
    rows = logged(run, "evaluation_success")
    return [[r["steps"], round(r["robot_minutes"], 2), r["evaluation_success"]] for r in rows]


def data(lab: Lab) -> dict:
    result = {}
    for task in ("pick_cube", "walker"):
        episodes = list(robotrl.open_episodes(getattr(lab, task)()))
        mean = statistics.fmean(episode.rewards.sum() for episode in episodes)
        result[task] = {"episodes": len(episodes), "steps": sum(map(len, episodes)), "return_mean": mean}
    return result


def agents(lab: Lab) -> dict:
    tasks = {"pick_cube": 100, "walker": 5}
    return {task: {a: lab.evaluate(lab.offline(task, a), n) for a in AGENTS} for task, n in tasks.items()}


def finetuning(lab: Lab) -> dict:
    """With no operator. The others have the same data in their batches, and no pretraining."""
    fresh = ("task=pick_cube", f"demos={lab.pick_cube()}", "steps=4000", *EXAMINED)
    runs = {
        "finetuned": (f"init={lab.offline('pick_cube', FINETUNED)}", "steps=3000", *EXAMINED),
        "same_agent": (*fresh, f"agent={FINETUNED}"),
        "rlpd": (*fresh, *NARROW, "agent.pretrain_updates=0"),
    }
    return {name: curve(lab.train(name, *words)) for name, words in runs.items()}


def options(lab: Lab) -> dict:
    """Each other way to fine-tune, and each way to reward data whose own rewards are set aside."""
    start, mixed, good = f"init={lab.offline('pick_cube', FINETUNED)}", lab.pick_cube(), lab.folder / "good"
    runs = {
        "wsrl": lab.train("wsrl", start, "finetune.method=wsrl", "steps=3000"),
        "jsrl": lab.train("jsrl", start, "finetune.method=jsrl", *NARROW, *EXPLORING, "steps=6000"),
    }
    lingering = lab.record("lingering", 20, "--linger", "5", offset=3000)
    fit = ("reward", "train", lingering, lab.folder / "bad", "--out")
    classifier = lab.made("classifier", lambda out: command(*fit, out))
    ways = {
        "last-step": (good,),
        "classifier": (mixed, "--classifier", classifier),
        "closeness": (mixed, "--demos", good),
    }
    for name, (folder, *flags) in ways.items():
        command("reward", "label", folder, "--by", name, *flags)
        words = ("online=false", f"agent={FINETUNED}", f"demos={folder}", f"demos_reward={name}")
        runs[name] = lab.train(f"by-{name}", *words, f"steps={UPDATES}")
    return {name: lab.evaluate(run, 100) for name, run in runs.items()}


def ranking(lab: Lab) -> dict:
    """The walker's 8 stages, on the episodes of the run that they come from."""
    policies = [lab.walker_stage(steps) for steps in STAGES]
    report = command("eval", *policies, "--offline", lab.folder / "walker-run", "--seed", lab.seed)
    rows = [{**row, "true": lab.evaluate(row["policy"], 5)["return_mean"]} for row in report["policies"]]
    correlation = stats.spearmanr(*([row[key] for row in rows] for key in ("value", "true"))).statistic
    return {
        "spearman": correlation,
        "policies": [{**row, "policy": Path(row["policy"]).name} for row in rows],
    }


def main() -> None:
    parts = {part.__name__: part for part in (data, agents, finetuning, options, ranking)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        (folder := arguments.runs / f"offline-{seed}").mkdir(parents=True, exist_ok=True)
        for name in arguments.parts:
            result = kept(f"offline/{name}-{seed}", partial(parts[name], Lab(folder, seed)))
            print(f"{name}, seed {seed}: {result}", flush=True)


if __name__ == "__main__":
    main()
