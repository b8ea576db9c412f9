"""Makes an environment that was written for another library give right results here."""

from collections.abc import Callable
from typing import Any

import gin
import gymnasium as gym
from gymnasium import wrappers
from gymnasium.wrappers import vector

from ..data import Spaces, UserError
from ..data.errors import warn_once
from ..data.masks import ILLEGAL, LEGAL
from .layers import layers, members_have
from .masks import METHOD, TO_IGNORE, MaskMover, mask_method, refuse_hidden_mask, spaces_with_mask
from .scenarios import Scenario

OF_OBSERVATIONS = wrappers.NormalizeObservation | vector.NormalizeObservation
OF_REWARDS = wrappers.NormalizeReward | vector.NormalizeReward
CHANGES_REWARDS = OF_REWARDS | gym.RewardWrapper | gym.vector.VectorRewardWrapper
UNSAVED = (
    "{name} has the wrapper {wrapper}, whose running statistics no checkpoint holds. Scoring, a resume and a loaded "
    "policy would each start from new ones. Remove it: ginrl normalises by itself, and saves the statistics."
)


@gin.configurable
class EnvAdapter:
    """Obeys an action mask in `info` or from `action_masks()`, skips NormalizeReward and refuses NormalizeObservation.

    as_is  does none of that
    """

    def __init__(self, as_is: bool = False) -> None:
        self.as_is = as_is

    def adapt(self, env: Any, name: str) -> Any:
        """Returns the same environment, without any wrapper's running statistics."""
        outer: list[Any] = []
        for layer in layers(env):
            outer.append(layer)
            if isinstance(layer, OF_OBSERVATIONS) and layer.update_running_mean:
                self._refuse(name, "NormalizeObservation")
            elif isinstance(layer, OF_REWARDS) and layer.update_running_mean:
                self._skip(name, outer)
            elif isinstance(layer, gym.vector.SyncVectorEnv):
                for member in layer.envs:
                    self.adapt(member, name)
            elif members_have(layer, "update_running_mean") and any(outer[-1].get_attr("update_running_mean")):
                self._refuse(name, "NormalizeObservation or NormalizeReward")  # in processes of their own
        return env

    def _refuse(self, name: str, wrapper: str) -> None:
        message = UNSAVED.format(name=name, wrapper=wrapper)
        if not self.as_is:
            raise UserError(message)
        warn_once(message)

    def _skip(self, name: str, outer: list[Any]) -> None:
        """Skips NormalizeReward, and each wrapper around it that changes the rewards that it scaled."""
        if self.as_is:
            return self._refuse(name, "NormalizeReward")
        for wrapper in reversed(outer):
            if isinstance(wrapper, CHANGES_REWARDS):
                wrapper.step = wrapper.env.step  # pyright: ignore

    def find_mask(
        self, env: Any, name: str, spaces: Spaces, scenario: Callable[[], Scenario | None], team: bool
    ) -> Spaces:
        """The spaces with an action mask, if the environment gives one outside its observation. This may reset it."""
        if self.as_is or ILLEGAL in spaces.leaves:
            return spaces
        if mask_method(env):
            if team or not spaces.actions.sizes:
                raise UserError(
                    f"{name} has a method {METHOD}(), which is obeyed only for one agent with Discrete or "
                    f"MultiDiscrete actions. {TO_IGNORE}"
                )
            return spaces_with_mask(spaces)
        if spaces.actions.sizes and (first := scenario()) and _resets_with_mask(env, first, team):
            return spaces_with_mask(spaces)
        refuse_hidden_mask(env, name)
        return spaces

    def mask_mover(self, spaces: Spaces) -> MaskMover:
        return MaskMover(spaces, self.as_is)


def _resets_with_mask(env: Any, scenario: Scenario, team: bool) -> bool:
    try:
        _, info = env.reset(seed=scenario.seed, options=scenario.options)
        return any(LEGAL in each for each in (info.values() if team else [info]))
    except Exception:  # the collector will meet the same fault, and restart the environment or name its seed
        return False
