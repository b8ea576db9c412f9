"""A rollout's steps, packed once on the device, and minibatches of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...data import Batch, Spaces, Timesteps
from ...encoders.packing import to_device
from .rollouts import Span


@dataclass(frozen=True)
class Minibatch:
    inputs: Timesteps[Tensor]
    lengths: tuple[int, ...]
    picks: Tensor | None  # the rows that are steps to learn from; None: all
    steps: Tensor  # their indices in the whole


class Steps:
    """M steps, in their order, within windows of N rows. A unit is what a minibatch cannot split: a window, or with no
    memory a step."""

    def __init__(self, spans: Sequence[Span], spaces: Spaces, remembers: bool, device: torch.device) -> None:
        batch = Batch.pack([window for window, *_ in spans], spaces)
        learnt = np.concatenate([np.arange(window.start, window.stop) >= first for window, first, _ in spans])
        self.rows, self.lengths, self._remembers = batch.rows[learnt], np.array(batch.lengths), remembers
        self.rewards, self.terminated, self.known = batch.rewards[learnt], batch.terminated[learnt], batch.known[learnt]
        self.actions = batch.actions[learnt]
        self._spans = spans
        counts = np.array([window.stop - first for window, first, _ in spans])
        self.last = np.zeros(len(self.rows), bool)
        self.last[np.cumsum(counts)[[span.last for span in spans]] - 1] = True
        self._first_rows, self._first_steps = np.cumsum(self.lengths) - self.lengths, np.cumsum(counts) - counts
        self._counts, self._convert = counts, partial(to_device, device=device)
        self.unit_sizes = counts if remembers else np.ones(len(self.rows), np.int64)
        positions = _ranges(np.zeros_like(self.lengths), self.lengths)
        self.inputs: Timesteps[Tensor] = Timesteps(batch.observations, batch.rl2, positions, batch.illegal).map(
            self._convert
        )

    def extra(self, name: str) -> np.ndarray:
        """(M, ...)"""
        return np.concatenate([window.trajectory.extras[name][first : window.stop] for window, first, _ in self._spans])

    def groups(self, size: int, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """All units, shuffled if there is an `rng`, in equal groups of about `size` steps at most."""
        units = rng.permutation(len(self.unit_sizes)) if rng else np.arange(len(self.unit_sizes))
        before = np.cumsum(self.unit_sizes[units]) - self.unit_sizes[units]
        group = before * -(-len(self.rows) // size) // len(self.rows)
        return np.split(units, np.flatnonzero(np.diff(group)) + 1)

    def runs(self, size: int) -> list[np.ndarray]:
        """Consecutive units, in groups of `size` steps. What is left over is dropped."""
        group = (np.cumsum(self.unit_sizes) - self.unit_sizes) // size
        whole = np.flatnonzero(group < max(len(self.rows) // size, 1))
        return np.split(whole, np.flatnonzero(np.diff(group[whole])) + 1)

    def take(self, rows: np.ndarray) -> Timesteps[Tensor]:
        index, inputs = self._convert(rows), self.inputs
        return Timesteps(
            {key: value.index_select(0, index) for key, value in inputs.observations.items()},
            inputs.rl2.index_select(0, index),
            inputs.time.index_select(0, index),
            None if inputs.illegal is None else inputs.illegal.index_select(0, index),
        )

    def minibatch(self, units: np.ndarray) -> Minibatch:
        if not self._remembers:
            return Minibatch(self.take(self.rows[units]), (1,) * len(units), None, self._convert(units))
        lengths, counts = self.lengths[units] - 1, self._counts[units]
        picks = self._convert(_ranges(np.cumsum(lengths) - counts, counts))
        steps = self._convert(_ranges(self._first_steps[units], counts))
        return Minibatch(self.take(_ranges(self._first_rows[units], lengths)), tuple(lengths.tolist()), picks, steps)

    def everything(self, size: int) -> list[tuple[Timesteps[Tensor], tuple[int, ...]]]:
        """All N rows in order, with their windows' lengths, in parts of about `size` rows."""
        lengths = self.lengths if self._remembers else np.ones(self.lengths.sum(), np.int64)
        starts = np.cumsum(lengths) - lengths
        parts = np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(starts // size)) + 1)
        return [(self.take(_ranges(starts[part], lengths[part])), tuple(lengths[part].tolist())) for part in parts]


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """range(start, start + count) for each, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
