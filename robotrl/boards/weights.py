"""A policy as the bytes that a board's client runs."""

import numpy as np

from robotrl.boards.description import Description
from robotrl.boards.line import PIECE_BYTES
from robotrl.core.errors import UserError
from robotrl.export.exportable import array
from robotrl.export.flat_network import flat_layers, sizes_of, weights_of
from robotrl.nn.networks import Mlp
from robotrl.policies.heads import DeterministicHead, GaussianHead
from robotrl.policies.mlp import MlpPolicy
from robotrl.policies.protocols import Policy

_HEAD_WORDS = 16
# How a policy explores once it has been trained. Until then it is 0, for uniform actions.
_EXPLORATION = {GaussianHead: 1, DeterministicHead: 2}


def packed_for(board: Description, policy: Policy, version: int) -> bytes:
    plain = (
        type(policy) is MlpPolicy and isinstance(policy.network, Mlp) and type(policy.head) in _EXPLORATION
    )
    if (
        not plain
        or policy.architecture.sequence > 1
        or policy.architecture.averages
        or policy.architecture.integral
    ):
        raise UserError(
            "a board runs plain networks with Gaussian noise. Start the learner on a new run with "
            "agent=rlpd, sac, td3 or stream_ac, and their default network, memory and exploration."
        )
    assert isinstance(policy, MlpPolicy) and isinstance(policy.network, Mlp)
    layers, normaliser = flat_layers(policy.network), policy.normaliser
    sizes, weights = sizes_of(layers), weights_of(layers)
    needs = {
        "WEIGHTS": (len(weights), board.weights),
        "WIDEST": (max(sizes), board.widest),
        "LAYERS": (len(layers), board.layers),
        "HISTORY": (policy.architecture.action_history, board.history),
    }
    for name, (needed, room) in needs.items():
        if needed > room:
            raise UserError(
                f"the learner's policy needs ROBOTRL_{name} of {needed}, and the board has {room}. "
                "Define it so in the firmware, or start the learner on a new run with no agent.hidden or "
                "agent.action_history."
            )
    exploration = 0 if policy.explores_uniformly else _EXPLORATION[type(policy.head)]
    head = np.zeros(_HEAD_WORDS, "<u4")
    head[: 4 + len(sizes)] = version % 2**32, exploration, len(layers), policy.network.layer_norm, *sizes
    bounds = [normaliser.origin + part for part in (normaliser.low, normaliser.high, normaliser.mean)]
    table = np.column_stack([array(part[: normaliser.size]) for part in (*bounds, normaliser.scale)])
    whole = head.tobytes() + np.concatenate([table.ravel(), weights]).astype("<f4").tobytes()
    return whole + bytes(-len(whole) % PIECE_BYTES)
