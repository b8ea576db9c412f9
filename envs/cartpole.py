"""The quickstart's demonstrator."""

from typing import Any

import gin
import gymnasium as gym

from ..data.ranges import Fraction


@gin.configurable
class CartPoleDemonstrator:
    """Pushes the way that the pole is turning, which it reads from the simulator, and sometimes at random."""

    def __init__(self, env: gym.Env, random_share: Fraction = 0.2) -> None:
        self.simulator: Any = env.unwrapped
        self.random_share = random_share

    def __call__(self, observation: Any) -> int:
        rng = self.simulator.np_random
        return int(rng.integers(2) if rng.random() < self.random_share else self.simulator.state[3] > 0)
