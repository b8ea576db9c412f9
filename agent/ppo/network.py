"""PPO's encoders, and the policy that acts with them."""

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Timesteps
from ...encoders.layers import full_precision
from ..learner import Decision, Setup
from ..policy import checked, embed, require_finite, width_of
from ..tracing import TracedStep
from .context import Contexts
from .heads import PolicyHead


class Trunk(nn.Module):
    """A timestep encoder and then a trajectory encoder, whose context holds two blocks (see context.py)."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.tstep_encoder = setup.tstep_encoder_type(setup.spaces)
        self.traj_encoder = setup.traj_encoder_type(width_of(self.tstep_encoder), 2 * setup.sampling.max_steps)
        self.d_output = width_of(self.traj_encoder)

    def embed(self, steps: Timesteps[Tensor]) -> Tensor:
        """The timestep encoder's output for every row."""
        return embed(self.tstep_encoder, steps)

    def forward(self, steps: Timesteps[Tensor], lengths: tuple[int, ...]) -> Tensor:
        """The state (N, D) of every row of windows of `lengths` rows."""
        encoder = self.traj_encoder
        return checked(encoder, encoder(self.embed(steps), steps.time, lengths), steps.rl2.shape[0])


class ActingPolicy:
    """Chooses actions, and has what PPO needs stored with each step.

    Those extras are 'log_prob', the action's log-probability, and for a Box 'sample', the action before it is clipped.
    """

    def __init__(self, trunk: Trunk, head: PolicyHead, setup: Setup, slots: int) -> None:
        self.trunk = trunk
        self.head = head
        self.autocast = setup.autocast
        self.generator = torch.Generator(setup.device)
        encoder = trunk.traj_encoder
        self.contexts = Contexts(trunk.embed, encoder, slots, setup.sampling.max_steps) if encoder.remembers else None
        self._traced_step = TracedStep(self._step, [trunk, head], setup.device, None if self.contexts else list)

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        if self.contexts:  # they keep their inputs, and the caller may overwrite its arrays
            steps = steps.map(np.copy)
        with self.autocast():
            outputs = self._traced_step(slots, steps, greedy)
        require_finite(outputs["log_prob"])
        if "probabilities" not in outputs:
            return Decision(outputs["sample"].clip(-1, 1), None, outputs)
        return Decision(outputs["sample"], outputs["probabilities"], {"log_prob": outputs["log_prob"]})

    def _step(self, slots: Tensor, inputs: Timesteps[Tensor], greedy: bool) -> dict[str, Tensor]:
        if self.contexts:
            state = checked(self.trunk.traj_encoder, self.contexts.states(slots, inputs), len(slots))
        else:
            state = self.trunk(inputs, (1,) * len(slots))
        policy = self.head(state, inputs.illegal)
        with full_precision(state):
            sample = policy.mode() if greedy else policy.sample(self.generator)
            outputs = {"log_prob": policy.log_prob(sample), "sample": sample}
        return outputs | ({} if policy.probabilities is None else {"probabilities": policy.probabilities})
