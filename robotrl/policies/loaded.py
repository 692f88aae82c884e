"""A trained policy in a user's own loop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robotrl.core.arrays import exact_array
from robotrl.core.errors import UserError
from robotrl.core.specs import Array
from robotrl.core.structures import named_parts
from robotrl.policies.folder import read_policy
from robotrl.policies.protocols import Policy


def load_policy(path: str | Path) -> "LoadedPolicy":
    """The policy of a run, or of a policy folder."""
    return LoadedPolicy(read_policy(path).policy)


class LoadedPolicy:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._entries = [entry for entry in policy.spec.observations if entry.role == "policy"]
        self.reset()

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._state = self._policy.initial_state(1)
        self._executed = np.zeros((1, self._policy.spec.action_size), np.float32)
        self._rng = np.random.default_rng(0)

    def act(self, obs: Any) -> Any:
        """The deterministic action, in the env's own units and in the form of its action space.

        `obs` is one observation as the env gives it, or its values flattened in the order of the keys.
        """
        return self._policy.spec.for_env(self._in_env_units(self._step(self._batched(obs)))[0])

    def chunk(self, obs: Any, executed: Any = None) -> Array:
        """All the actions that the policy decides at once, as rows. One that has a memory gives one.

        `executed` is the last action really taken, where that may not be the policy's own.
        """
        batched, action = self._batched(obs), self._policy.spec.action
        if executed is not None:
            try:
                self._executed = action.to_unit_range(exact_array(executed, (action.size,), "float32"))[None]
            except (ValueError, TypeError) as error:
                raise UserError(f"the executed action needs {action.size} numbers, but {error}.") from None
        planned = self._policy.chunk(batched, self._rng)
        return self._in_env_units(self._step(batched) if planned is None else planned[0])

    def _step(self, batched: dict[str, Array]) -> Array:
        unit, self._state = self._policy.step(
            batched, self._executed, self._state, explore=False, rng=self._rng
        )
        return unit

    def _in_env_units(self, unit: Array) -> Array:
        if not np.isfinite(unit).all():
            raise UserError("the observation is so large that the action is not finite. Check its units.")
        action = self._policy.spec.action
        actions = action.to_env_units(unit)
        self._executed = action.to_unit_range(actions[-1:])
        return actions

    def _batched(self, obs: Any) -> dict[str, Array]:
        entries, dtype = self._entries, np.dtype(self._policy.spec.vector_dtype).name
        try:
            if isinstance(obs, Mapping) or (isinstance(obs, tuple) and entries[0].key[:1].isdigit()):
                values = named_parts(obs)
                parts = [values[entry.key] for entry in entries]
            elif len(entries) == 1:
                parts = [obs]
            else:
                parts = np.split(np.ravel(obs), np.cumsum([entry.size for entry in entries[:-1]], dtype=int))
            batched = {
                entry.key: entry.taken(part, None if entry.is_image else dtype)[None]
                for entry, part in zip(entries, parts, strict=True)
            }
        except (KeyError, ValueError, TypeError) as error:
            expected = ", ".join(map(str, entries))
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise UserError(f"this policy takes one observation with {expected}, but {cause}.") from None
        if not all(np.isfinite(part).all() for part in batched.values()):
            raise UserError("the observation is not finite (NaN or infinity), so no action is safe.")
        return batched
