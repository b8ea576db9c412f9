"""A network that moves a proposed action a little."""

import torch
from torch import Tensor, nn

from ....encoders.layers import HeadMLP
from ....encoders.moments import RunningMoments
from ...distributions import TanhNormal
from .critics import LARGEST_ACTION

D_HIDDEN = 128
LOG_STD_RANGE = (-5.0, 2.0)
DEVIATION_PER_ERROR = 1.25  # a normal variable's standard deviation over its mean absolute deviation


class Editor(nn.Module):
    """An edit lies in [-1, 1] in each entry, and its unit is `radius` times the clone's error in that entry.

    So precise demonstrations get small edits and noisy data large ones, with nothing to set.
    """

    def __init__(self, d_state: int, width: int, radius: float) -> None:
        super().__init__()
        self.mlp = HeadMLP(d_state + width, D_HIDDEN, 2, 2 * width, "leaky_relu")
        with torch.no_grad():  # the first edits are centred on the proposal
            self.mlp.output.weight.mul_(0.01)
            self.mlp.output.bias.zero_()
        self.clone_error = RunningMoments(width, beta=0.01)  # of |stored action - the clone's mode|; 0 until updated
        self.radius = nn.Buffer(torch.tensor(DEVIATION_PER_ERROR * radius), persistent=False)

    def forward(self, state: Tensor, proposals: Tensor) -> TanhNormal:
        """The distribution of the edits (M, K, A) of proposals (M, K, A), in states (M, D)."""
        inputs = torch.cat([state[:, None].expand(-1, proposals.shape[1], -1), proposals], -1)
        return TanhNormal.bounded(self.mlp(inputs), *LOG_STD_RANGE)

    def apply_to(self, proposals: Tensor, edits: Tensor) -> Tensor:
        """The edited actions. They are clipped, and the gradient passes straight through the clip."""
        moved = proposals + self.radius * self.clone_error.mu * edits
        return moved.detach().clamp(-LARGEST_ACTION, LARGEST_ACTION) + (moved - moved.detach())
