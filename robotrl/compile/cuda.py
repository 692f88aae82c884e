"""Replays a stage as a CUDA graph: at once from torch's own kernels, and later from fused ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from robotrl.compile.tape import Player, Tape

_WARM_UP_CALLS = 3


def fused(tape: Tape) -> Callable[..., list[Tensor]]:
    return torch.compile(tape.graph(), fullgraph=True, dynamic=False)


def capture(kernels: Callable[..., list[Tensor]], tape: Tape, state: list[Tensor]) -> Player:
    """Capturing changes nothing in `state`, and each replay changes it in place."""
    fixed_inputs = tape.examples()[len(state) :]
    # Capture needs kernels that have run before, on a side stream. Those runs must not train the agent.
    scratch = [tensor.clone() for tensor in state]
    stream, recording = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    # The tape already holds every cast.
    with torch.no_grad(), torch.autocast("cuda", enabled=False):
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                kernels(*scratch, *fixed_inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(recording, capture_error_mode="thread_local"):
            outputs = kernels(*state, *fixed_inputs)

    def replay(tensors: list[Tensor]) -> list[Tensor]:
        for fixed, tensor in zip(fixed_inputs, tensors, strict=True):
            fixed.copy_(tensor)
        recording.replay()
        return [output.clone() for output in outputs]

    return replay
