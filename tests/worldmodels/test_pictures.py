"""The picture encoders of the world models, and learning without drawing the pictures."""

import pytest
import torch

from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.nn.encoders.familiar import FamiliarColours
from robotrl.nn.encoders.spatial import SpatialEncoder
from robotrl_worldmodels.dreamer.objectives import KL_BUDGET, KlBudget, redundancy_loss
from support.agents import build_agent, copy_of_state, random_batch
from support.commands import TINY, refusal, succeed

CAMERA = TaskSpec("camera", (ObservationSpec("view", (16, 16, 3), "uint8"),), (-1.0,), (1.0,))
SMALL = ("agent.memory=16", "agent.variables=4", "agent.sequence=4", "agent.horizon=2", "agent.batch_size=4")


def scenes(count):
    """A red dot at a known place, on a picture that has a brighter patch of another colour somewhere."""
    frames, places = torch.full((count, 1, 16, 16, 3), 40, dtype=torch.uint8), torch.randint(14, (count, 4))
    for frame, (y, x, top, left) in zip(frames[:, 0], places.tolist(), strict=True):
        frame[top : top + 6, left : left + 6] = torch.randint(60, 256, (3,)) * torch.tensor([0.3, 1, 1])
        frame[y : y + 2, x : x + 2] = torch.tensor([220, 30, 30])
    return {"view": frames}, places[:, :2] / 7 - 1


def test_keypoints_learn_to_follow_a_dot_past_patches_of_any_other_colour():
    torch.manual_seed(0)
    encoder = SpatialEncoder(CAMERA, [(8, 2, 1)], 1)
    probe = torch.nn.Linear(encoder.size, 2)
    optimiser = torch.optim.Adam([*encoder.parameters(), *probe.parameters()], 1e-2)
    for update in range(200):
        images, places = scenes(32)
        encoder.track(images, update % 4)
        optimiser.zero_grad()
        (error := (probe(encoder(images)[0]) - places).square().mean()).backward()
        optimiser.step()
    assert error < 0.1 * places.var()


def test_a_thing_that_stays_in_a_moving_cameras_view_still_has_its_keypoints():
    torch.manual_seed(0)
    encoder, (images, _) = SpatialEncoder(CAMERA, [(8, 2, 1)], 1), scenes(1)
    encoder.track(images, 0)
    energy = encoder.energy(0, images["view"][0]).sum((0, 1, 2))
    assert (energy > 1e-3).tolist() == [False] * 4 + [True] * 4


def test_patches_in_passing_colours_are_painted_over_but_not_the_task_or_its_edges():
    torch.manual_seed(0)
    clean = torch.full((64, 16, 16, 3), 40, dtype=torch.uint8)
    for frame, (y, x, shade) in zip(clean, torch.randint(4, (64, 3)).tolist(), strict=True):
        frame[y : y + 4, x : x + 4] = torch.tensor([220 + 3 * shade, 30, 30])
        frame[y + 4, x : x + 4] = torch.randint(256, (3,))
    busy, usual = clean.clone(), torch.full((16, 16, 3), 40.0)
    for frame, (top, left) in zip(busy, torch.randint(10, 16, (64, 2)).tolist(), strict=True):
        frame[top : top + 4, left : left + 4] = torch.randint(80, 256, (3,))
    colours = FamiliarColours()
    assert colours(busy, usual).equal(busy.float())
    colours.track(busy, torch.tensor(1.0))
    assert colours(busy, usual).equal(clean.float())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["agent=dreamer"], "agent.keypoints=true"),
        (["agent=tdmpc2", "agent.keypoints=false"], "agent.keypoints=true"),
        (["agent=tdmpc2", "task.pixels=false"], "there are none"),
        (["reward=explore"], "at play"),
        ([], "with agent=rlpd, agent.familiar_colours is not a setting"),
    ],
)
def test_familiar_colours_are_refused_where_nothing_would_use_them(words, cause, tmp_path):
    train = "train", "task=reach", "task.pixels=true", f"run={tmp_path}", "agent.familiar_colours=true"
    assert cause in refusal(*train, *words)


def test_the_redundancy_loss_is_least_where_each_feature_has_its_own_prediction():
    features = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
    assert redundancy_loss(3 * features + 1, features) == pytest.approx(0, abs=1e-4)
    assert redundancy_loss(features.flip(1), features) == pytest.approx(1, abs=0.15)
    assert redundancy_loss(-features, features) == pytest.approx(4, abs=1e-3)


def test_repos_weight_follows_the_kl_and_most_of_its_gradient_goes_to_the_prior():
    budget, over, under = KlBudget(), torch.tensor([KL_BUDGET + 5]), torch.tensor([KL_BUDGET - 2])
    dynamics, representation = budget(over, over)
    assert dynamics == pytest.approx(5 * float(representation)) and dynamics < 1e-3
    weights = [budget(kl, kl) and float(budget.log_weight) for kl in (over, over, under, over * torch.nan)]
    assert weights[0] < weights[1] > weights[2] == weights[3]


@pytest.mark.parametrize("objective", ["repo", "r2", "masked"])
def test_no_objective_but_reconstruction_has_a_decoder_and_each_trains_its_encoder(objective):
    words = (*SMALL, f"agent.objective={objective}", "agent.convolutions=[[8,4,4]]")
    agent = build_agent("dreamer", *words, spec=CAMERA)
    before = copy_of_state(agent.policy.encoder)
    metrics = [agent.update(random_batch(agent, seed)) for seed in range(3)][-1]
    assert not agent.policy.heads.images and ("reconstruction_loss" in metrics) == (objective != "repo")
    assert all(not torch.equal(x, before[name]) for name, x in agent.policy.encoder.named_parameters())
    by_the_model = {*agent.rssm_optimiser.trained[0].parameters()} & {*agent.policy.encoder.parameters()}
    assert bool(by_the_model) == (objective != "masked")


def test_a_masked_token_shows_nothing_of_its_place_in_the_picture():
    words = (*SMALL, "agent.objective=masked", "agent.convolutions=[[8,4,4]]")
    (autoencoder,) = build_agent("dreamer", *words, spec=CAMERA).policy.encoder.images.autoencoders
    features, masked = torch.randn(1, 16 * 8), torch.arange(16)[None] == 0
    changed = [features + (torch.arange(16 * 8) // 8 == token) for token in (0, 1)]
    assert [torch.equal(autoencoder(x, masked), autoencoder(features, masked)) for x in changed] == [
        True,
        False,
    ]


def test_a_model_with_no_decoder_trains_and_is_checked_by_imagine(tmp_path):
    task = ("train", "agent=dreamer", "task=gym", "task.id=support.world_envs:Slide-v0", *TINY, *SMALL)
    words = ("agent.objective=r2", "agent.keypoints=true", "agent.core=ffm", "steps=20", f"run={tmp_path}")
    assert "is for pictures" in refusal(*task, "task.kwargs.keys=[position]", *words)
    succeed(*task, "task.kwargs.keys=[top.view]", *words)
    result = succeed("imagine", tmp_path, "--episodes", 1)
    assert "reward: better" in result.out and "no video" in result.err
