"""PPO's encoders, and acting with them."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Timesteps
from ...encoders.packing import to_device
from ..learner import Decision, Setup
from ..policy import checked, require_finite, width_of
from .context import Contexts
from .heads import PolicyHead


class Trunk(nn.Module):
    """A timestep encoder and a trajectory encoder, with room for two blocks of context."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.tstep_encoder = setup.tstep_encoder_type(setup.spaces)
        self.traj_encoder = setup.traj_encoder_type(width_of(self.tstep_encoder), 2 * setup.sampling.max_steps)
        self.d_output = width_of(self.traj_encoder)

    def embed(self, steps: Timesteps[Tensor]) -> Tensor:
        return checked(self.tstep_encoder, self.tstep_encoder(steps.observations, steps.rl2), len(steps.rl2))

    def forward(self, steps: Timesteps[Tensor], lengths: tuple[int, ...]) -> Tensor:
        """(N, D)"""
        return checked(self.traj_encoder, self.traj_encoder(self.embed(steps), steps.time, lengths), len(steps.rl2))


class ActingPolicy:
    """Reports each action's log-probability, and for a Box the sample before it is clipped."""

    def __init__(self, trunk: Trunk, head: PolicyHead, setup: Setup, slots: int) -> None:
        self.trunk, self.head, self.autocast = trunk, head, setup.autocast
        self.generator = torch.Generator(setup.device)
        self._convert = partial(to_device, device=setup.device)
        encoder = trunk.traj_encoder
        self.contexts = Contexts(trunk.embed, encoder, slots, setup.sampling.max_steps) if encoder.remembers else None

    @torch.inference_mode()
    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        # A caller may overwrite its arrays, and the contexts keep theirs.
        inputs = steps.map(lambda array: self._convert(array.copy()) if self.contexts else self._convert(array))
        with self.autocast():
            if self.contexts:
                state = checked(self.trunk.traj_encoder, self.contexts.states(slots, steps.time, inputs), len(slots))
            else:
                state = self.trunk(inputs, (1,) * len(slots))
            policy = self.head(state, inputs.illegal)
        sample, probabilities = policy.draw(greedy, self.generator), policy.probabilities()
        actions, extras = sample.cpu().numpy(), {"log_prob": policy.log_prob(sample).cpu().numpy()}
        require_finite(extras["log_prob"])
        if probabilities is None:
            return Decision(actions.clip(-1, 1), None, {**extras, "sample": actions})
        return Decision(actions, probabilities.cpu().numpy(), extras)
