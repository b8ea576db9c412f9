"""The base class of datasets that do not change during a run."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..dataset import BlockDataset, Sampling, Split, Storage
from ..errors import UserError, warn_once
from ..readers.episode_stats import EpisodeStats
from ..readers.fit_to_spaces import fit_to_spaces
from ..readers.infer_spaces import SpaceInference
from ..readers.record import Record
from ..spaces import Spaces
from ..storage.disk_overflow import MemoryBudget
from ..storage.store import Block, TrajectoryStore
from ..trajectory import Trajectory
from .sampling import Draw, WindowSampler
from .task_labels import check_tasks, mean_returns, warn_of_several_tasks
from .transforms import open_transforms

HELD_SHARE = 0.05  # with no environment, the share of episodes kept for dev, and again for heldout


class FixedDataset(BlockDataset):
    """A subclass only has to yield trajectories. This class checks, stores, splits and samples them."""

    # Defaults live on the class, so that a subclass need not call `super().__init__`.
    memory_cap_gb: float = 8.0
    _samplers: dict[str, WindowSampler] = {}
    _stats = EpisodeStats()
    _task_returns: dict[str, float] = {}

    @abstractmethod
    def trajectories(self) -> Iterable[Trajectory]:
        """Yields the same episodes in the same order on every call."""

    def records(self) -> Iterator[Record]:
        """The trajectories after validation, each with its origin for error messages."""
        for number, trajectory in enumerate(self.trajectories()):
            where = f"{self}, episode {number}"
            if not isinstance(trajectory, Trajectory):
                raise UserError(f"{where} is a {type(trajectory).__name__}. Yield Trajectory.from_arrays(...).")
            yield Record.wrap(where, trajectory)

    def spaces(self) -> Spaces | None:
        first = next((record for record in self.records() if len(record.trajectory)), None)
        if first is None:
            return None
        return first.spaces or self._infer().spaces()

    def _infer(self) -> SpaceInference:
        """Reads all the data to work out its spaces."""
        found = SpaceInference(self.records())
        if found.may_be_choices:
            self._warn_of_whole_floats("If they are choices, yield them as integers.")
        return found

    def _warn_of_whole_floats(self, fix: str) -> None:
        warn_once(f"{self}: the actions are floats, so they count as continuous, but all are whole numbers. {fix}")

    def open(self, storage: Storage, state: dict[str, Any] | None = None) -> None:
        open_transforms(self._window_transforms, storage)
        store, self._stats = self._load(storage)
        check_tasks(str(self), store.blocks, storage.tasks)
        if storage.make_env and not storage.tasks:
            warn_of_several_tasks(str(self), store.blocks)
        self._task_returns = mean_returns(store.blocks)
        total = len(store)
        splits = {"train": np.arange(total)}
        if storage.hold_out and total:
            if total < 3:
                raise UserError(
                    f"{self} has {total} usable episode(s). With no environment, one each is needed for training, "
                    "dev and heldout: add episodes, or name an environment."
                )
            # A fixed seed and not the run's, so that every run and phase is scored on the same episodes.
            order = np.random.default_rng(0).permutation(total)
            held = max(1, round(total * HELD_SHARE))
            splits = {"dev": order[:held], "heldout": order[held : 2 * held], "train": order[2 * held :]}
        self._samplers = {split: WindowSampler([store], members) for split, members in splits.items()}

    def _load(self, storage: Storage) -> tuple[TrajectoryStore, EpisodeStats]:
        """Reads the data in one pass."""
        stats = EpisodeStats()

        def usable() -> Iterator[Trajectory]:
            for record in self.records():
                stats.add(record)
                if len(record.trajectory):
                    yield fit_to_spaces(record, storage.spaces)

        store = TrajectoryStore(MemoryBudget(storage.scratch, self.memory_cap_gb))
        store.extend(usable())
        return store, stats

    def steps(self, split: Split = "train") -> int:
        return self._samplers[split].steps if split in self._samplers else 0

    def _draw(self, rng: np.random.Generator, counts: np.ndarray, sampling: Sampling, split: Split) -> Draw:
        if not self.steps(split):
            raise UserError(f"{self} has no '{split}' steps to draw from. Give it data, or take it out of the run.")
        return self._samplers[split].draw(rng, counts, sampling)

    def _blocks(self) -> list[Block]:
        return self._samplers["train"].blocks if self._samplers else []

    def metrics(self) -> dict[str, float]:
        stats = self._stats
        if not stats.episodes:
            return {}
        metrics: dict[str, float] = {"offline_episodes": stats.episodes, "offline_steps": stats.steps}
        if stats.played_return is not None:
            metrics["offline_mean_return"] = stats.played_return
        if stats.without_rewards:
            metrics["offline_episodes_without_rewards"] = stats.without_rewards
        return metrics | {f"{task}/offline_mean_return": value for task, value in self._task_returns.items()}

    def __str__(self) -> str:
        return type(self).__name__
