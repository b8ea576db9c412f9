"""The base class of datasets that do not change during a run."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..dataset import BlockDataset, Sampling, Split, Storage
from ..errors import UserError
from ..readers.episode_stats import EpisodeStats
from ..readers.fit_to_spaces import fit_to_spaces
from ..readers.infer_spaces import SpaceInference
from ..readers.record import Record
from ..spaces import Spaces
from ..storage.disk_overflow import MemoryBudget
from ..storage.store import Block, TrajectoryStore
from ..text import is_text
from ..trajectory import Trajectory
from .sampling import Draw, WindowSampler
from .task_labels import check_tasks, mean_returns, trajectories_in
from .transforms import check_transforms, open_transforms

HELD_SHARE = 0.05  # with no environment, the share of episodes kept for dev, and again for heldout


class FixedDataset(BlockDataset):
    """A subclass only has to yield trajectories. This class checks, stores, splits and samples them."""

    # Defaults live on the class, so that a subclass need not call `super().__init__`.
    memory_cap_gb: float = 8.0
    _samplers: dict[str, WindowSampler] = {}
    _stats = EpisodeStats()
    _task_returns: dict[str, float] = {}
    _split_seed: int | None = None  # if a checkpoint names one, it shuffles the episodes into their splits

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
        return SpaceInference(self.records())

    def open(self, storage: Storage, state: dict[str, Any] | None = None) -> None:
        open_transforms(self._window_transforms, storage)
        store, self._stats = self._load(storage)
        check_tasks(str(self), store.blocks, storage.tasks)
        check_transforms(self._window_transforms, store.blocks)
        self._task_returns = mean_returns(store.blocks)
        self._split_seed = (state or {}).get("split_seed")
        splits = self._splits(store) if storage.hold_out and len(store) else {"train": np.arange(len(store))}
        self._samplers = {split: WindowSampler([store], members) for split, members in splits.items()}

    def _splits(self, store: TrajectoryStore) -> dict[str, np.ndarray]:
        """An episode's content gives it a place in [0, 1). Dev takes the lowest places, and heldout the highest.

        So no seed and no other episode moves one that was trained on into either, and copies stay together.
        """
        if self._split_seed is not None:
            order = np.random.default_rng(self._split_seed).permutation(len(store))
            held = max(1, round(len(store) * HELD_SHARE))
            return {"dev": order[:held], "heldout": order[held : 2 * held], "train": order[2 * held :]}
        places, following = [], 0
        for t in trajectories_in(store.blocks):
            places.append(places[-1] if t.first_step == following > 0 else _place(t))
            following = t.first_step + len(t)
        # Among nothing but copies, there is no unseen episode to protect.
        place = np.array(places) if len(set(places)) > 2 else np.linspace(0, 1, len(places))
        if len(distinct := np.unique(place)) < 3:
            raise UserError(
                f"{self} has {len(distinct)} usable episode(s). With no environment, one each is needed "
                "for training, dev and heldout: add episodes, or name an environment."
            )
        middle = distinct[len(distinct) // 2]
        dev = (place == distinct[0]) | (place < min(HELD_SHARE, middle))
        heldout = (place == distinct[-1]) | (place > max(1 - HELD_SHARE, middle))
        members = {"dev": dev, "heldout": heldout, "train": ~dev & ~heldout}
        return {split: np.flatnonzero(own) for split, own in members.items()}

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

    def state(self) -> dict[str, Any]:
        return {} if self._split_seed is None else {"split_seed": self._split_seed}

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


def _place(t: Trajectory) -> float:
    ends = [rows[at : at + 1] for _, rows in sorted(t.observations.items()) for at in (0, len(t))]
    digest = hashlib.sha256()
    for array in (t.actions, t.rewards, *ends):
        digest.update(repr(array.tolist()).encode() if is_text(array) else array.astype("<f4").tobytes())
    return int.from_bytes(digest.digest()[:6]) / 2**48
