"""One-step tasks. Workers import this file, so it must not import torch."""

import gin
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


@gin.configurable
class Band(gym.Env):
    """Pays only for an action between 0.55 and 0.7."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.reward(action), True, False, {}

    def reward(self, action):
        return float(0.55 < action[0] < 0.7)


@gin.configurable
class TwoArms(Band):
    """The second arm pays twice as much as the first."""

    action_space = Discrete(2)

    def reward(self, action):
        return 1.0 + action


@gin.configurable
def first_arm(env):
    return lambda observation: 0


@gin.configurable
class Doors(Band):
    """Shows `sign`, and pays `prize` for the door that the sign stands for, give or take `noise` times as much."""

    action_space = Discrete(2)

    def __init__(self, sign=1.0, prize=1.0, noise=0.0):
        self.sign, self.prize, self.noise = sign, prize, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.full(1, self.sign, np.float32), {}

    def reward(self, action):
        return self.prize * ((action == (self.sign > 0)) + self.noise * self.np_random.normal())


@gin.configurable
class Sign(Band):
    """Pays for saying on which side of `offset` the reading lies."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, unit=1.0, offset=0.0, pay=1.0):
        self.unit, self.offset, self.pay = unit, offset, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.normal()
        return np.float32([self.offset + self.unit * self.side]), {}

    def step(self, action):
        return np.float32([self.offset]), self.pay * (action == (self.side > 0)), True, False, {}
