"""What the collector keeps of a running episode: each agent's part in it, and the steps recorded so far."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...data import Spaces, Trajectory
from ...data.storage.disk_overflow import MemoryBudget
from ...data.trajectory import CORRECTED
from ...envs.scenarios import Episode

ASSISTED = "assisted"  # an episode's metric, like CORRECTED, which is the share of its steps
CHUNK_BYTES = 2**18  # of observations that a recording gathers before they count against its budget


class Recording:
    """The piece of an agent's episode that is being recorded. It is cut off after `limit` steps.

    Observations that do not fit the `budget` are kept in scratch files, both here and in the finished piece.
    """

    def __init__(
        self,
        observation: dict[str, np.ndarray],
        first_step: int,
        rl2: np.ndarray,
        limit: float,
        budget: MemoryBudget | None = None,
    ) -> None:
        self.first_step = first_step
        self.first_rl2 = rl2.copy() if first_step else None  # the reward and the action before the piece
        self.limit = limit
        self.observations = [observation]  # those after the chunks
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.extras: list[dict[str, np.ndarray]] = []
        self.corrected: list[int] = []  # the steps that a person took

        self._budget = budget
        self._chunks: list[dict[str, Any]] = []  # the earlier observations, stacked
        self._row_bytes = sum(array.nbytes for array in observation.values())

    def add(self, action: Any, reward: float, observation: dict[str, np.ndarray], extras: dict[str, Any]) -> None:
        if self._budget and len(self.observations) * self._row_bytes >= CHUNK_BYTES:
            self._chunks.append(self._budget.keep_while_used(_stacked(self.observations, observation)))
            self.observations = []
        self.actions.append(action)
        self.rewards.append(reward)
        self.observations.append(observation)
        self.extras.append(extras)

    def finish(self, spaces: Spaces, **labels: Any) -> Trajectory:
        """The steps as a Trajectory, with `labels` as its other fields."""
        observations = _stacked(self.observations, spaces.leaves)
        if self._chunks:
            chunks = [*self._chunks, observations]
            observations = {key: np.concatenate([chunk[key][:] for chunk in chunks]) for key in observations}
        extras = {name: np.array([row[name] for row in self.extras]) for name in self.extras[0]}
        if self.corrected:
            extras[CORRECTED] = np.isin(np.arange(len(self.rewards)), self.corrected).astype(np.float32)
        return Trajectory(
            self._budget.keep_while_used(observations) if self._budget else observations,
            np.array(self.actions, spaces.actions.dtype).reshape(len(self.actions), *spaces.actions.shape),
            np.array(self.rewards, np.float32),
            first_step=self.first_step,
            first_rl2=self.first_rl2,
            extras=extras,
            **labels,
        )


def _stacked(rows: list[dict[str, np.ndarray]], keys: Iterable[str]) -> dict[str, np.ndarray]:
    return {key: np.stack([row[key] for row in rows]) for key in keys}


class Outline(NamedTuple):
    """What an evaluation keeps of an agent's episode, to set it beside the critic's forecast and the data."""

    observation: dict[str, np.ndarray]  # the first
    rewards: list[float]
    actions: list[Any]
    later: list[dict[str, np.ndarray]]  # as many of the next observations as fit in CHUNK_BYTES


def outlined_steps(observations: dict[str, np.ndarray]) -> int:
    """How many observations like those, (slots, ...), an Outline keeps in `later`."""
    row_bytes = max(sum(array[:1].nbytes for array in observations.values()), 256)  # with Python's own
    return math.ceil(CHUNK_BYTES / row_bytes)


@dataclass(slots=True)
class AgentEpisode:
    """One agent's part in an episode."""

    name: str | None  # None in an environment with one agent
    info: dict[str, float]  # the last value of each number in `info`, but the sum of the costs
    is_learner: bool  # False for an opponent, whose steps are neither recorded nor counted
    steps: int = 0
    corrected: int = 0  # those of the steps that a person took
    total_reward: float = 0.0
    terminated: bool = False
    recording: Recording | None = None
    outline: Outline | None = None
    action: Any = None  # the last one sent
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # what the policy gave with that action

    def results(self) -> dict[str, float]:
        """`info`. A success that a person had a part in is not the policy's."""
        if not self.corrected:
            return self.info
        own = {name: 0.0 if "succe" in name.lower() else value for name, value in self.info.items()}
        return own | {ASSISTED: 1.0, CORRECTED: self.corrected / self.steps}


@dataclass
class RunningEpisode:
    """An episode in one environment, with all its agents."""

    episode: Episode
    number: int  # unique within a run
    waited: int = 0  # steps in a row that only opponents took
    live: dict[int, AgentEpisode] = field(default_factory=dict)  # by slot
    ended: list[AgentEpisode] = field(default_factory=list)

    def learners(self) -> list[AgentEpisode]:
        return [agent for agent in (*self.ended, *self.live.values()) if agent.is_learner]

    def conclude(self) -> Episode:
        """Fills in the episode's totals over the learner's agents. An agent that is still live was stopped by a cap."""
        episode = self.episode
        learners = self.learners()
        episode.capped = bool(self.live)
        episode.terminated = all(agent.terminated for agent in learners)
        info: dict[str, list[float]] = {}
        for agent in learners:
            episode.total_reward += agent.total_reward
            if agent.name:
                episode.returns[agent.name] = episode.returns.get(agent.name, 0.0) + agent.total_reward
            for name, value in agent.results().items():
                info.setdefault(name, []).append(value)
        episode.info = {name: sum(values) / len(values) for name, values in info.items()}
        return episode


@dataclass
class Rollout:
    """What one call of `Collector.run` produced."""

    trajectories: list[Trajectory] = field(default_factory=list)  # ended episodes, and finished pieces of long ones
    episodes: list[Episode] = field(default_factory=list)
    outlines: list[Outline] = field(default_factory=list)  # in place of trajectories, where nothing is recorded
    steps: int = 0  # of environments, however many agents act in each

    def add(self, later: "Rollout") -> None:
        self.trajectories += later.trajectories
        self.episodes += later.episodes
        self.outlines += later.outlines
        self.steps += later.steps
