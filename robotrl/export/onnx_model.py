"""Writes a float32 program as an ONNX model, batched over its first axis, and runs one."""

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from robotrl.core.actions import ActionSpec
from robotrl.export import program as ops
from robotrl.export.interpreter import Inputs, Outputs
from robotrl.export.onnx_encoder import with_encoder
from robotrl.export.program import Node, Program

# Old enough for the runtimes that boards ship with.
OPSET, IR_VERSION = 13, 7
# How the names inside a model begin, so that none is an observation's.
_INNER = "robotrl/"
_OBS, _FEATURES = f"{_INNER}obs_from_origin", f"{_INNER}features"
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul"}


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: str, name: str = "", **attributes: object) -> str:
        name = name or f"{_INNER}{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        name = f"{_INNER}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def columns(self, x: str, start: int, size: int) -> str:
        return self("Slice", x, self.integers(start), self.integers(start + size), self.integers(1))

    def clamp(self, x: str, low: ArrayLike, high: ArrayLike) -> str:
        return self("Min", self("Max", x, self.constant(low)), self.constant(high))


def observation_inputs(program: Program) -> dict[str, str]:
    """With cameras, each observation's input by its key. One of the model's own names gets obs/ first."""
    own = {_output(program), *(("state", "next_state") if program.state_size else ())}
    entries = (*program.spec.vectors("policy"), *program.spec.cameras) if program.spec.cameras else ()
    return {e.key: "obs/" * (e.key in own or e.key.startswith(_INNER)) + e.key for e in entries if e.size}


def onnx_bytes(program: Program, title: str) -> bytes:
    graph, spec = _Graph(), program.spec
    inputs = _add_inputs(graph, program)
    values: dict[Node, str] = {}
    for node in program.nodes:
        values[node] = _add(graph, program, node, *(values[source] for source in node.inputs))
    _add_outputs(graph, program, values)
    outputs = [_declared(_output(program), np.float32, spec.action_size)]
    if program.state_size:
        inputs.append(_declared("state", np.float32, program.state_size))
        outputs.append(_declared("next_state", np.float32, program.state_size))
    vision = next((node for node in program.nodes if isinstance(node, ops.Vision)), None)
    features = [_declared(_FEATURES, np.float32, vision.size)] if vision else []
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", [*inputs, *features], outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    if vision:
        model = with_encoder(model, vision.module, program, observation_inputs(program), _FEATURES, _INNER)
    model.producer_name, model.doc_string = "robotrl", title
    if program.success_rule:
        helper.set_model_props(
            model, dict(zip(("run", "threshold"), map(str, program.success_rule), strict=True))
        )
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def run_onnx(model: bytes, program: Program, inputs: Inputs) -> Outputs:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    spec, given = program.spec, {"obs": inputs.obs}
    if names := observation_inputs(program):
        vectors = spec.vectors("policy")
        parts = np.split(inputs.obs, np.cumsum([entry.size for entry in vectors], dtype=int), axis=1)[:-1]
        stacks = [x[:, 0] if program.frames == 1 else x for x in inputs.pictures]
        given = {names[e.key]: x.reshape(-1, *e.shape) for e, x in zip(vectors, parts, strict=True) if e.size}
        given |= {names[camera.key]: x for camera, x in zip(spec.cameras, stacks, strict=True)}
    if not program.state_size:
        return Outputs(session.run(None, given)[0], inputs.state)
    return Outputs(*session.run(["action", "next_state"], given | {"state": inputs.state}))


def _output(program: Program) -> str:
    return "probability" if program.success_rule else "action"


def _declared(name: str, dtype: type, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape]
    )


def _add_inputs(graph: _Graph, program: Program) -> list[onnx.ValueInfoProto]:
    """The vector observations."""
    obs, inputs = "obs", [_declared("obs", program.obs_dtype, program.obs_size)]
    if names := observation_inputs(program):
        vectors = [entry for entry in program.spec.vectors("policy") if entry.size]
        inputs = [_declared(names[entry.key], program.obs_dtype, *entry.shape) for entry in vectors]
        flat = [graph("Reshape", names[entry.key], graph.integers(-1, entry.size)) for entry in vectors]
        # With none, the features are the only input that is checked for being finite.
        obs = graph("Concat", *flat, axis=1) if flat else _FEATURES
    if program.origin is not None:
        obs = graph("Sub", obs, graph.constant(program.origin, np.float64))
    graph("Cast", obs, to=TensorProto.FLOAT, name=_OBS)
    return inputs


def _add(graph: _Graph, program: Program, node: Node, *inputs: str) -> str:
    match node:
        case ops.Input(name="obs"):
            return _OBS
        case ops.Vision():
            return _FEATURES
        case ops.Input():
            return graph.columns("state", program.memory_size if node.name == "executed" else 0, node.size)
        case ops.Constant():
            return graph.constant(node.values)
        case ops.Concat():
            return graph("Concat", *inputs, axis=1)
        case ops.Binary():
            return graph(_OPERATORS[node.operator], *inputs)
    (x,) = inputs
    match node:
        case ops.Slice():
            return graph.columns(x, node.start, node.size)
        case ops.Repeat():
            return graph("Tile", x, graph.integers(1, node.size))
        case ops.Bound():
            return graph.clamp(x, node.low, node.high)
        case ops.Standardise():
            return graph("Mul", graph("Sub", x, graph.constant(node.centre)), graph.constant(node.scale))
        case ops.Dense():
            x = graph("Gemm", x, graph.constant(node.weight), graph.constant(node.bias), transB=1)
            return graph("Relu", x) if node.relu else x
        case ops.Norm():
            x = graph("Sub", x, graph("ReduceMean", x, axes=[1])) if node.centred else x
            variance = graph("ReduceMean", graph("Mul", x, x), axes=[1])
            return graph("Div", x, graph("Sqrt", graph("Add", variance, graph.constant(node.epsilon))))
        case ops.Activation(function="silu"):
            return graph("Mul", x, graph("Sigmoid", x))
        case ops.Activation(function="mish"):
            return graph("Mul", x, graph("Tanh", graph("Softplus", x)))
        case ops.Activation(function="symlog"):
            return graph(
                "Mul", graph("Sign", x), graph("Log", graph("Add", graph("Abs", x), graph.constant(1)))
            )
        case ops.Activation():
            return graph(node.function.capitalize(), x)
        case ops.Softmax() | ops.Choice():
            groups = graph("Reshape", x, graph.integers(0, node.size // node.groups, node.groups))
            chosen = graph("Softmax" if isinstance(node, ops.Softmax) else "Hardmax", groups, axis=1)
            return graph("Reshape", chosen, graph.integers(0, node.size))
    raise TypeError(node)


def _quantised(graph: _Graph, action: ActionSpec, unit: str) -> str:
    """As `ActionSpec.quantise` does it."""
    choices = np.array([action.discrete.get(entry, 0) for entry in range(action.size)])
    half, offset = graph.constant((choices - 1) / 2), (1 - choices % 2) / 2
    least = graph("Add", graph("Mul", graph("Abs", unit), half), graph.constant(offset - 0.5))
    size = graph("Div", graph("Abs", graph("Sub", graph("Ceil", least), graph.constant(offset))), half)
    signed = graph("Where", graph("Less", unit, graph.constant(0)), graph("Neg", size), size)
    return graph("Where", graph.constant(choices > 0, bool), signed, unit)


def _add_outputs(graph: _Graph, program: Program, values: dict[Node, str]) -> None:
    spec, raw = program.spec, values[program.action]
    memory = [values[program.memory]] if program.memory else []
    bounded = graph("Less", graph("Abs", graph("Concat", _OBS, raw, *memory, axis=1)), graph.constant(np.inf))
    finite = graph(
        "Cast",
        graph("ReduceMin", graph("Cast", bounded, to=TensorProto.FLOAT), axes=[1]),
        to=TensorProto.BOOL,
    )
    unit = graph("Tanh", raw)
    unit = _quantised(graph, spec.action, unit) if spec.action.discrete else unit
    centre, radius = spec.action.centre_and_radius
    wanted = graph("Add", graph("Mul", unit, graph.constant(radius)), graph.constant(centre))
    if categorical := spec.action.categorical:
        whole = graph.constant([entry in categorical for entry in range(spec.action_size)], bool)
        wanted = graph("Where", whole, graph("Round", wanted), wanted)
    safe = graph.constant(spec.fallback_action)
    graph("Where", finite, graph.clamp(wanted, *spec.action.bounds), safe, name=_output(program))
    if program.state_size:
        divisor = graph.constant(np.where(radius > 0, radius, 1))
        executed = graph.clamp(graph("Div", graph("Sub", "action", graph.constant(centre)), divisor), -1, 1)
        kept = [graph("Where", finite, new, graph.columns("state", 0, program.memory_size)) for new in memory]
        graph("Concat", *kept, executed, axis=1, name="next_state")
