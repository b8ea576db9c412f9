"""Moves an action mask from `info`, or from a method, into the observation, where the agent obeys it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from ..data import Spaces, UserError
from ..data.masks import ILLEGAL, LEGAL, flat_mask, mask_name
from ..data.readers.observation_keys import keys_of
from ..data.spaces import BARE
from .layers import layers, members_have

METHOD = "action_masks"  # sb3-contrib's convention
TO_IGNORE = "To ignore the mask, bind EnvAdapter.as_is = True."


def has_mask(space: gym.Space) -> bool:
    return any(map(mask_name, keys_of(space)))


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The `action_masks` of the environment, of a wrapper, or of a vector's members."""
    for layer in layers(env):
        if callable(method := getattr(layer, METHOD, None)):
            return method
        if members_have(layer, METHOD):
            return partial(layer.call, METHOD)
    return None


def refuse_hidden_mask(env: Any, name: str) -> None:
    """Call it for an environment whose observation has no mask."""
    for wrapper, inner in zip(layers(env), list(layers(env))[1:], strict=False):
        space = getattr(inner, "observation_space", None)
        if isinstance(space, gym.Space) and has_mask(space):
            raise UserError(
                f"The wrapper {type(wrapper).__name__} hides the action mask of {name}. Remove the wrapper, or have "
                f"it keep the key '{LEGAL}'. {TO_IGNORE}"
            )


def spaces_with_mask(spaces: Spaces) -> Spaces:
    """Adds the key 'action_mask'. Every other key stays as it was, so that data and settings still fit."""
    space = spaces.observation_space
    parts = space.spaces if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple) else {BARE: space}
    mask = gym.spaces.MultiBinary(spaces.actions.width)
    return Spaces(gym.spaces.Dict({**_by_name(parts), LEGAL: mask}), spaces.action_space)


def _by_name(parts: Any) -> Mapping[str, Any]:
    return parts if isinstance(parts, Mapping) else {str(index): part for index, part in enumerate(parts)}


class MaskMover:
    """Gives observations the mask that `spaces_with_mask` added, and leaves any others alone."""

    def __init__(self, spaces: Spaces, as_is: bool) -> None:
        space = spaces.observation_space
        self._keys = space.spaces if isinstance(space, gym.spaces.Dict) else {}
        self._sizes = spaces.actions.sizes
        self._refuses_masks = ILLEGAL not in spaces.leaves and not as_is

    def __call__(self, observation: Any, info: Mapping[str, Any], env: Any, ended: bool, rows: int = 0) -> Any:
        """`rows` is the size of a vector environment's batch. An episode's last observation needs no mask."""
        if self._refuses_masks and LEGAL in info:
            raise UserError(
                f"info['{LEGAL}'] is obeyed only if `reset` gives it too, and the actions are Discrete or "
                f"MultiDiscrete. {TO_IGNORE}"
            )
        is_dict = isinstance(observation, Mapping)
        if LEGAL not in self._keys or (is_dict and LEGAL in observation):
            return observation
        if LEGAL in info:
            mask = info[LEGAL]
        elif method := mask_method(env):
            mask = method()
        elif ended:
            mask = np.ones((rows, sum(self._sizes)) if rows else sum(self._sizes), bool)
        else:
            raise UserError(f"It gave no '{LEGAL}' at this step. Give one at every step.")
        parts = _by_name(observation) if is_dict or BARE not in self._keys else {BARE: observation}
        return {**parts, LEGAL: mask if rows else flat_mask(f"The '{LEGAL}'", mask, self._sizes)}
