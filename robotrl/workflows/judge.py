"""A stored policy is measured as it was trained: on its task, within its limits, and by its classifier."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from robotrl.config.origin import classifier_digest, trained_with
from robotrl.config.schema import Config
from robotrl.config.settings import parse_value
from robotrl.config.stored import read_stored, run_holding
from robotrl.core.errors import UserError
from robotrl.learning.history import latest_origins
from robotrl.policies.folder import StoredPolicy
from robotrl.storage.records import Step
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.trained_limits import within_trained_limits

_CURE = "Name it with classifier=DIR, or let the task itself judge with classifier=null."
_LATEST_RECORDS = 64


def config_for(policies: dict[str, StoredPolicy], configure: Callable[..., Config]) -> Config:
    """The first policy's task, the judge that they were trained with, and the tightest of their limits.

    `configure(base=, calibrated_task=)` lays the user's settings over a base.
    """
    first = next(iter(policies))
    origins = {name: stored.description.origin for name, stored in policies.items()}
    base = trained_with(origins[first])
    config = configure(base=base)
    if "task" not in base and "task" not in config.given:
        if (origins[first].get("robot") or {}).get("name") == "serial":
            raise UserError(f"{first} was trained on a board. Name a simulator of its task with task=NAME.")
        raise UserError(
            f"{first} was trained on an env made in Python, which this command cannot make "
            "again. Name it with task=gym task.id=module:Id, or use robotrl.load_policy."
        )
    if not config.robot_settings().simulated:
        # The arm may have been moved since training, so this host's calibration holds as well.
        config = configure(base=base, calibrated_task=True)
        config = within_trained_limits(config, [*origins.values(), *latest_origins(policies)])
    if "classifier" not in config.given:
        options = dataclasses.replace(config.options, classifier=own_classifier(origins))
        config = dataclasses.replace(config, options=options)
    return config


def judge_name(config: Config, *, confirm: bool = False) -> str:
    classifier = config.options.classifier
    return "the operator" if confirm else f"the classifier {classifier}" if classifier else "the task"


def own_classifier(origins: Mapping[str, Mapping[str, Any]]) -> str | None:
    """The one that these policies share, by their names and origins. None if none had one."""
    paths = {name: path for name, origin in origins.items() if (path := _classifier(name, origin))}
    if len(set(map(classifier_digest, paths.values()))) > 1:
        raise UserError(
            f"{' and '.join(paths)} were trained with different classifiers. Choose one judge for all with "
            "classifier=DIR, or the task itself with classifier=null."
        )
    return next(iter(paths.values()), None)


def _classifier(policy: str, origin: Mapping[str, Any]) -> str | None:
    run = run_holding(policy)
    noted = origin["classifier"] if isinstance(origin.get("classifier"), dict) else {}
    stored = parse_value(str | None, read_stored(run).get("classifier"), "classifier") if run else None
    places = [str(path) for path in (stored, noted.get("path")) if path]
    for path in places:
        if (digest := classifier_digest(path)) and noted.get("digest") in (digest, None):
            return path
    if places:
        raise UserError(
            f"{policy} was trained with the classifier {places[0]}, which is gone or replaced. {_CURE}"
        )
    if run and _rewarded_by_classifier(run):
        raise UserError(f"{policy} was trained with a classifier that its actor had. {_CURE}")
    return None


def _rewarded_by_classifier(run: Path) -> bool:
    """Not every actor tells its learner of its classifier, but its steps show it."""
    if not EpisodeStore.exists(run):
        return False
    with EpisodeStore(run) as store:
        latest = (row.event for row in store.rows(max(0, store.record_count() - _LATEST_RECORDS)))
        return any(isinstance(event, Step) and event.success_probability is not None for event in latest)
