"""The Scenarios seam: which episode is played next."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

# Disjoint by construction, and the same in every run, so that runs are scored on the same episodes.
SEEDS = {"dev": range(1_000_000), "heldout": range(1_000_000, 2_000_000), "train": range(2_000_000, 2**31)}


@dataclass(frozen=True)
class Scenario:
    """An episode starts with `env.reset(seed=seed, options=parameters)`.

    With a `cost_weight`, each step's `info['cost']` is stored, and learning takes that many times it off the reward.
    """

    seed: int
    group: int | None = None
    parameters: dict[str, Any] | None = None
    cost_weight: float | None = None


@dataclass
class Episode:
    """How a scenario went. With several agents, the reward is their sum and the length counts joint steps."""

    scenario: Scenario
    total_reward: float = 0.0
    length: int = 0
    terminated: bool = False
    capped: bool = False  # stopped by the evaluation's step limit, not by the environment
    # The last value of each number in `info`, but the sum of 'cost'. With several agents, their mean.
    info: dict[str, float] = field(default_factory=dict)
    returns: dict[str, float] = field(default_factory=dict)  # of each agent, where they have names


class Scenarios(ABC):
    @abstractmethod
    def next(self) -> Scenario | None:
        """None when there are no more."""

    def observe(self, episode: Episode) -> None:  # noqa: B027
        """Hears how a scenario ended. After an epoch's collection, every rank hears every rank's, in one order."""

    def begin_epoch(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Gives the epoch's source of chance."""

    def end_epoch(self) -> None:  # noqa: B027
        """Follows the epoch's last `observe`."""

    def open(self, folder: Path, rank: int, ranks: int) -> None:  # noqa: B027
        """Comes first in a phase. `folder` holds the `files` of earlier phases, and of the run behind --init."""

    def files(self) -> dict[str, str]:
        """Name -> text, to be written at the phase's end."""
        return {}

    def metrics(self) -> dict[str, float]:
        """Logged under 'scenarios/' after each epoch."""
        return {}

    def state(self) -> dict[str, Any]:
        """What it has learnt in this phase, as JSON for a checkpoint."""
        return {}

    def resume(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Takes back what `state` gave."""


class UniformScenarios(Scenarios):
    def __init__(self, seeds: range, cost_weight: float | None = None) -> None:
        self.seeds, self.cost_weight, self._rng = seeds, cost_weight, np.random.default_rng(0)

    def next(self) -> Scenario:
        return Scenario(self.seeds[self._rng.integers(len(self.seeds))], cost_weight=self.cost_weight)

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
        self._remaining = (replace(each, group=group) for group, each in enumerate(drawn) for _ in range(size))

    def next(self) -> Scenario | None:
        return next(self._remaining, None)
