"""Running estimates of mean and variance, and the input normaliser that uses them."""

import math
from collections.abc import Callable

import gin
import torch
from torch import Tensor, nn

from ..data import UserError
from ..data.ranges import BelowOne, Count, Positive
from .layers import CachesForActing

MIN_STD = 0.01  # a feature that varies less than this is centred, but not scaled
MAX_SCORE = 1e4  # standardised features are clipped to this many standard deviations


class RunningMoments(nn.Module):
    """Exponential moving averages of x and x², with a step size that starts large and falls to `beta`."""

    mu: Tensor  # (width,): the average of x
    nu: Tensor  # (width,): the average of x²
    t: Tensor  # 1 more than the number of updates so far

    def __init__(self, width: int, beta: float, init_nu: float) -> None:
        super().__init__()
        self.beta = beta
        self.register_buffer("mu", torch.zeros(width))
        self.register_buffer("nu", torch.full((width,), float(init_nu)))
        self.register_buffer("t", torch.ones((), dtype=torch.int64))
        # Optim replaces this with a sum over processes, so that all of them keep the same moments.
        self.sum_over_ranks: Callable[[Tensor], Tensor] = lambda local: local

    @torch.no_grad()
    def update(self, x: Tensor, mask: Tensor | None = None) -> None:
        """Moves the averages towards those of x (N, width), or of its rows where `mask` (N,) is True.

        An empty or non-finite batch changes nothing.
        """
        if not self.beta:
            return
        if mask is None:
            count = x.new_full((1,), len(x))
        else:
            x = x * mask[:, None]
            count = mask.sum(0, keepdim=True, dtype=x.dtype)
        totals = self.sum_over_ranks(torch.cat([x.sum(0), x.square().sum(0), count]))
        means = totals[:-1] / totals[-1]
        usable = means.isfinite().all()  # kept as a tensor, since a Python `if` would wait for the device
        self.t.add_(usable)
        step_size = self.beta / -torch.expm1(self.t * math.log1p(-self.beta))  # beta / (1 - (1 - beta)^t)
        for moment, mean in zip((self.mu, self.nu), means.chunk(2), strict=True):
            moment.copy_(torch.where(usable, torch.lerp(moment, mean, step_size), moment))


@gin.configurable
class InputNorm(CachesForActing, RunningMoments):
    """Standardises each input feature by its running mean and standard deviation over the training batches."""

    def __init__(
        self,
        width: int,
        beta: BelowOne = 1e-4,  # the final step size of the running averages
        init_nu: Positive = 1.0,  # the first estimate of the average of x²
        frozen: bool = False,  # True keeps the statistics that the phase starts with
        # The features from this index on are centred, but not scaled. It suits many sparse readings, such as a lidar's.
        unscaled_from: Count | None = None,
    ) -> None:
        super().__init__(width, beta, init_nu)
        if unscaled_from is not None and unscaled_from >= width:
            raise UserError(f"InputNorm.unscaled_from = {unscaled_from} must be below the input's width of {width}.")
        self.frozen = frozen
        self.unscaled_from = unscaled_from

    def update(self, x: Tensor, mask: Tensor | None = None) -> None:
        if self._acting is not None:
            self._acting = None
        super().update(x, mask)

    def forward(self, x: Tensor) -> Tensor:
        """(N, width) -> (N, width)"""
        if self._is_acting():
            if self._acting is None:
                self._acting = self._constant_normaliser()
            return self._acting(x)
        if self.training and not self.frozen:
            self.update(x)
        centred = x - self.mu
        std = self._std()
        return torch.where(std > MIN_STD, (centred / std).clamp(-MAX_SCORE, MAX_SCORE), centred)

    def _std(self) -> Tensor:
        # Rounding can take the variance of a large constant input below zero.
        std = ((self.nu - self.mu.square()).clamp(min=0) + 1e-5).sqrt()
        if self.unscaled_from is None:
            return std
        return torch.cat([std[: self.unscaled_from], torch.ones_like(std[self.unscaled_from :])])

    def _constant_normaliser(self) -> Callable[[Tensor], Tensor]:
        """Returns the same function as `forward`, with all that does not depend on x computed ahead."""
        mean = self.mu
        std = self._std()
        divisor = torch.where(std > MIN_STD, std, 1.0)
        upper = torch.where(std > MIN_STD, MAX_SCORE, torch.inf)
        lower = -upper
        return lambda x: (x - mean).div_(divisor).clamp_(lower, upper)


class PixelNorm(RunningMoments):
    """Subtracts the mean image of the training batches, and divides all pixels by one standard deviation.

    A background that never changes becomes 0, so the network starts from what differs between images. One scale for all
    keeps a pixel that seldom changes from becoming huge when it does.
    """

    def __init__(self, pixels: int) -> None:
        super().__init__(pixels, beta=1e-4, init_nu=1.0)
        self.t.zero_()  # so the first batch replaces the initial moments

    def forward(self, images: Tensor) -> Tensor:
        """(N, ...) of uint8 or bool -> float32 of that shape."""
        flat = images.flatten(1).float()
        if self.training:
            self.update(flat)
        variance = (self.nu - self.mu.square()).mean()
        # Before any update there is no estimate, and a byte's range stands in for it.
        std = torch.where(self.t > 0, variance.clamp(min=MIN_STD**2).sqrt(), 255.0)
        return ((flat - self.mu) / std).view(images.shape)
