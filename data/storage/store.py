"""Holds trajectories end to end in a few large arrays, so that many windows can be read with one indexing call."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..batch import Headers, Read, ranges
from ..text import bytes_of
from ..trajectory import Trajectory
from .disk_overflow import DiskRows, MemoryBudget

BLOCK_BYTES = 2**22
BLOCK_TRAJECTORIES = 1024


class Block:
    """Trajectories of one layout, end to end. An object per short episode would weigh more than its numbers.

    Member i owns the steps `starts[i]` to `starts[i + 1]` - 1. It has one more observation than steps, so its
    observations begin at row `starts[i] + i`.
    """

    def __init__(self, members: list[Trajectory], budget: MemoryBudget, fresh: bool) -> None:
        first = members[0]
        self.layout = _layout(first)
        self.starts = np.cumsum([0, *map(len, members)])
        self.actions = np.concatenate([t.actions for t in members])
        self.rewards = np.concatenate([t.rewards for t in members])
        known = [t.action_known for t in members if t.action_known is not None]
        self.action_known = np.concatenate(known) if known else None
        self.extras = {name: np.concatenate([t.extras[name] for t in members]) for name in first.extras}

        observations = {key: np.concatenate([t.observations[key] for t in members]) for key in first.observations}
        self.step_bytes = sum(array.nbytes for array in (self.actions, self.rewards, *self.extras.values()))
        self.total_bytes = self.step_bytes + sum(map(bytes_of, observations.values()))
        self.observations = budget.keep(observations, self.step_bytes)
        self.on_disk = self.observations is not observations

        self.headers = Headers.of(members)
        self.headers.fresh[:] = fresh
        shared: dict[Any, Any] = {}  # most labels are alike, and then one tuple serves them all
        self.labels = [shared.setdefault(label, label) for label in ((t.scenario, t.episode, t.agent) for t in members)]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, i: int) -> Trajectory:
        """Member i, as views of the block's arrays."""
        a, b = self.starts[i : i + 2].tolist()
        _, first_step, terminated, truncated, fresh, task, first_rl2 = self.headers
        scenario, episode, agent = self.labels[i]
        observations: dict[str, Any] = {
            key: rows.part(a + i, b + i + 1) if isinstance(rows, DiskRows) else rows[a + i : b + i + 1]
            for key, rows in self.observations.items()
        }
        return Trajectory(
            observations,
            self.actions[a:b],
            self.rewards[a:b],
            terminated.item(i),
            truncated.item(i),
            None if self.action_known is None else self.action_known[a:b],
            first_step.item(i),
            first_rl2[i],
            scenario,
            episode,
            agent,
            {name: values[a:b] for name, values in self.extras.items()},
            fresh.item(i),
            task[i],
        )

    def read(self, members: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Read:
        """Where these windows of these members lie. The block must be in memory."""
        offsets = self.starts[members]
        early = np.maximum(starts - 1, 0)
        return Read(
            self, ranges(offsets + members + starts, stops - starts + 1), ranges(offsets + early, stops - early)
        )


class TrajectoryStore:
    """A queue of trajectories, which must already fit the task's spaces. They are copied into blocks.

    `fresh` marks them all as the run's own experience.
    """

    def __init__(self, budget: MemoryBudget, fresh: bool = False) -> None:
        self._budget = budget
        self._fresh = fresh
        self.blocks: list[Block] = []
        self.dropped = 0  # members at the front of the first block that have left the queue

    def __len__(self) -> int:
        return sum(map(len, self.blocks)) - self.dropped

    def lengths(self) -> np.ndarray:
        """The number of steps of each trajectory, oldest first."""
        lengths = [block.headers.lengths for block in self.blocks]
        return np.concatenate([np.zeros(0, np.int64), *lengths])[self.dropped :]

    def extend(self, trajectories: Iterable[Trajectory]) -> None:
        """Appends from a stream, holding one block's worth at a time on top of what it keeps."""
        waiting: list[Trajectory] = []
        size = 0
        for t in trajectories:
            full = size > BLOCK_BYTES or len(waiting) == BLOCK_TRAJECTORIES
            if waiting and (full or _layout(t) != _layout(waiting[0])):
                self._append_block(waiting)
                waiting = []
                size = 0
            waiting.append(t)
            size += t.actions.nbytes + sum(map(bytes_of, t.observations.values()))
        if waiting:
            self._append_block(waiting)

    def drop_oldest(self) -> int:
        """Drops one trajectory and returns its number of steps. A block is freed when its last member goes."""
        block = self.blocks[0]
        steps = int(block.starts[self.dropped + 1] - block.starts[self.dropped])
        self.dropped += 1
        if self.dropped == len(block):
            self._budget.release(block.observations, block.step_bytes)
            del self.blocks[0]
            self.dropped = 0
        return steps

    def _append_block(self, members: list[Trajectory]) -> None:
        """Appends a block, and merges the last two for as long as they are small and of a like size.

        A queue that grows by a few trajectories at a time thus has few blocks, and copies each trajectory only a
        logarithmic number of times.
        """
        self.blocks.append(Block(members, self._budget, self._fresh))
        while len(self.blocks) > 1 and _should_merge(*self.blocks[-2:]):
            older, newer = self.blocks[-2:]
            del self.blocks[-2:]
            members = [block[i] for block in (older, newer) for i in range(len(block))]
            if not self.blocks:
                members = members[self.dropped :]
                self.dropped = 0
            for block in (older, newer):
                self._budget.release(block.observations, block.step_bytes)
            self.blocks.append(Block(members, self._budget, self._fresh))


def _should_merge(older: Block, newer: Block) -> bool:
    return (
        len(older) <= 2 * len(newer)
        and len(older) + len(newer) <= BLOCK_TRAJECTORIES
        and older.total_bytes + newer.total_bytes <= BLOCK_BYTES
        and older.layout == newer.layout
        and not (older.on_disk or newer.on_disk)
    )


def _layout(t: Trajectory) -> tuple[bool, dict[str, Any]]:
    """Which optional arrays a trajectory has. Trajectories of one layout can share a block."""
    return t.action_known is None, {name: (array.dtype, array.shape[1:]) for name, array in t.extras.items()}
