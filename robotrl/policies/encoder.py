"""From an observation to a head's input: its vectors, recent actions, averages and cameras' features."""

import numpy as np
import torch
from torch import nn

from robotrl.core.averages import Averages
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.nn.encoders.vision import EncoderArchitecture, VisionEncoder
from robotrl.nn.images import push_frames
from robotrl.nn.normaliser import Normaliser
from robotrl.policies.integral import Integral
from robotrl.policies.protocols import State


class ObservationEncoder(nn.Module):
    def __init__(
        self,
        spec: TaskSpec,
        vision: EncoderArchitecture,
        action_history: int = 0,
        averages: tuple[float, ...] = (),
        integral: Integral | None = None,
    ) -> None:
        """The actions are as executed: in [-1, 1], oldest first, and zero before the episode's start."""
        super().__init__()
        self._keys, self._dtype = [entry.key for entry in spec.vectors("policy")], spec.vector_dtype
        self._frames, self.history_size = vision.frames, action_history * spec.action_size
        self.vision = VisionEncoder(spec, vision) if spec.cameras else None
        size, self.averages = (
            spec.vector_size("policy"),
            Averages(averages, spec.vector_size("policy"), spec.action_size),
        )
        unscaled = self.history_size + self.averages.size + (self.vision.size if self.vision else 0)
        self.normaliser = Normaliser(
            size, unscaled, [size + self.history_size + at for at in self.averages.starts]
        )
        self.size = self.normaliser.size + unscaled
        self.integral, self.integrated = integral, integral.entries(spec) if integral else slice(0, 0)
        self.remembers = bool(action_history or averages or integral or (self.vision and vision.frames > 1))

    def initial_state(self, envs: int) -> State:
        # An episode's first frame repeats, so "filled" says which rows have a stack yet.
        state: State = {"filled": np.zeros(envs, bool)} if self.vision else {}
        if self.history_size:
            state["actions"] = np.zeros((envs, self.history_size), np.float32)
        if self.averages.size:
            state |= {
                "averages": np.zeros((envs, self.averages.size), self._dtype),
                "begun": np.zeros((envs, 1), bool),
            }
        if self.integral:
            state["integral"] = np.zeros((envs, self.integrated.stop - self.integrated.start), np.float32)
        return state

    def step(self, observation: Observation, executed: Array, state: State) -> tuple[Array, State]:
        """The input before it is normalised, as `Batch.state` has it, and the state for the next step."""
        parts, state = [observation[key].reshape(len(executed), -1) for key in self._keys], dict(state)
        if self.averages.size or self.integral:
            seen = self.normaliser.bounded(
                np.concatenate([executed[:, :0], *parts], axis=1, dtype=self._dtype)
            )
            parts = [seen]
        if self.integral:
            scale = self.normaliser.scale[self.integrated].cpu().numpy()
            state["integral"] = self.integral.added(state["integral"], seen[:, self.integrated] * scale)
            seen[:, self.integrated] += state["integral"] / scale
        if self.averages.size:
            following = self.averages.next(state["averages"], seen, executed)
            state["averages"] = np.where(state["begun"], following, self.averages.first(seen))
            state["begun"] = np.ones_like(state["begun"])
        if self.history_size:
            kept = state["actions"][:, executed.shape[1] :]
            state["actions"] = np.concatenate([kept, executed], axis=1, dtype=np.float32)
            parts.append(state["actions"])
        parts += [state["averages"]] if self.averages.size else []
        if vision := self.vision:
            images, device = {}, self.normaliser.mean.device
            with torch.inference_mode():
                for key in vision.keys:
                    stack = state.get(f"frames/{key}")
                    state[f"frames/{key}"] = stack = push_frames(
                        stack, observation[key], state["filled"], self._frames
                    )
                    images[key] = vision.through_trunk(torch.from_numpy(stack).to(device))
                parts.append(vision(images).cpu().numpy())
            state["filled"] = np.ones(len(executed), bool)
        return np.concatenate(parts, axis=1, dtype=self._dtype), state
