"""`export`: write the header only once it has been shown to match."""

from pathlib import Path
from typing import Any

import numpy as np

from robotrl.agents.mlp_policy import MlpPolicy
from robotrl.errors import CheckFailed, UserError
from robotrl.export.check import TOLERANCE, differences, find_compiler, run_header, sample_observations
from robotrl.export.header import header_text
from robotrl.files import write_atomically
from robotrl.messages import say
from robotrl.policies.folder import read_policy


def export_header(run: Path, out: Path, prefix: str) -> dict[str, Any]:
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".h", ".hpp", ".inc")):
        raise UserError(f"{out} exists and is not a header. Give --out a file name such as policy.h.")
    stored = read_policy(run)
    header = header_text(stored, prefix)
    policy = stored.policy
    assert isinstance(policy, MlpPolicy)
    largest, compared = None, 0
    if compiler := find_compiler():
        observations = sample_observations(policy, run)
        found = differences(policy, observations, run_header(header, prefix, observations, compiler))
        largest, compared = float(found.max()), len(observations)
        if not np.all(found <= TOLERANCE * 2 * policy.spec.action_centre_and_radius[1]):
            raise CheckFailed(
                f"the compiled header differs from torch by {largest:.2g}, so it was not written."
            )
    else:
        say("warning: no C compiler was found, so the header is unchecked. Install gcc, or set CC.")
    write_atomically(out, header.encode("ascii"))
    return {
        "header": str(out),
        "obs_dim": policy.spec.vector_size("policy"),
        "act_dim": policy.spec.action_size,
        "max_difference": largest,
        "observations_compared": compared,
    }


def describe(result: dict[str, Any]) -> str:
    text = f"wrote {result['header']}: {result['obs_dim']} observations to {result['act_dim']} actions"
    if result["max_difference"] is None:
        return text
    return (
        f"{text}. Largest difference from torch: {result['max_difference']:.1e}, "
        f"over {result['observations_compared']} observations."
    )
