"""Draws windows from stored trajectories, at a cost that does not grow with their number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..batch import Window
from ..storage.store import Block, TrajectoryStore


@dataclass(frozen=True)
class Sampling:
    """How windows are drawn."""

    max_steps: int  # a window is shorter only if its trajectory is, or if it hangs over an end
    overhang: Literal["none", "left", "right", "both"] = "none"  # ends that a window may hang over, and be cut at
    by_length: bool = False  # draw trajectories in proportion to their length, not uniformly
    fixed_shape: bool = False  # `Dataset.batches` pads every window to `max_steps`, so all batches have one shape


class Draw(NamedTuple):
    """W windows that have been chosen, as indices. No data has been read yet. Each array is (W,)."""

    blocks: Sequence[Block]
    block: np.ndarray  # each window's, as an index into `blocks`
    member: np.ndarray  # its trajectory's index in that block
    start: np.ndarray
    stop: np.ndarray
    batch: np.ndarray  # the number of the batch that it is for

    @classmethod
    def join(cls, draws: Sequence["Draw"]) -> "Draw":
        """All their windows, batch by batch."""
        blocks: list[Block] = []
        tables = []
        for draw in draws:
            tables.append(np.stack([len(blocks) + draw.block, *draw[2:]]))
            blocks += draw.blocks
        table = np.concatenate(tables, axis=1)
        return cls(blocks, *table.take(np.argsort(table[-1], kind="stable"), axis=1))

    def windows(self) -> list[Window]:
        places = np.stack([self.block, self.member, self.start, self.stop], axis=1).tolist()
        return [Window(self.blocks[block][member], start, stop) for block, member, start, stop in places]


class WindowSampler:
    """Draws from what some stores hold now, numbered end to end. `subset` limits it to those numbers."""

    def __init__(self, stores: Sequence[TrajectoryStore], subset: np.ndarray | None = None) -> None:
        self.blocks = [block for store in stores for block in store.blocks]
        dropped = [store.dropped if i == 0 else 0 for store in stores for i in range(len(store.blocks))]
        sizes = np.array([len(block) for block in self.blocks], np.int64)
        self._block_ends = np.cumsum(sizes - np.array(dropped, np.int64))
        self._block_origins = self._block_ends - sizes  # the number that each block's member 0 has, or would have
        self._subset = subset
        lengths = np.concatenate([store.lengths() for store in stores])
        self._lengths = lengths if subset is None else lengths[subset]
        self._step_ends = np.cumsum(self._lengths)
        self.steps = int(self._lengths.sum())

    def draw(self, rng: np.random.Generator, counts: np.ndarray, sampling: Sampling) -> Draw:
        """Chooses `counts[i]` windows for batch i."""
        total = int(counts.sum())
        if sampling.by_length:
            chosen = np.searchsorted(self._step_ends, rng.integers(self.steps, size=total), side="right")
        else:
            chosen = rng.integers(len(self._lengths), size=total)
        lengths = self._lengths[chosen]
        size = sampling.max_steps
        earliest = 1 - size if sampling.overhang in ("left", "both") else 0
        latest = lengths - 1 if sampling.overhang in ("right", "both") else np.maximum(lengths - size, 0)
        starts = rng.integers(earliest, latest + 1)
        numbers = chosen if self._subset is None else self._subset[chosen]
        block = np.searchsorted(self._block_ends, numbers, side="right")
        member = numbers - self._block_origins[block]
        batch = np.arange(len(counts)).repeat(counts)
        return Draw(self.blocks, block, member, np.maximum(starts, 0), np.minimum(starts + size, lengths), batch)


def apportion(rng: np.random.Generator, counts: np.ndarray, weights: Sequence[float] | np.ndarray) -> np.ndarray:
    """Splits each of `counts` (batches,) into whole shares by `weights`, giving (weights, batches).

    A share is within one of its exact value, and equal to it on average.
    """
    weights = np.asarray(weights)
    edges = ((weights.cumsum() / weights.sum())[:, None] * counts).round(9)
    whole = np.floor(edges)
    ends = (whole + (rng.random(len(counts)) < edges - whole)).astype(np.int64)
    shares = ends.copy()
    shares[1:] -= ends[:-1]
    return shares
