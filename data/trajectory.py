"""The one type of experience that crosses every seam."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False, slots=True)
class Trajectory:
    """T consecutive steps of one agent: an episode, or a piece of one. Neither flag set means a fragment.

    observations  key -> (T + 1, ...), keyed as by `Spaces.flatten`; the last row is the true final observation
    actions       (T, *action shape), in the environment's units
    rewards       (T,) float32, raw
    action_known  (T,) bool, or None if all are known. An unknown action's row holds any member of the space.
    first_step    the index of the first observation in its episode
    first_rl2     (1 + encoded action width,): the reward and action before a piece that starts mid-episode
    extras        name -> (T, ...), such as the behaviour log-probability or a cost
    """

    observations: dict[str, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool = False
    truncated: bool = False
    action_known: np.ndarray | None = None
    first_step: int = 0
    first_rl2: np.ndarray | None = None
    scenario: int | None = None
    episode: int | None = None
    agent: str | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rewards)
