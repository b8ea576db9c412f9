"""The interface of every dataset: it holds trajectories, and gives windows and batches of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .batch import Batch, Window
from .datasets.sampling import Draw, Sampling
from .datasets.transforms import Transform
from .spaces import Spaces
from .storage.packing import pack_draws
from .storage.store import Block
from .trajectory import Trajectory

Split = Literal["train", "dev", "heldout"]

BATCHES_PER_DRAW = 256  # bounds the index arrays. With a fixed shape it is part of what a seed means.


@dataclass(frozen=True)
class Storage:
    """What a run gives its datasets when it opens them."""

    spaces: Spaces
    buffer: Path  # holds fifo/ and protected/
    scratch: Path  # for data past the memory cap; private to this process, and removed when the run ends
    max_size: int = 15000  # the most trajectories that fifo/ holds
    may_delete: bool = True  # whether the files of dropped trajectories are deleted
    compress: bool = False  # whether new trajectory files are compressed
    writes: bool = True  # False on all ranks but the first, and when a config is only checked
    hold_out: bool = False  # with no environment to score on, keep some offline episodes for 'dev' and 'heldout'
    cache: dict[Any, Any] = field(default_factory=dict)  # shared by a run's phases, so that a file is read once
    tasks: Sequence[str] = ()  # their names, in a run with several
    make_env: Callable[[str | None], Any] | None = None  # of the task of that name, or with None of the only task


class Dataset(ABC):
    """A source of windows. A constructor only takes settings; `open` reads the data."""

    _window_transforms: Sequence[Transform] = ()

    def spaces(self) -> Spaces | None:
        """The spaces that the data states or implies. Asked before `open`, when there is no environment."""
        return None

    def _join_run(self, cache: dict[Any, Any], folder: Path) -> None:  # noqa: B027
        """Called before `spaces` and `open`, with `Storage.cache` and a folder for what speeds up a resume."""

    @abstractmethod
    def open(self, storage: Storage, state: dict[str, Any] | None = None) -> None:
        """Loads the data and checks it against `storage.spaces`. `state` is what `state()` gave at a checkpoint."""

    @abstractmethod
    def steps(self, split: Split = "train") -> int:
        """How many steps there are to draw from."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int, sampling: Sampling, split: Split = "train") -> list[Window]:
        """Draws `count` windows, taking random numbers from `rng` alone."""

    def batches(
        self,
        rng: np.random.Generator,
        count: int,
        batch_size: int,
        sampling: Sampling,
        spaces: Spaces,
        split: Split = "train",
    ) -> Iterator[Batch[np.ndarray]]:
        """Yields `count` packed batches of `batch_size` windows.

        They equal what `sample` and `Batch.pack` give, call after call. With `sampling.fixed_shape` they are padded,
        and have the same distribution but may use `rng` in another order. ginrl's own datasets work ahead, so draw
        nothing else from `rng` and add no data until the last batch is out.
        """
        pad_to = sampling.max_steps if sampling.fixed_shape else None
        if not self._draws_in_bulk():
            for _ in range(count):
                yield Batch.pack(self.sample(rng, batch_size, sampling, split), spaces, pad_to)
            return
        for done in range(0, count, BATCHES_PER_DRAW):
            numbers = np.arange(min(count - done, BATCHES_PER_DRAW))
            draws: list[Draw] = []
            batch_numbers = []
            # Drawing batch by batch uses `rng` exactly as `sample` does.
            for group in [numbers] if sampling.fixed_shape else numbers[:, None]:
                for draw in self._draw_windows(rng, np.full(len(group), batch_size), sampling, split):
                    draws.append(draw)
                    batch_numbers.append(group.repeat(draw.counts))
            yield from pack_draws(draws, np.concatenate(batch_numbers), batch_size, spaces, pad_to)

    def _draws_in_bulk(self) -> bool:
        """Whether `_draw_windows` chooses the windows that `sample` would. Not so once `sample` is overridden."""
        return False

    def _draw_windows(
        self, rng: np.random.Generator, counts: np.ndarray, sampling: Sampling, split: Split
    ) -> list[Draw]:
        """Chooses `counts[i]` windows for batch i, without reading them."""
        raise NotImplementedError

    def _blocks(self) -> list[Block]:
        """The blocks that hold its trajectories, if it is one of ginrl's own datasets."""
        return []

    def add(self, trajectories: Sequence[Trajectory], protected: bool = False) -> None:  # noqa: B027
        """Adds newly collected trajectories; a fixed dataset ignores them. Protected ones are never dropped."""

    def begin_epoch(self, epoch: int) -> None:  # noqa: B027
        """Called before each epoch. Epochs count from 0 in each phase."""

    def state(self) -> dict[str, Any]:
        """The state for a checkpoint, as JSON. Everything that was added is safely on disk when this returns."""
        return {}

    def commit(self) -> None:  # noqa: B027
        """Called once the checkpoint with the last `state()` is written. Files dropped before it may now be deleted."""

    def metrics(self) -> dict[str, float]:
        """Sizes and returns, for the log."""
        return {}

    def fingerprints(self) -> dict[str, str]:
        """Path -> digest of each fixed source, so that a run can tell when its data has changed."""
        return {}


def samples_as(dataset: Dataset, base: type[Dataset]) -> bool:
    """Whether the dataset's `sample` is still that of `base`, with no transform to apply."""
    return not dataset._window_transforms and getattr(dataset.sample, "__func__", None) is base.sample
