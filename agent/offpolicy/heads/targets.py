"""Discounts and temporal-difference targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import gin
import torch
from torch import Tensor

from ....data.ranges import Fraction


@gin.configurable
@dataclass
class Multigammas:
    """The discounts that are learnt beside `Agent.gamma`, as an auxiliary task."""

    discrete: Sequence[Fraction] = (0.1, 0.9, 0.95, 0.97, 0.99, 0.995)
    continuous: Sequence[Fraction] = (0.1, 0.9, 0.95, 0.97, 0.99, 0.995)


def td_targets(
    rewards: Tensor, terminated: Tensor, remaining: Tensor, next_values: Tensor, gammas: Tensor, n_step: int
) -> Tensor:
    """Sums up to `n_step` rewards, fewer at a window's end, then bootstraps unless the episode terminated.

    rewards, terminated, remaining: (M,), as in a Batch; next_values: (M, G), of each step's next state; gammas: (G,),
    or (M, G) if they differ by step. Returns (M, G).
    """
    rewards = rewards[:, None]
    window_goes_on = (remaining > 1)[:, None]
    bootstrap = next_values.masked_fill(terminated[:, None], 0)
    targets = rewards + gammas * bootstrap
    for _ in range(n_step - 1):
        targets = rewards + gammas * torch.where(window_goes_on, targets.roll(-1, 0), bootstrap)
    return targets


def reduce_critics(values: Tensor, draws: int, minimum: bool) -> Tensor:
    """The minimum or mean (M, G) of values (C, M, G), over `draws` distinct critics for each entry."""
    if draws < len(values):
        values = values.gather(0, torch.rand_like(values).topk(draws, 0).indices)
    return values.amin(0) if minimum else values.mean(0)
