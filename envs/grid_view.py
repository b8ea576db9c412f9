"""MiniGrid's observations as a network can use them."""

from typing import Any

import gin
import gymnasium as gym
import numpy as np

from ..data.errors import UserError, import_extra
from .layers import layers


@gin.configurable
class MiniGridView(gym.ObservationWrapper):
    """Keeps what the agent sees, with each cell's object, colour and state one-hot. The mission's text is dropped.

    MiniGrid's own OneHotPartialObsWrapper gives the same bits, in a Python loop over the cells.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        constants = import_extra("minigrid.core.constants", "minigrid")
        space = env.observation_space
        if not (isinstance(space, gym.spaces.Dict) and {"image", "mission"} <= space.keys()):
            raise UserError(f"MiniGridView needs a MiniGrid environment, but the observations are {space}.")
        sizes = [len(constants.OBJECT_TO_IDX), len(constants.COLOR_TO_IDX), len(constants.STATE_TO_IDX)]
        if any(type(layer).__name__ == "FullyObsWrapper" for layer in layers(env)):
            sizes[2] = len(constants.DIR_TO_VEC)  # the state of the agent's own cell is the way that it faces
        self._sizes = np.array(sizes)
        self._first_bits = np.cumsum([0, *sizes[:-1]])
        view: Any = space["image"]
        self._shape = (*view.shape[:2], sum(sizes))
        self.observation_space = gym.spaces.Box(0, 1, self._shape, np.uint8)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        if ((observation["image"] < 0) | (observation["image"] >= self._sizes)).any():
            raise UserError("MiniGridView needs each cell's object, colour and state. Remove the wrapper before it.")
        bits = np.zeros(self._shape, np.uint8)
        np.put_along_axis(bits, observation["image"] + self._first_bits, 1, axis=2)
        return bits
