"""Peak memory and time of `robotrl data import`, for a source and for one ten times its size.

PYTHONPATH=tests python benchmarks/imports.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

RESULT = Path(__file__).with_name("results") / "imports.json"
EPISODE_STEPS, NUMBERS = 500, 24


def robotrl(*words: object) -> dict:
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "robotrl", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return {"peak_mb": round(usage.ru_maxrss / 1024), "seconds": round(time.perf_counter() - started, 1)}


def write_source(path: Path, episodes: int) -> Path:
    from support.datasets import d4rl_file

    return d4rl_file(path, episodes, EPISODE_STEPS, NUMBERS)


def measure(folder: Path, episodes: int) -> dict:
    # A child's peak counts its parent's memory, so this process must stay small.
    with ProcessPoolExecutor(1) as pool:
        source = pool.submit(write_source, folder / "source.hdf5", episodes).result()
    result = {"hdf5": robotrl("data", "import", source, "--out", folder / "store")}
    for kind in ("csv", "lerobot", "minari"):
        robotrl("data", "export", folder / "store", "--format", kind, "--out", folder / kind)
        result[kind] = robotrl("data", "import", folder / kind, "--out", folder / f"from-{kind}")
    return result


def main() -> None:
    results = {}
    for episodes in (40, 400):
        with tempfile.TemporaryDirectory() as folder:
            results[episodes * EPISODE_STEPS] = measure(Path(folder), episodes)
    RESULT.write_text(json.dumps(results) + "\n")
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
