"""Builds a tape: into a library for a CPU, or into torch's cache of kernels for a GPU."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from robotrl.compile import cuda, kernels
from robotrl.compile.building import convolutions, matmuls, thin_matmul
from robotrl.compile.cache import only_builder, processor
from robotrl.compile.tape import Tape
from robotrl.core.files import write_atomically

OPTIONS = {
    "compile_threads": 1,
    "aot_inductor.package": True,
    # Each of these would take longer than the compile itself.
    "cpp.vec_isa_ok": True,
    "aot_inductor.precompile_headers": False,
    "size_asserts": False,  # a stage checks its own inputs
    # The code between the kernels then compiles in a third of the time.
    "aot_inductor.compile_wrapper_opt_level": "Og",
    "cpp.enable_floating_point_contract_flag": "fast",
    # Reordering camera frames would cost more than their first convolution.
    "layout_optimization": False,
}


def build(fields: list[Any], threads: int, package: Path, scratch: Path) -> None:
    tape = Tape(*fields)
    torch.set_num_threads(threads)
    with only_builder(package) as missing, torch.no_grad():
        if missing and tape.device == "cpu":
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch)
            _build_library(tape, built := scratch / package.name)
            write_atomically(package, built.read_bytes())
        elif missing:
            torch.cuda.set_device(tape.device)
            cuda.fused(tape)(*tape.examples())
            package.touch()


def _build_library(tape: Tape, package: Path) -> None:
    kernels.find_compiler()
    from torch._inductor import aot_compile
    from torch._inductor.package import package_aoti

    graph = tape.graph()
    thin_matmul.substitute(graph)
    if kernels.suit_this_process():
        kernels.load()
        convolutions.substitute(graph)
        matmuls.substitute_sparse(graph)
        # torch's matmul library is tuned for Intel's processors.
        if "AuthenticAMD" in processor():
            matmuls.substitute_dense(graph)
    shims = matmuls.DECLARATIONS | convolutions.DECLARATIONS
    with _without_input_checks(), _inline_exponentials():
        options = OPTIONS | {"aot_inductor.custom_ops_to_c_shims": shims}
        files: Any = aot_compile(graph, tuple(tape.examples()), options=options)
    package_aoti(str(package), files)


def _without_input_checks() -> AbstractContextManager[object]:
    """They are half of the generated code, and never run. A stage checks its own inputs."""
    from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
    from torch._inductor.virtualized import V

    generate = CppWrapperCpu.generate_input_output_runtime_checks

    def generate_none(wrapper: CppWrapperCpu) -> None:
        with patch.object(V.graph, "graph_inputs", {}):
            generate(wrapper)

    return patch.object(CppWrapperCpu, "generate_input_output_runtime_checks", generate_none)


def _inline_exponentials() -> AbstractContextManager[object]:
    """torch's own, within 20 units in the last place. Its usual one is a call, which is far slower."""
    from torch._inductor.codegen.cpp import CppVecOverrides

    def scaled(x: object, factor: int) -> str:
        kind = f"decltype({x})"
        return f"{kind}::blendv(({x} * {kind}({factor})).exp_u20(), {x}, {x}.isnan())"

    # For a scalar, torch looks its own up by these functions' names.
    def exp(x: object) -> str:
        return scaled(x, 1)

    def sigmoid(x: object) -> str:
        return f"decltype({x})(1) / (decltype({x})(1) + {scaled(x, -1)})"

    def tanh(x: object) -> str:
        return f"decltype({x})(2) / (decltype({x})(1) + {scaled(x, -2)}) - decltype({x})(1)"

    return patch.multiple(
        CppVecOverrides, exp=staticmethod(exp), sigmoid=staticmethod(sigmoid), tanh=staticmethod(tanh)
    )
