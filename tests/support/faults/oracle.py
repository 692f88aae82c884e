"""Compares the store with what the envs say that they produced. It reads the files with plain SQLite."""

import re
import signal
import sqlite3
import struct
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgspec

from support.faults.task import RATE_HZ

# The steps that a kill may cost: a real robot's writer queue of 0.2 s, and a simulator's step in flight.
ALLOWANCE = {"real": round(0.2 * RATE_HZ), "simulated": 1}


@dataclass
class Life:
    id: int
    actor: int
    real: bool
    folder: Path
    command: object = None

    @property
    def diary(self):
        return self.folder / f"diary-{self.id}"

    def stamps(self):
        lines = self.diary.read_text().split("\n")[:-1] if self.diary.exists() else []
        return [tuple(map(int, line.split())) for line in lines]


def rows(path, order="seq"):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        sql = f"SELECT episode, position, checksum, payload FROM records ORDER BY {order}"
        return connection.execute(sql).fetchall()


def stamps_of(found):
    events = (msgspec.msgpack.decode(row[-1]) for row in found)
    return [tuple(map(int, struct.unpack("<3f", e["observation"][0]))) for e in events if "observation" in e]


def newest_stamps(run):
    with suppress(sqlite3.Error):
        return stamps_of(rows(run / "episodes.sqlite", "seq DESC LIMIT 100"))
    return []


def audit(lab):
    """Counts of what was checked, and the most steps that a kill cost each kind of actor."""
    stored = stamps_of(rows(lab.run / "episodes.sqlite"))
    repeated = [stamp for stamp, count in Counter(stored).items() if count > 1]
    assert not repeated, f"duplicated steps: {repeated[:5]}"
    accounted = set(stored) | lab.destroyed
    assert lab.to_refill <= accounted, (
        f"lost steps to a damaged store: {sorted(lab.to_refill - accounted)[:5]}"
    )
    assert lab.spooled <= accounted, f"lost steps from a spool: {sorted(lab.spooled - accounted)[:5]}"
    worst, actors = dict.fromkeys(ALLOWANCE, 0), {life.id: life.actor for life in lab.lives}
    gone = lab.destroyed - set(stored)
    counts = Counter(stored=len(stored), refilled=len(lab.to_refill - gone))
    counts.update(
        overwritten_in_spool_unsent=len(gone - lab.to_refill), overwritten_in_both=len(gone & lab.to_refill)
    )
    for life in lab.lives:
        taken, kind = life.stamps(), "real" if life.real else "simulated"
        missing = [stamp for stamp in taken if stamp not in accounted]
        killed, steps = life.command.status == -signal.SIGKILL, sum(stamp[2] > 0 for stamp in missing)
        in_flight = missing == taken[len(taken) - len(missing) :] and steps <= ALLOWANCE[kind]
        assert not missing or (killed and in_flight), f"lost steps of a {kind} actor: {missing[:9]}"
        worst[kind] = max(worst[kind], steps)
        counts.update(taken=len(taken), in_flight_at_a_kill=len(missing))
    assert set(stored) <= {stamp for life in lab.lives for stamp in life.stamps()}, "steps that nobody took"
    for actor in range(4):
        # A step that damage took from the store can come back later, from its spool.
        own = [stamp for stamp in stored if actors[stamp[0]] == actor and stamp not in lab.to_refill]
        swapped = [pair for pair in pairwise(own) if pair[0] > pair[1]]
        assert not swapped, f"steps are out of order: {swapped[:5]}"
    for command in lab.commands:
        assert "Traceback" not in command.output, command.output
        assert not re.search(r"resuming \S+/run at .* and 0 updates", command.output), (
            f"training started over: {command.output}"
        )
    return counts, worst
