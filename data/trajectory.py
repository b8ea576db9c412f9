"""The one type in which environments, datasets and learners exchange experience."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .actions import ActionCodec
from .errors import UserError
from .readers.validation import REWARD_MISSING, validated

# Names in `Trajectory.extras`.
COST = "cost"  # also its key in an environment's `info`
COST_WEIGHT = "cost_weight"
CORRECTED = "corrected"  # 1 where a person took over. A trajectory without such a step lacks it.
TAKEOVER_PENALTY = "takeover_penalty"  # of the policy's last step before each stretch of those


def penalties_in(extras: Mapping[str, np.ndarray]) -> np.ndarray | float:
    """Cost times cost weight, and the penalties for takeovers. NaN marks the steps of a batch that lack one."""
    parts = [extras[COST] * extras[COST_WEIGHT]] if COST in extras and COST_WEIGHT in extras else []
    parts += [extras[TAKEOVER_PENALTY]] if TAKEOVER_PENALTY in extras else []
    return sum((np.nan_to_num(part).astype(np.float32) for part in parts), 0.0)


@dataclass(eq=False, slots=True)
class Trajectory:
    """T consecutive steps of one agent: an episode, or a piece of one.

    observations  key -> (T + 1, ...), keyed as by `Spaces.flatten`; the last row is the true final observation
    actions       (T, *action shape), in the environment's units. Text, here and above, is one string per row.
    rewards       (T,) float32, raw
    terminated    the episode ended by its own rules, so nothing is bootstrapped after the last step
    truncated     the episode ended at a time limit. With neither flag, this is a fragment of an episode that went on.
    action_known  (T,) bool, or None if all are known. An unknown action's row holds any member of the space.
    first_step    the index of the first observation in its episode
    first_rl2     (1 + encoded action width,): the reward and action before a piece that starts mid-episode
    scenario      the seed that the episode was started with
    episode       a number that the pieces and agents of one episode share
    agent         the agent's name, in an environment with several
    extras        name -> (T, ...), such as the behaviour log-probability, or 'cost' and 'cost_weight'
    fresh         True if the replay buffer drew it from the run's own experience. It is not stored in files.
    task          the task's name, in a run with several
    group         its scenario's, which the episodes that are compared with each other share. Not stored either.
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
    fresh: bool = False
    task: str | None = None
    group: int | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def has_rewards(self) -> bool:
        """False for a demonstration that was recorded without them. Its `rewards` are then zeros that mean nothing."""
        return REWARD_MISSING not in self.extras

    def penalties(self) -> np.ndarray:
        """What learning subtracts from each step's reward."""
        return np.zeros_like(self.rewards) + penalties_in(self.extras)

    def with_takeover_penalty(self, penalty: float) -> Self:
        """A person's rescue hides what the policy's mistake would have cost, so the takeover itself counts as that
        cost (Luo et al., arXiv 2311.12996)."""
        if CORRECTED not in self.extras:
            return self
        provoked = np.diff(self.extras[CORRECTED], append=0) > 0
        return replace(self, extras=self.extras | {TAKEOVER_PENALTY: np.float32(penalty) * provoked})

    def corrections(self, codec: ActionCodec, chunk_length: int = 1) -> list[Self]:
        """Each stretch of steps that a person took, as a piece of its own.

        It has the step before, and the rest of its last step's chunk, or a short one could not be learnt from.
        """
        if CORRECTED not in self.extras:
            return []
        kept = np.convolve(self.extras[CORRECTED], np.ones(chunk_length + 1))[1 : len(self) + 1] > 0
        edges = np.flatnonzero(np.diff(kept.astype(int), prepend=0, append=0)).tolist()
        return [self._part(start, stop, codec) for start, stop in zip(edges[::2], edges[1::2], strict=True)]

    def _part(self, start: int, stop: int, codec: ActionCodec) -> Self:
        before = slice(start - 1, start)
        return replace(
            self,
            observations={key: np.array(rows[start : stop + 1]) for key, rows in self.observations.items()},
            actions=self.actions[start:stop],
            rewards=self.rewards[start:stop],
            terminated=self.terminated and stop == len(self),
            truncated=self.truncated and stop == len(self),
            action_known=None if self.action_known is None else self.action_known[start:stop],
            first_step=self.first_step + start,
            first_rl2=np.append(self.rewards[before], codec.encode(self.actions[before])) if start else self.first_rl2,
            extras={name: values[start:stop] for name, values in self.extras.items()},
        )

    @classmethod
    def from_arrays(
        cls, observations: Any, actions: Any, rewards: Any, terminated: bool = False, **fields: Any
    ) -> Self:
        """Validates the arrays of one episode of T steps. Unless it terminated, it counts as truncated.

        `observations` is an array, or dicts and tuples of arrays, with T + 1 rows. T rows will do, but an episode
        that did not terminate then loses its last step, whose outcome is unknown. `rewards` may be None.
        """
        where = "Trajectory.from_arrays"
        if np.ndim(terminated) or np.ndim(fields.setdefault("truncated", np.logical_not(terminated))):
            raise UserError(f"{where}: 'terminated' and 'truncated' describe the episode. Pass the last step's flags.")
        trajectory = cls(**validated(where, observations, actions, rewards, terminated, **fields))
        if not len(trajectory):
            raise UserError(f"{where}: no step has a known outcome. Pass at least one step and the observation after.")
        return trajectory
