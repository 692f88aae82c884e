"""Puts a picture encoder, as torch exports it, in front of an ONNX model."""

import logging
import warnings
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor, nn

from robotrl.export.program import Program

OPSET = 18  # the oldest that torch writes


class _SingleFrames(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, *pictures: Tensor) -> Tensor:
        features: Tensor = self.encoder(*(frame[:, None] for frame in pictures))
        return features


def with_encoder(
    model: onnx.ModelProto,
    encoder: nn.Module,
    program: Program,
    names: Mapping[str, str],
    features: str,
    inner: str,
) -> onnx.ModelProto:
    """The encoder gives the model's input `features`. Its inputs get `names`, and the rest `inner`."""
    single, keys = program.frames == 1, [names[camera.key] for camera in program.spec.cameras]
    examples = tuple(torch.zeros(2, *shape[single:], dtype=torch.uint8) for shape in program.picture_shapes)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it lists the libraries that it would also support
    try:
        with warnings.catch_warnings(action="ignore"):
            exported = torch.onnx.export(
                (_SingleFrames(encoder) if single else encoder).eval(),
                examples,
                dynamo=True,
                opset_version=OPSET,
                dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in examples),),
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert exported
    front = onnx.compose.add_prefix(exported.model_proto, f"{inner}encoder/")
    for node in front.graph.node:
        del node.metadata_props[:]  # source lines, with this machine's paths
    del front.graph.value_info[:], front.graph.metadata_props[:]
    for entry, key in zip(front.graph.input, keys, strict=True):
        front.graph.node.insert(0, onnx.helper.make_node("Identity", [key], [entry.name]))
        entry.name, entry.type.tensor_type.shape.dim[0].dim_param = key, "batch"
    back = onnx.version_converter.convert_version(model, OPSET)
    back.ir_version = front.ir_version
    return onnx.compose.merge_models(front, back, [(front.graph.output[0].name, features)])
