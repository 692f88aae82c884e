"""`eval --header`: an exported header, compiled, in the place of the policy."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.export.exportable import describe_policy
from robotrl.export.interpreter import Inputs, interpret
from robotrl.export.provenance import came_from
from robotrl.export.runner import Build, Runner
from robotrl.export.samples import random_inputs
from robotrl.export.targets import Emulated
from robotrl.nn.images import push_frames
from robotrl.policies.folder import StoredPolicy
from robotrl.policies.protocols import Policy, State

MAX_HEADER_BYTES = 128 << 20
_COMPARED_STEPS = 100


class HeaderPolicy(Policy):
    kind = "header"

    def __init__(self, spec: TaskSpec, runner: Runner) -> None:
        super().__init__(spec, None)
        self._runner = runner
        self._frames = runner.build.pictures[0] // spec.cameras[0].size if spec.cameras else 1

    def initial_state(self, envs: int) -> State:
        return {
            "values": np.zeros((envs, self._runner.build.state), np.float32),
            "filled": np.zeros(envs, bool),
        }

    def step(
        self,
        observation: Observation,
        executed: Array,
        state: State,
        *,
        explore: bool,
        rng: np.random.Generator,
    ) -> tuple[Array, State]:
        values = state["values"].copy()
        if values.size:
            # After a takeover, it is not what the header proposed.
            values[:, -self.spec.action_size :] = executed
        stacks = {
            name: push_frames(state.get(name), observation[camera.key], state["filled"], self._frames)
            for camera in self.spec.cameras
            for name in [f"frames/{camera.key}"]
        }
        obs = policy_vector(self.spec, observation, len(executed))
        outputs = self._runner.run(Inputs(obs, values, tuple(stacks.values())))
        following = {"values": outputs.state, "filled": np.ones(len(obs), bool), **stacks}
        return self.spec.action.to_unit_range(outputs.action), following


@contextmanager
def acting_by_header(stored: StoredPolicy, path: str, target: str | None) -> Iterator[StoredPolicy]:
    spec = stored.description.spec
    build = read_header(Path(path).expanduser())
    if (build.obs, build.act) != (spec.vector_size("policy"), spec.action_size):
        raise UserError(
            f"{path} maps {build.obs} observations to {build.act} actions, but {spec.name} has "
            f"{spec.vector_size('policy')} and {spec.action_size}. Name the run that it was exported from."
        )
    with Emulated(build, target=target) if target else Runner(build) as runner:
        known = came_from(build.header, stored)
        if known is None:
            known = not (spec.cameras or build.pictures) and _acts_like(stored, runner)
        if not known:
            raise UserError(
                f"{path} was exported from another policy, or from this run at another time. Name the policy "
                "that it came from, or export this one again."
            )
        policy = HeaderPolicy(spec, runner)
        # The emulator starts during this step, and not during a robot's first.
        policy.step_on_nothing()
        yield dataclasses.replace(stored, policy=policy)


def _acts_like(stored: StoredPolicy, runner: Runner) -> bool:
    """For a header that does not name its weights."""
    exportable = describe_policy(stored.policy)
    if exportable.program.state_size != runner.build.state:
        return False
    inputs, unit = random_inputs(exportable, _COMPARED_STEPS), exportable.program.spec.action.to_unit_range
    expected, found = unit(interpret(exportable.program, inputs).action), unit(runner.run(inputs).action)
    # Rounding to int8 changes an action by less than the policy's own actions vary.
    allowed = 1e-3 + (0.5 * expected.std(axis=0).mean() if "int16_t" in runner.build.header else 0)
    return bool(np.median(np.abs(found - expected).mean(axis=1)) <= allowed)


def read_header(path: Path) -> Build:
    if not path.is_file():
        raise UserError(f"there is no header {path}. Write one with `robotrl export`.")
    text = path.read_text("utf-8-sig", errors="replace") if path.stat().st_size <= MAX_HEADER_BYTES else ""
    entry = re.search(r"^static inline void (\w{1,40})_act\(", text, re.MULTILINE | re.ASCII)
    prefix = entry[1] if entry else ""
    pattern = rf"^#define {prefix.upper()}_(OBS|ACT|STATE)_DIM (\d{{1,6}})\b"
    sizes = {name.lower(): int(size) for name, size in re.findall(pattern, text, re.MULTILINE)}
    if "_learner *learner" in text:
        raise UserError(f"{path} learns, and has no fixed policy to judge. Export the run without --learn.")
    if not {"obs", "act"} <= sizes.keys() or 0 < sizes.get("state", 0) < sizes["act"]:
        raise UserError(f"{path} is not a C header from `robotrl export`. Give --header one that is.")
    doubles = f"\n#define {prefix.upper()}_OBS_DOUBLE 1" in text
    pattern = rf"^#define {prefix.upper()}_PICTURE\d+_BYTES (\d{{1,9}})\b"
    pictures = tuple(map(int, re.findall(pattern, text, re.MULTILINE)))
    return Build(text, prefix, sizes["obs"], sizes["act"], sizes.get("state", 0), 0, doubles, pictures)
