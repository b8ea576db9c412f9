"""Decides whether fixed data can teach the critics to rank actions.

Critics that have seen only successes know nothing but haste, so the action that they rate best cuts corners.
"""

import logging

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Sampling
from ..learner import Setup

DRAWS = 200  # of episodes


class Selecting(nn.Module):
    """Whether the critics select. Several networks share it, and it is stored with the weights."""

    is_on: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("is_on", torch.tensor(True))


def holds_only_successes(setup: Setup) -> bool:
    """Whether a sample of the data has rewards of two values, and each of its episodes ends on the higher one."""
    drawn = [t for t, _, _ in setup.dataset.sample(np.random.default_rng(0), DRAWS, Sampling(2**31)) if t.has_rewards]
    rewards = [t.rewards - t.penalties() for t in drawn]
    values = np.unique(np.concatenate([[], *rewards]))
    last = {float(each[-1]) for t, each in zip(drawn, rewards, strict=True) if t.terminated or t.truncated}
    if only_successes := len(values) == 2 and last == {values[1]}:
        logging.getLogger("ginrl").info("The data hold only successes, so the policy is their clone until it collects.")
    return only_successes
