"""Running estimates of mean and variance, and the normalisers that use them."""

import math
from collections.abc import Callable

import gin
import torch
from torch import Tensor, nn

from ..data import UserError
from ..data.ranges import BelowOne, Count
from .layers import CachesForActing

LARGEST_SCORE = 10.0  # in standard deviations; an entry that hardly varied in the data may vary a lot online


class RunningMoments(nn.Module):
    """The mean and variance of each column over recent batches. The first batch replaces the initial 0 and 1, and the
    step size then falls to `beta`."""

    mu: Tensor  # (width,)
    variance: Tensor  # (width,): exactly 0 for a column that has never varied
    t: Tensor  # the number of updates so far

    def __init__(self, width: int, beta: float) -> None:
        super().__init__()
        self.beta = beta
        self.register_buffer("mu", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("t", torch.zeros((), dtype=torch.int64))
        # Optim replaces this with a sum over processes, so that all of them keep the same moments.
        self.sum_over_ranks: Callable[[Tensor], Tensor] = lambda local: local

    @torch.no_grad()
    def update(self, x: Tensor, mask: Tensor | None = None) -> None:
        """Moves the moments towards those of x (N, width), or of its rows where `mask` (N,) is True.

        An empty or non-finite batch changes nothing.
        """
        if not self.beta:
            return
        counts = x.new_ones(len(x), 1) if mask is None else mask[:, None].to(x.dtype)
        # In float64 the mean of equal numbers is exact. Squaring only the deviations keeps a large offset harmless.
        totals = self.sum_over_ranks(torch.cat([(x * counts).sum(0, dtype=torch.float64), counts.sum(0).double()]))
        mean = (totals[:-1] / totals[-1]).float()
        spread = self.sum_over_ranks(((x - mean) * counts).square().sum(0)) / totals[-1].float()
        usable = spread.isfinite().all()  # kept as a tensor, since a Python `if` would wait for the device

        step = self.beta / -torch.expm1((self.t + 1) * math.log1p(-self.beta))  # beta / (1 - (1 - beta)^t)
        shift = mean - self.mu
        variance = self._mixed_variance(spread + (1 - step) * shift.square(), step)
        self.variance.copy_(torch.where(usable, torch.where(self.t > 0, variance, spread), self.variance))
        self.mu.copy_(torch.where(usable, torch.where(self.t > 0, self.mu + step * shift, mean), self.mu))
        self.t.add_(usable)

    def _mixed_variance(self, new: Tensor, step: Tensor) -> Tensor:
        return torch.lerp(self.variance, new, step)


class Standardizer(CachesForActing, RunningMoments):
    """Standardises each column by the moments of the training batches, whatever its unit and offset.

    A column that has never varied in training becomes 0, since the network has learnt nothing of its other values.
    """

    limit: Tensor  # scores are clipped to it. It is stored with the weights, since imported ones have their own.
    frozen = False

    def __init__(self, width: int, beta: float = 1e-4) -> None:
        super().__init__(width, beta)
        self.register_buffer("limit", torch.tensor(LARGEST_SCORE))

    def update(self, x: Tensor, mask: Tensor | None = None) -> None:
        if self._acting is not None:
            self._acting = None
        super().update(x, mask)

    def _mixed_variance(self, new: Tensor, step: Tensor) -> Tensor:
        """A column that begins to vary takes this batch's variance, or its scores would sit at the limit for long."""
        return torch.where(self.variance > 0, super()._mixed_variance(new, step), new)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """x: (N, width); mask: (N,), the rows that count for the moments."""
        if self.training and not self.frozen:
            self.update(x, mask)
        if not self._is_acting():
            return self._normaliser()(x)
        if self._acting is None:
            self._acting = self._normaliser()
        return self._acting(x)

    def _normaliser(self) -> Callable[[Tensor], Tensor]:
        mean, factor, lower, upper = self.mu, self._factor(), -self.limit, self.limit
        return lambda x: ((x - mean) * factor).clamp(lower, upper)

    def _factor(self) -> Tensor:
        return torch.where(self.variance > 0, self.variance.rsqrt(), 0.0)


@gin.configurable
class InputNorm(Standardizer):
    """Standardises each input feature by its running mean and standard deviation over the training batches."""

    def __init__(
        self,
        width: int,
        beta: BelowOne = 1e-4,  # the final step size of the running averages
        frozen: bool = False,  # True keeps the statistics that the phase starts with
        # The features from this index on are centred, but not scaled. It suits many sparse readings, such as a lidar's.
        unscaled_from: Count | None = None,
    ) -> None:
        super().__init__(width, beta)
        if unscaled_from is not None and unscaled_from >= width:
            raise UserError(f"InputNorm.unscaled_from = {unscaled_from} must be below the input's width of {width}.")
        self.frozen = frozen
        self.unscaled_from = unscaled_from

    def _factor(self) -> Tensor:
        factor = super()._factor()
        if self.unscaled_from is None:
            return factor
        return torch.cat([factor[: self.unscaled_from], torch.ones_like(factor[self.unscaled_from :])])


def from_mean_square(mu: Tensor, nu: Tensor) -> dict[str, Tensor]:
    """The `variance` and `limit` with which an `InputNorm` equals AMAGO's, which stores the mean square `nu`.

    AMAGO's leaves a feature unscaled if its deviation is under 0.01.
    """
    variance = (nu - mu.square()).clamp(min=0) + 1e-5
    return {"variance": torch.where(variance.sqrt() > 0.01, variance, 1.0), "limit": torch.tensor(1e4)}


class PixelNorm(RunningMoments):
    """Subtracts the mean image of the training batches, and divides all pixels by one standard deviation.

    A background that never changes becomes 0, so the network starts from what differs between images. One scale for all
    keeps a pixel that seldom changes from becoming huge when it does.
    """

    def __init__(self, pixels: int) -> None:
        super().__init__(pixels, beta=1e-4)

    def forward(self, images: Tensor) -> Tensor:
        """(N, ...) of uint8 or bool -> float32 of that shape."""
        flat = images.flatten(1).float()
        if self.training:
            self.update(flat)
        # Before any update there is no estimate, and a byte's range stands in for it. Pixels are whole numbers.
        std = torch.where(self.t > 0, self.variance.mean().clamp(min=1e-4).sqrt(), 255.0)
        return ((flat - self.mu) / std).view(images.shape)
