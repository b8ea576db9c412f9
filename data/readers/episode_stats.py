"""Counts of a dataset's episodes, steps and returns."""

from typing import Any

from .record import Record


class EpisodeStats:
    """Counts episodes as their source stores them, including those that are too short to train on."""

    def __init__(self) -> None:
        self.episodes = 0
        self.steps = 0
        self.transitions = 0  # the steps whose outcome is known, which are those that can train
        self.total_reward = 0.0
        self.without_rewards = 0  # episodes that were recorded without, which no mean return includes
        self.formats: set[str] = set()
        self.endings = {"terminated": 0, "truncated": 0, "fragment": 0}
        self._episode_starts = 0  # of single-agent episodes, which may be stored in several pieces
        self._team_episodes: set[tuple[int | None, int | None]] = set()  # (scenario, episode) of multi-agent ones

    def add(self, record: Record) -> None:
        t = record.trajectory
        self.transitions += len(t)
        self.endings["terminated" if t.terminated else "truncated" if t.truncated else "fragment"] += 1
        if record.continues:
            return
        self.episodes += 1
        self.steps += record.steps
        self.total_reward += record.total_reward
        self.formats.add(record.format)
        if not t.has_rewards:
            self.without_rewards += 1
        elif t.agent is not None and t.episode is not None:
            self._team_episodes.add((t.scenario, t.episode))
        elif t.first_step == 0:
            self._episode_starts += 1

    @property
    def mean_return(self) -> float | None:
        """The mean over stored trajectories, whether those are whole episodes or not. None if none has rewards."""
        rewarded = self.episodes - self.without_rewards
        return self.total_reward / rewarded if rewarded else None

    @property
    def played_return(self) -> float | None:
        """The mean return as an evaluation counts it: an episode's pieces, and a team's members, are summed."""
        whole_episodes = self._episode_starts + len(self._team_episodes)
        return self.total_reward / whole_episodes if whole_episodes else self.mean_return

    def to_json(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, set) else value for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "EpisodeStats":
        stats = EpisodeStats()
        vars(stats).update(stored)
        stats.formats = set(stored["formats"])
        stats._team_episodes = set(map(tuple, stored["_team_episodes"]))
        return stats
