"""Looks through an environment's wrappers."""

import math
from collections.abc import Iterator
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from .memory.attempts import Attempts


def layers(env: Any) -> Iterator[Any]:
    """The environment, and then each that it wraps, from the outside in."""
    while env is not None:
        yield env
        env = getattr(env, "__dict__", {}).get("env")  # not `env.env`, which a wrapper may pass on


def members_have(env: Any, attribute: str) -> bool:
    """Whether this is gymnasium's vector of separate environments, and they or their wrappers have that attribute."""
    return isinstance(env, SyncVectorEnv | AsyncVectorEnv) and any(env.call("has_wrapper_attr", attribute))


def time_limit_of(env: Any) -> int | None:
    """The most steps that the environment's wrappers allow an episode."""
    limit = math.inf
    for layer in reversed(list(layers(env))):
        if isinstance(layer, TimeLimit):
            limit = min(limit, layer._max_episode_steps)
        elif isinstance(layer, Attempts):
            limit *= layer.attempts
    return None if limit == math.inf else int(limit)
