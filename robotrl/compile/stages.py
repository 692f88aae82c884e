"""Runs an agent's update eagerly, or as one compiled graph. An agent's own file holds only its losses."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from robotrl.compile import cpu, cuda
from robotrl.compile.builders import CompileFailed, builders
from robotrl.compile.cache import explained
from robotrl.compile.tape import CannotRecord, Player, Tape, record, tensors_in
from robotrl.core.batch import Metrics
from robotrl.core.logging import log
from robotrl.core.signals import current_stop

_POLL_S = 0.05
_waits = ContextVar("waits", default=True)


def waits() -> bool:
    """Whether a stage waits for its compile, so that one seed always gives one run."""
    return _waits.get()


@contextmanager
def without_waiting() -> Iterator[None]:
    """Inside, a stage runs eagerly until its compile is done. Its rounding then depends on when that is."""
    token = _waits.set(False)
    try:
        yield
    finally:
        _waits.reset(token)


class UpdateRng(nn.Module):
    """An update's counter and noise. They stay outside the graph, so both modes draw the same numbers."""

    def __init__(self, seed: int, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._generator = torch.Generator().manual_seed(seed)
        self._on_device = self._generator if device.type == "cpu" else torch.Generator(device)
        self.count = 0

    def tick(self) -> int:
        """The number of updates before this one."""
        self.count += 1
        return self.count - 1

    def normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self._seeded(), device=self._device)

    def uniform(self, shape: tuple[int, ...]) -> Tensor:
        return torch.rand(shape, generator=self._seeded(), device=self._device)

    def integer(self, below: int) -> int:
        return int(torch.randint(below, (), generator=self._generator))

    def subset(self, size: int, *, of: int) -> Tensor:
        if self._device.type != "cpu":
            return self.uniform((of,)).argsort()[:size]
        return torch.randperm(of, generator=self._generator)[:size]

    def get_extra_state(self) -> Tensor:
        """The count's eight bytes, and then the generator's. Neither moves to a GPU with the agent."""
        return torch.cat([torch.tensor([self.count]).view(torch.uint8), self._generator.get_state()])

    def set_extra_state(self, state: Tensor) -> None:
        count, generator = (part.cpu().clone() for part in state.tensor_split([8]))
        self.count = int(count.view(torch.int64))
        self._generator.set_state(generator)

    def _seeded(self) -> torch.Generator:
        """A GPU's generator gets a seed for each draw, so that a checkpoint is the same on any device."""
        if self._on_device is not self._generator:
            self._on_device.manual_seed(self.integer(2**62))
        return self._on_device


class HyperParams(nn.Module):
    """Settings that reach a stage as a tensor, so that another value needs no other compile."""

    values: Tensor

    def __init__(self, **values: float) -> None:
        super().__init__()
        self._names = list(values)
        self.register_buffer("values", torch.tensor([float(v) for v in values.values()]), persistent=False)

    def __getitem__(self, name: str) -> Tensor:
        return self.values[self._names.index(name)]


class Stage:
    """A method of `owner` that changes its parameters and buffers in place, and returns named tensors.

    It takes tensors of fixed shapes, draws no random numbers, and never reads a tensor's value in Python.
    """

    def __init__(self, owner: nn.Module, method: Callable[..., Metrics], compiled: bool) -> None:
        self._owner, self._method = owner, method
        self.compiled = compiled  # false once a compile has failed
        vars(owner).setdefault("_stages", []).append(self)
        self.tape: Tape | None = None  # of the first call
        self._package: Path | None = None  # while it is being built
        self._player: Player | None = None
        self._state: list[Tensor] = []
        self._read: list[int] = []  # which of a call's tensors the tape takes
        self._layout: list[tuple[torch.Size, torch.dtype]] = []
        self._names: list[str] = []
        # Scalars leave the graph as one vector, which costs one allocation.
        self._scalars: list[str] = []

    @property
    def is_native(self) -> bool:
        """Whether its compile is done and in use."""
        return self.compiled and self._player is not None and self._package is None

    def __call__(self, *arguments: Any) -> Metrics:
        if self.compiled and not self.tape:
            self._begin(arguments)
        if self._package:
            self._adopt(self._package)
        if self._player is None:
            with torch.enable_grad():
                return {name: value.detach().clone() for name, value in self._method(*arguments).items()}
        tensors = tensors_in(arguments)
        # Native code would read past an input of another shape, or broadcast it.
        if (layout := [(tensor.shape, tensor.dtype) for tensor in tensors]) != self._layout:
            raise ValueError(f"a stage was compiled for {self._layout}, and is now given {layout}")
        outputs = self._player([tensors[index] for index in self._read])
        scalars = dict(zip(self._scalars, outputs.pop().unbind(), strict=True)) if self._scalars else {}
        return dict(zip(self._names, outputs, strict=True)) | scalars

    def _begin(self, arguments: tuple[Any, ...]) -> None:
        with self._falling_back():
            self.tape = tape = self._record(arguments)
            if tape.device == "cpu":
                cpu.keep_freed_memory()
            else:
                self._player = cuda.capture(tape.play, tape, self._state)
            self._package = builders.submit(tape)

    def _record(self, arguments: tuple[Any, ...]) -> Tape:
        """The forward pass, the backward pass and the optimiser. It leaves the owner as it was."""
        # New objects, so that a tensor that is given twice becomes two inputs.
        arguments = tree_map_only(Tensor, lambda tensor: tensor.detach().contiguous(), arguments)
        state, inputs = [*self._owner.parameters(), *self._owner.buffers()], tensors_in(arguments)
        self._layout = [(tensor.shape, tensor.dtype) for tensor in inputs]

        def run() -> list[Tensor]:
            results = self._method(*arguments)
            self._names = [name for name, value in results.items() if value.ndim]
            self._scalars = [name for name, value in results.items() if not value.ndim]
            outputs = [results[name].detach().contiguous() for name in self._names]
            scalars = [results[name].detach() for name in self._scalars]
            return [*outputs, torch.stack(scalars)] if scalars else outputs

        before = [tensor.detach().clone() for tensor in state]
        try:
            with torch.enable_grad():
                tape, used = record(run, state + inputs)
        finally:
            for tensor, values in zip(state, before, strict=True):
                tensor.data.copy_(values)
        self._state = [state[index].detach() for index in used if index < len(state)]
        self._read = [index - len(state) for index in used if index >= len(state)]
        return tape

    def _adopt(self, package: Path) -> None:
        assert self.tape
        with self._falling_back():
            while not builders.is_built(package, busy=not waits()):
                # After a stop, the update finishes eagerly, so that the run is saved as usual.
                if not waits() or ((stop := current_stop()) and stop.is_set()):
                    return
                time.sleep(_POLL_S)
            try:
                if self.tape.device == "cpu":
                    self._player = cpu.load(package, self._state)
                else:
                    self._player = cuda.capture(cuda.fused(self.tape), self.tape, self._state)
            except Exception:
                package.unlink(missing_ok=True)  # so that the next run builds it again
                raise
            self._package = None

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # torch has no common error type, and eager mode still works
            cause = str(error) if isinstance(error, CompileFailed | CannotRecord) else explained(error)
            log.warning(f"warning: cannot compile the update, so it runs more slowly: {cause}")
            self.compiled, self._package = False, None


def stages_of(owner: nn.Module) -> list[Stage]:
    """Those that have been made so far."""
    return list(vars(owner).get("_stages", []))


def staged(method: Callable[..., Metrics]) -> cached_property[Stage]:
    """Makes a module's method a `Stage`, which is compiled if the module's `compiled` is true."""
    return cached_property(lambda owner: Stage(owner, partial(method, owner), owner.compiled))
