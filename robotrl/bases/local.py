"""Bases that run in this process: one of our runs, a Python function and an ONNX file."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robotrl.bases.mapping import is_picture, joined_vectors
from robotrl.bases.protocols import Request
from robotrl.config.own_tasks import load_function, raised_in
from robotrl.core.arrays import Misfit
from robotrl.core.errors import UserError
from robotrl.core.specs import Array, TaskSpec
from robotrl.policies.loaded import LoadedPolicy
from robotrl.policies.protocols import Policy
from robotrl.policies.tensor_files import checksum

_ONNX_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(float16)": "float16"}


def digest_of(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:8]


class RunSource:
    is_remote = False

    def __init__(self, policy: Policy) -> None:
        self.identity = f"{policy.kind} {checksum(policy.state_dict()):08x}"
        self.spec: TaskSpec | None = policy.spec
        self._loaded = LoadedPolicy(policy)

    def infer(self, request: Request, timeout_s: float = 0.0) -> Array:
        if request.reset:
            self._loaded.reset()
        return self._loaded.chunk(request.observation, request.executed)

    def close(self) -> None:
        pass


class FunctionSource:
    is_remote = False
    spec: TaskSpec | None = None

    def __init__(self, name: str, task: TaskSpec) -> None:
        self.identity, self._function, self._task = name, load_function(name), task

    def infer(self, request: Request, timeout_s: float) -> Any:
        """It gets and gives what an operator's function does, so one function can be either."""
        entries, given = {entry.key: entry for entry in self._task.observations}, dict(request.observation)
        for key, value in given.items():
            if key in entries and np.shape(value) == entries[key].shape:
                given[key] = entries[key].as_given(value)
        try:
            answer = self._function(given)
        except Exception as error:
            raise UserError(
                f"{raised_in(error)}. Correct the function, whose one argument has the "
                f"keys {', '.join(request.observation)}"
            ) from None
        if not (self._task.action_leaves and isinstance(answer, Mapping | tuple)):
            return answer
        try:
            return self._task.from_env(answer)
        except Misfit as misfit:
            raise UserError(f"it returned {misfit.found} as an action: {misfit.cure}") from None

    def close(self) -> None:
        pass


class OnnxSource:
    """Each input gets the observation of its name. A lone input of another name gets all the vectors."""

    is_remote = False
    spec: TaskSpec | None = None

    def __init__(self, path: Path) -> None:
        import onnxruntime

        self.identity = f"onnx {digest_of([path])}"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # it has a dozen of its own
            raise UserError(f"cannot read {path} as ONNX: {error}. Export it again.") from None
        self._inputs = {entry.name: entry for entry in self._session.get_inputs()}
        outputs = [entry.name for entry in self._session.get_outputs()]
        self._outputs = [next((name for name in outputs if name in ("action", "actions")), outputs[0])]
        self._memory: dict[str, Array] = {}
        if "next_state" in outputs and "state" in self._inputs:
            self._outputs.append("next_state")
            self._memory["state"] = np.zeros((1, self._inputs.pop("state").shape[-1]), np.float32)

    def infer(self, request: Request, timeout_s: float) -> Any:
        if request.reset:
            self._memory = {key: np.zeros_like(value) for key, value in self._memory.items()}
        feed = {name: self._fitted(name, request) for name in self._inputs}
        actions, *memory = self._session.run(self._outputs, feed | self._memory)
        self._memory = dict(zip(self._memory, memory, strict=True))
        return actions

    def close(self) -> None:
        pass

    def _fitted(self, name: str, request: Request) -> Array:
        given, entry = request.observation, self._inputs[name]
        if name not in given and len(self._inputs) > 1:
            raise UserError(f"it has an input {name}. Say what it gets with base_map.inputs.{name}=[KEY,KEY]")
        value = given[name] if name in given else joined_vectors(given)
        if dtype := _ONNX_TYPES.get(entry.type):
            value = (value.transpose(2, 0, 1) / 255 if is_picture(value) else value).astype(dtype)
        batched: Array = value.reshape((1,) * (len(entry.shape) - value.ndim) + value.shape)
        return batched
