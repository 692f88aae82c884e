import ctypes
import random
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from robotrl.compile import kernels
from robotrl.compile.building import convolutions, matmuls, thin_matmul
from robotrl.compile.tape import record

# Either side of each block size, for every vector width.
SIDES = (1, 3, 4, 31, 32, 63, 64, 65, 68, 128, 132, 256, 257, 300)


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class Library:
    """Calls the kernels with tensor handles, as a compiled update does."""

    def __init__(self, loaded):
        self.loaded, self.threads = loaded, ctypes.c_int.in_dll(loaded, "robotrl_threads")

    def call(self, name, *arguments):
        """With one thread and with two, which must give the same bits."""
        results, before = [], self.threads.value
        for self.threads.value in (1, 2):
            results.append(self._call(name, arguments, 3 if name == "convolve_back" else 1))
        self.threads.value = before
        torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
        return results[0] if len(results[0]) > 1 else results[0][0]

    def _call(self, name, arguments, count):
        pointer, aoti = ctypes.c_void_p, torch._C._aoti
        unwrap = python_api("PyCapsule_GetPointer", pointer, ctypes.py_object, pointer)
        wrap = python_api("PyCapsule_New", ctypes.py_object, pointer, pointer, pointer)
        capsules = aoti.unsafe_alloc_void_ptrs_from_tensors(list(filter(torch.is_tensor, arguments)))
        given, outputs = [pointer(unwrap(x, None)) for x in capsules], [pointer() for _ in range(count)]
        if len(arguments) > len(capsules):
            *_, settings, scale, shift = arguments
            given += [(ctypes.c_int64 * len(settings))(*settings), ctypes.c_int64(len(settings))]
            given += map(ctypes.c_double, (scale, shift))
        assert self.loaded[f"aoti_torch_cpu_{name}"](*given, *map(ctypes.byref, outputs)) == 0
        wrapped = [wrap(output, None, None) for output in outputs]
        return aoti.alloc_tensors_by_stealing_from_void_ptrs([*capsules, *wrapped])[-count:]

    def link(self, module):
        """Makes a graph call these kernels. Returns how many calls it has."""
        nodes = [node for node in module.graph.nodes if str(node.target).startswith("robotrl.")]
        for node in nodes:
            node.target = self._function(str(node.target).split(".")[1])
        module.recompile()
        return len(nodes)

    def _function(self, name):
        return lambda *arguments: self.call(name, *arguments)


# The compiler splits vectors that are too wide for this processor, so AVX-512's blocks are tried here too.
@pytest.fixture(scope="module", params=[4, 8, 16], ids="{} lanes".format)
def library(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(kernels, "FLAGS", (*kernels.FLAGS, f"-DLANES={request.param}", "-Wl,-Bsymbolic"))
        return Library(ctypes.CDLL(str(kernels.build())))


@pytest.fixture
def sparse_bmm(library):
    return partial(library.call, "sparse_bmm")


LAYOUTS = (
    lambda matrix: matrix,
    lambda matrix: matrix.mT.contiguous().mT,
    lambda matrix: matrix.repeat_interleave(2, dim=-1)[..., 1::2],
    lambda matrix: matrix[:1].expand_as(matrix),
)


@pytest.mark.parametrize("kernel", ["sparse_bmm", "dense_bmm"])
def test_the_kernel_equals_matmul_for_any_shape_layout_and_density(library, kernel):
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(100):
        members, (rows, inner, columns) = rng.randint(1, 3), rng.choices(SIDES, k=3)
        kept = torch.rand(members, rows, inner) < rng.choice((0, 0.05, 0.5, 1))
        sparse = rng.choice(LAYOUTS)(torch.randn(members, rows, inner) * kept)
        dense = rng.choice(LAYOUTS)(torch.randn(members, inner, columns))
        expected = (sparse.double() @ dense.double()).float()
        torch.testing.assert_close(library.call(kernel, sparse, dense), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("position", [0, 31, 32, 63, 64, 69])
def test_a_value_that_is_not_finite_reaches_its_row_and_no_other(sparse_bmm, value, position):
    sparse, dense = torch.zeros(1, 3, 70), torch.ones(1, 70, 70)
    sparse[0, 1, position] = value
    torch.testing.assert_close(sparse_bmm(sparse, dense), sparse @ dense, equal_nan=True)


@pytest.mark.parametrize(
    ("product", "side", "dtype", "replaced"),
    [
        (lambda a, b: a.relu() @ b, 128, torch.float32, True),
        (lambda a, b: a @ b.relu().T, 128, torch.float32, True),
        (lambda a, b: torch.addmm(b[0], a.relu(), b), 128, torch.float32, True),
        (lambda a, b: torch.bmm(a.relu().expand(2, -1, -1), torch.stack([a, b])), 128, torch.float32, True),
        (lambda a, b: torch.addmm(b[0], a.relu(), b, alpha=2), 128, torch.float32, False),
        (lambda a, b: (a.relu() + 1) @ b, 128, torch.float32, False),
        (lambda a, b: a.relu() @ b, 127, torch.float32, False),
        (lambda a, b: a.relu() @ b, 128, torch.float64, False),
    ],
)
def test_only_large_matmuls_with_zeros_are_replaced(library, product, side, dtype, replaced):
    torch.manual_seed(0)
    operands = torch.randn(2, side, side, dtype=dtype).unbind()
    module = make_fx(product)(*operands)
    matmuls.substitute_sparse(module)
    assert library.link(module) == replaced
    torch.testing.assert_close(module(*operands), product(*operands), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("product", "left", "right", "replaced"),
    [
        (torch.mm, (20, 7), (7, 30), True),
        (torch.mm, (20, 8), (8, 30), False),
        (torch.bmm, (2, 20, 30), (2, 30, 4), True),
        (torch.bmm, (2, 20, 30), (2, 30, 5), False),
        (lambda x, w: torch.nn.functional.linear(x, w, w[:, 0]), (20, 30), (2, 30), True),
        (lambda x, w: x.T @ w, (30, 20), (30, 4), False),
        (lambda x, w: x.bfloat16() @ w.bfloat16(), (20, 3), (3, 30), False),
    ],
)
def test_a_thin_matmul_becomes_plain_arithmetic_with_the_same_result(product, left, right, replaced):
    torch.manual_seed(0)
    operands = torch.randn(left), torch.randn(right)
    graph = make_fx(lambda x, w: product(x, w))(*operands)
    thin_matmul.substitute(graph)
    assert ("mm.default" not in graph.code) == replaced
    torch.testing.assert_close(graph(*operands), product(*operands))


def convolutional(rng):
    """Two random layers on bytes or floats, as a function that gives their output and every gradient."""
    count, channels, height, width = (
        rng.choice((1, 2, 7)),
        rng.choice((1, 3, 6)),
        *rng.choices((13, 16, 21), k=2),
    )
    pictures = torch.randint(256, (count, height, width, channels), dtype=torch.uint8)
    if rng.random() < 0.4:
        pictures = rng.choice(
            (pictures, pictures.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1))
        ).float()
    layers, weights = [], []
    for _ in range(2):
        outputs, kernel = rng.choice((1, 5, 8, 16, 17, 33)), rng.randint(1, 3 if weights else 4)
        layers.append(
            (rng.randint(1, 3), rng.randint(0, kernel // 2), rng.random() < 0.7, rng.random() < 0.8)
        )
        weights += [torch.randn(outputs, channels, kernel, kernel) / kernel, torch.randn(outputs)]
        channels = outputs

    def run(pictures, *weights):
        x = (pictures * (1 / 255) - 0.5).permute(0, 3, 1, 2)
        for (stride, padding, relu, biased), weight, bias in zip(
            layers, weights[::2], weights[1::2], strict=True
        ):
            x = torch.conv2d(x, weight, bias if biased else None, stride, padding)
            x = x.relu() if relu else x
        gradients = torch.autograd.grad(x.flatten(1).sin().sum(), weights, allow_unused=True)
        return [x, *(gradient for gradient in gradients if gradient is not None)]

    return run, [pictures, *(weight.requires_grad_() for weight in weights)]


def test_convolutions_and_their_gradients_equal_torchs(library, monkeypatch):
    monkeypatch.setattr(
        torch.backends.mkldnn, "enabled", False
    )  # it overruns a buffer at some of these shapes
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(25):
        run, inputs = convolutional(rng)
        tape, used = record(partial(run, *inputs), inputs)
        convolutions.substitute(module := tape.graph())
        assert library.link(module) == 4
        for found, expected in zip(module(*(inputs[i].detach() for i in used)), run(*inputs), strict=True):
            torch.testing.assert_close(
                found, expected, rtol=1e-4, atol=1e-4 * (1 + expected.abs().max().item())
            )


def test_a_weight_that_is_not_a_number_passes_a_convolutions_relu(library):
    weight = torch.ones(2, 3, 2, 2).index_fill(0, torch.tensor(1), torch.nan)
    output = library.call("convolve", torch.ones(1, 4, 4, 3), weight, torch.ones(2), [2, 2, 0, 0, 1, 0], 1, 0)
    assert (output[..., 0] == 13).all() and output[..., 1].isnan().all()
