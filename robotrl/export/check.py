"""Compiles a header on this host and compares it with the policy that it came from."""

import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

from robotrl.agents.mlp_policy import MlpPolicy
from robotrl.data.records import Codec, Start, Step
from robotrl.data.store import EpisodeStore
from robotrl.errors import CheckFailed
from robotrl.spec import GRIPPER_THRESHOLD, Array

SAMPLES = 1000
# Of each action's range.
TOLERANCE = 1e-4

_PROGRAM = """
#include "exported.h"
#include <stdio.h>
int main(void)
{{
    float obs[{P}_OBS_DIM], action[{P}_ACT_DIM];
    while (fread(obs, sizeof obs, 1, stdin) == 1) {{
        {p}_act(obs, action);
        fwrite(action, sizeof action, 1, stdout);
    }}
    return 0;
}}
"""


def find_compiler() -> list[str] | None:
    options = [shlex.split(os.environ["CC"])] if os.environ.get("CC") else [["cc"], ["gcc"], ["clang"]]
    return next((words for words in options if words and shutil.which(words[0])), None)


def run_header(header: str, prefix: str, observations: Array, compiler: list[str]) -> Array:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "exported.h").write_text(header)
        (folder / "main.c").write_text(_PROGRAM.format(p=prefix, P=prefix.upper()))
        build = [*compiler, "-std=c99", "-O2", "main.c", "-o", "main", "-lm"]
        for command, given in (
            (build, b""),
            ([str(folder / "main")], observations.astype(np.float32).tobytes()),
        ):
            done = subprocess.run(command, cwd=folder, input=given, capture_output=True, check=False)
            if done.returncode:
                why = done.stderr.decode(errors="replace").strip()[:500]
                raise CheckFailed(f"the header failed to build or run on this host: {why} Check CC.")
    return np.frombuffer(done.stdout, np.float32).reshape(len(observations), -1)


def sample_observations(policy: MlpPolicy, run: Path) -> Array:
    """Random ones with the statistics of training, and the run's own where its episodes are at hand."""
    mean, scale = policy.normaliser.mean.numpy(), policy.normaliser.scale.numpy()
    rows = list(mean + np.random.default_rng(0).standard_normal((SAMPLES, len(mean))) / scale)
    if EpisodeStore.exists(run):
        with EpisodeStore(run) as store:
            codec, entries = Codec(store.spec), policy.spec.vectors("policy")
            for row in itertools.islice(store.rows(after=max(store.record_count() - SAMPLES, 0)), SAMPLES):
                if isinstance(row.event, Start | Step):
                    observation = codec.unpack(row.event.observation)
                    rows.append(np.concatenate([observation[entry.key].ravel() for entry in entries]))
    return np.array(rows, np.float32)


def differences(policy: MlpPolicy, observations: Array, from_header: Array) -> Array:
    """The largest difference in each action entry, in the env's own units."""
    spec = policy.spec
    with torch.inference_mode():
        unit = policy(torch.from_numpy(observations))[0].tanh().numpy()
    difference = np.abs(spec.to_env_units(unit) - from_header)
    for entry in spec.gripper_entries:
        # On the very edge between two gripper commands, rounding may pick either.
        difference[np.abs(np.abs(unit[:, entry]) - GRIPPER_THRESHOLD) < TOLERANCE, entry] = 0
    largest: Array = difference.max(axis=0)
    return largest
