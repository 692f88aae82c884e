"""Each loss against a value worked by hand."""

from math import log

import pytest
import torch
from torch import tensor

from robotrl_worldmodels.dreamer import losses as dreamer
from robotrl_worldmodels.dreamer.rssm import Categoricals
from robotrl_worldmodels.tdmpc2 import losses as tdmpc2
from robotrl_worldmodels.two_hot import TwoHot

# Three bins at -1, 0 and 1, and logits that give them the probabilities 1/8, 1/8 and 3/4.
LOGITS = tensor([1.0, 1, 6]).log()


def test_the_td_target_sums_n_rewards_and_bootstraps_unless_the_episode_terminates():
    rewards, values = tensor([[1.0, 2, 4]]), tensor([[8.0], [16]])
    running = tdmpc2.td_target(rewards, torch.zeros(1, 3), torch.ones(1, 3), values, 0.5)
    ending = tdmpc2.td_target(rewards, tensor([[0.0, 0, 1]]), torch.ones(1, 3), values, 0.5)
    assert running.tolist() == [[1 + 1 + 2], [2 + 2 + 4]] and ending.tolist() == [[4], [2 + 2]]


def test_consistency_halves_each_step_skips_padding_and_stops_the_targets_gradient():
    predicted, encoded = tensor([[[1.0, 3]], [[2, 2]], [[9, 9]]]), torch.zeros(3, 1, 2, requires_grad=True)
    loss = tdmpc2.consistency_loss(predicted, encoded, tensor([[1.0], [1], [0]]))
    assert loss.item() == pytest.approx((5 + 0.5 * 4) / 3) and not loss.requires_grad


def test_rewards_and_values_are_predicted_by_cross_entropy_against_two_bins():
    bins, targets = TwoHot(3, log(2), raw=False), tensor([[1.0], [2**0.5 - 1]])
    loss = tdmpc2.prediction_loss(bins, LOGITS.expand(2, 1, 3), targets, torch.ones(2, 1))
    assert loss.item() == pytest.approx((log(4 / 3) + 0.5 * (log(8) + log(4 / 3)) / 2) / 2)


def test_the_policy_maximises_scaled_values_and_entropy():
    loss = tdmpc2.policy_loss(tensor([[8.0], [4]]), tensor([[10.0], [20]]), tensor(2.0), 0.1)
    assert loss.item() == pytest.approx(-((4 + 1) + 0.5 * (2 + 2)) / 2)


def test_cloning_is_a_weighted_mean_of_squared_distances():
    actions = tensor([[3.0, 4], [1, 0], [7, 7]])
    assert tdmpc2.cloning_loss(torch.zeros(3, 2), actions, tensor([1.0, 3, 0])) == (25 + 3) / 4


def test_the_kl_has_one_free_nat_for_each_step():
    # Three variables of two classes. In the first step each is certain, but for its uniform share.
    posterior = tensor([[99.0, 99, 99, 0, 0, 0], [0, 0, 0, 0, 0, 0]])
    kl = 3 * (0.995 * log(0.995 / 0.5) + 0.005 * log(0.005 / 0.5))
    found = dreamer.kl_losses(*[Categoricals(2).kl(posterior, torch.zeros(2, 6))] * 2)
    assert [loss.item() for loss in found] == pytest.approx([(kl + 1) / 2, 0.1 * (kl + 1) / 2])


def test_a_lambda_return_mixes_the_value_and_the_next_return():
    returns = dreamer.lambda_returns(tensor([1.0, 2]), tensor([0.5, 0.5]), tensor([20.0, 8]))
    assert returns.tolist() == pytest.approx([1 + 0.5 * (0.05 * 20 + 0.95 * 6), 2 + 0.5 * 8])


def test_the_critic_fits_the_return_and_the_slow_critics_mean():
    bins = TwoHot(3, log(2), raw=True)
    loss = dreamer.critic_loss(bins, LOGITS, tensor(0.5), slow_logits=torch.zeros(3), weights=tensor(0.5))
    assert loss.item() == pytest.approx(0.5 * ((log(8) + log(4 / 3)) / 2 + log(8)))


def test_the_actor_weighs_the_log_density_by_the_advantage():
    action, mean, std = tensor([[2.0]]), tensor([[1.0]]), tensor([[0.5]])
    loss = dreamer.actor_loss(
        dreamer.log_density(action, mean, std),
        std.log().sum(-1),
        advantages=tensor([3.0]),
        weights=tensor([0.5]),
        eta=0.1,
    )
    assert loss.item() == pytest.approx(-0.5 * (3 * (-2 + log(2)) - 0.1 * log(2)))
