"""Meta-learning as in RL² (Duan et al., arXiv 1611.02779): several attempts at one task make one episode."""

from typing import Any

import gin
import gymnasium as gym
import numpy as np

from ...data.ranges import PositiveInt
from ...data.readers.casting import as_flag, as_reward
from ...data.spaces import BARE


@gin.configurable
class Attempts(gym.Wrapper):
    """Joins several episodes of an environment, all of one hidden task, into one.

    The hidden task is whatever `reset` draws. Each attempt resets with the same seed, and then gets fresh noise.
    The observation gains 'attempt': [1 on an attempt's first step, the share of attempts used]. `info` reports
    'attempt_01_return' and so on. A Dict observation keeps its keys, so an action mask still works.
    """

    def __init__(self, env: gym.Env, attempts: PositiveInt = 2) -> None:
        super().__init__(env)
        self.attempts = attempts
        self.returns: list[float] = []  # of the finished attempts
        space = env.observation_space
        self._keeps_keys = isinstance(space, gym.spaces.Dict) and "attempt" not in space.spaces
        parts = space.spaces if self._keeps_keys and isinstance(space, gym.spaces.Dict) else {BARE: space}
        self.observation_space = gym.spaces.Dict({**parts, "attempt": gym.spaces.Box(0, 1, (2,), np.float32)})
        self._seed = 0
        self._options: dict[str, Any] | None = None
        self._return = 0.0  # of the current attempt
        self._noise = np.random.default_rng()  # the environment's generator after each reset; runs on through attempts

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._seed = int(self._noise.integers(2**31)) if seed is None else seed
        self._options = options
        self._noise = np.random.default_rng([self._seed, 1])
        self.returns = []
        return self._begin_attempt()

    def _begin_attempt(self) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=self._seed, options=self._options)
        self.env.unwrapped.np_random = self._noise
        self._return = 0.0
        return self._observe(observation, first=True), info

    def _observe(self, observation: Any, first: bool) -> dict[str, Any]:
        parts = observation if self._keeps_keys else {BARE: observation}
        return {**parts, "attempt": np.array([first, len(self.returns) / self.attempts], np.float32)}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return += as_reward(reward)
        terminated = as_flag("terminated", terminated)
        truncated = as_flag("truncated", truncated)
        if not (terminated or truncated):
            return self._observe(observation, first=False), reward, False, False, info
        self.returns.append(self._return)
        info = {**info, f"attempt_{len(self.returns):02d}_return": self._return}
        if len(self.returns) == self.attempts:
            return self._observe(observation, first=False), reward, terminated, truncated, info
        observation, reset_info = self._begin_attempt()
        return observation, reward, False, False, {**info, **reset_info}
