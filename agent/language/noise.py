"""Adaptive noise on the feed-forward channels: one gain per channel, drawn once per training step."""

from dataclasses import dataclass
from typing import Annotated

import gin
import numpy as np
import torch
from annotated_types import Ge
from torch import Tensor, nn

from ...data import UserError
from ...data.ranges import Count, Fraction, NonNegative, Positive


def allocate(sensitivity: Tensor, alpha: float, damping: float, low: float, high: float) -> Tensor:
    """(L, F) -> variance ratios (L, F) within [low, high], with mean 1 in each layer. Sensitive channels get less."""
    sensitivity = sensitivity.double()
    means = sensitivity.mean(1, keepdim=True)
    log_weights = -alpha * (sensitivity / torch.where(means > 0, means, 1) + damping).log()
    # Bisects log κ, since a large α spreads the weights over more orders of magnitude than halving κ could search.
    lower, upper = -log_weights.amax(1, keepdim=True), np.log(high) - log_weights.amin(1, keepdim=True)
    for _ in range(64):
        middle = (lower + upper) / 2
        enough = (middle + log_weights).exp().clamp(low, high).mean(1, keepdim=True) >= 1
        lower, upper = torch.where(enough, lower, middle), torch.where(enough, middle, upper)
    return (upper + log_weights).exp().clamp(low, high).float()


@gin.configurable
@dataclass(eq=False)
class ChannelNoise(nn.Module):
    """Adaptive random gains on a language model's feed-forward channels.

    Built as `noise(layers, channels)`. Its buffers are k, c, M and v. docs/language.md has the settings.
    """

    layers: int
    channels: int
    sigma: NonNegative = 0.2
    warmup_steps: Count = 20
    initial_scale: NonNegative = 1.0
    scale_floor: NonNegative = 0.0
    scale_cap: NonNegative = 2.0
    fixed_scale: NonNegative | None = None
    alpha: NonNegative = 0.0
    ema_decay: Fraction = 0.9
    damping: Positive = 0.01
    min_variance_ratio: Fraction = 0.25
    max_variance_ratio: Annotated[float, Ge(1)] = 4.0

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        if self.scale_floor > self.scale_cap:
            raise UserError(f"ChannelNoise.scale_floor = {self.scale_floor} is above scale_cap = {self.scale_cap}.")
        self.steps = nn.Buffer(torch.tensor(0))
        self.scale = nn.Buffer(torch.tensor(float(self.initial_scale)))
        self.sensitivity = nn.Buffer(torch.zeros(self.layers, self.channels))  # a layer is 0 until it is first seen
        self.variance = nn.Buffer(torch.ones(self.layers, self.channels))

    @property
    def std(self) -> float:
        """s: this step's deviation of a channel whose variance ratio is 1."""
        warmth = min((int(self.steps) + 1) / self.warmup_steps, 1.0) if self.warmup_steps else 1.0
        return self.sigma * warmth * (float(self.scale) if self.fixed_scale is None else self.fixed_scale)

    def gains(self, seed: int) -> Tensor:
        """(L, F). A function of the seed and the state, so ranks and resumed runs agree without a generator's state."""
        draws = np.random.default_rng([seed, int(self.steps)]).standard_normal(self.variance.shape, np.float32)
        return 1 + self.std * self.variance.sqrt() * torch.from_numpy(draws).to(self.variance.device)

    def update(self, sensitivity: Tensor, squared_norm: Tensor) -> None:
        """Ends a step, with its S (L, F) and G. Statistics that overflowed are not taken in."""
        self.steps += 1
        if not (sensitivity.isfinite().all() and squared_norm.isfinite()):
            return
        self.scale.copy_(squared_norm.clamp(self.scale_floor, self.scale_cap))
        means, old = sensitivity.mean(1, keepdim=True), self.sensitivity
        decay = self.ema_decay * old.any(1, keepdim=True)
        self.sensitivity.copy_(torch.where(means > 0, decay * old + (1 - decay) * sensitivity / means, old))
        bounds = self.min_variance_ratio, self.max_variance_ratio
        self.variance.copy_(allocate(self.sensitivity, self.alpha, self.damping, *bounds))
