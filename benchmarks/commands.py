"""What the learning benchmarks share: running a command, and keeping each result in a file."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

RESULTS = Path(__file__).with_name("results")
TIMEOUT_S = 3 * 3600


def command(*words: object) -> list[str]:
    return [sys.executable, "-m", "robotrl", *map(str, words), "--json"]


def robotrl(*words: object) -> dict:
    return json.loads(
        subprocess.run(command(*words), stdout=subprocess.PIPE, check=True, timeout=TIMEOUT_S).stdout
    )


def train(run: Path, *words: object) -> float:
    """Returns the CPU minutes that the run has taken in all, compiles included."""
    run.parent.mkdir(parents=True, exist_ok=True)
    ledger, before = run.with_suffix(".minutes"), os.times()
    try:
        robotrl("train", f"run={run}", "compile=true", *words)
    finally:
        after = os.times()
        spent = after.children_user + after.children_system - before.children_user - before.children_system
        with ledger.open("a") as file:
            print(spent / 60, file=file)
    return round(sum(map(float, ledger.read_text().split())), 1)


def logged(run: Path, key: str) -> list[dict]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if key in row]


def kept(name: str, measure: Callable[[], dict]) -> dict:
    """A result that exists is not measured again."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        text = json.dumps(measure())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    return json.loads(path.read_text())
