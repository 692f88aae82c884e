"""A policy in which the student acts, and the teacher says what it would have done."""

import numpy as np

from robotrl.core.specs import Array, Observation
from robotrl.policies.mlp import MlpPolicy
from robotrl.policies.protocols import Policy, State

_STUDENT = "student/"


class DaggerPolicy(Policy):
    """Both see every step and the action really taken, so a teacher's memory or plan stays true."""

    kind = "dagger"

    def __init__(self, teacher: Policy, student: MlpPolicy) -> None:
        super().__init__(student.spec, None)
        self._teacher, self._student = teacher, student
        self.teacher_acts = True
        # The student's network inputs, and the teacher's actions in [-1, 1].
        self.inputs: list[Array] = []
        self.labels: list[Array] = []
        self.pictures: dict[str, list[Array]] = {camera.key: [] for camera in student.spec.cameras}

    def initial_state(self, envs: int) -> State:
        return _merged(self._teacher.initial_state(envs), self._student.initial_state(envs))

    def step(
        self,
        observation: Observation,
        executed: Array,
        state: State,
        *,
        explore: bool,
        rng: np.random.Generator,
    ) -> tuple[Array, State]:
        own = {key.removeprefix(_STUDENT): value for key, value in state.items() if key.startswith(_STUDENT)}
        other = {key: value for key, value in state.items() if not key.startswith(_STUDENT)}
        label, other = self._teacher.step(observation, executed, other, explore=False, rng=rng)
        inputs, vision = (
            self._student.encoder.step(observation, executed, own)[0],
            self._student.encoder.vision,
        )
        action, own = self._student.step(observation, executed, own, explore=explore, rng=rng)
        if np.isfinite(label).all():
            self.inputs.extend(inputs[:, : inputs.shape[1] - (vision.size if vision else 0)])
            for key, kept in self.pictures.items():
                kept.extend(own[f"frames/{key}"])
            # As executed, so that the label of a discrete part is one of its choices.
            self.labels.extend(self.spec.action.quantise(label.clip(-1, 1)))
        return label if self.teacher_acts else action, _merged(other, own)


def _merged(teacher: State, student: State) -> State:
    return teacher | {_STUDENT + key: value for key, value in student.items()}
