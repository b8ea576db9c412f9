"""PPO's policy head."""

import torch
from torch import Tensor, nn

from ...data.actions import ActionCodec
from ...encoders.layers import Init, Linear, initialise
from ..distributions import ExactBernoulli, ExactCategorical, ExactDistribution, Normal

INIT_GAIN = 0.01  # small weights, so that the first policy is close to uniform


class PolicyHead(nn.Module):
    """One linear layer from the state to a distribution over actions.

    For a Box it gives the mean of a normal distribution, whose log-std is a parameter that ignores the state.
    """

    def __init__(self, d_state: int, actions: ActionCodec, init: Init, log_std: float) -> None:
        super().__init__()
        self.kind = actions.kind
        self.sizes = actions.sizes
        self.output = initialise(Linear(d_state, actions.width), init, INIT_GAIN)
        self.log_std = nn.Parameter(torch.full((actions.width,), log_std)) if self.kind == "continuous" else None

    def forward(self, state: Tensor, illegal: Tensor | None) -> ExactDistribution:
        """state: (N, D); illegal: (N, A), True where an action is forbidden."""
        output = self.output(state).float()
        if self.log_std is not None:
            return Normal(output, self.log_std)
        if self.kind == "multi_binary":
            return ExactBernoulli(output)
        return ExactCategorical.from_logits(output, self.sizes, illegal)
