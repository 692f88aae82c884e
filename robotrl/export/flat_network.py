"""A network as `templates/network.h` holds it, for headers whose weights change while they run."""

import numpy as np
from torch import nn

from robotrl.core.specs import Array
from robotrl.export.exportable import array
from robotrl.nn.networks import Mlp


def flat_layers(network: Mlp, member: int = 0, outputs: int | None = None) -> list[Array]:
    """Each is a row of biases, and then a row for each input. `outputs` keeps only the head's first."""
    layers = []
    for layer in (*network.hidden, network.head):
        if isinstance(layer, nn.Linear):
            layers.append(np.vstack([array(layer.bias), array(layer.weight).T]))
        else:
            layers.append(
                np.vstack([array(layer.get_parameter(name))[member] for name in ("bias", "weight")])
            )
    return [*layers[:-1], layers[-1][:, :outputs]]


def sizes_of(layers: list[Array]) -> list[int]:
    return [len(layers[0]) - 1, *(layer.shape[1] for layer in layers)]


def weights_of(layers: list[Array]) -> Array:
    return np.concatenate([layer.ravel() for layer in layers])
