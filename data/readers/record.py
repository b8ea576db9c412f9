"""An episode as its source stores it, before it is fitted to a task."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from ..spaces import Spaces
from ..trajectory import Trajectory
from .validation import validated


@dataclass(slots=True)
class Record:
    """What a reader yields for each episode: its trajectory, and what `fit_to_spaces` needs to know about it."""

    where: str  # the file and the episode, for messages
    trajectory: Trajectory  # the usable steps, perhaps none, in the source's own dtypes and units
    steps: int  # as stored, so including a last step whose outcome is unknown
    total_reward: float  # of all those steps
    format: str = "trajectories"  # the reader's name
    spaces: Spaces | None = None  # only if the source states them
    encoded: bool = False  # the actions are as `ActionCodec.encode` gives them
    action_range: tuple[Any, Any] | None = None  # the stored actions' bounds, to be rescaled to the task's Box
    clip_actions: bool = False  # clip actions outside their bounds, instead of refusing them
    vocabulary: str | None = None  # the digest of the one that numbered its words
    continues: bool = False  # it is a further piece of the record before, whose `steps` and `total_reward` include it

    @classmethod
    def of(cls, where: str, format: str, observations: Any, actions: Any, rewards: Any, **rest: Any) -> Self:
        """Validates an episode's arrays. `rest` holds further arguments of `validated`."""
        trajectory = Trajectory(**validated(where, observations, actions, rewards, **rest))
        if rewards is None:
            return cls(where, trajectory, len(actions), 0.0, format)
        total = np.asarray(rewards, np.float32).sum(dtype=np.float64)
        return cls(where, trajectory, len(rewards), float(total), format)

    @classmethod
    def wrap(cls, where: str, trajectory: Trajectory) -> Self:
        """Validates a trajectory that was made in memory."""
        return cls.of(where, "trajectories", **{f.name: getattr(trajectory, f.name) for f in fields(trajectory)})
