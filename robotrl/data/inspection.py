"""Counts and checks over a whole store."""

from itertools import islice
from pathlib import Path
from typing import Any

from robotrl.data import spool
from robotrl.data.database import NewerDatabase, StorageError
from robotrl.data.records import DamagedRecord, Label
from robotrl.data.store import EpisodeStore
from robotrl.data.tally import Tally

MAX_LISTED_FAULTS = 20
# A repair lists the gaps that it leaves under this note, and they are no longer faults.
KNOWN_GAPS = "gaps"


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


def find_gaps(store: EpisodeStore) -> list[tuple[str, int]]:
    """Each record whose predecessor is missing, as its episode's id and its position."""
    return [(episode.hex(), position) for episode, position in store.orphans() if isinstance(episode, bytes)]


def verify(store: EpisodeStore) -> dict[str, Any]:
    """The summary of what is intact, with `ok` and a list of `faults`."""
    tally, faults = Tally(store.spec), []
    verdicts: dict[bytes, bool] = {}
    try:
        for row in store.rows():
            if isinstance(row.event, DamagedRecord):
                faults.append(f"record {row.seq} is damaged: {row.event}")
                continue
            if isinstance(row.event, Label):
                verdicts[row.event.episode] = row.event.success
            tally.add(row.episode, row.event)
        faults += store.structure_faults()
        known = set(store.note(KNOWN_GAPS, list[tuple[str, int]]) or ())
        gaps = [gap for gap in find_gaps(store) if gap not in known]
        faults += [f"episode {episode} has a gap before step {position}" for episode, position in gaps]
        faults += [
            f"the label of episode {episode.hex()} differs from its record"
            for episode, success in verdicts.items()
            if store.verdict(episode) != success
        ]
    except StorageError as error:
        faults.append(str(error))
    return {**summarise(store, tally), "ok": not faults, "faults": faults[:MAX_LISTED_FAULTS]}


def inspect_folder(folder: str, *, check: bool) -> dict[str, Any]:
    path = Path(folder).expanduser()
    try:
        if check and (path / spool.FILE_NAME).is_file() and not EpisodeStore.exists(path):
            faults = list(islice(spool.spool_faults(path), MAX_LISTED_FAULTS))
            return {"ok": not faults, "faults": faults}
        with EpisodeStore(folder) as store:
            return verify(store) if check else summarise(store)
    except StorageError as error:
        if not check or isinstance(error, NewerDatabase):
            raise
        return {"ok": False, "faults": [str(error)]}
