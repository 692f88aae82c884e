"""The public way to store episodes that a user has as arrays."""

from collections.abc import Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.core.files import new_folder
from robotrl.core.specs import Array, TaskSpec, flatten_keys
from robotrl.core.structures import named_parts
from robotrl.datasets import layout
from robotrl.datasets.assembly import Assembly
from robotrl.datasets.importing import stored_task
from robotrl.datasets.pictures import entry_for
from robotrl.datasets.source import ColumnMap, Task, array_rows
from robotrl.storage.store import EpisodeStore

_STEP_COLUMNS = {
    name: name for name in ("action", "reward", "terminated", "success", "intervened", "episode")
}


class EpisodeWriter:
    """Use it in a `with` block. The folder appears when that ends without an error."""

    def __init__(
        self,
        path: str | Path,
        *,
        like: Any = None,
        action_low: ArrayLike = -1.0,
        action_high: ArrayLike = 1.0,
        rate_hz: float | None = None,
    ) -> None:
        """`like` gives the task: a Gymnasium env, a recording or a run. Else the first episode decides it."""
        self._path, self._bounds, self._rate_hz = path, (action_low, action_high), rate_hz
        self._task = (
            None
            if like is None
            else stored_task(Path(like))
            if isinstance(like, str | PathLike)
            else _task_of(like)
        )
        self._stack: ExitStack | None = None
        self._store: EpisodeStore | None = None
        self._episodes = 0

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._folder = self._stack.enter_context(new_folder(self._path))
        return self

    def __exit__(self, *exception: Any) -> None:
        stack, self._stack = self._stack, None
        assert stack is not None
        if exception[0] is None and not self._episodes:
            with stack:
                raise UserError(f"no episode was added, so {self._path} was not written. Call add().")
        stack.__exit__(*exception)

    def add(
        self,
        observations: Any,
        actions: Any,
        rewards: ArrayLike | None = None,
        *,
        terminated: bool = False,
        success: bool | None = None,
        intervened: ArrayLike | None = None,
    ) -> None:
        """One episode of T actions. With T observations in place of T + 1, the last one repeats."""
        if self._stack is None:
            raise UserError("an EpisodeWriter writes inside `with EpisodeWriter(...) as writer:`. Add that.")
        name = f"episode {self._episodes + 1}"
        try:
            named = self._named(observations)
            if self._task and self._task.spec.action_leaves:
                actions = self._flat(self._task.spec, actions)
            seen = {f"observation/{key}": np.asarray(value) for key, value in named.items()}
            given = {"action": actions, "reward": rewards, "intervened": intervened}
            steps = {key: np.asarray(value) for key, value in given.items() if value is not None}
            count, lengths = len(steps["action"]), {len(rows) for rows in seen.values()}
            fits = count and {len(rows) for rows in steps.values()} == {count}
        except (ValueError, TypeError, IndexError) as error:
            raise UserError(f"{name} is not arrays with a row for each step ({error}). Stack them.") from None
        if not fits or lengths not in ({count}, {count + 1}):
            raise UserError(
                f"{name} has {count} actions, so it needs as many rewards, and one more observation."
            )
        steps["terminated"] = (np.arange(count) == count - 1) & bool(terminated)
        rows = list(array_rows(name, seen, steps, {"episode": name, "success": success}))
        columns = ColumnMap({key: f"observation/{key}" for key in named}, **_STEP_COLUMNS)  # type: ignore[arg-type]
        samples = layout.sample_observations(rows[0], columns, name)
        task = self._task = self._task or self._first_task(samples, steps["action"][0].size)
        if self._store is None:
            self._store = self._stack.enter_context(
                EpisodeStore.for_writing(self._folder, task.spec, task.origin)
            )
        assembly = Assembly(task.spec, columns, layout.fitted_parts(task.spec, samples), [("action", None)])
        self._store.append(list(assembly.records(rows)))
        self._episodes += 1

    def _named(self, observations: Any) -> dict[str, Any]:
        """From arrays by key, one array, or a list of observations as an env gave them."""
        if isinstance(observations, Mapping):
            return flatten_keys(observations)
        keys = [entry.key for entry in self._task.spec.observations] if self._task else ["state"]
        if isinstance(observations[0], Mapping):
            keys = list(flatten_keys(observations[0]))
        elif not (isinstance(observations[0], tuple) and keys[0][:1].isdigit()):
            return {"state": observations}
        steps = list(map(named_parts, observations))
        return {key: [step.get(key) for step in steps] for key in keys}

    @staticmethod
    def _flat(spec: TaskSpec, actions: Any) -> Array:
        return np.array([spec.from_env(action) for action in actions])

    def _first_task(self, samples: dict[str, tuple[Any, Array]], actions: int) -> Task:
        entries = tuple(entry_for(key, x) for key, (_, x) in samples.items())
        try:
            low, high = (
                tuple(np.broadcast_to(np.asarray(b, np.float32), actions).tolist()) for b in self._bounds
            )
        except ValueError:
            raise UserError(f"action_low and action_high need one number, or {actions}. Fix them.") from None
        return Task(
            TaskSpec("imported", entries, low, high, rate_hz=self._rate_hz and float(self._rate_hz)), {}
        )


def _task_of(env: Any) -> Task:
    adapted = registry.load("adapter", "gymnasium")(env)
    return Task(adapted.spec, {"task": adapted.settings(), "robot": None})
