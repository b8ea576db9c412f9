"""Wrappers for any gymnasium environment."""

from collections.abc import Callable, Sequence
from typing import Any

import gin
import gymnasium as gym
import numpy as np

from ..data import UserError
from ..data.actions import ActionCodec
from ..data.masks import LEGAL, flat_mask
from ..data.spaces import BARE
from .masks import METHOD

SCRIPTED_ACTION = "scripted_action"


class Scripted(gym.Wrapper):
    """Ignores the action that it is given. It takes the one that `script` chooses, and reports that in `info`."""

    def __init__(self, env: gym.Env, script: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self.script = script
        self._observation = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        action = self.script(self._observation)
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        return self._observation, reward, terminated, truncated, {**info, SCRIPTED_ACTION: action}


class ForgetStickyAction(gym.Wrapper):
    """MinAtar sometimes repeats the last action, even that of the episode before. Then a seed would not fix one."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)


@gin.configurable
class KeepObservations(gym.ObservationWrapper):
    """Keeps only these entries of a flat Box observation. Hiding velocities makes a control task need memory."""

    def __init__(self, env: gym.Env, indices: Sequence[int] = gin.REQUIRED) -> None:  # pyright: ignore
        super().__init__(env)
        self.indices = list(indices)
        box = env.observation_space
        if not isinstance(box, gym.spaces.Box) or len(box.shape) != 1 or not set(indices) <= set(range(box.shape[0])):
            raise UserError(f"KeepObservations.indices = {indices} are not entries of the observation {box}.")
        low, high = box.low[self.indices], box.high[self.indices]
        self.observation_space = gym.spaces.Box(low, high, dtype=box.dtype.type)  # pyright: ignore

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self.indices]


class _AddMask(gym.Wrapper):
    """Puts the observation under 'observation', beside an action mask that a subclass fetches."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._sizes = ActionCodec(env.action_space).sizes
        if not self._sizes:
            raise UserError(f"An action mask needs Discrete or MultiDiscrete actions, not {env.action_space}.")
        mask = gym.spaces.MultiBinary(sum(self._sizes))
        self.observation_space = gym.spaces.Dict({BARE: env.observation_space, LEGAL: mask})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._masked(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._masked(observation, info), reward, terminated, truncated, info

    def _masked(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        return {BARE: observation, LEGAL: self._mask(info)}

    def _mask(self, info: dict[str, Any]) -> np.ndarray:
        raise NotImplementedError


@gin.configurable
class MaskFromInfo(_AddMask):
    """Moves `info['action_mask']`, as gymnasium's Taxi gives it, into the observation, where the agent obeys it."""

    def _mask(self, info: dict[str, Any]) -> np.ndarray:
        if LEGAL not in info:
            raise UserError(
                f"MaskFromInfo needs info['{LEGAL}'] from every reset and step, but `info` holds {list(info)}. "
                "Give the mask there, or remove the wrapper."
            )
        return flat_mask(f"info['{LEGAL}']", info[LEGAL], self._sizes)


@gin.configurable
class MaskFromMethod(_AddMask):
    """Puts what the environment's `action_masks()` returns, as for sb3-contrib's MaskablePPO, into the observation."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        if not env.has_wrapper_attr(METHOD):
            raise UserError(f"MaskFromMethod needs a method {METHOD}(), which {env} lacks. Remove the wrapper.")

    def _mask(self, info: dict[str, Any]) -> np.ndarray:
        return flat_mask(f"{METHOD}()", self.env.get_wrapper_attr(METHOD)(), self._sizes)
