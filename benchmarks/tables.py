"""Writes the tables of docs/benchmarks.md from the files in benchmarks/results.

A table stands between `<!-- table NAME -->` and `<!-- end -->`. It comes from `TABLES[NAME]`, or else from
results/NAME.csv, which holds the figures of a benchmark that only prints them.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean
from typing import Any

RESULTS = Path(__file__).with_name("results")
PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
DMC = ["cartpole-swingup", "cup-catch", "reacher-easy", "walker-walk"]
ROUND, TENTHS, HUNDREDTHS, PERCENT = ",.0f", ".1f", ".2f", ".0%"

# The first row holds the headings.
Table = Iterable[list[Any]]
TABLES: dict[str, Callable[[], Table]] = {}


def table(function: Callable[[], Table]) -> Callable[[], Table]:
    TABLES[function.__name__] = function
    return function


def runs(pattern: str) -> list[Any]:
    """The results that match, in the order of their seeds."""
    found = [json.loads(path.read_text()) for path in sorted(RESULTS.glob(f"{pattern}.json"))]
    if not found:
        raise FileNotFoundError(f"no result is named {pattern}.json")
    return found


def values(results: list[Any], path: str) -> list[Any]:
    for key in path.split("/"):
        results = [result[key] for result in results]
    return results


def listed(numbers: Iterable[float], form: str) -> str:
    return ", ".join(format(number, form) for number in numbers)


def cell(results: list[Any], path: str, form: str = ROUND) -> str:
    """The value at a path such as `evaluation/return_mean`, for each seed."""
    return listed(values(results, path), form)


def spread(result: dict[str, Any], form: str = ROUND) -> str:
    return f"{result['return_mean']:.0f} ± {result['return_std']:{form}}"


LAB_HEADINGS = ["robot minutes", "intervened", "stops in training", "success", "stops", "cycle, s"]


def lab_cells(results: list[Any]) -> list[str]:
    scores = values(results, "evaluation")
    stops = listed((run.get("protective_stops", 0) for run in values(results, "training")), ROUND)
    final = cell(scores, "success_rate", PERCENT), cell(scores, "protective_stops")
    return [*cost_of_training(results), stops, *final, cell(scores, "cycle_time_s", TENTHS)]


def lab_cases() -> list[tuple[str, str]]:
    names = {path.stem.rpartition("-")[0] for path in RESULTS.glob("lab/*.json")}
    return [(task, variant) for task, variant in sorted(name.split("-") for name in names)]


@table
def lab() -> Table:
    yield ["task", *LAB_HEADINGS]
    for task in (task for task, variant in lab_cases() if variant == "default"):
        results = runs(f"lab/{task}-default-*")
        if "early" in results[0]:
            yield [f"`{task}`, halfway", *lab_cells([result | result["early"] for result in results])]
        yield [f"`{task}`", *lab_cells(results)]


@table
def lab_parts() -> Table:
    yield ["task and variant", *LAB_HEADINGS]
    for task, variant in lab_cases():
        if variant not in ("default", "tdmpc2"):
            yield [f"`{task}:{variant}`", *lab_cells(runs(f"lab/{task}-{variant}-*"))]


@table
def lab_world_model() -> Table:
    yield ["agent", "operator minutes", *LAB_HEADINGS]
    for name, variant in (("rlpd", "default"), ("tdmpc2", "tdmpc2")):
        (whole,) = runs(f"lab/peg_insert-{variant}-100")
        for title, result in ((f"`{name}`, halfway", whole | whole["early"]), (f"`{name}`", whole)):
            recorded = sum(result[part]["robot_minutes"] for part in ("demonstrations", "misses"))
            minutes = recorded + result["training"]["intervened_steps"] / 600  # at 10 Hz
            yield [title, format(minutes, TENTHS), *lab_cells([result])]


@table
def lab_curves() -> Table:
    steps = ["0", "1000", "2000", "3000"]
    yield ["variant", *(f"{int(count):,} steps" for count in steps), "last 20 training episodes"]
    for variant in ("default", "no_takeovers", "slow_operator", "no_recipe"):
        results = runs(f"lab/pick_cube-{variant}-*")
        curve = (cell(results, f"curve/{count}", PERCENT) for count in steps)
        yield [f"`{variant}`", *curve, cell(results, "training/recent_success", PERCENT)]


@table
def on_a_base() -> Table:
    steps = ["0", "1000", "2000", "3000", "4000"]
    yield ["variant", *(f"{int(count):,} steps" for count in steps), "robot minutes", "stops in training"]
    for variant in ("residual", "residual_with_demos", "ibrl_with_demos", "best_of_n", "fql", "dsrl", "gorl"):
        results = runs(f"base/{variant}-*")
        curve = (cell(results, f"curve/{count}", PERCENT) for count in steps)
        costs = cell(results, "training/robot_minutes", TENTHS), cell(results, "training/protective_stops")
        yield [f"`{variant}`", *curve, *costs]


@table
def weak_base() -> Table:
    steps = ["0", "1500", "3000", "4500"]
    yield ["variant", *(f"{int(count):,} steps" for count in steps), "robot minutes", "stops in training"]
    for variant in ("half_working", "base_of_4", "base_of_3"):
        results = runs(f"base/{variant}-*")
        costs = cell(results, "training/robot_minutes", TENTHS), cell(results, "training/protective_stops")
        yield [f"`{variant}`", *(cell(results, f"curve/{count}", PERCENT) for count in steps), *costs]


@table
def peg_on_a_base() -> Table:
    results = runs("base/peg-*")
    yield ["the base alone", *LAB_HEADINGS]
    yield [cell(results, "base/success_rate", PERCENT), *lab_cells(results)]


@table
def two_ways() -> Table:
    variants = ["bc", "bc_trimmed", "flow"]
    yield ["", *(f"`{variant}`" for variant in variants)]
    for title, friction in (("with friction", 0.25), ("without", 0)):
        yield [title, *(cell(runs(f"two_ways/{name}-{friction}-*"), "success", PERCENT) for name in variants)]


@table
def meta_world() -> Table:
    tasks = ["assembly", "box-close", "coffee-push", "stick-pull"]
    yield ["agent", "decisions", *tasks, "mean", "CPU minutes a run"]
    for agent, decisions in (("rlpd", 20000), ("rlpd", 10000), ("tdmpc2", 10000), ("flow", 10000), ("bc", 0)):
        results = [runs(f"meta_world/{agent}-{task}-*-{decisions}") for task in tasks]
        every = [result for task in results for result in task]
        means = f"{mean(values(every, 'success')):.0%}", f"{mean(values(every, 'cpu_minutes')):.1f}"
        yield [f"`{agent}`", f"{decisions:,}", *(cell(task, "success", PERCENT) for task in results), *means]


@table
def choices() -> Table:
    yield ["agent", "return", "its float32 header", "its int8 header", "CPU minutes"]
    for agent in ("rlpd", "dqn"):
        results = runs(f"choices/{agent}-*")
        returns = (cell(results, key) for key in ("torch", "float32", "int8"))
        yield [f"`{agent}`", *returns, cell(results, "cpu_minutes", TENTHS)]


@table
def fetch() -> Table:
    steps = [str(count) for count in range(10_000, 50_001, 10_000)]
    yield ["steps", *(f"{int(count):,}" for count in steps)]
    for title, name in (("robotrl", "ours"), ("Stable-Baselines3", "peer")):
        yield [title, *(cell(runs(f"fetch/{name}-*"), f"curve/{count}", PERCENT) for count in steps)]


@table
def default_agent() -> Table:
    yield ["experiment", "evaluation episodes", "return", "mean"]
    for name in ("pendulum", "cartpole_swingup"):
        scores = values(runs(f"{name}-*"), "evaluation")
        average = mean(values(scores, "return_mean"))
        yield [f"`{name}`", scores[0]["episodes"], cell(scores, "return_mean"), f"{average:.0f}"]


@table
def few_steps() -> Table:
    yield ["", *DMC, "score"]
    returns = [values(runs(f"efficiency/score-{task}-*"), "return_mean") for task in DMC]
    yield [
        "each seed",
        *(listed(task, ROUND) for task in returns),
        listed(map(mean, zip(*returns, strict=True)), ROUND),
    ]
    yield ["mean", *(f"{mean(task):.0f}" for task in returns), f"**{mean(map(mean, returns)):.0f}**"]
    for name, title in (("default", "`rlpd`"), ("more_updates", "`rlpd`, more updates")):
        returns = [values(runs(f"efficiency/{name}-{task}-*"), "return_mean") for task in DMC]
        yield [title, *(listed(task, ROUND) for task in returns), f"{mean(map(mean, returns)):.0f}"]
    published = runs("published")[0]["bro"]
    yield ["BRO, published", *(published[key] for key in (*DMC, "score"))]


@table
def hard_tasks() -> Table:
    tasks = ["walker-run", "quadruped-walk", "finger-turn-hard", "reacher-hard"]
    results = [runs(f"efficiency/hard-{task}-*") for task in tasks]
    yield ["", *tasks, "score"]
    score = mean(mean(values(task, "return_mean")) for task in results)
    yield ["each seed", *(cell(task, "return_mean") for task in results), f"**{score:.0f}**"]
    yield ["CPU minutes", *(cell(task, "cpu_minutes") for task in results), ""]


def steps_to(results: list[Any], success: float) -> str:
    reached = (next((steps for steps, rate in r["curve"] if rate >= success), None) for r in results)
    return "; ".join("never" if steps is None else f"{steps:,}" for steps in reached)


@table
def learned_rewards() -> Table:
    yield [
        "task",
        "reward",
        "pairs",
        "robot minutes",
        "stops in training",
        "success at the start",
        "success",
        "stops",
    ]
    for part, task, ways in (("lab", "pick_cube_lab", ()), ("reach", "reach", ("task",))):
        for way in ("examples", "preferences", *ways):
            results = runs(f"rewards/{part}-{way}-*")
            minutes = (
                r["training"]["robot_minutes"] + r["recording_minutes"] * (way != "task") for r in results
            )
            yield [
                f"`{task}`",
                "the task's" if way == "task" else way,
                cell(results, "pairs"),
                listed(minutes, TENTHS),
                cell(results, "training/protective_stops"),
                listed((result["curve"][0][1] for result in results), PERCENT),
                cell(results, "evaluation/success_rate", PERCENT),
                cell(results, "evaluation/protective_stops"),
            ]


@table
def offline_rewards() -> Table:
    ways = {
        "task": "the task's reward",
        "model": "a reward from the answers",
        "ipl": "the answers alone (IPL)",
    }
    yield ["`iql` learns from", *ways.values()]
    yield [
        "success",
        *(cell(runs(f"rewards/offline-{way}-*"), "evaluation/success_rate", PERCENT) for way in ways),
    ]


@table
def progress_reward() -> Table:
    yield ["steps to 80%", "sparse reward", "with progress"]
    for task in ("door-open", "button-press"):
        yield [
            task,
            *(steps_to(runs(f"rewards/progress-{task}-{name}-*"), 0.8) for name in ("sparse", "shaped")),
        ]


@table
def described_rewards() -> Table:
    yield ["task", "a success outscores a failure", "p", "the check"]
    for path in sorted(RESULTS.glob("rewards/description-*.json")):
        (result,), task = runs(f"rewards/{path.stem}"), path.stem.split("-")[1]
        yield [
            f"`{task}`",
            f"{result['auc']:.0%}",
            f"{result['p_value']:.2g}",
            "passes" if result["ok"] else "refuses",
        ]


@table
def laps() -> Table:
    yield ["circuit", "the slow lap, s", "robot minutes", "manual resets", "laps finished", "lap, s"]
    for circuit in ("kidney", "hairpin"):
        results = runs(f"practice/{circuit}-*")
        yield [
            circuit,
            cell(results[:1], "lap_s", TENTHS),
            listed((r["training"]["robot_minutes"] + r["lap_s"] / 60 for r in results), TENTHS),
            cell(results, "training/manual_resets"),
            cell(results, "evaluation/success_rate", PERCENT),
            cell(results, "evaluation/cycle_time_s", TENTHS),
        ]


@table
def maze() -> Table:
    yield ["`resets`", "steps to 80%", "success at 15,000", "manual resets"]
    for resets in ("curriculum", "turns"):
        results = runs(f"practice/{resets}-*")
        last = cell(results, "evaluation/success_rate", PERCENT)
        yield [f"`{resets}`", steps_to(results, 0.8), last, cell(results, "training/manual_resets")]


@table
def race() -> Table:
    yield ["library", "CPU seconds", "steps", "last return"]
    for name in ("robotrl", "sbx", "stable-baselines3"):
        results = runs(f"race/{name}-*")
        last = listed((result["returns"][-1] for result in results), TENTHS)
        yield [name, cell(results, "cpu_s"), cell(results, "steps", "d"), last]


@table
def options() -> Table:
    names = [path.stem.split("-")[1] for path in sorted(RESULTS.glob("efficiency/option-*-100.json"))]
    yield ["", *names]
    for title, key, form in (("return", "return_mean", ROUND), ("jerk", "jerk", HUNDREDTHS)):
        yield [title, *(cell(runs(f"efficiency/option-{name}-100"), key, form) for name in names)]


@table
def world_models() -> Table:
    yield ["", *DMC, "score", "published", "CPU minutes"]
    for agent in ("tdmpc2", "dreamer"):
        results = runs(f"world_models/dmc_{agent}-*")
        tasks = [cell(runs(f"world_models/dmc_{agent}-{task}-*"), "evaluation/return_mean") for task in DMC]
        score, minutes = mean(values(results, "evaluation/return_mean")), values(results, "cpu_minutes")
        published = runs("published")[0][agent]["score"]
        yield [
            f"`{agent}`",
            *tasks,
            f"**{score:.0f}**",
            published,
            f"{min(minutes):.0f} to {max(minutes):.0f}",
        ]


@table
def pixels() -> Table:
    yield ["", "task", "steps", "return, mean ± deviation", "CPU minutes"]
    for agent, task, steps in (
        ("tdmpc2", "cup-catch", "100,000"),
        ("tdmpc2", "reacher-easy", "100,000"),
        ("dreamer", "cartpole-balance", "24,000"),
    ):
        (result,) = results = runs(f"world_models/pixels_{agent}-{task}-*")
        yield [f"`{agent}`", task, steps, spread(result["evaluation"]), cell(results, "cpu_minutes")]
    random = spread(runs("single_runs")[0]["random_cartpole_balance"])
    yield ["random actions", "cartpole-balance", "", random, ""]


@table
def recall() -> Table:
    variants = sorted({path.stem.rpartition("-")[0] for path in RESULTS.glob("recall/*.json")})
    yield ["", *(f"`{name}`" for name in variants)]
    for title, key, form in (
        ("right", "evaluation/success_rate", PERCENT),
        ("CPU minutes", "cpu_minutes", ROUND),
    ):
        yield [title, *(cell(runs(f"recall/{name}-*"), key, form) for name in variants)]


@table
def goals() -> Table:
    yield ["robot minutes of play", "stops in play", "within 3 cm", "stops in those episodes"]
    figures = ("play/robot_minutes", TENTHS), ("play/protective_stops", "d"), ("near", PERCENT)
    yield [cell(runs("play/goals-*"), *figure) for figure in (*figures, ("protective_stops", "d"))]


def both_starts(part: str) -> Table:
    results = runs(f"play/{part}-*")
    yield ["steps", *(f"{int(steps):,}" for steps in results[0]["fresh"])]
    for title, key in (("from play", "from_play"), ("a fresh start", "fresh")):
        yield [title, *(cell(results, f"{key}/{steps}", PERCENT) for steps in results[0]["fresh"])]


TABLES["after_play"] = lambda: both_starts("finetuning")
TABLES["after_play_with_operator"] = lambda: both_starts("with_operator")


def offline(task: str, key: str, form: str) -> Table:
    agents = ["bc", "rebrac", "iql", "tdmpc2"]
    yield ["the data", *(f"`{agent}`" for agent in agents)]
    learned = (cell(runs("offline/agents-*"), f"{task}/{agent}/{key}", form) for agent in agents)
    yield [cell(runs("offline/data-*"), f"{task}/return_mean", form), *learned]


TABLES["offline_walker"] = lambda: offline("walker", "return_mean", ROUND)
TABLES["offline_pick_cube"] = lambda: offline("pick_cube", "success_rate", PERCENT)


@table
def finetuning() -> Table:
    steps = (0, 500, 1500, 3000, 4000)
    yield ["steps", *(f"{step:,}" for step in steps)]
    for title, key in (("`iql`, fine-tuned", "finetuned"), ("`iql`", "same_agent"), ("`rlpd`", "rlpd")):
        curves = [{at: rate for at, _, rate in curve} for curve in values(runs("offline/finetuning-*"), key)]
        rates = ([curve[step] for curve in curves if step in curve] for step in steps)
        yield [title, *(listed(seeds, PERCENT) or "not run" for seeds in rates)]


@table
def offline_options() -> Table:
    (results,) = runs("offline/options-100")
    yield [f"`{name}`" for name in results]
    yield [format(result["success_rate"], PERCENT) for result in results.values()]


@table
def imports() -> Table:
    formats = ["hdf5", "csv", "lerobot", "minari"]
    yield ["steps", *(f"`{name}`" for name in formats)]
    for steps, result in runs("imports")[0].items():
        yield [f"{int(steps):,}", *(result[name]["peak_mb"] for name in formats)]


@table
def quadrotor() -> Table:
    results = runs("quadrotor/hover-*")
    yield ["flight", "flights that last", "position error, m"]
    for flight in ("hover", "eight in 15 s", "eight in 5.5 s", "eight in 3.5 s"):
        flights = values(results, flight)
        errors = ("none" if x is None else f"{x:.3f}" for x in values(flights, "measures/position_rmse_m"))
        yield [flight, cell(flights, "success_rate", ".1%"), ", ".join(errors)]


@table
def quadrotor_variants() -> Table:
    yield ["variant", "steps", "CPU seconds", "hovers that last", "position error, m"]
    for name in ("hover", "one_noise", "quick"):
        results = runs(f"quadrotor/{name}-*")
        flown = (
            cell(results, "hover/success_rate", ".1%"),
            cell(results, "hover/measures/position_rmse_m", ".3f"),
        )
        yield [f"`{name}`", cell(results[:1], "steps"), cell(results, "cpu_s"), *flown]


@table
def quadrotor_adaptive() -> Table:
    yield ["variant", "flights that last", "of vehicles that lift 1.5 times their weight"]
    for name in ("adaptive", "hib", "no_averages"):
        yield [
            f"`{name}`",
            *(cell(runs(f"quadrotor/{name}-*"), key, PERCENT) for key in ("lasted", "strong_lasted")),
        ]


@table
def quadrotor_swarm() -> Table:
    yield ["variant", "flights with a collision", "flights that lose a vehicle", "distance from the goal, m"]
    for name in ("swarm", "blind"):
        results = values(runs(f"quadrotor/{name}-*"), "flights/measures")
        shares = (cell(results, f"flights_with_a_{what}", ".1%") for what in ("collision", "loss"))
        errors = ("none" if x is None else f"{x:.2f}" for x in values(results, "final_error_m"))
        yield [f"`{name}`", *shares, ", ".join(errors)]


@table
def on_chip() -> Table:
    yield [
        "method",
        "RAM, bytes",
        "modelled cycles a step",
        "steps",
        "return",
        "heavier, frozen",
        "heavier, after learning",
    ]
    for name in ("td3", "stream_ac"):
        results = runs(f"on_chip/{name}-*")
        most = (
            f"{max(values(results, key)):,}" for key in ("measured_ram_bytes", "modelled_cycles", "steps")
        )
        yield [f"`{name}`", *most, *(cell(results, key) for key in ("return", "frozen", "adapted"))]


@table
def serial() -> Table:
    yield ["steps stored", "steps lost", "damaged frames from the board", "sets of weights sent", "return"]
    keys = "learner/steps", "lost_steps", "actor/damaged_frames", "actor/weight_transfers", "return"
    yield [cell(runs("on_chip/serial-*"), key) for key in keys]


@table
def export_peg() -> Table:
    yield ["torch's success", "int8 header's success", "modelled cycles", "flash, bytes", "RAM, bytes"]
    results = runs("export_peg_insert-100")
    costs = (
        cell(results, f"export/{key}") for key in ("modelled_cycles", "measured_flash_bytes", "ram_bytes")
    )
    yield [*(cell(results, f"{side}/success_rate", PERCENT) for side in ("torch", "int8")), *costs]


@table
def distractors() -> Table:
    yield ["task", "", "distractors", "steps", "return", "CPU minutes"]
    for path in sorted(RESULTS.glob("distractors/*/*-100.json")):
        task, (name, count, steps, _) = path.parent.name, path.stem.split("-")
        figures = (
            cell(runs(f"distractors/{task}/{path.stem}"), key) for key in ("return_mean", "cpu_minutes")
        )
        yield [task, f"`{name}`", count, f"{int(steps):,}", *figures]


@table
def kernels() -> Table:
    yield ["network", "code", "instructions per MAC", "cycles per MAC", "flash, bytes", "RAM, bytes"]
    for network, result in runs("export_kernels")[0].items():
        for code, cost in result["costs"].items():
            per_mac = (
                f"{cost[key] / result['macs']:.2f}" if cost[key] else ""
                for key in ("instructions", "modelled_cycles")
            )
            ram = cost["stack_bytes"] + cost["static_ram_bytes"]
            yield [network, code, *per_mac, f"{cost['flash_bytes']:,}", f"{ram:,}"]


def exported(name: str, form: str) -> Table:
    results = runs(f"export_{name}-100")
    yield ["episodes", "torch's return", "int8 header's return", "modelled cycles", "flash, bytes"]
    returns = (cell(results, f"{side}/return_mean", form) for side in ("torch", "int8"))
    costs = (cell(results, f"export/{key}") for key in ("modelled_cycles", "measured_flash_bytes"))
    yield [cell(results, "torch/episodes"), *returns, *costs]


TABLES["export_quadrotor"] = lambda: exported("quadrotor", TENTHS)
TABLES["export_pick_cube"] = lambda: exported("pick_cube", HUNDREDTHS)


@table
def distilled() -> Table:
    (result,) = results = runs("export_planner-100")
    yield ["policy", "return, mean ± deviation", "stated flash, bytes"]
    yield ["the planner", spread(result["distill"]["teacher"], TENTHS), ""]
    yield ["its student's header", spread(result["header"], TENTHS), cell(results, "export/flash_bytes")]
    yield ["its exported prior", spread(result["prior"], TENTHS), cell(results, "prior_export/flash_bytes")]


@table
def faults() -> Table:
    (result,) = runs("scaling/faults")
    fates = {
        "stored": "stored once",
        "in_flight_at_a_kill": "not yet in a spool when their actor was killed",
        "overwritten_in_spool_unsent": "overwritten in a spool before they were sent",
        "overwritten_in_both": "overwritten both in the store and in their spool",
    }
    yield [f"of {result['taken']:,} observations, over {sum(result['faults'].values())} faults", "count"]
    yield from ([title, f"{result[key]:,}"] for key, title in fates.items())
    yield ["lost in any other way", result["taken"] - sum(result[key] for key in fates)]
    yield ["among those stored: lost by a damaged store, and sent again", f"{result['refilled']:,}"]


@table
def intake() -> Table:
    yield ["steps a second", "on the disk", "also in replay", "bare ZeroMQ and SQLite", "ratio"]
    for kind, result in runs("scaling/intake")[0].items():
        yield [kind, *(f"{result[key]:,}" for key in ("ours", "ours_into_replay", "bare", "ratio"))]


@table
def store_size() -> Table:
    yield ["stored state steps", "sampling a batch, µs", "checkpoint, bytes", "resume, s"]
    for steps, result in runs("scaling/million")[0].items():
        yield [
            f"{int(steps):,}",
            *(f"{result[key]:,}" for key in ("sample_us", "checkpoint_bytes", "resume_s")),
        ]


def cost_of_training(results: list[Any]) -> list[str]:
    """Robot minutes with all recordings, and the operator's share of the training steps."""
    parts = ("training", "demonstrations", "misses")
    minutes = (sum(result[part]["robot_minutes"] for part in parts if part in result) for result in results)
    shares = (run["intervened_steps"] / max(run["steps"], 1) for run in values(results, "training"))
    return [listed(minutes, TENTHS), listed(shares, PERCENT)]


@table
def from_state() -> Table:
    yield ["experiment", "robot minutes", "intervened", "success", "steps an episode"]
    for name, pattern, score in (
        ("`pick_cube_bc`", "pick_cube_bc-*", "evaluation"),
        ("`pick_cube`", "pick_cube-*", "evaluation"),
        ("`pick_cube_tdmpc2`", "world_models/pick_cube_tdmpc2-*", "evaluation"),
        ("`pick_cube_rlif`", "contact/pick_cube_rlif-*", "evaluation"),
        *(
            (f"`bin_relocate`, {way}", "contact/bin_relocate-*", way)
            for way in ("forward", "backward", "alternate")
        ),
    ):
        scores = values(runs(pattern), score)
        success, steps = cell(scores, "success_rate", PERCENT), cell(scores, "steps_mean", HUNDREDTHS)
        yield [name, *cost_of_training(runs(pattern)), success, steps]


@table
def from_cameras() -> Table:
    yield ["experiment", "robot minutes", "intervened", "success", "cycle time, s", "peak force, N"]
    for name in ("peg_insert", "pick_cube_pixels"):
        results = runs(f"contact/{name}-*")
        figures = (("success_rate", PERCENT), ("cycle_time_s", TENTHS), ("peak_force_n", ROUND))
        learned, cloned = (
            [cell(values(results, key), *figure) for figure in figures] for key in ("evaluation", "bc")
        )
        yield [f"`{name}`", *cost_of_training(results), *learned]
        yield ["its `bc` baseline", "", "", *cloned]


@table
def sindy() -> Table:
    yield ["task", "`sindy`", "`rlpd`"]
    for task in ("Pendulum-v1", "InvertedPendulum-v5"):
        yield [
            f"`{task}`",
            *(cell(runs(f"sindy/{task}-{agent}-*"), "evaluation/return_mean") for agent in ("sindy", "rlpd")),
        ]


@table
def camera_step() -> Table:
    yield ["pictures", "robotrl", "Stable-Baselines3 2.9.2", "floor"]
    for side in (64, 128):
        (result,) = runs(f"camera-step-cpu-{side}")
        ours, peer, floor = (result[name] for name in ("robotrl", "stable-baselines3", "floor"))
        yield [
            f"{side} px",
            f"{ours:.1f}",
            f"{peer:.1f} ({peer / ours:.1f} times ours)",
            f"{floor:.1f} ({floor / ours:.2f})",
        ]


@table
def floors() -> Table:
    yield ["", "eager", "compiled", "its products alone", "floor", "compiled / floor"]
    for name in ("tdmpc2", "dreamer"):
        (result,) = runs(f"floor-{name}")
        times = (f"{result[key]:.1f}" for key in ("eager", "compiled", "products", "floor"))
        yield [f"`{name}`", *times, f"{result['compiled'] / result['floor']:.2f}"]


@table
def first_minute() -> Table:
    yield ["with empty caches, until", "seconds"]
    waits = {
        "state": "the first step of `pick_cube`",
        "cold": "the same, if the robot's controller must be compiled too",
        "cameras": "the first step of `peg_insert_lab`, from cameras",
        "demo": "the end of `robotrl demo`",
    }
    for name, wait in waits.items():
        yield [wait, cell(runs("first-minute"), name)]


@table
def learner_machine() -> Table:
    yield ["agent", "from", "updates a second", "update ratio at 10 Hz", "its default", "MB"]
    for row in runs("doctor-learner-cpu")[0]["agents"]:
        ratios = (f"{row[key]:.3g}" for key in ("updates_per_s", "update_ratio", "asked_ratio"))
        yield [f"`{row['agent']}`", row["inputs"], *ratios, row["memory_mb"]]


def markdown(name: str) -> str:
    rows = (
        TABLES[name]() if name in TABLES else csv.reader((RESULTS / f"{name}.csv").read_text().splitlines())
    )
    headings, *body = rows
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (headings, *body)]
    return "\n".join([lines[0], "|" + "---|" * len(headings), *lines[1:]])


def with_current_tables(page: str) -> str:
    marked = re.compile(r"(<!-- table (\w+) -->).*?(<!-- end -->)", re.DOTALL)
    return marked.sub(lambda match: f"{match[1]}\n{markdown(match[2])}\n{match[3]}", page)


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
