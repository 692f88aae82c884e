"""Injects faults into a real learner and four real actors, and checks every step against their diaries.

    make faults

It makes its own network and mount namespaces, so it touches no real disk, interface or clock.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from support.faults import oracle
from support.faults.injections import FAULTS, Weather
from support.faults.lab import Lab

FAULTS_A_RUN = 50
_INSIDE = "ROBOTRL_FAULTS_INSIDE"


def one_run(lab, names, rng):
    """Up to three faults overlap, where they need different things."""
    with lab.training():
        while names:
            with ExitStack() as overlapping:
                busy = set()
                for _ in range(rng.randint(1, 3)):
                    if name := next((name for name in names if not busy & FAULTS[name].needs), None):
                        names.remove(name)
                        busy |= FAULTS[name].needs
                        lab.history.append(name)
                        weather = Weather(lab, rng)
                        weather.wait(0.3)
                        overlapping.enter_context(FAULTS[name](weather))
            lab.recover()
    return oracle.audit(lab)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--without", choices=["acknowledgement", "unique-key"], help="break that on purpose")
    arguments = parser.parse_args()
    if _INSIDE not in os.environ:
        plain = subprocess.run(["unshare", "-mn", "true"], capture_output=True).returncode == 0
        path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
        command = [
            "unshare",
            "-mn" if plain else "-rmn",
            sys.executable,
            "-m",
            "support.faults",
            *sys.argv[1:],
        ]
        os.execvpe(command[0], command, {**os.environ, _INSIDE: "1", "PATH": path, "OMP_NUM_THREADS": "1"})
    rng, names, totals = random.Random(arguments.seed), [], Counter()
    while len(names) < arguments.faults:
        names += rng.sample(arguments.only, len(arguments.only))
    names = names[: arguments.faults]
    worst = {}
    with tempfile.TemporaryDirectory() as folder, closing(Lab(Path(folder), arguments.without)) as lab:
        for first in range(0, len(names), FAULTS_A_RUN):
            try:
                counts, losses = one_run(lab, names[first : first + FAULTS_A_RUN], rng)
            except AssertionError:
                print(lab.post_mortem(), file=sys.stderr)
                raise
            totals += counts
            worst = {kind: max(steps, worst.get(kind, 0)) for kind, steps in losses.items()}
            print(f"{min(first + FAULTS_A_RUN, len(names))} faults: {dict(totals)}", file=sys.stderr)
    print(json.dumps({"seed": arguments.seed, "faults": Counter(names), **totals, "worst_crash": worst}))


if __name__ == "__main__":
    main()
