"""Policies and classifiers that see, as headers and as ONNX."""

import json
import re
import subprocess

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

import robotrl
from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.core.specs import ObservationSpec, TaskSpec
from robotrl.export.check import compare, same_bits
from robotrl.export.exportable import describe_policy
from robotrl.export.header_policy import read_header
from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.onnx_model import onnx_bytes, run_onnx
from robotrl.export.runner import Runner
from robotrl.export.samples import random_inputs
from robotrl.export.targets import TARGETS, Emulated
from robotrl.nn.encoders.familiar import FamiliarColours
from robotrl.nn.encoders.keypoints import KeypointEncoder
from robotrl.nn.encoders.resnet import Resnet18
from robotrl.nn.encoders.vision import EncoderArchitecture
from robotrl.policies.folder import pack_policy, read_policy
from robotrl.rewards.classifier import Classifier, Rule
from robotrl.rewards.network import looking_at
from support.agents import SPEC
from support.commands import refusal, succeed
from support.exports import STRICT, built, lively_policy, untraced

EYES = ObservationSpec("wrist", (20, 24, 3), "uint8"), ObservationSpec("arm/side", (16, 16, 3), "uint8")
SEEING = TaskSpec.of("seeing", (*SPEC.observations, *EYES), SPEC.action)
ONLY_SEEING = TaskSpec.of("seeing", [ObservationSpec("action", (13, 17, 1), "uint8")], SPEC.action)
FILMED_REACH = "task=reach", "task.pixels=true", "task.cameras={side:{size:[16,16]}}", "task.episode_steps=20"
ODD_LAYERS = "agent.convolutions=[[5,3,1],[6,2,3],[7,3,1]]"
FOR_HEADERS = {
    "small": (SEEING, "rlpd", "agent.action_history=2"),
    "stacks of odd sizes, and no vectors": (ONLY_SEEING, "drqv2", "agent.frames=3", ODD_LAYERS),
    "keypoints": (
        SEEING,
        "rlpd",
        "agent.encoder=keypoints",
        "agent.convolutions=[[6,4,2]]",
        "agent.frames=2",
    ),
    "flow": (SEEING, "flow", "agent.method=fql"),
    "dreamer": (SEEING, "dreamer"),
    "tdmpc2": (SEEING, "tdmpc2", "agent.keypoints=false"),
}
ONLY_ONNX = {
    "gated keypoints": (SEEING, "tdmpc2", "agent.moving_scene=true"),
    "familiar colours": (SEEING, "tdmpc2", "agent.moving_scene=false", "agent.familiar_colours=true"),
    "colours": (SEEING, "tdmpc2", "agent.ensemble=2"),
    "masked": (SEEING, "dreamer", "agent.objective=masked"),
}


def seeing(spec, *words):
    policy = lively_policy(*words, spec=spec)
    inputs = random_inputs(describe_policy(policy))
    for module in policy.modules():
        if isinstance(module, KeypointEncoder):
            module.track(dict(zip(module.keys, map(torch.tensor, inputs.pictures), strict=True)), 0)
        if isinstance(module, FamiliarColours):
            # No colour of a random picture is in most of the others.
            module.share.bernoulli_(0.2, generator=torch.Generator().manual_seed(0))
    return policy


def blinded(inputs):
    return Inputs(inputs.obs, inputs.state, tuple(stacks[::-1] for stacks in inputs.pictures))


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("case", FOR_HEADERS)
def test_a_header_sees_what_torch_does_within_its_stated_memory(case, precision):
    exportable, program, inputs, build = built(seeing(*FOR_HEADERS[case]), precision)
    expected = interpret(program, inputs)
    assert np.abs(expected.logits - interpret(program, blinded(inputs)).logits).max() > 0.1
    difference = compare(exportable, inputs, expected)
    assert difference.worst <= 2e-5 if precision == "float32" else 0 < difference.rms_share < 0.05
    with Runner(build, [*STRICT, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]) as host:
        assert same_bits(expected, host.run(inputs))
    few = inputs[-2:]
    for target in TARGETS if precision == "int8" and case in ("small", "keypoints") else ["cortex-m4"]:
        with Emulated(untraced(build), STRICT, target) as chip:
            assert same_bits(interpret(program, few), chip.run(few))
            cost = chip.measure(few)
        assert not cost.soft_float
        if target == "cortex-m4":
            flash, stack = map(
                int, re.search(r"(?s)Flash: at most (\d+).*?(\d+) of stack", build.header).groups()
            )
            assert 0.5 * flash <= cost.flash_bytes <= flash and cost.stack_bytes <= stack


def test_a_taller_picture_needs_no_more_memory_for_its_convolutions():
    def stack_bytes(height):
        spec = TaskSpec.of("tall", [ObservationSpec("eye", (height, 32, 3), "uint8")], SPEC.action)
        header = built(lively_policy("rlpd", "agent.convolutions=[[16,3,1],[4,16,16]]", spec=spec))[-1].header
        return int(re.search(r"(\d+) of stack", header)[1])

    assert stack_bytes(128) - stack_bytes(32) <= 4 * 6 * 2 * 4  # only the last layer's six more rows


@pytest.mark.parametrize("case", [*list(FOR_HEADERS)[:3], *ONLY_ONNX])
def test_onnx_sees_what_torch_does(case):
    exportable = describe_policy(seeing(*(FOR_HEADERS | ONLY_ONNX)[case]))
    program, inputs = exportable.program, random_inputs(exportable)
    model = onnx_bytes(program, "test")
    assert compare(exportable, inputs, run_onnx(model, program, inputs)).worst <= 2e-5
    assert compare(exportable, inputs, run_onnx(model, program, blinded(inputs))).worst > 1e-3
    assert b"site-packages" not in model


def test_no_header_is_written_that_would_see_unfamiliar_colours():
    with pytest.raises(UserError, match=r"familiar_colours.*policy\.onnx"):
        built(seeing(*ONLY_ONNX["familiar colours"]))


def random_weights(encoder, folder):
    torch.manual_seed(0)
    if encoder == "resnet18":
        weights = {
            name: torch.randn(x.shape) / (x[0].numel() / 2 + 9) ** 0.5
            for name, x in Resnet18().named_buffers()
        }
        safetensors.torch.save_file(weights, folder / "model.safetensors")
    else:
        kind = registry.load("encoder", encoder).MODEL
        sizes = {
            "hidden_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": 32,
            "patch_size": 8,
        }
        kind(kind.config_class(**sizes)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("encoder", ["resnet18", "dinov2", "siglip"])
def test_a_frozen_encoder_exports_to_onnx_with_named_inputs_and_not_to_c(encoder, tmp_path):
    policy = seeing(
        SEEING,
        "rlpd",
        f"agent.encoder={encoder}",
        f"agent.encoder_weights={random_weights(encoder, tmp_path)}",
    )
    pack_policy(policy, "rlpd", {}, 0).write(tmp_path / "policy")
    assert "--out policy.onnx" in refusal("export", tmp_path, "--out", tmp_path / "p.h")
    succeed("export", tmp_path, "--out", tmp_path / "p.onnx")
    rng = np.random.default_rng(0)
    obs = {
        e.key: rng.integers(0, 256 if e.is_image else 9, e.shape).astype(e.dtype) for e in SEEING.observations
    }
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    (action,) = session.run(None, {entry.name: obs[entry.name][None] for entry in session.get_inputs()})
    np.testing.assert_allclose(action[0], robotrl.load_policy(tmp_path).act(obs), atol=1e-4)


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    """A run of 200 steps from a camera, with stacks of two frames."""
    run = tmp_path_factory.mktemp("filmed")
    succeed(
        "train",
        *FILMED_REACH,
        "steps=200",
        "agent.frames=2",
        "agent.warmup_steps=999",
        "compile=false",
        f"run={run}",
    )
    description = read_policy(run).description
    policy = lively_policy("rlpd", "agent.frames=2", spec=description.spec)
    pack_policy(policy, "rlpd", description.origin, 0).write(run / "policy")
    return run


def test_a_camera_header_acts_in_closed_loop_as_its_policy_does(filmed, tmp_path):
    succeed("export", filmed, "--out", tmp_path / "p.h")
    for name, flags in {"torch": (), "header": ("--header", tmp_path / "p.h")}.items():
        succeed("run", filmed, "--episodes", 1, "--out", tmp_path / name, *flags)
    ours, theirs = (
        next(iter(robotrl.open_episodes(tmp_path / name))).actions for name in ("header", "torch")
    )
    np.testing.assert_allclose(ours[:5], theirs[:5], atol=2e-3)
    assert theirs[:5].std(axis=0).max() > 0.02


def test_int8_from_cameras_needs_stored_steps(filmed, tmp_path):
    pack_policy(read_policy(filmed).policy, "rlpd", {}, 0).write(tmp_path)
    words = "export", tmp_path, "--out", tmp_path / "p.h", "--precision", "int8"
    assert "--data DIR" in refusal(*words)
    assert "no steps of this task" in refusal(*words, "--data", tmp_path)
    succeed(*words, "--data", filmed)


def test_a_camera_student_fits_its_budget(filmed, tmp_path):
    budget = "--flash", "24KB", "--ram", "8KB", "--precision", "int8"
    succeed("distill", filmed, "--out", tmp_path / "s", *budget, "--labels", 200, "--episodes", 1)
    succeed("export", tmp_path / "s", "--out", tmp_path / "s.zip", *budget, "--target", "riscv32")
    student, teacher = (robotrl.load_policy(run) for run in (tmp_path / "s", filmed))
    episode = next(iter(robotrl.open_episodes(tmp_path / "s")))
    steps = [{key: x[step] for key, x in episode.observations.items()} for step in range(len(episode))]
    ours, wanted = (np.array([policy.act(obs) for obs in steps]) for policy in (student, teacher))
    assert np.abs(ours - wanted).mean() < 0.5 * np.abs(wanted).mean()
    assert "--labels" in refusal("distill", filmed, "--out", tmp_path / "t", "--labels", 10**7)


@pytest.mark.parametrize("kind", ["chunked", "residual", "planner"])
def test_a_camera_teacher_that_no_header_holds_gives_a_student_that_one_does(kind, filmed, tmp_path):
    words = {"chunked": ["agent=flow"], "residual": [f"base={filmed}"], "planner": ["agent=tdmpc2"]}[kind]
    succeed("train", *FILMED_REACH, *words, "steps=0", "compile=false", f"run={tmp_path}")
    assert "robotrl distill" in refusal("export", tmp_path, "--out", tmp_path / "p.h")
    succeed("distill", tmp_path, "--flash", "40KB", "--labels", 20, "--episodes", 1, "compile=false")
    succeed("export", tmp_path / "student", "--out", tmp_path / "p.h", "--flash", "40KB")
    succeed("eval", tmp_path / "student", "--header", tmp_path / "p.h", "--episodes", 1)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_classifier_exports_with_its_rule(precision, filmed, tmp_path):
    spec = read_policy(filmed).description.spec
    torch.manual_seed(0)
    classifier = Classifier(looking_at(spec, ["side"]), EncoderArchitecture())
    classifier.rule = Rule(0.75, 2)
    classifier.write(tmp_path)
    succeed("export", tmp_path, "--out", tmp_path / "policy.h", "--precision", precision, "--data", filmed)
    frames = next(iter(robotrl.open_episodes(filmed))).observations["side"]
    expected, nothing = (
        [classifier.probability({"side": frame}) for frame in frames],
        np.zeros((len(frames), 0)),
    )
    with Runner(read_header(tmp_path / "policy.h"), STRICT) as host:
        found = host.run(Inputs(nothing, nothing, (frames,))).action[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-5 if precision == "float32" else 0.01)
    (tmp_path / "main.c").write_text("""
        #define POLICY_SELF_TEST
        #include "policy.h"
        #include <stdio.h>
        int main(void) {
            const float seen[] = {0.9f, 0.1f, 0.75f, 0.8f, 1.0f, 0.7f};
            int streak = 0;
            for (int i = 0; i < 6; i++) printf("%d", policy_is_success(&streak, seen + i));
            return policy_self_test();
        }""")
    subprocess.run(["gcc", *STRICT, "main.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == b"000110"
    if precision == "float32":
        succeed("export", tmp_path, "--out", tmp_path / "c.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "c.onnx")
        np.testing.assert_allclose(
            session.run(["probability"], {"side": frames})[0][:, 0], expected, atol=1e-5
        )
        assert json.loads(session.get_modelmeta().custom_metadata_map["threshold"]) == 0.75
