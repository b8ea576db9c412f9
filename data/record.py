"""An episode as its source stores it, before it is fitted to a task."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from .spaces import Spaces
from .trajectory import Trajectory
from .validation import validated


@dataclass(slots=True)
class Record:
    where: str  # the file and the episode, for messages
    trajectory: Trajectory  # the usable steps, perhaps none, in the source's own dtypes and units
    steps: int  # as stored: a last step with no outcome counts here
    total_reward: float
    format: str = "trajectories"
    spaces: Spaces | None = None  # only if the source states them
    encoded: bool = False  # the actions are as `ActionCodec.encode` gives them
    action_range: tuple[Any, Any] | None = None  # bounds that stand for those of the task's Box
    clip_actions: bool = False
    vocabulary: str | None = None  # the digest of the one that numbered its words

    @classmethod
    def of(cls, where: str, format: str, observations: Any, actions: Any, rewards: Any, **rest: Any) -> Self:
        """Takes the arguments of `validated`."""
        trajectory = Trajectory(**validated(where, observations, actions, rewards, **rest))
        total = np.asarray(rewards, np.float32).sum(dtype=np.float64)
        return cls(where, trajectory, len(rewards), float(total), format)

    @classmethod
    def wrap(cls, where: str, trajectory: Trajectory) -> Self:
        return cls.of(where, "trajectories", **{f.name: getattr(trajectory, f.name) for f in fields(trajectory)})
