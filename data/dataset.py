"""The interface of every dataset: it holds trajectories, and gives windows and batches of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .batch import Batch, Headers, Window, pack
from .datasets.sampling import Draw, Sampling
from .datasets.transforms import Transform, apply_transforms
from .spaces import Spaces
from .storage.store import Block
from .trajectory import Trajectory

Split = Literal["train", "dev", "heldout"]

CHUNK_BYTES = 2**21  # about how much is drawn and packed at once. It is part of what a seed means.
INDEX_BYTES = 64  # a row's share of the index arrays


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
    one_env: bool = False  # the environment is a device that is open already, so `make_env` refuses
    bundles: bool = False  # whether new trajectories share files
    time_limits: Mapping[str | None, int | None] = field(default_factory=dict)  # of the environments, named likewise


class Dataset(ABC):
    """A source of windows. A constructor only takes settings; `open` reads the data."""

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
        """Yields `count` packed batches of `batch_size` windows, padded if `sampling.fixed_shape` is set.

        Small batches are drawn many at a time, so take nothing else from `rng` and add no data until the last is out.
        """
        pad_to = sampling.max_steps if sampling.fixed_shape else None
        if not self._draws_in_bulk():
            for _ in range(count):
                yield Batch.pack(self.sample(rng, batch_size, sampling, split), spaces, pad_to)
            return
        observation_bytes = sum(math.prod(spaces.shapes[key]) * spaces.dtypes[key].itemsize for key in spaces.leaves)
        row_bytes = observation_bytes + 8 * spaces.rl2_width + INDEX_BYTES
        at_once = max(1, CHUNK_BYTES // (batch_size * (sampling.max_steps + 1) * row_bytes))
        for done in range(0, count, at_once):
            counts = np.full(min(at_once, count - done), batch_size)
            draw = self._draw(rng, counts, sampling, split)
            # Large batches cost their copying, and a window at a time copies least. Rows on disk can only be read so.
            if at_once < 3 or any(block.on_disk for block in draw.blocks):
                yield from Batch.pack(draw.windows(), spaces, pad_to).split(batch_size)
            else:
                yield from _pack_by_block(draw, spaces, pad_to).split(batch_size)

    def _draws_in_bulk(self) -> bool:
        """Whether `_draw` chooses the windows that `sample` would."""
        return False

    def _draw(self, rng: np.random.Generator, counts: np.ndarray, sampling: Sampling, split: Split) -> Draw:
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


class BlockDataset(Dataset):
    """A dataset that holds its trajectories in blocks, and so only has to say how windows are chosen."""

    _window_transforms: Sequence[Transform] = ()

    def sample(self, rng: np.random.Generator, count: int, sampling: Sampling, split: Split = "train") -> list[Window]:
        windows = self._draw(rng, np.array([count]), sampling, split).windows()
        return apply_transforms(windows, self._window_transforms, rng)

    def _draws_in_bulk(self) -> bool:
        return not self._window_transforms and getattr(self.sample, "__func__", None) is BlockDataset.sample


def _pack_by_block(draw: Draw, spaces: Spaces, pad_to: int | None) -> Batch[np.ndarray]:
    """What `Batch.pack(draw.windows())` gives, with no Python for each window."""
    by_block = np.argsort(draw.block, kind="stable")
    reads, headers = [], []
    for own in np.split(by_block, np.flatnonzero(np.diff(draw.block[by_block])) + 1):
        block, members = draw.blocks[int(draw.block[own[0]])], draw.member[own]
        reads.append(block.read(members, draw.start[own], draw.stop[own]))
        headers.append(block.headers.take(members))
    joined = Headers(*map(np.concatenate, zip(*headers, strict=True)))
    return pack(reads, joined, draw.start[by_block], draw.stop[by_block], np.argsort(by_block), spaces, pad_to)
