"""Filters turn advantages (M, G) into the weights (M, G) with which stored actions are cloned."""

from collections.abc import Callable
from functools import partial

import gin
import torch
from torch import Tensor

from ....data import UserError
from ....data.ranges import NonNegative, Positive

Filter = Callable[..., Tensor]


@gin.configurable
def binary_filter(adv: Tensor, threshold: float = 0.0) -> Tensor:
    """Clones the actions whose advantage is over the threshold, and no others."""
    return (adv > threshold).float()


@gin.configurable
def exp_filter(
    adv: Tensor,
    beta: float = 1.0,
    clip_adv_low: float | None = None,
    clip_adv_high: float | None = None,
    clip_weights_low: NonNegative | None = 1e-7,
    clip_weights_high: Positive | None = None,
) -> Tensor:
    """Clones with the weight exp(beta advantage). The advantage and the weight can each be bounded."""
    weights = (beta * _clip(adv, clip_adv_low, clip_adv_high)).exp()
    return _clip(weights, clip_weights_low, clip_weights_high)


@gin.configurable
def leaky_relu_filter(
    adv: Tensor,
    beta: Positive = 2.0,
    tau: float = 0.01,
    neg_slope: NonNegative = 0.05,
    target_f0: float = 0.01,
    clip_weights_low: NonNegative | None = 1e-7,
    clip_weights_high: Positive | None = 10.0,
    add_binary: bool = True,
) -> Tensor:
    """Clones with a weight that is `target_f0` at an advantage of 0, and rises with the slope 1 / `beta` above `tau`.

    Below `tau` the slope is `neg_slope` times that. After clipping, `add_binary` adds `binary_filter`'s weight.
    """
    ramp = torch.nn.functional.leaky_relu((adv - tau) / beta, neg_slope)
    weights = _clip(target_f0 + neg_slope * tau / beta + ramp, clip_weights_low, clip_weights_high)
    return weights + (adv > 0) if add_binary else weights


def standardized(advantages: Tensor, known: Tensor) -> Tensor:
    """Advantages (M, G) over their root mean square among the known steps (M,)."""
    advantages = advantages * known[:, None]
    mean_square = advantages.square().sum(0) / known.sum().clamp(min=1)
    return advantages / mean_square.sqrt().clamp(min=1e-12)


def _clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    return x if low is None and high is None else x.clamp(low, high)


def try_filter(function: Filter) -> None:
    """Runs a filter on made-up advantages, and checks the shape that it returns."""
    probe = torch.linspace(-1, 1, 6).view(3, 2)
    weights = function(probe)
    if not isinstance(weights, Tensor) or weights.shape != probe.shape:
        got = f"shape {tuple(weights.shape)}" if isinstance(weights, Tensor) else type(weights).__name__
        raise UserError(f"Agent.fbc_filter_func must give one weight per advantage: for shape (3, 2) it gave {got}.")


def bind_filter(function: Filter) -> Filter:
    """Checks a filter's shape, and returns it with its gin bindings filled in, so that no update looks them up."""
    try_filter(function)
    plain = getattr(function, "__wrapped__", None)
    # Under a scope of its own (@scope/filter) gin wraps it twice, and only that wrapper knows the scope.
    if plain is None or hasattr(plain, "__wrapped__") or function.__code__.co_name != "gin_wrapper":
        return function
    return partial(plain, **gin.get_bindings(function))
