"""Group-in-group policy optimisation (Feng et al., arXiv 2505.10978): its advantages and its loss.

Shapes in this folder: R rows, one per turn; K response tokens of all rows; V the vocabulary; L layers; F channels.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import gin
import numpy as np
import torch
from annotated_types import Gt
from torch import Tensor

from ...data.ranges import BelowOne, Fraction, NonNegative

LARGEST_LOG_RATIO = 20.0  # far past every clip; keeps exp finite, or its gradient would be 0 times infinity


class Turns(NamedTuple):
    """One episode, as far as its advantages depend on it."""

    goal: Hashable
    anchors: Sequence[Hashable]  # what was observed before each action
    rewards: np.ndarray
    invalid: np.ndarray


def discounted(rewards: np.ndarray, gamma: float) -> np.ndarray:
    """(T,) -> the return from each step on."""
    returns = rewards.astype(np.float64)
    for step in reversed(range(len(returns) - 1)):
        returns[step] += gamma * returns[step + 1]
    return returns


def relative(values: np.ndarray, keys: Sequence[Hashable], by_std: bool, keep_single: bool = False) -> np.ndarray:
    """(R,) -> each value less the mean of those with its key. A value alone gives 0, or with `keep_single` itself."""
    numbers: dict[Hashable, int] = {}
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    sizes = np.bincount(groups)
    # Measured from a member, so that equal values give exactly 0.
    shifted = values - values[np.unique(groups, return_index=True)[1]][groups]
    centred = shifted - (np.bincount(groups, shifted) / sizes)[groups]
    std = np.sqrt(np.bincount(groups, centred**2) / np.maximum(sizes - 1, 1))
    if keep_single:
        centred, std = np.where(sizes[groups] == 1, values, centred), np.where(sizes == 1, 1.0, std)
    return centred / (std[groups] + 1e-6) if by_std else centred


@gin.configurable
@dataclass(frozen=True)
class GiGPO:
    """`step_weight` is ω: at 0 this is GRPO. docs/language.md has the other settings."""

    gamma: Fraction = 0.95
    step_weight: NonNegative = 1.0
    normalization: Literal["mean_norm", "mean_std_norm"] = "mean_norm"
    invalid_penalty: NonNegative = 0.1
    clip_low: BelowOne = 0.2
    clip_high: NonNegative = 0.2
    dual_clip: Annotated[float, Gt(1)] | None = 3.0
    entropy_coeff: NonNegative = 0.001
    kl_coeff: NonNegative = 0.0

    def advantages(self, episodes: Sequence[Turns]) -> np.ndarray:
        """(R,), for the episodes' turns end to end. A group's statistics are over its rows, as in verl-agent."""
        penalty = self.invalid_penalty * np.concatenate([e.invalid for e in episodes])
        whole = np.concatenate([np.full(len(e.rewards), e.rewards.sum(dtype=np.float64)) for e in episodes])
        onward = np.concatenate([discounted(e.rewards, self.gamma) for e in episodes])
        goals = [e.goal for e in episodes for _ in e.anchors]
        anchors = [(e.goal, anchor) for e in episodes for anchor in e.anchors]
        by_std = self.normalization == "mean_std_norm"
        of_episode = relative(whole - penalty, goals, by_std, keep_single=True)
        return of_episode + self.step_weight * relative(onward - penalty, anchors, by_std)

    def surrogate(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """The clipped loss (K,) of each token."""
        ratio = log_ratio.clamp(max=LARGEST_LOG_RATIO).exp()
        loss = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - self.clip_low, 1 + self.clip_high))
        if self.dual_clip is None:
            return loss
        return torch.where(advantages < 0, torch.minimum(loss, -self.dual_clip * advantages), loss)


def entropy(log_probs: Tensor) -> Tensor:
    """(K, V) -> (K,)."""
    return -(log_probs.exp() * log_probs.clamp(min=torch.finfo(log_probs.dtype).min)).sum(-1)


def kl_estimate(log_probs: Tensor, reference: Tensor) -> Tensor:
    """(K,) of sampled tokens -> (K,), never negative, whose mean estimates KL(policy, reference)."""
    log_ratio = (reference - log_probs).clamp(max=LARGEST_LOG_RATIO)
    return log_ratio.exp() - log_ratio - 1
