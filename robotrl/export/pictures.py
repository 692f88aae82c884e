"""The part of a program that reads the cameras."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, TaskSpec
from robotrl.export import program as ops
from robotrl.export.exportable import array, linear
from robotrl.export.program import Node, Program, Window
from robotrl.nn.encoders.keypoints import CONTRAST, LEAST_DEVIATION, KeypointEncoder
from robotrl.nn.encoders.vision import VisionEncoder
from robotrl.nn.images import MOTION_GAIN, ImageEncoder
from robotrl.nn.networks import LAYER_NORM_EPSILON


class _Features(nn.Module):
    """Takes each camera's (count, frames, height, width, colours), in the task's order."""

    def __init__(
        self, spec: TaskSpec, owner: nn.Module, encode: Callable[[Mapping[str, Tensor]], Tensor]
    ) -> None:
        super().__init__()
        self.owner, self._encode, self._keys = owner, encode, [camera.key for camera in spec.cameras]

    def forward(self, *pictures: Tensor) -> Tensor:
        return self._encode(dict(zip(self._keys, pictures, strict=True)))


def seen(
    spec: TaskSpec,
    size: int,
    owner: nn.Module,
    encode: Callable[[Mapping[str, Tensor]], Tensor],
    convolved: Callable[[], Node],
) -> Node:
    """`encode` uses the weights of `owner`, and `convolved` describes the same."""
    return ops.Vision((), size, _Features(spec, owner, encode), convolved)


def vision_features(spec: TaskSpec, vision: VisionEncoder | None, frames: int) -> list[Node]:
    """Empty with no cameras."""
    if vision is None:
        return []

    def convolved() -> Node:
        parts = zip(encoded(spec, vision.encoder, frames), vision.bottlenecks, strict=True)
        normed = (ops.layer_norm(linear(x, layer), LAYER_NORM_EPSILON) for x, layer in parts)
        return ops.activate(ops.concat(*normed), "tanh")

    return [seen(spec, vision.size, vision, vision.of_frames, convolved)]


def for_a_header(program: Program) -> Program:
    return program.rewritten(lambda node: node.convolved() if isinstance(node, ops.Vision) else node)


def encoded(spec: TaskSpec, encoder: nn.Module | None, frames: int) -> list[Node]:
    """What the encoder gives for each camera. A subclass computes something else."""
    if type(encoder) is ImageEncoder:
        return [_feature_maps(spec, encoder, camera, frames) for camera in range(len(spec.cameras))]
    if isinstance(encoder, KeypointEncoder) and encoder.familiar:
        raise UserError("a C header cannot hold agent.familiar_colours. Export with --out policy.onnx.")
    if type(encoder) is KeypointEncoder:
        return [_keypoints(spec, encoder, camera, frames) for camera in range(len(spec.cameras))]
    raise UserError(
        "a C header holds only the small and keypoints encoders, and not the gated keypoints of "
        "agent.moving_scene. Export this one with --out policy.onnx, or "
        "train a policy that fits a header from it with `robotrl distill`."
    )


def _layers(
    network: nn.Module, shape: tuple[int, ...], first: Array
) -> tuple[tuple[Window, ...], tuple[ops.Dense, ...]]:
    """`first` is the first convolution's weights, in the order of a patch."""
    windows, layers, modules = [], [], list(network.children())
    for index, module in enumerate(modules):
        if isinstance(module, nn.Conv2d):
            weight = array(module.weight.permute(0, 2, 3, 1)) if index else first
            bias = np.zeros(len(weight), np.float32) if module.bias is None else array(module.bias)
            sizes = module.kernel_size[0], module.stride[0], int(module.padding[0])
            windows.append(Window(shape[0], shape[1], shape[2], *sizes))
            layers.append(
                ops.Dense((), len(bias), weight.reshape(len(bias), -1), bias, index + 1 < len(modules))
            )
            shape = (*windows[-1].outputs, len(bias))
    return tuple(windows), tuple(layers)


def _first_weight(network: nn.Module) -> Tensor:
    return next(network.parameters()).detach()


def _feature_maps(spec: TaskSpec, encoder: ImageEncoder, camera: int, frames: int) -> Node:
    weight = _first_weight(network := encoder.networks[camera])
    if frames > 1:
        # The network reads the changes between frames and then the newest, which is linear in the frames.
        mixing = MOTION_GAIN * (torch.eye(frames).roll(1, 1) - torch.eye(frames))
        mixing[-1] = torch.eye(frames)[-1]
        weight = torch.einsum("opyx,pf->ofyx", weight, mixing)
    else:
        weight = weight.permute(0, 2, 3, 1)
    windows, layers = _layers(network, spec.cameras[camera].shape, array(weight / 255))
    return ops.Convolutions(
        (), encoder.sizes[camera], camera, range(frames), np.array(127.5, "f4"), windows, layers
    )


def _keypoints(spec: TaskSpec, encoder: KeypointEncoder, camera: int, frames: int) -> Node:
    network, points = encoder.networks[camera], []
    weight = _first_weight(network).permute(0, 2, 3, 1) * (CONTRAST / 255)
    windows, layers = _layers(network, spec.cameras[camera].shape, array(weight))
    size, background = layers[-1].size, array(network.get_buffer("background"))
    for frame in range(frames):
        means = ops.Convolutions(
            (), 5 * size, camera, range(frame, frame + 1), background, windows, layers, True
        )
        x, y, centre = means[:size], means[size : 2 * size], means[: 2 * size]
        points.append(ops.concat(centre, means[2 * size :] - ops.concat(x, x, y) * ops.concat(x, y, y)))
    moments = ops.concat(points[-1], *(points[age + 1] - points[age] for age in range(frames - 1)))
    scale = 1 / (encoder.variance[camera].sqrt() + LEAST_DEVIATION)
    return (moments - ops.constant(array(encoder.mean[camera]))) * ops.constant(array(scale))
