"""A GPU for machines with none. Tensors stay on the CPU, and are only marked as being on it.

It refuses what CUDA refuses, lists what would make the host wait, and replays CUDA graphs.
"""

import contextlib
import weakref
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from robotrl.compile.tape import tensors_in
from robotrl.learning.devices import choose_device

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "is_nonzero"}


class Marks(weakref.WeakSet):
    """Of storages, so that a view is where its base is."""

    def has(self, tensor):
        return tensor.untyped_storage() in self

    def put(self, *nested):
        self.update(tensor.untyped_storage() for tensor in tensors_in(nested))
        return nested[0]


class FakeCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.on_gpu, self.pinned = Marks(), Marks()
        self.syncs, self.cpu_noise = [], []
        self.inside = False  # a call that runs on the GPU
        self.capture = None

    def __torch_function__(self, function, _, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        given = tensors_in([arguments, options])
        there = [self.on_gpu.has(tensor) for tensor in given]
        if name == "__get__":
            place = {"device": CUDA, "is_cuda": True, "is_cpu": False} if there[0] else {}
            return (
                place.get(function.__self__.__name__)
                if function.__self__.__name__ in place
                else function(*arguments)
            )
        if name in ("to", "cpu", "_parse_to", "pin_memory"):
            return self._move(name, function, arguments, options)
        if name in ("numpy", "__array__") and there[0]:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__set__", "_has_compatible_shallow_copy_type"):
            return function(*arguments, **options)
        wanted = options.get("device")
        on_gpu = any(there) if wanted is None else torch.device(wanted).type == "cuda"
        if wanted is not None:
            options["device"] = CPU
        hosts = [
            tensor for tensor, is_there in zip(given, there, strict=True) if tensor.ndim and not is_there
        ]
        if name.startswith("copy_") and there[0] != there[-1]:
            self._copied(name, given[-1], options.get("non_blocking"))
            return function(*arguments, **options)
        if on_gpu and name in ("tensor", "new_tensor", "as_tensor", "tolist"):
            self.syncs.append(name)
        elif on_gpu and name in ("__getitem__", "__setitem__") and there[0]:
            indices = arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]
            masks = [x for x in tensors_in(indices) if x.dtype == torch.bool]
            self.syncs += [name] * bool(hosts or masks or any(isinstance(x, list) for x in indices))
        elif on_gpu and hosts and wanted is None:
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        self.inside, before = on_gpu, self.inside
        try:
            result = function(*arguments, **options)
        finally:
            self.inside = before
        return self.on_gpu.put(result) if on_gpu else result

    def _move(self, name, function, arguments, options):
        if name == "_parse_to":
            return function(*arguments, **options)
        tensor, *rest = arguments
        if name == "pin_memory":
            return self.pinned.put(tensor.clone())
        if name == "cpu":
            device, dtype, non_blocking = CPU, None, False
        else:
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(
                *rest, **{k: x for k, x in options.items() if k != "copy"}
            )
            device = CUDA if rest and torch.is_tensor(rest[0]) and self.on_gpu.has(rest[0]) else device
        is_there = self.on_gpu.has(tensor)
        on_gpu = is_there if device is None else device.type == "cuda"
        if on_gpu != is_there:
            self._copied(name, tensor, non_blocking)
        result = tensor.to(dtype or tensor.dtype, copy=options.get("copy") or on_gpu != is_there)
        return self.on_gpu.put(result) if on_gpu else result

    def _copied(self, name, source, non_blocking):
        if not (non_blocking and self.pinned.has(source)):
            self.syncs.append(name)


class Operators(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        gpu, options = self.gpu, options or {}
        if gpu.inside and operator.overloadpacket.__name__ in WAITING:
            gpu.syncs.append(str(operator))
        # A single integer from the host is a seed or an offset.
        is_random = torch.Tag.nondeterministic_seeded in operator.tags and "randint" not in str(operator)
        gpu.cpu_noise += [str(operator)] * (is_random and not gpu.inside)
        if gpu.capture and operator._schema.is_mutable:
            gpu.capture.undo.append((arguments[0], arguments[0].clone()))
        result = operator(*arguments, **options)
        if gpu.capture:
            gpu.capture.calls.append((operator, arguments, options, result))
        return result


class Graph:
    def __init__(self):
        self.calls, self.undo = [], []

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operator, arguments, options, result in self.calls:
                if not operator.is_view:
                    fresh = operator(*arguments, **options)
                    for old, new in zip(tensors_in([result]), tensors_in([fresh]), strict=True):
                        old.copy_(new)


@contextlib.contextmanager
def fake_cuda():
    gpu, generator = FakeCuda(), torch.Generator

    class Generator(generator):
        def __new__(cls, *_):
            return generator()

    @contextlib.contextmanager
    def capturing(graph, **_):
        gpu.capture, syncs = graph, len(gpu.syncs)
        yield
        gpu.capture = None
        assert not gpu.syncs[syncs:], "operation not permitted when stream is capturing"
        # A capture runs nothing.
        for tensor, values in reversed(graph.undo):
            with torch._C.DisableTorchFunction():
                tensor.copy_(values)

    stream = SimpleNamespace(wait_stream=lambda _: None)
    calls = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "set_device": lambda _: None,
        "get_device_name": lambda _: "a fake GPU",
        "is_bf16_supported": lambda: True,
        "mem_get_info": lambda _: (10**9, 10**9),
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": contextlib.nullcontext,
        "CUDAGraph": Graph,
        "graph": capturing,
    }
    choose_device.cache_clear()
    try:
        with (
            patch.multiple(torch.cuda, **calls),
            patch("torch.Generator", Generator),
            gpu,
            Operators(gpu),
        ):
            yield gpu
    finally:
        choose_device.cache_clear()
        torch.backends.cuda.matmul.allow_tf32 = False
