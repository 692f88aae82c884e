"""`data discard`, `restore`, `veto` and `grant`: the operator's word on stored episodes."""

from pathlib import Path
from typing import Any

from robotrl.core.errors import UserError
from robotrl.core.files import lock_folder
from robotrl.core.logging import log
from robotrl.datasets.selection import episode_numbers
from robotrl.learning.best import Best
from robotrl.storage.inspection import store_stats, summarise
from robotrl.storage.records import seal_label
from robotrl.storage.store import EpisodeStore

_DONE = {"discard": "discarded", "restore": "restored", "veto": "vetoed", "grant": "granted"}


def review(folder: str, action: str, numbers: str | None) -> dict[str, Any]:
    if numbers is None:
        raise UserError(f"`data {action}` needs --episodes, such as 3 or 1-10,15. `data show` lists them.")
    is_listed, path = episode_numbers(numbers), Path(folder).expanduser()
    EpisodeStore(folder).close()  # what is no store is refused before a lock file is made in it
    with lock_folder(path, "use its console"), EpisodeStore(path, writable=True) as store:
        store.require_sound()
        stats = store_stats(store)
        outcomes = [o for o in stats.stepped() if o.number and is_listed(o.number)]
        if not outcomes:
            raise UserError(f"{folder} has no episode {numbers}. `robotrl data show {folder}` lists them.")
        if action == "restore" and not any(outcome.discarded for outcome in outcomes):
            raise UserError(f"no episode {numbers} of {folder} is discarded. `data grant` takes back a veto.")
        if action in ("discard", "restore"):
            labels = [outcome.discard_label(action == "discard") for outcome in outcomes]
        else:
            labels = [outcome.label(action == "grant") for outcome in outcomes]
        store.append([seal_label(label) for label in labels])
        for label in labels:
            stats.add(b"", label)
        Best(path / "best").rescore(stats)
        named = ", ".join(str(outcome.number) for outcome in outcomes)
        log.info(f"{_DONE[action]} episode{'s' * (len(outcomes) > 1)} {named}")
        return summarise(store, stats)
