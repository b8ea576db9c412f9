"""The Dataset seam: trajectories, and windows of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .batch import Window
from .spaces import Spaces
from .trajectory import Trajectory

Split = Literal["train", "dev", "heldout"]


@dataclass(frozen=True)
class Sampling:
    """How windows are drawn."""

    max_steps: int
    overhang: Literal["none", "left", "right", "both"] = "none"  # ends that a window may hang over, and be cut at
    by_length: bool = False  # draw trajectories in proportion to their length, not uniformly


@dataclass(frozen=True)
class Storage:
    """What a run gives its datasets when it opens them."""

    spaces: Spaces
    buffer: Path  # holds fifo/ and protected/
    scratch: Path  # for data past the memory cap; private to this process, and removed when the run ends
    max_size: int = 15000  # trajectories in fifo/
    may_delete: bool = True
    compress: bool = False
    writes: bool = True  # False on all ranks but the first, and when a config is only checked
    hold_out: bool = False  # with no environment to score on, keep some offline episodes for 'dev' and 'heldout'
    cache: dict[Any, Any] = field(default_factory=dict)  # shared by a run's phases, so that a file is read once


class Dataset(ABC):
    """A source of windows. Constructors take settings and do no work; `open` reads."""

    def spaces(self) -> Spaces | None:
        """The spaces that the data states or implies. Asked before `open`, when there is no environment."""
        return None

    @abstractmethod
    def open(self, storage: Storage, state: dict[str, Any] | None = None) -> None:
        """Loads the data and checks it against `storage.spaces`. `state` is what `state()` gave at a checkpoint."""

    @abstractmethod
    def steps(self, split: Split = "train") -> int:
        """How many steps there are to draw from."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int, sampling: Sampling, split: Split = "train") -> list[Window]:
        """`count` windows, drawn with `rng` alone."""

    def add(self, trajectories: Sequence[Trajectory], protected: bool = False) -> None:  # noqa: B027
        """Offers fresh experience; a fixed dataset ignores it. Protected trajectories are never dropped."""

    def begin_epoch(self, epoch: int) -> None:  # noqa: B027
        """Epochs count from 0 in each phase."""

    def state(self) -> dict[str, Any]:
        """JSON for a checkpoint. All that was added is safely on disk when this returns."""
        return {}

    def commit(self) -> None:  # noqa: B027
        """The checkpoint with the last `state()` is written: files dropped before it may now be deleted."""

    def metrics(self) -> dict[str, float]:
        """Sizes and returns, for the log."""
        return {}

    def fingerprints(self) -> dict[str, str]:
        """Path -> digest of each fixed source, so that a run can tell when its data has changed."""
        return {}
