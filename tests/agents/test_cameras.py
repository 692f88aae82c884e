"""The model-free agents on a task with cameras."""

import numpy as np
import pytest
import torch

from robotrl.core.batch import STRONG
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.nn.augmentation import recoloured
from robotrl.nn.encoders.keypoints import KeypointEncoder
from robotrl.nn.images import shifted_stacks
from robotrl.policies.folder import pack_policy, read_policy
from support.agents import build_agent, copy_of_state, random_batch
from support.commands import LAMP, TINY, refusal, succeed
from support.fake_cuda import CUDA, fake_cuda

SEEN = (ObservationSpec("near", (24, 24, 3), "uint8"), ObservationSpec("far", (20, 28, 3), "uint8"))
SECRET = ObservationSpec("secret", (2,), role="privileged")
SPEC = TaskSpec("cameras", (ObservationSpec("joints", (3,)), SECRET, *SEEN), (-1.0,) * 2, (1.0,) * 2)
AGENTS = [
    ("rlpd",),
    ("rlpd", "agent.encoder=keypoints", "agent.frames=2"),
    ("rlpd", "agent.strong_augmentation=true", "agent.encoder_cloning_weight=1"),
    ("bc", "agent.strong_augmentation=true"),
    ("drqv2", "agent.convolutions=[[8,3,2],[8,3,1]]"),
]


def build(name, *words, **setup):
    return build_agent(name, "agent.batch_size=8", *words, spec=SPEC, **setup)


def act(policy, batch, frames=1):
    state, rng = policy.initial_state(8), np.random.default_rng(0)
    for frame in range(frames):
        seen = {key: images[:, frame].numpy() for key, images in batch.images.items()}
        seen["joints"] = batch.state[:, 0].numpy()
        action, state = policy.step(seen, np.zeros((8, 2), np.float32), state, explore=False, rng=rng)
    return action


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


@pytest.mark.parametrize("words", AGENTS, ids=" ".join)
def test_the_encoder_learns_and_checkpoints_and_policy_folders_hold_all_of_it(words, tmp_path):
    first, second = build(*words), build(*words, seed=9)
    before = weights(first.policy.encoder.vision)
    first.update(random_batch(first, 0))
    assert (weights(first.policy.encoder.vision) != before).float().mean() > 0.5
    second.load_state_dict(copy_of_state(first))
    for agent in (first, second):
        agent.update(random_batch(agent, 1))
    torch.testing.assert_close(copy_of_state(first), copy_of_state(second), rtol=0, atol=0)
    pack_policy(first.policy, words[0], {}, 2).write(tmp_path)
    batch = random_batch(first, 2)
    assert np.array_equal(act(first.policy, batch), act(read_policy(tmp_path).policy, batch))


@pytest.mark.parametrize("encoder", ["small", "keypoints"])
def test_acting_sees_what_training_sees_with_no_shift(encoder):
    agent = build("rlpd", f"agent.encoder={encoder}", "agent.frames=3", "agent.shift_pixels=0")
    batch = random_batch(agent, 0)
    trained = agent.policy(agent.images.encoded(agent.images.augmented(batch)).state[:, 0])[0].tanh()
    np.testing.assert_allclose(act(agent.policy, batch, frames=3), trained.detach(), atol=1e-5)
    assert not np.allclose(act(agent.policy, batch, frames=2), trained.detach(), atol=1e-4)


def test_a_stack_shifts_as_one_and_the_two_observations_apart():
    agent = build("rlpd", "agent.frames=2", "agent.shift_pixels=3")
    batch = random_batch(agent, 0)
    same = {key: images[:, :1].repeat(1, 4, 1, 1, 1) for key, images in batch.images.items()}
    stacks = agent.images.augmented(batch.replace(images=same)).images["near"]
    assert torch.equal(stacks[:, :, 0], stacks[:, :, 1]) and not torch.equal(stacks[:, 0], stacks[:, 1])


@pytest.mark.parametrize("name", ["rlpd", "td3"])
def test_only_the_critics_loss_trains_the_encoder(name):
    often, seldom = (build(name, f"agent.actor_interval={interval}") for interval in (1, 1000))
    for agent in (often, seldom):
        agent.rng.tick()
        agent.update(random_batch(agent, 0))
    assert torch.equal(weights(often.policy.encoder.vision), weights(seldom.policy.encoder.vision))
    assert not torch.equal(weights(often.policy.network), weights(seldom.policy.network))


@pytest.mark.parametrize("name", ["rlpd", "td3"])
@pytest.mark.parametrize("used", [True, False])
def test_critics_can_be_kept_from_privileged_observations(name, used):
    losses = []
    for scale in (1, 5):
        agent = build(name, f"agent.use_privileged={used}")
        batch = random_batch(agent, 0)
        losses.append(agent.update(batch.replace(privileged=scale * batch.privileged))["critic_loss"])
    assert (losses[0] != losses[1]) == used


def test_svea_reaches_the_critic_but_neither_its_target_nor_the_actor():
    results = []
    for shade in (0, 255):
        agent = build("rlpd", "agent.strong_augmentation=true")
        batch = agent.images.augmented(random_batch(agent, 0))
        assert batch.images[STRONG + "near"].shape == batch.images["near"][:, 0].shape
        batch.images[STRONG + "near"].fill_(shade)
        results.append(agent.update_critic(batch, {"noise": torch.zeros(8, 2)}))
    assert torch.equal(results[0]["encoded"], results[1]["encoded"])
    assert results[0]["critic_loss"] != results[1]["critic_loss"]


def test_the_random_convolution_is_shared_by_a_stack_and_differs_between_stacks():
    stacks = torch.randint(255, (1, 1, 6, 7, 3), dtype=torch.uint8).repeat(2, 3, 1, 1, 1)
    kernels = torch.zeros(2, 3, 3, 3, 3)
    kernels[0, :, :, 1, 1], kernels[1, :, :, 1, 1] = torch.eye(3), torch.eye(3).flip(0)
    plain, swapped = recoloured(stacks, kernels).float()
    expected = 255 * (stacks[0] / 255).sigmoid()
    torch.testing.assert_close((plain, swapped), (expected, expected.flip(-1)), atol=1, rtol=0)


def test_drqv2s_noise_falls_to_its_floor_for_acting_and_for_the_target():
    agent = build("drqv2", "agent.convolutions=[[4,4,4]]", "agent.exploration_decay_updates=2")
    deviations = []
    for seed in range(4):
        deviations.append(float(agent.policy.network.head.bias.detach()[-1].exp()))
        agent.update(random_batch(agent, seed))
        assert float(agent.hyper["target_noise"]) == pytest.approx(deviations[-1])
    assert deviations == pytest.approx([1, 0.55, 0.1, 0.1])


def test_keypoints_follow_a_dot_past_a_busy_background():
    torch.manual_seed(0)
    spec = TaskSpec("dot", (ObservationSpec("view", (32, 32, 3), "uint8"),), (-1.0,), (1.0,))
    encoder, places = KeypointEncoder(spec, ((4, 4, 2),), 1), torch.randint(3, 27, (64, 2))
    frames = torch.randint(255, (32, 32, 3), dtype=torch.uint8).repeat(64, 1, 1, 1, 1)
    for frame, (row, column) in zip(frames, places.tolist(), strict=True):
        frame[0, row : row + 3, column : column + 3] = 255
    encoder.track({"view": frames}, 0)
    (features,) = encoder({"view": frames})
    for found, true in ((features[:, 0], places[:, 1]), (features[:, 4], places[:, 0])):
        assert torch.corrcoef(torch.stack([found, true.float()]))[0, 1] > 0.99
    torch.testing.assert_close(features.mean(0), torch.zeros(20), atol=1e-3, rtol=0)


def test_rlpd_learns_from_pictures_alone_resumes_and_exports(tmp_path):
    words = ("train", *LAMP, *TINY, "agent.update_ratio=1", "agent.features=8", f"run={tmp_path / 'run'}")
    succeed(*words, "steps=100")
    assert "agent.encoder=small" in refusal(*words, "steps=110", "agent.encoder=keypoints")
    succeed(*words, "steps=250")
    assert "success 100%" in succeed("eval", tmp_path / "run").out
    succeed("export", tmp_path / "run", "--out", tmp_path / "policy.h", "--precision", "int8")
    assert "success 100%" in succeed("eval", tmp_path / "run", "--header", tmp_path / "policy.h").out


@pytest.mark.parametrize(("depth", "colours", "pixels"), [(1, 3, 2), (3, 1, 1), (2, 3, 9)])
def test_a_shift_is_a_crop_of_the_picture_with_its_edges_repeated(depth, colours, pixels):
    torch.manual_seed(0)
    frames, noise = (
        torch.randint(256, (40, depth + 1, 7, 6, colours), dtype=torch.uint8),
        torch.rand(40, 2, 2),
    )
    padded = np.pad(frames.numpy(), [(0, 0), (0, 0), (pixels, pixels), (pixels, pixels), (0, 0)], "edge")
    found = shifted_stacks(frames, depth, noise, pixels)
    for row, time in np.ndindex(40, 2):
        top, left = (noise[row, time] * (2 * pixels + 1)).long().tolist()
        assert np.array_equal(
            found[row, time], padded[row, time : time + depth, top : top + 7, left : left + 6]
        )
    with fake_cuda():
        assert torch.equal(shifted_stacks(frames.to(CUDA), depth, noise.to(CUDA), pixels).cpu(), found)
