"""What one step of a ReLU network costs on a Cortex-M4F: exported headers, a plain loop, and emlearn.

    python benchmarks/export_kernels.py

Instructions are counted in QEMU, and cycles are modelled. The peers run the bare network. A header also
checks and normalises the observation, and squashes and scales the action, and all of that is counted.
"""

import argparse
import dataclasses
import json
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import emlearn
import numpy as np
import torch
from emlearn.net import c_generate_net_loadable

from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.export import program as ops
from robotrl.export.c_source import array_definition
from robotrl.export.header import header_text
from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.pictures import encoded
from robotrl.export.quantise import quantise
from robotrl.export.runner import Build
from robotrl.export.targets import Emulated
from robotrl.nn.encoders.vision import EncoderSettings
from robotrl.nn.images import ImageEncoder

SHAPES = ((13, 64, 64, 4), (18, 256, 256, 6), (146, 64, 64, 4))
RESULT = Path(__file__).with_name("results") / "export_kernels.json"
STEPS = 20

PLAIN_LAYER = """
#define POLICY_ALIGNED
static void layer(const float *w, const float *b, const float *x, int inputs, float *y, int outputs, int relu)
{
    for (int row = 0; row < outputs; row++) {
        float sum = b[row];
        for (int i = 0; i < inputs; i++) sum += w[row * inputs + i] * x[i];
        y[row] = relu && sum < 0.0f ? 0.0f : sum;
    }
}
"""
ENTRY = "static inline void policy_act(const float *obs, float *action)\n{{\n{}\n}}\n"


def network(shape: tuple[int, ...], rng: np.random.Generator) -> ops.Program:
    spec = TaskSpec(
        "benchmark", (ObservationSpec("state", shape[:1]),), (-1.0,) * shape[-1], (1.0,) * shape[-1]
    )
    x = ops.standardise(ops.observation(spec), rng.normal(size=shape[0]), rng.uniform(0.5, 1, shape[0]))
    for index, (inputs, outputs) in enumerate(pairwise(shape)):
        x = ops.activate(x, "relu") if index else x
        x = ops.dense(x, rng.normal(0, inputs**-0.5, (outputs, inputs)), rng.normal(0, 0.1, outputs))
    return ops.Program(spec, x)


def plain_loop(layers: list[ops.Dense]) -> str:
    arrays, calls = [], []
    names = ["obs", *(f"hidden{index}" for index in range(len(layers) - 1)), "action"]
    for index, (layer, (x, y)) in enumerate(zip(layers, pairwise(names), strict=True)):
        arrays += [
            array_definition("policy", f"w{index}", layer.weight),
            array_definition("policy", f"b{index}", layer.bias),
        ]
        calls += [f"float {y}[{layer.size}];"] * layer.relu
        sizes = f"{x}, {layer.weight.shape[1]}, {y}, {layer.size}, {int(layer.relu)}"
        calls.append(f"layer(policy_w{index}, policy_b{index}, {sizes});")
    return PLAIN_LAYER + "".join(arrays) + ENTRY.format("\n".join(calls))


def by_emlearn(layers: list[ops.Dense]) -> str:
    activations = ["relu" if layer.relu else "identity" for layer in layers]
    weights, biases = [layer.weight.T for layer in layers], [layer.bias for layer in layers]
    call = f"net_regress(obs, {len(weights[0])}, action, {layers[-1].size});"
    return c_generate_net_loadable(activations, weights, biases, "net") + ENTRY.format(call)


def measure(
    header: str, inputs: Inputs, expected: np.ndarray, tolerance: float, *flags: str, chip: str = "cortex-m4"
) -> dict:
    with Emulated(Build(header, "policy", inputs.obs.shape[1], expected.shape[1]), flags, chip) as target:
        np.testing.assert_allclose(target.run(inputs).action, expected, rtol=0, atol=tolerance)
        return dataclasses.asdict(target.measure(inputs))


def measure_shape(program: ops.Program, rng: np.random.Generator) -> dict[str, dict]:
    obs = rng.normal(size=(500, program.obs_size)).astype(np.float32)
    calibration = Inputs(obs, obs[:, :0])
    inputs, integer = calibration[:STEPS], quantise(program, calibration)
    (scaling,) = (node for node in program.nodes if isinstance(node, ops.Standardise))
    layers = [node for node in program.nodes if isinstance(node, ops.Dense)]
    bare = (
        Inputs((inputs.obs - scaling.centre) * scaling.scale, inputs.state),
        interpret(program, inputs).logits,
    )

    def ours(program: ops.Program, *flags: str, chip: str = "cortex-m4") -> dict:
        return measure(
            header_text(program, "", inputs), inputs, interpret(program, inputs).action, 0, *flags, chip=chip
        )

    return {
        "plain loop": measure(plain_loop(layers), *bare, 1e-4),
        f"emlearn {version('emlearn')}": measure(
            by_emlearn(layers), *bare, 1e-4, f"-I{emlearn.includedir}", "-ffunction-sections"
        ),
        "float32": ours(program),
        "int8": ours(integer),
        "int8, portable path": ours(integer, "-DPOLICY_PORTABLE"),
        "int8, Cortex-M0+": ours(integer, chip="cortex-m0plus"),
        "int8, RISC-V": ours(integer, chip="riscv32"),
    }


def convolutions(rng: np.random.Generator) -> dict:
    """The default encoder's three layers on one 64 px picture, with only a layer of 4 outputs after them."""
    spec = TaskSpec("benchmark", (ObservationSpec("eye", (64, 64, 3), "uint8"),), (-1.0,) * 4, (1.0,) * 4)
    torch.manual_seed(100)
    (x,) = encoded(spec, ImageEncoder(spec, EncoderSettings().convolutions), 1)
    program, nothing = (
        ops.Program(spec, ops.dense(x, rng.normal(0, 0.05, (4, x.size)))),
        np.zeros((10, 0), "f4"),
    )
    inputs, costs = (
        Inputs(nothing, nothing, (rng.integers(256, size=(10, 1, 64, 64, 3), dtype=np.uint8),)),
        {},
    )
    for built in (program, quantise(program, inputs)):
        with Emulated(Build.of(built, header_text(built, "", inputs), "policy", trace=False)) as target:
            np.testing.assert_array_equal(target.run(inputs).action, interpret(built, inputs).action)
            costs[built.precision] = dataclasses.asdict(target.measure(inputs))
    return {"macs": program.macs, "costs": costs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--save", action="store_true", help=f"write results/{RESULT.name}")
    arguments, rng, results = parser.parse_args(), np.random.default_rng(100), {}
    for shape in SHAPES:
        program = network(shape, rng)
        results["-".join(map(str, shape))] = {"macs": program.macs, "costs": measure_shape(program, rng)}
    results["convolutions"] = convolutions(rng)
    for name, result in results.items():
        macs = result["macs"]
        print(f"\n{f'{name}, {macs:,} MACs':<28}instructions/MAC  cycles/MAC     cycles    flash    RAM")
        for code, cost in result["costs"].items():
            cycles, ram = cost["modelled_cycles"], cost["stack_bytes"] + cost["static_ram_bytes"]
            modelled = f"{cycles / macs:12.2f}{cycles:11,}" if cycles else " " * 23
            print(
                f"{code:<28}{cost['instructions'] / macs:16.2f}{modelled}{cost['flash_bytes']:9,}{ram:7,}",
                flush=True,
            )
    if arguments.save:
        RESULT.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
