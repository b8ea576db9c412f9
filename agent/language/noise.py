"""Exploration noise for a language model: a random gain on each feed-forward channel, drawn once for each epoch.

A channel's gain is 1 + s √v ε, with ε standard normal. The overall size s follows the norm of the policy's gradient.
The variance ratio v gives less noise to the channels that the loss is most sensitive to.
"""

from dataclasses import dataclass

import gin
import numpy as np
import torch
from torch import Tensor, nn

from ...data import UserError
from ...data.ranges import Count, NonNegative


def allocate(sensitivity: Tensor, alpha: float, damping: float, low: float, high: float) -> Tensor:
    """Returns each channel's variance ratio (L, F), from its sensitivity (L, F).

    The ratio is κ (relative sensitivity + damping)^-alpha, clamped to [low, high]. Each layer's κ makes its mean 1.
    """
    sensitivity = sensitivity.double()
    means = sensitivity.mean(1, keepdim=True)
    log_weights = -alpha * (sensitivity / torch.where(means > 0, means, 1) + damping).log()
    # The bisection is on log κ, since a large alpha spreads the weights over many orders of magnitude.
    lower = -log_weights.amax(1, keepdim=True)
    upper = np.log(high) - log_weights.amin(1, keepdim=True)
    for _ in range(64):
        middle = (lower + upper) / 2
        too_high = (middle + log_weights).exp().clamp(low, high).mean(1, keepdim=True) >= 1
        lower = torch.where(too_high, lower, middle)
        upper = torch.where(too_high, middle, upper)
    return (upper + log_weights).exp().clamp(low, high).float()


@gin.configurable
@dataclass(eq=False)
class ChannelNoise(nn.Module):
    """Adaptive random gains on a language model's feed-forward channels.

    It is built as `noise(layers, channels)`. A step here is one epoch: its rollouts, and then its updates.
    """

    layers: int
    channels: int
    sigma: NonNegative = 0.2  # the noise's size s is sigma, times the warm-up, times the scale
    warmup_steps: Count = 20  # over which the noise grows linearly to its full size
    scale_cap: NonNegative = 2.0  # the scale is 1 at first, and then the last step's squared gradient norm up to this
    fixed_scale: NonNegative | None = None  # a constant in place of the adaptive scale
    alpha: NonNegative = 0.0  # how strongly sensitive channels are spared; 0 treats all alike
    measure_sensitivity: bool = True  # only an alpha above 0 uses it; without it, turns share their tokens in the pass

    initial_scale = 1.0
    scale_floor = 0.0
    ema_decay = 0.9  # of the sensitivity's moving average
    damping = 0.01  # added to the relative sensitivity, so that a value of 0 gives a finite ratio
    min_variance_ratio = 0.25  # this and the next bound each channel's v
    max_variance_ratio = 4.0

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        if self.alpha and not self.measure_sensitivity:
            raise UserError(f"ChannelNoise.alpha = {self.alpha} needs ChannelNoise.measure_sensitivity = True.")
        self.steps = nn.Buffer(torch.tensor(0))
        self.scale = nn.Buffer(torch.tensor(float(self.initial_scale)))
        # The moving average of the sensitivity over its layer's mean. A layer holds zeros until it is first measured.
        self.sensitivity = nn.Buffer(torch.zeros(self.layers, self.channels))
        self.variance = nn.Buffer(torch.ones(self.layers, self.channels))  # v

    @property
    def std(self) -> float:
        """s: this step's standard deviation of a gain whose variance ratio is 1."""
        warmup = min((int(self.steps) + 1) / self.warmup_steps, 1.0) if self.warmup_steps else 1.0
        scale = float(self.scale) if self.fixed_scale is None else self.fixed_scale
        return self.sigma * warmup * scale

    def gains(self, seed: int) -> Tensor:
        """Returns this step's gains (L, F). They depend only on `seed` and the buffers, so ranks and resumes agree."""
        rng = np.random.default_rng([seed, int(self.steps)])
        draws = torch.from_numpy(rng.standard_normal(self.variance.shape, np.float32)).to(self.variance.device)
        return 1 + self.std * self.variance.sqrt() * draws

    def update(self, sensitivity: Tensor | None, squared_norm: Tensor) -> None:
        """Ends a step, and sets the next one's noise from the results of `Losses.sensitivity`, if they are finite."""
        self.steps += 1
        if not (squared_norm.isfinite() and (sensitivity is None or sensitivity.isfinite().all())):
            return
        self.scale.copy_(squared_norm.clamp(self.scale_floor, self.scale_cap))
        if sensitivity is None:
            return

        layer_means = sensitivity.mean(1, keepdim=True)
        decay = self.ema_decay * self.sensitivity.any(1, keepdim=True)  # 0 for a layer's first measurement
        averaged = decay * self.sensitivity + (1 - decay) * sensitivity / layer_means
        self.sensitivity.copy_(torch.where(layer_means > 0, averaged, self.sensitivity))
        self.variance.copy_(
            allocate(self.sensitivity, self.alpha, self.damping, self.min_variance_ratio, self.max_variance_ratio)
        )
