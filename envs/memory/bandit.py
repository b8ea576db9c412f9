"""A bandit with hidden means, and the classic way to play it."""

from typing import Any

import gin
import gymnasium as gym
import numpy as np

from ...data.ranges import PositiveInt


@gin.configurable
class Bandit(gym.Env):
    """One pull is an episode. Each arm pays 1 with a probability drawn uniformly at reset. There is nothing to see."""

    def __init__(self, arms: PositiveInt = 5) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(arms)
        self.means = np.zeros(arms)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.means = self.np_random.random(len(self.means))
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return np.zeros(1, np.float32), float(self.np_random.random() < self.means[action]), True, False, {}


@gin.configurable
class ThompsonSampling:
    """A script for a Bandit inside Attempts: pulls the arm that is best in one draw from the posterior."""

    def __init__(self, env: gym.Env) -> None:
        self.env, self._pulled = env, []

    def __call__(self, observation: Any) -> int:
        rewards, arms = self.env.get_wrapper_attr("returns"), gym.spaces.flatdim(self.env.action_space)
        del self._pulled[len(rewards) :]  # all of them, when a new episode has begun
        pulled = np.array(self._pulled, int)
        wins, pulls = np.bincount(pulled, rewards, arms), np.bincount(pulled, minlength=arms)
        self._pulled.append(int(self.env.np_random.beta(1 + wins, 1 + pulls - wins).argmax()))
        return self._pulled[-1]
