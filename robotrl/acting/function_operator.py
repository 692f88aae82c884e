"""`teleop=function`: a Python function in the operator's place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from robotrl.config.own_tasks import load_function, raised_in
from robotrl.core.arrays import Misfit
from robotrl.core.errors import UserError
from robotrl.core.protocols import Env, OperatorInput
from robotrl.core.specs import Observation, TaskSpec


@dataclass(frozen=True)
class FunctionSettings:
    """A Python function that gives the action for each observation. With None it leaves a step alone."""

    # As module:function.
    function: str

    def build(self, env: Env, *, demonstrating: bool) -> "FunctionOperator":
        return FunctionOperator(self.function, load_function(self.function), env.spec)


class FunctionOperator:
    kind = "scripted"

    def __init__(self, name: str, function: Callable[..., Any], spec: TaskSpec) -> None:
        self._name, self._function, self._spec = name, function, spec

    def reset(self, seed: int) -> None:
        pass

    def poll(self, observation: Observation) -> OperatorInput:
        if not observation:
            return OperatorInput()
        spec = self._spec
        try:
            answer = self._function({e.key: e.as_given(observation[e.key]) for e in spec.observations})
        except Exception as error:
            keys = ", ".join(entry.key for entry in spec.observations)
            raise UserError(
                f"{self._name} raised {raised_in(error)}. Correct the function, whose one argument is a dict "
                f"with the keys {keys}."
            ) from None
        if answer is None:
            return OperatorInput()
        try:
            action = spec.from_env(answer)
        except Misfit as misfit:
            raise UserError(f"{self._name} returned {misfit.found} as an action: {misfit.cure}.") from None
        choices, (low, high) = list(spec.action.categorical), spec.action.bounds
        wrong = ~np.isfinite(action)
        wrong[choices] |= (action != action.round().clip(low, high))[choices]
        for entry in np.flatnonzero(wrong):
            name, kind = spec.action.parts[entry].name or entry, "a whole" if entry in choices else "a"
            raise UserError(
                f"{self._name} returned {answer!r}, which is no action of {spec.name}. Make its entry {name} "
                f"{kind} number from {low[entry]:g} to {high[entry]:g}."
            )
        return OperatorInput(action=spec.action.to_unit_range(action).clip(-1, 1).astype(np.float32))

    def close(self) -> None:
        pass
