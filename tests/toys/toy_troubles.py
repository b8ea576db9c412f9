"""Small environments in which a run can be broken in one way, or filmed. Workers import this file."""

import os

import gin
import numpy as np
from toy_envs import Cue


@gin.configurable
class Signal(Cue):
    """Twenty steps, each of which pays for the action that a light shows. The light changes at one step in five.

    With `dark`, the light cannot be seen. With `reversed_training`, the training seeds pay for the other action.
    """

    def __init__(self, prize=1.0, dark=False, reversed_training=False):
        super().__init__((20,), prize)
        self.dark, self.reversed_training = dark, reversed_training

    def observe(self):
        self.cue = int(self.np_random.integers(2)) if self.time == 0 else self.cue ^ (self.np_random.random() < 0.2)
        return np.float32([0 if self.dark else 2 * self.cue - 1, 0])

    def step(self, action):
        return super().step(1 - action if self.reversed_training and self.seed >= 2_000_000 else action)


@gin.configurable
class Drawn(Cue):
    """Draws its seed in red and its step in green. With `crashes`, drawing ends the process, as a driver may."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None, crashes=False):
        super().__init__()
        self.crashes = crashes

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 1.0, *rest

    def render(self):
        if self.crashes:
            os._exit(134)
        return np.full((8, 8, 3), [100 * self.seed, 40 * self.time, 0], np.uint8)
