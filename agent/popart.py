"""PopArt (van Hasselt et al., arXiv 1602.07714): critics learn normalised targets whatever the reward's scale."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import gin
import torch
from torch import Tensor

from ..data.ranges import BelowOne, Positive
from ..encoders.moments import RunningMoments

SMALLEST_SIGMA = 1e-12
SMALLEST_RELATIVE_VARIANCE = 1e-4  # of the targets' mean square, or nearly constant targets would magnify rounding


@gin.configurable(denylist=["enabled"])  # pyright: ignore[reportCallIssue]
class PopArtLayer(RunningMoments):
    """Keeps the TD targets' moments. A critic's output q means w q + b in normalised units.

    beta     the rate at which the moments follow the targets
    init_nu  the mean square that the targets are assumed to have at first, as in AMAGO. With None, the moments start
             from the first batch's, and the agent moves w and b into the critics' last layer as they change.

    All tensors end in the discount dimension G.
    """

    w: Tensor
    b: Tensor

    def __init__(
        self, n_gammas: int, enabled: bool = True, beta: BelowOne = 5e-4, init_nu: Positive | None = None
    ) -> None:
        super().__init__(n_gammas, beta if enabled else 0.0)
        self.register_buffer("w", torch.ones(n_gammas))
        self.register_buffer("b", torch.zeros(n_gammas))
        self.rescales_critics = self.beta > 0 and init_nu is None
        if enabled and init_nu is not None:
            self.variance.fill_(init_nu)
            self.t.fill_(1)  # the assumption counts as a batch
        elif self.rescales_critics:
            self.variance.zero_()  # so the untrained critics add nothing to the first targets

    @property
    def sigma(self) -> Tensor:
        least = SMALLEST_RELATIVE_VARIANCE * (self.variance + self.mu.square())
        return self.variance.maximum(least).sqrt().clamp(min=SMALLEST_SIGMA)

    @property
    def has_seen_rewards(self) -> Tensor:
        """(G,): until then, the critics' outputs mean nothing."""
        return self.sigma > SMALLEST_SIGMA

    def forward(self, q: Tensor) -> Tensor:
        """Converts a critic's output to normalised units."""
        # A copy, since `update` may change w before this loss's backward pass.
        return torch.addcmul(self.b, q, self.w.clone())

    def normalize(self, returns: Tensor) -> Tensor:
        return (returns - self.mu) / self.sigma

    def to_returns(self, normalized: Tensor) -> Tensor:
        return torch.addcmul(self.mu, normalized, self.sigma)

    @torch.no_grad()
    def update(self, x: Tensor, mask: Tensor | None = None) -> None:
        """Moves the moments towards the targets x (M, G), and keeps what every output means in returns."""
        old_mu, old_sigma, meaningful = self.mu.clone(), self.sigma, self.has_seen_rewards
        super().update(x, mask)
        sigma = self.sigma
        self.w.copy_(torch.where(meaningful, self.w * (old_sigma / sigma), self.w))
        self.b.copy_(torch.where(meaningful, (old_sigma * self.b + (old_mu - self.mu)) / sigma, self.b))

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """For a loss on held-out data. Before any reward there is no unit for it, so those targets lend theirs."""
        state = copy.deepcopy(self.state_dict())
        self.train(not self.has_seen_rewards.all())
        yield
        self.eval().load_state_dict(state)

    @torch.no_grad()
    def outputs_were_rescaled(self, scale: Tensor, shift: Tensor) -> None:
        """Keeps what the critics' outputs mean, after each q has become scale q + shift."""
        self.w /= scale
        self.b -= self.w * shift
