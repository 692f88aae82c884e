"""Acts by planning in the latent model, or by the policy prior when there is no time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robotrl.agents.returns import default_discount
from robotrl.compile.stages import HyperParams, Stage
from robotrl.core.observations import policy_vector
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.nn.images import push_frames
from robotrl.policies.protocols import Policy, State
from robotrl_worldmodels.deadline import Deadline
from robotrl_worldmodels.mppi import Mppi
from robotrl_worldmodels.tdmpc2.ensemble import EnsembleModel
from robotrl_worldmodels.tdmpc2.goal import GoalPolicy
from robotrl_worldmodels.tdmpc2.model import WorldModel
from robotrl_worldmodels.tdmpc2.settings import Tdmpc2Architecture

# How the policy explores. It travels with the weights, so a remote actor warms up the same way.
UNIFORM, CLONED, PLANNING = range(3)
CLONED_NOISE = 0.2
# With optimism, exploration also drifts, since white noise only makes an arm tremble where it is.
DRIFT_STD, DRIFT_KEPT = 0.7, 0.85
_TIMED_ITERATIONS = 3


@dataclass(frozen=True)
class Rollout:
    """The learned model as the planner sees it, with one iteration's random draws."""

    policy: "Tdmpc2Policy"
    noise: Tensor  # for the prior's action at the horizon
    members: Tensor | None = None  # the two critics that judge it
    optimism: Tensor | None = None  # the pay for disagreement

    def advance(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, hyper = self.policy.model, self.policy.hyper
        executed = model.pi.quantise(action)
        cont, extra = hyper["discount"], -model.force_charge(state, executed)
        if isinstance(model, EnsembleModel) and self.optimism is not None:
            next_state, disagreement = model.next_and_disagreement(state, executed)
            extra = extra + self.optimism * disagreement
        else:
            next_state = model.next(state, executed)
        if model.termination is not None:
            cont = cont * (model.termination(next_state).squeeze(-1) <= 0)
        reward = self._penalised(model.bins.decode(model.reward(state, executed)), state, executed) + extra
        if self.policy.architecture.prior_penalty:
            mode = model.pi(state, torch.zeros_like(action)).mode
            reward = reward - hyper["prior_penalty"] * (action - mode).square().sum(-1)
        return next_state, reward, cont

    def value(self, state: Tensor) -> Tensor:
        model = self.policy.model
        action = model.pi(state, self.noise).action
        return self._penalised(model.bins.decode(model.Q(state, action, self.members)).mean(0), state, action)

    def _penalised(self, estimate: Tensor, z: Tensor, action: Tensor) -> Tensor:
        """FOWM subtracts the critics' standard deviation, which is large where there has been no data."""
        if not self.policy.architecture.uncertainty_penalty:
            return estimate
        model = self.policy.model
        return estimate - self.policy.hyper["penalty"] * model.bins.decode(model.Q(z, action)).std(0)


class Tdmpc2Policy(Policy):
    kind = "tdmpc2"
    Architecture = Tdmpc2Architecture
    plans = True

    phase: Tensor

    def __init__(self, spec: TaskSpec, architecture: Tdmpc2Architecture) -> None:
        super().__init__(spec, architecture)
        given = architecture.discount
        self.discount = default_discount(spec, spans=5, most=0.995) if given is None else given
        self.model = (EnsembleModel if architecture.ensemble else WorldModel)(spec, architecture)
        self.hyper = HyperParams(
            discount=self.discount,
            temperature=architecture.temperature,
            min_std=architecture.min_std,
            penalty=architecture.uncertainty_penalty,
            optimism=architecture.optimism,
            prior_penalty=architecture.prior_penalty,
        )
        self.register_buffer("phase", torch.tensor(UNIFORM))
        self.deadline = Deadline()
        self._out_of_time = False
        self.use_stages(compiled=False)

    def toward(self, pictures: Mapping[str, Array]) -> Policy:
        if not (isinstance(self.model, EnsembleModel) and self.spec.cameras):
            return super().toward(pictures)
        policy = GoalPolicy(self, self.model)
        policy.aim(pictures)
        return policy

    def use_stages(self, compiled: bool) -> None:
        self.begin_stage = Stage(self, self._begin, compiled)
        self.refine_stage = Stage(self, self._refine, compiled)

    def prepare(self, device: torch.device, deadline_s: float | None = None, compiled: bool = False) -> None:
        self.time_limit_s = deadline_s
        self.to(device)
        self.use_stages(compiled)
        self._warm_up()

    def initial_state(self, envs: int) -> State:
        if self._out_of_time:
            # With no iteration run, none is timed, so a stall that has passed would go unnoticed.
            self._warm_up()
        plan = np.zeros((envs, self.architecture.horizon, self.spec.action_size), np.float32)
        return {"plan": plan, "filled": np.zeros(envs, bool), "drift": plan[:, 0].copy()}

    def with_frames(self, observation: Observation, state: State) -> State:
        """The part of the next state that holds each camera's last frames."""
        filled, depth = state["filled"], self.architecture.frames
        return {"filled": np.ones_like(filled)} | {
            name: push_frames(state.get(name), observation[camera.key], filled, depth)
            for camera in self.spec.cameras
            for name in [f"frames/{camera.key}"]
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
        started, envs, phase = self.deadline.clock(), len(executed), int(self.phase)
        next_state = self.with_frames(observation, state) | {
            "plan": state["plan"].copy(),
            "drift": state["drift"],
        }
        if explore and self.architecture.optimism:
            kick = DRIFT_STD * (1 - DRIFT_KEPT**2) ** 0.5 * rng.standard_normal(executed.shape, np.float32)
            next_state["drift"] = DRIFT_KEPT * state["drift"] + kick
        if explore and phase == UNIFORM:
            return rng.uniform(-1, 1, executed.shape).astype(np.float32), next_state
        vectors = policy_vector(self.spec, observation, envs)
        actions, planned = np.zeros(executed.shape, np.float32), np.zeros(envs)
        iterations = self.architecture.iterations if phase == PLANNING else 0
        for env in range(envs):
            due = None if self.time_limit_s is None else started + self.time_limit_s * (env + 1) / envs
            images = {c.key: next_state[f"frames/{c.key}"][env : env + 1] for c in self.spec.cameras}
            drift = next_state["drift"][env] if explore else None
            actions[env], next_state["plan"][env], planned[env] = self._search(
                vectors[env : env + 1], images, state["plan"][env], iterations, due, rng, drift
            )
        if iterations:
            next_state["planned"] = planned / iterations
            self._out_of_time = bool(self.time_limit_s) and not planned.any()
        return actions.clip(-1, 1), next_state

    def _search(
        self,
        vector: Array,
        images: Mapping[str, Array],
        previous: Array,
        iterations: int,
        due: float | None,
        rng: np.random.Generator,
        drift: Array | None = None,
    ) -> tuple[Array, Array, int]:
        """The action, the next warm start, and the iterations run. It explores if it is given a `drift`."""
        explore = drift is not None
        shape, size = self.architecture, self.spec.action_size

        def normal(*sides: int) -> Tensor:
            return self._tensor(rng.standard_normal((*sides, size), np.float32))

        frames = {key: self._tensor(stack) for key, stack in images.items()}
        noise = normal(shape.horizon, shape.prior_samples)
        begun = plan = self.begin_stage(self._tensor(vector), frames, self._tensor(previous), noise)
        done, optimism = 0, self.hyper["optimism"] * explore if shape.optimism else None
        for _ in self.deadline.iterations(iterations, due):
            members = self._tensor(rng.permutation(shape.critics)[:2]) if shape.critics > 2 else None
            draws = normal(shape.horizon, shape.samples), normal(shape.samples + shape.prior_samples)
            plan = self.refine_stage(
                begun["latent"], begun["proposals"], plan["mean"], plan["std"], *draws, members, optimism
            )
            # Reading the result also waits for a GPU, so the iteration's time includes its work.
            weights, done = plan["weights"].cpu().numpy(), done + 1
        action, std = begun["action"].cpu().numpy()[0], CLONED_NOISE
        if done:
            elite = int(np.argmax(np.log(weights + 1e-30) + rng.gumbel(size=len(weights))))
            action, std = plan["first_actions"].cpu().numpy()[elite], plan["std"].cpu().numpy()[0]
        if drift is not None:
            noisy = (action + drift + std * rng.standard_normal(size, np.float32)).clip(-1, 1)
            action = action if self._presses(begun["latent"], noisy) else noisy
        return action, plan["mean"].cpu().numpy(), done

    @torch.no_grad()
    def _presses(self, latent: Tensor, action: Array) -> bool:
        """Exploration must not undo what the search did to stay under the soft limit."""
        model = self.model
        return bool(
            model.force and model.excess_force(latent, model.pi.quantise(self._tensor(action[None]))) > 0
        )

    def _warm_up(self) -> None:
        """Compiles what is to be compiled, and then times an iteration."""
        frames = self.architecture.frames
        images = {c.key: np.zeros((1, frames, *c.shape), np.uint8) for c in self.spec.cameras}
        vector = np.zeros((1, self.spec.vector_size("policy")), self.spec.vector_dtype)
        previous = np.zeros((self.architecture.horizon, self.spec.action_size), np.float32)
        for iterations in (1, _TIMED_ITERATIONS):
            self.deadline.forget()
            self._search(vector, images, previous, iterations, None, np.random.default_rng(0))
        self._out_of_time = False

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.phase.device)

    def _planner(self) -> Mppi:
        return Mppi(self.architecture.elites, self.hyper["temperature"], self.hyper["min_std"])

    @torch.no_grad()
    def _begin(
        self, vector: Tensor, images: dict[str, Tensor], previous: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        latent = self.model.encode(vector, images)
        state = latent.expand(noise.shape[1], -1)
        action, _, mode = self.model.pi(state, noise[0])
        proposals = [action]
        for draw in noise[1:].unbind():
            state = self.model.next(state, proposals[-1])
            proposals.append(self.model.pi(state, draw).action)
        mean, std = self._planner().start(previous)
        proposed = torch.stack(proposals)
        return {"latent": latent, "action": mode[:1], "proposals": proposed, "mean": mean, "std": std}

    @torch.no_grad()
    def _refine(
        self,
        latent: Tensor,
        proposals: Tensor,
        mean: Tensor,
        std: Tensor,
        noise: Tensor,
        last_noise: Tensor,
        members: Tensor | None,
        optimism: Tensor | None,
    ) -> dict[str, Tensor]:
        model = Rollout(self, last_noise, members, optimism)
        return self._planner().refine(model, latent, mean, std, noise, proposals)._asdict()
