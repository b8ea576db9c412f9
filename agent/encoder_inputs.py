"""Finds out which of its inputs a timestep encoder really reads, and refuses those that would mislead a policy."""

from collections import UserDict
from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from ..data import UserError
from .learner import Setup

WITHOUT_REWARDS = "offline_episodes_without_rewards"  # a dataset's metric, if it has such


class _Watched(UserDict[str, Tensor]):
    """Two made-up rows of observations, which note the keys that are looked up."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.read: set[str] = set()
        for key, leaf in setup.spaces.inputs.items():
            leaf.seed(0)
            row = np.clip(0, leaf.low, leaf.high) if isinstance(leaf, Box) else leaf.sample()
            self[key] = torch.from_numpy(np.array([row, row], setup.spaces.dtypes[key])).to(setup.device)

    def __getitem__(self, key: str) -> Tensor:
        self.read.add(key)
        return super().__getitem__(key)


@torch.no_grad()
def _encode(encoder: nn.Module, setup: Setup, reward: float) -> tuple[Tensor, set[str]]:
    observations, was_training = _Watched(setup), {module: module.training for module in encoder.modules()}
    rl2 = torch.zeros(2, setup.spaces.rl2_width, device=setup.device)
    rl2[:, 0] = reward
    output = encoder.eval()(observations, rl2)
    for module, training in was_training.items():
        module.training = training
    return output, observations.read


def refuse_seen_rewards(encoder: nn.Module, setup: Setup) -> None:
    """A policy that learns from data without rewards would meet its first one in the environment."""
    if WITHOUT_REWARDS in setup.dataset.metrics() and not torch.equal(*(_encode(encoder, setup, r)[0] for r in (0, 1))):
        name = type(encoder).__name__
        raise UserError(
            f"The data has no rewards, but {name} reads the previous one: always 0 in the data, and the real one in an "
            "environment. Hide it, as FFTstepEncoder.hide_rl2s = True does, or name the data's rewards with "
            "OfflineDataset.columns."
        )


def refuse_leaked_keys(encoder: nn.Module, setup: Setup, seen_by_heads: Sequence[str]) -> None:
    """An encoder may pass over a key because the policy must not know it, as with a simulator's hidden state."""
    if hasattr(encoder, "observation_keys") or len(setup.spaces.inputs) == 1:
        return
    if leaked := sorted(set(seen_by_heads) - _encode(encoder, setup, 0)[1]):
        raise UserError(
            f"{type(encoder).__name__} ignores the observation keys {leaked}, but the actor and the critics would see "
            "them. Set its attribute `observation_keys` to the keys that they may see, or bind "
            "Agent.heads_see_observations = False."
        )
