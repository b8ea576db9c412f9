"""Warns of an action mask that is not in the observation, and so would be ignored."""

from typing import Any

import gymnasium as gym

from ..data.errors import warn_once
from ..data.masks import LEGAL, mask_name
from ..data.readers.observation_keys import keys_of

METHOD = "action_masks"  # sb3-contrib's convention
IN_INFO = (
    f"gives info['{LEGAL}'], which the agent does not obey. Add @MaskFromInfo to GymTask.wrappers. With several "
    "agents or a vectorized environment, give the mask in a Dict observation instead."
)


def has_mask(space: gym.Space) -> bool:
    return any(map(mask_name, keys_of(space)))


def warn_of_ignored_mask(env: Any, name: str) -> None:
    """Call it for an environment whose observation has no mask."""
    while env is not None:
        inner = getattr(env, "__dict__", {}).get("env")  # not `env.env`, which a wrapper may pass on
        inner_space = getattr(inner, "observation_space", None)
        if isinstance(inner_space, gym.Space) and has_mask(inner_space):
            warn_once(
                f"The wrapper {type(env).__name__} hides the action mask of {name}, so the agent does not obey it. "
                f"Remove the wrapper, or have it keep the key '{LEGAL}'."
            )
            return
        if callable(getattr(env, METHOD, None)):
            fix = "Add @MaskFromMethod to GymTask.wrappers"
            if not isinstance(env, gym.Env):
                fix = f"Give the mask in a Dict observation, as '{LEGAL}'"
            warn_once(f"{name} has a method {METHOD}(), which the agent does not obey. {fix}.")
            return
        env = inner
