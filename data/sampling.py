"""Draws windows from trajectories, at a cost that does not grow with their number."""

from collections.abc import Callable, Sequence

import numpy as np

from .batch import Window
from .dataset import Sampling
from .trajectory import Trajectory


class Sampler:
    """`fetch(i)` gives the trajectory with `lengths[i]` steps."""

    def __init__(self, lengths: Sequence[int] | np.ndarray, fetch: Callable[[int], Trajectory]) -> None:
        self._lengths, self._fetch = np.asarray(lengths, np.int64), fetch
        self._ends = np.cumsum(self._lengths)
        self.steps = int(self._lengths.sum())

    def sample(self, rng: np.random.Generator, count: int, sampling: Sampling) -> list[Window]:
        if not count:
            return []
        if sampling.by_length:
            chosen = np.searchsorted(self._ends, rng.integers(self.steps, size=count), side="right")
        else:
            chosen = rng.integers(len(self._lengths), size=count)
        lengths, size = self._lengths[chosen], sampling.max_steps
        earliest = 1 - size if sampling.overhang in ("left", "both") else 0
        latest = lengths - 1 if sampling.overhang in ("right", "both") else np.maximum(lengths - size, 0)
        starts = rng.integers(earliest, latest + 1)
        spans = np.stack([chosen, np.maximum(starts, 0), np.minimum(starts + size, lengths)], 1).tolist()
        return [Window(self._fetch(index), start, stop) for index, start, stop in spans]


def apportion(rng: np.random.Generator, count: int, weights: Sequence[float] | np.ndarray) -> list[int]:
    """Whole shares of `count`, each within one of its exact value and equal to it on average."""
    edges = np.round(np.cumsum(weights) / np.sum(weights) * count, 9)
    whole = np.floor(edges)
    return np.diff(whole + (rng.random() < edges - whole), prepend=0).astype(int).tolist()
