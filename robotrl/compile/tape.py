"""Records the operators of one eager call as plain data, from which another process can compile it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_READING = {"item", "tolist", "numpy", "equal", "__array__", "__bool__", "__float__", "__int__", "__index__"}
# Takes the tensors that a stage is called with, and gives those that it returns.
Player = Callable[[list[Tensor]], list[Tensor]]


class CannotRecord(Exception):
    """A tape would repeat what happened once."""


class Tape(NamedTuple):
    """Tensors are numbered: first the inputs, and then those that each step returns. It is all JSON."""

    device: str
    inputs: list[tuple[list[int], str]]  # shape and type
    steps: list[tuple[str, list[Any], dict[str, Any]]]  # operator, arguments and keywords
    outputs: list[int]

    def examples(self) -> list[Tensor]:
        return [
            torch.zeros(shape, dtype=getattr(torch, kind), device=self.device) for shape, kind in self.inputs
        ]

    def graph(self) -> torch.fx.GraphModule:
        from torch.fx.experimental.proxy_tensor import make_fx

        with torch.no_grad():
            module = make_fx(lambda *inputs: self.play(*inputs), tracing_mode="fake")(*self.examples())
        module.graph.eliminate_dead_code()
        module.graph.set_codegen(torch.fx.graph.CodeGen())
        module.recompile()
        return module

    def play(self, *inputs: Tensor) -> list[Tensor]:
        values = list(inputs)

        def decoded(value: Any) -> Any:
            match value:
                case list():
                    return [decoded(item) for item in value]
                case {"tensor": number}:
                    return values[number]
                case {"constant": numbers, "dtype": kind, "on": device}:
                    return torch.tensor(numbers, dtype=getattr(torch, kind), device=device)
                case {"device": name}:
                    return torch.device(name)
                case {"torch": name}:
                    return getattr(torch, name)
            return value

        for name, arguments, keywords in self.steps:
            space, operator, overload = name.split(".")
            function = getattr(getattr(getattr(torch.ops, space), operator), overload)
            values += tensors_in(
                [function(*decoded(arguments), **{k: decoded(x) for k, x in keywords.items()})]
            )
        return [values[number] for number in self.outputs]


def record(call: Callable[[], list[Tensor]], known: Sequence[Tensor]) -> tuple[Tape, list[int]]:
    """Runs `call`, which reads and changes `known`. Also says which of those are the tape's inputs."""
    with _Recorder() as recorder, _Reads() as reads:
        outputs = call()
    if reads.names:
        raise CannotRecord(f"it reads a tensor's value in Python, with {reads.names[0]}")
    for operator, *_ in recorder.calls:
        if torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in str(operator):
            raise CannotRecord(f"it draws random numbers, with {operator}")
    read = {id(x) for _, arguments, keywords, _ in recorder.calls for x in tensors_in([arguments, keywords])}
    used = [index for index, tensor in enumerate(known) if id(tensor) in read]
    numbers, count = {id(known[index]): number for number, index in enumerate(used)}, len(used)

    def encoded(value: Any) -> Any:
        match value:
            case list() | tuple():
                return [encoded(item) for item in value]
            case Tensor() if id(value) in numbers:
                return {"tensor": numbers[id(value)]}
            case Tensor():
                return {"constant": value.tolist(), "dtype": _name(value.dtype), "on": str(value.device)}
            case torch.device():
                return {"device": str(value)}
            case torch.dtype() | torch.layout() | torch.memory_format():
                return {"torch": _name(value)}
        return value

    steps = []
    for operator, arguments, keywords, result in recorder.calls:
        steps.append((str(operator), encoded(arguments), {k: encoded(x) for k, x in keywords.items()}))
        for tensor in tensors_in([result]):
            numbers[id(tensor)], count = count, count + 1
    inputs = [(list(known[index].shape), _name(known[index].dtype)) for index in used]
    return Tape(str(known[0].device), inputs, steps, [numbers[id(x)] for x in outputs]), used


def tensors_in(nested: Any) -> list[Tensor]:
    """In the order of torch's `tree_leaves`, at a fraction of its cost."""
    tensors = []
    for item in nested.values() if isinstance(nested, dict) else nested:
        if isinstance(item, Tensor):
            tensors.append(item)
        elif isinstance(item, list | tuple | dict):
            tensors += tensors_in(item)
    return tensors


def _name(value: object) -> str:
    return str(value).removeprefix("torch.")


class _Reads(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in _READING:
            self.names.append(func.__name__)
        return func(*args, **kwargs or {})


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        # It keeps every tensor alive, so that no two share an id.
        self.calls: list[tuple[Any, Any, dict[str, Any], Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.calls.append((func, args, kwargs or {}, result))
        # With one channel, a compiler would guess another layout than that which the next views rely on.
        if func.overloadpacket in (aten.convolution, aten.convolution_backward):
            for tensor in (x for x in tensors_in([result]) if x.ndim == 4):
                layout = torch.contiguous_format if tensor.is_contiguous() else torch.channels_last
                self.calls.append((aten.contiguous.default, (tensor,), {"memory_format": layout}, tensor))
        return result
