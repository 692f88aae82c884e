"""Counts and checks over a whole store."""

from typing import Any

from robotrl.data.database import StorageError
from robotrl.data.records import DamagedRecord
from robotrl.data.store import EpisodeStore
from robotrl.data.tally import Tally

MAX_LISTED_FAULTS = 20


def tally_store(store: EpisodeStore) -> Tally:
    tally = Tally(store.spec)
    for row in store.rows():
        if not isinstance(row.event, DamagedRecord):
            tally.add(row.episode, row.event)
    return tally


def summarise(store: EpisodeStore, tally: Tally | None = None) -> dict[str, Any]:
    tally = tally or tally_store(store)
    return {
        "task": store.spec.name,
        "episodes": tally.episodes - tally.discarded_episodes,
        "steps": tally.decisions - tally.discarded_decisions,
        "intervened_steps": tally.intervened - tally.discarded_intervened,
        "successful_episodes": tally.successes,
        "discarded_episodes": tally.discarded_episodes,
        "robot_minutes": tally.robot_minutes,
        **({"labels": tally.labels} if tally.labels else {}),
        **({"manual_resets": tally.manual_resets} if tally.takes_turns else {}),
    }


def verify(store: EpisodeStore) -> dict[str, Any]:
    """The summary of what is intact, with `ok` and a list of `faults`."""
    tally, faults = Tally(store.spec), []
    expected: dict[bytes, int] = {}
    try:
        for row in store.rows():
            where = f"record {row.seq}"
            if isinstance(row.event, DamagedRecord):
                faults.append(f"{where} is damaged: {row.event}")
                expected[row.episode] = expected.get(row.episode, 0) + 1
                continue
            if row.position != expected.get(row.episode, 0):
                faults.append(f"episode {row.episode.hex()} has a gap before step {row.position}")
            expected[row.episode] = row.position + 1
            tally.add(row.episode, row.event)
        faults += store.structure_faults()
    except StorageError as error:
        faults.append(str(error))
    return {**summarise(store, tally), "ok": not faults, "faults": faults[:MAX_LISTED_FAULTS]}


def inspect_folder(folder: str, *, check: bool) -> dict[str, Any]:
    try:
        with EpisodeStore(folder) as store:
            return verify(store) if check else summarise(store)
    except StorageError as error:
        if not check:
            raise
        return {"ok": False, "faults": [str(error)]}
