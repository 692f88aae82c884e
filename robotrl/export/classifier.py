"""The program of a success classifier."""

import torch
from torch import Tensor

from robotrl.core.actions import ActionSpec, Continuous
from robotrl.core.specs import TaskSpec
from robotrl.export import program as ops
from robotrl.export.exportable import Exportable, Images, array, normalised
from robotrl.export.mlp import ProgramOps
from robotrl.export.pictures import vision_features
from robotrl.rewards.classifier import Classifier


def describe_classifier(classifier: Classifier) -> Exportable:
    """sigmoid(z) = (1 + tanh(z / 2)) / 2, so its probability is an action from 0 to 1, which is safe at 0."""
    task, network, rule = classifier.spec, classifier.network, classifier.rule
    action = ActionSpec((Continuous("probability of success", 0, 1),))
    spec = TaskSpec.of(
        task.name,
        task.observations,
        action,
        rate_hz=task.rate_hz,
        action_repeat=task.action_repeat,
        safe_action=(0.0,),
    )
    x = ops.concat(normalised(spec, classifier.normaliser), *vision_features(spec, classifier.vision, 1))
    half = ops.dense(
        network.features(x, ProgramOps()), array(network.head.weight) / 2, array(network.head.bias) / 2
    )

    def reference(obs: Tensor, memory: Tensor, executed: Tensor, images: Images) -> tuple[Tensor, Tensor]:
        return torch.unsqueeze(classifier(obs, images), 1) / 2, memory

    return Exportable(ops.Program(spec, half, success_rule=(rule.run, rule.threshold)), reference)
