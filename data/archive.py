"""Holds a fixed set of trajectories in few large arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .spill import DiskRows, Spill
from .text import bytes_of
from .trajectory import Trajectory

BLOCK_BYTES = 2**22
BLOCK_TRAJECTORIES = 1024


class _Block:
    """Trajectories end to end. An object per short episode would weigh more than the episode's numbers."""

    def __init__(self, members: list[Trajectory], spill: Spill) -> None:
        first = members[0]
        self.starts = np.cumsum([0, *map(len, members)])
        self.actions = np.concatenate([t.actions for t in members])
        self.rewards = np.concatenate([t.rewards for t in members])
        known = [t.action_known for t in members if t.action_known is not None]
        self.known = np.concatenate(known) if known else None
        self.extras = {name: np.concatenate([t.extras[name] for t in members]) for name in first.extras}
        self.observations = spill.keep(
            {key: np.concatenate([t.observations[key] for t in members]) for key in first.observations},
            sum(array.nbytes for array in (self.actions, self.rewards, *self.extras.values())),
        )
        shared: dict[Any, Any] = {}  # most labels are alike, and then one tuple serves them all
        labels = ((t.terminated, t.truncated, t.first_step, t.scenario, t.episode, t.agent) for t in members)
        self.labels = [shared.setdefault(label, label) for label in labels]
        self.first_rl2s = {i: t.first_rl2.copy() for i, t in enumerate(members) if t.first_rl2 is not None}

    def __getitem__(self, i: int) -> Trajectory:
        a, b = self.starts[i : i + 2].tolist()
        terminated, truncated, first_step, scenario, episode, agent = self.labels[i]
        observations: dict[str, Any] = {
            key: rows.part(a + i, b + i + 1) if isinstance(rows, DiskRows) else rows[a + i : b + i + 1]
            for key, rows in self.observations.items()
        }
        return Trajectory(
            observations,
            self.actions[a:b],
            self.rewards[a:b],
            terminated,
            truncated,
            None if self.known is None else self.known[a:b],
            first_step,
            self.first_rl2s.get(i),
            scenario,
            episode,
            agent,
            {name: values[a:b] for name, values in self.extras.items()},
        )


class Archive:
    """Takes conformed trajectories from a stream, holding one block's worth at a time on top of what it keeps."""

    def __init__(self, trajectories: Iterable[Trajectory], spill: Spill) -> None:
        self._blocks: list[_Block] = []
        waiting: list[Trajectory] = []
        size = 0
        for t in trajectories:
            if waiting and (size > BLOCK_BYTES or len(waiting) == BLOCK_TRAJECTORIES or _kind(t) != _kind(waiting[0])):
                self._blocks.append(_Block(waiting, spill))
                waiting, size = [], 0
            waiting.append(t)
            size += t.actions.nbytes + sum(map(bytes_of, t.observations.values()))
        if waiting:
            self._blocks.append(_Block(waiting, spill))
        counts = [len(block.labels) for block in self._blocks]
        self._firsts = np.cumsum([0, *counts]).tolist()
        self._block_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.lengths = np.concatenate([np.zeros(0, np.int64), *(np.diff(block.starts) for block in self._blocks)])

    def __getitem__(self, index: int) -> Trajectory:
        block = self._block_of.item(index)
        return self._blocks[block][index - self._firsts[block]]


def _kind(t: Trajectory) -> tuple[bool, dict[str, Any]]:
    """Trajectories of one kind can share arrays."""
    return t.action_known is None, {name: (array.dtype, array.shape[1:]) for name, array in t.extras.items()}
