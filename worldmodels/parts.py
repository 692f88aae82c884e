"""Small pieces that both agents use."""

import torch
from torch import Tensor, nn

AVERAGE_RATE = 0.01


def percentiles(values: Tensor) -> tuple[Tensor, Tensor]:
    """The 5th and the 95th percentile."""
    values = values.detach().flatten()
    count = round(0.05 * (len(values) - 1)) + 1
    return values.topk(count, largest=False).values[-1], values.topk(count).values[-1]


@torch.no_grad()
def update_average(average: Tensor, value: Tensor) -> None:
    """An exponential moving average, which skips a value that is not finite."""
    average.copy_(torch.where(value.abs() < torch.inf, average + AVERAGE_RATE * (value - average), average))


def update_weighted_average(average: Tensor, values: Tensor, weights: Tensor) -> None:
    """By the mean over time and the batch. An entry with no weight in them stays as it is."""
    update_average(average, (values * weights).sum((0, 1)) / weights.sum((0, 1)))


def linear_scan(decay: Tensor, inputs: Tensor) -> Tensor:
    """h_t = decay_t h_t-1 + inputs_t along the first axis, from zero."""
    # Doubling the reach each round keeps the graph small for a long sequence.
    reach = 1
    while reach < len(inputs):
        earlier, its_decay = (torch.cat([torch.zeros_like(x[:reach]), x[:-reach]]) for x in (inputs, decay))
        inputs, decay, reach = inputs + decay * earlier, decay * its_decay, 2 * reach
    return inputs


def binary_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return nn.functional.softplus(logits) - target * logits


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
