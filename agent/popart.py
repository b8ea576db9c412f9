"""PopArt (van Hasselt et al., arXiv 1602.07714): critics learn normalised targets whatever the reward's scale."""

import gin
import torch
from torch import Tensor

from ..data.ranges import BelowOne, Positive
from ..encoders.moments import RunningMoments


@gin.configurable(denylist=["enabled"])  # pyright: ignore[reportCallIssue]
class PopArtLayer(RunningMoments):
    """A critic's output q means w q + b in normalised units. All tensors end in the discount dimension G."""

    w: Tensor
    b: Tensor

    def __init__(self, n_gammas: int, enabled: bool = True, beta: BelowOne = 5e-4, init_nu: Positive = 100.0) -> None:
        super().__init__(n_gammas, beta if enabled else 0.0, init_nu if enabled else 1.0)
        self.register_buffer("w", torch.ones(n_gammas))
        self.register_buffer("b", torch.zeros(n_gammas))

    @property
    def sigma(self) -> Tensor:
        return (self.nu - self.mu.square()).clamp(1e-4, 1e8).sqrt()

    def forward(self, q: Tensor) -> Tensor:
        """A critic's output -> normalised units."""
        return torch.addcmul(self.b, q, self.w)

    def normalize(self, returns: Tensor) -> Tensor:
        return (returns - self.mu) / self.sigma

    def to_returns(self, normalized: Tensor) -> Tensor:
        return torch.addcmul(self.mu, normalized, self.sigma)

    @torch.no_grad()
    def update(self, x: Tensor, mask: Tensor | None = None) -> None:
        """Moves the moments towards the targets x (M, G), and keeps what every output means in returns."""
        old_mu, old_sigma = self.mu.clone(), self.sigma
        super().update(x, mask)
        sigma = self.sigma
        # New tensors, since a loss that still awaits its backward pass may hold the old ones.
        self.w = self.w * (old_sigma / sigma)
        self.b = (old_sigma * self.b + (old_mu - self.mu)) / sigma
