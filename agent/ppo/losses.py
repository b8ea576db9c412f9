"""The equations of PPO (Schulman et al., arXiv 1707.06347) and GAE (arXiv 1506.02438). Every array is (M,)."""

import numpy as np
import torch
from torch import Tensor


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    following: np.ndarray,
    terminated: np.ndarray,
    last: np.ndarray,
    gamma: float,
    lam: float,
) -> np.ndarray:
    """Advantages of runs of steps laid end to end. `last` marks each run's end, where `following` is the value of the
    next observation. It counts at a time limit and at a fragment's end, and not at a termination."""
    next_values = np.where(last, following, np.roll(values, -1)) * ~terminated
    deltas, carries = (rewards + gamma * next_values - values).tolist(), (gamma * lam * ~last).tolist()
    advantage = 0.0
    for step in reversed(range(len(deltas))):
        deltas[step] = advantage = deltas[step] + carries[step] * advantage
    return np.array(deltas, np.float32)


def standardized(advantages: np.ndarray) -> np.ndarray:
    return (advantages - advantages.mean()) / max(1e-4, float(advantages.std()))


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """To be maximised."""
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def value_error(values: Tensor, targets: Tensor, cap: float | None) -> Tensor:
    """`cap` bounds the squared error itself, as RLlib's `vf_clip_param` does: a larger error gives no gradient."""
    squares = (values - targets).square()
    return squares if cap is None else squares.clamp(max=cap)


def adapted_kl_weight(weight: float, kl: float, target: float) -> float:
    return weight * (1.5 if kl > 2 * target else 0.5 if kl < 0.5 * target else 1.0)
