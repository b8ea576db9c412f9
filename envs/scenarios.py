"""The Scenarios seam: which episode is played next."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

# Disjoint by construction, and the same in every run, so that runs are scored on the same episodes.
SEEDS = {"dev": range(1_000_000), "heldout": range(1_000_000, 2_000_000), "train": range(2_000_000, 2**31)}


@dataclass(frozen=True)
class Scenario:
    """An episode starts with `env.reset(seed=seed, options=parameters)`."""

    seed: int
    group: int | None = None
    parameters: dict[str, Any] | None = None


@dataclass
class Episode:
    """How a scenario went. With several agents, the reward is their sum and the length counts joint steps."""

    scenario: Scenario
    total_reward: float = 0.0
    length: int = 0
    terminated: bool = False
    capped: bool = False  # stopped by the evaluation's step limit, not by the environment
    info: dict[str, float] = field(default_factory=dict)  # the last value of each number in `info`; the agents' mean
    returns: dict[str, float] = field(default_factory=dict)  # of each agent, where they have names


class Scenarios(ABC):
    @abstractmethod
    def next(self) -> Scenario | None:
        """None when there are no more."""

    def observe(self, episode: Episode) -> None:  # noqa: B027
        """Hears how each scenario ended."""

    def begin_epoch(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Gives the epoch's source of chance."""

    def state(self) -> dict[str, Any]:
        """What `observe` has learnt in this phase, as JSON for a checkpoint."""
        return {}

    def resume(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Takes back what `state` gave."""


class UniformScenarios(Scenarios):
    def __init__(self, seeds: range) -> None:
        self.seeds, self._rng = seeds, np.random.default_rng(0)

    def next(self) -> Scenario:
        return Scenario(self.seeds[self._rng.integers(len(self.seeds))])

    def begin_epoch(self, rng: np.random.Generator) -> None:
        self._rng = rng


class FixedScenarios(Scenarios):
    """Each one once, in order."""

    def __init__(self, scenarios: Iterable[Scenario]) -> None:
        self._remaining = iter(scenarios)

    def next(self) -> Scenario | None:
        return next(self._remaining, None)


class GroupedScenarios(Scenarios):
    """The next `groups` scenarios of `source`, each `size` times, so that its episodes can be compared."""

    def __init__(self, source: Scenarios, groups: int, size: int) -> None:
        drawn = filter(None, (source.next() for _ in range(groups)))
        self._source = source
        self._remaining = (replace(each, group=group) for group, each in enumerate(drawn) for _ in range(size))

    def next(self) -> Scenario | None:
        return next(self._remaining, None)

    def observe(self, episode: Episode) -> None:
        self._source.observe(episode)
