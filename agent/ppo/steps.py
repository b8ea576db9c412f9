"""PPO's rollout buffer, and the minibatches that are drawn from it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data import Batch, Spaces, Timesteps
from ...encoders.packing import to_device
from .rollouts import Span

ROWS_AT_ONCE = 1024  # how many rows are gathered, or passed through the network without gradients, in one call


class Targets(NamedTuple):
    """What stays fixed while PPO learns from a rollout, for each of its M steps."""

    actions: Tensor  # (M, A); for a Box, before they were clipped
    log_probs: Tensor  # (M,): of the actions, when they were taken
    old_policy: Tensor  # (M, P): the `parameters` of the distribution that they were drawn from
    advantages: Tensor  # (M,)
    values: Tensor  # (M, 1): the value head's targets, in normalised units


@dataclass(frozen=True)
class Minibatch:
    inputs: Timesteps[Tensor]
    lengths: tuple[int, ...]  # the rows of each window
    picks: Tensor | None  # the rows that are steps to learn from, and not only context; None: all
    steps: Tensor | None  # those steps' indices in the rollout; None if their targets come already gathered


class Steps:
    """A rollout's M steps to learn from. They lie in windows of N rows in all, which are copied to the device once.

    Minibatches are made of units. A unit is a whole window if the policy has memory, and otherwise a single step.
    """

    def __init__(self, spans: Sequence[Span], spaces: Spaces, remembers: bool, device: torch.device) -> None:
        self._spans = spans
        self._remembers = remembers
        self._convert = partial(to_device, device=device)
        batch = Batch.pack([span.window for span in spans], spaces)

        # For each window:
        self.lengths = np.array(batch.lengths)  # its rows
        self.counts = np.array([span.window.stop - span.first for span in spans])  # its steps to learn from
        self._first_rows = _starts(self.lengths)
        self._first_steps = _starts(self.counts)

        # For each of the M steps:
        is_new = np.concatenate([np.arange(span.window.start, span.window.stop) >= span.first for span in spans])
        self.rows = batch.rows[is_new]  # the row of its observation
        self.actions = batch.actions[is_new]
        self.rewards = batch.rewards[is_new]
        self.terminated = batch.terminated[is_new]
        self.known = batch.known[is_new]  # False where the data lack the action
        self.last = np.zeros(len(self.rows), bool)  # True where an episode or a fragment ends
        self.last[np.cumsum(self.counts)[[span.last for span in spans]] - 1] = True

        self.unit_sizes = self.counts if remembers else np.ones(len(self.rows), np.int64)  # in steps
        positions = _ranges(np.zeros_like(self.lengths), self.lengths)  # from each window's start, as in acting
        inputs = Timesteps(batch.observations, batch.rl2, positions, batch.illegal)
        self.inputs: Timesteps[Tensor] = inputs.map(self._convert)

    def extra(self, name: str) -> np.ndarray:
        """Returns what the policy stored under `name` with each step, (M, ...)."""
        return np.concatenate([window.trajectory.extras[name][first : window.stop] for window, first, _ in self._spans])

    def groups(self, size: int, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """Divides all units, shuffled if there is an `rng`, into nearly equal groups of about `size` steps at most."""
        units = rng.permutation(len(self.unit_sizes)) if rng else np.arange(len(self.unit_sizes))
        group_count = math.ceil(len(self.rows) / size)
        group_of_unit = _starts(self.unit_sizes[units]) * group_count // len(self.rows)
        return _split_by(units, group_of_unit)

    def runs(self, size: int) -> list[np.ndarray]:
        """Divides the units, in their order, into groups of `size` steps. The remainder is dropped."""
        group_of_unit = _starts(self.unit_sizes) // size
        units = np.flatnonzero(group_of_unit < max(len(self.rows) // size, 1))
        return _split_by(units, group_of_unit[units])

    def take(self, rows: np.ndarray) -> Timesteps[Tensor]:
        """Gathers the network's inputs at these rows."""
        index = self._convert(rows)
        inputs = self.inputs
        return Timesteps(
            {key: value.index_select(0, index) for key, value in inputs.observations.items()},
            inputs.rl2.index_select(0, index),
            inputs.time.index_select(0, index),
            None if inputs.illegal is None else inputs.illegal.index_select(0, index),
        )

    def minibatch(self, units: np.ndarray) -> Minibatch:
        if not self._remembers:
            return Minibatch(self.take(self.rows[units]), (1,) * len(units), None, self._convert(units))
        lengths = self.lengths[units] - 1  # a window's last row is only the observation after its last step
        counts = self.counts[units]
        inputs = self.take(_ranges(self._first_rows[units], lengths))
        picks = self._convert(_ranges(np.cumsum(lengths) - counts, counts))
        steps = self._convert(_ranges(self._first_steps[units], counts))
        return Minibatch(inputs, tuple(lengths.tolist()), picks, steps)

    def minibatches(
        self, groups: Sequence[np.ndarray], targets: Sequence[Tensor]
    ) -> Iterator[tuple[Minibatch, Sequence[Tensor]]]:
        """Yields the arguments of `PPO.loss` for each group of units. `targets` have one row for each of the M steps.

        Without memory, several minibatches and their targets are gathered in one call, and handed out as views.
        """
        if self._remembers:
            yield from ((self.minibatch(units), targets) for units in groups)
            return
        groups_at_once = max(ROWS_AT_ONCE // max(map(len, groups), default=1), 1)
        for start in range(0, len(groups), groups_at_once):
            several = groups[start : start + groups_at_once]
            sizes = [len(units) for units in several]
            steps = np.concatenate(several)
            index = self._convert(steps)
            split_targets = zip(*(target.index_select(0, index).split(sizes) for target in targets), strict=True)
            split_inputs = _split_inputs(self.take(self.rows[steps]), sizes)
            for size, inputs, own_targets in zip(sizes, split_inputs, split_targets, strict=True):
                yield Minibatch(inputs, (1,) * size, None, None), own_targets

    def everything(self, size: int) -> list[tuple[Timesteps[Tensor], tuple[int, ...]]]:
        """Returns all N rows in their order, in parts of about `size` rows, each with the lengths of its windows."""
        lengths = self.lengths if self._remembers else np.ones(self.lengths.sum(), np.int64)
        starts = _starts(lengths)
        parts = _split_by(np.arange(len(lengths)), starts // size)
        return [(self.take(_ranges(starts[part], lengths[part])), tuple(lengths[part].tolist())) for part in parts]


def _starts(counts: np.ndarray) -> np.ndarray:
    """The index at which each piece begins, when pieces of these sizes are concatenated."""
    return np.cumsum(counts) - counts


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenates range(start, start + count) for each pair."""
    return np.arange(counts.sum()) + np.repeat(starts - _starts(counts), counts)


def _split_by(items: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Cuts `items` wherever the label changes."""
    return np.split(items, np.flatnonzero(np.diff(labels)) + 1)


def _split_inputs(inputs: Timesteps[Tensor], sizes: list[int]) -> Iterator[Timesteps[Tensor]]:
    observations = {key: value.split(sizes) for key, value in inputs.observations.items()}
    rl2 = inputs.rl2.split(sizes)
    time = inputs.time.split(sizes)
    illegal = [None] * len(sizes) if inputs.illegal is None else inputs.illegal.split(sizes)
    for i in range(len(sizes)):
        yield Timesteps({key: parts[i] for key, parts in observations.items()}, rl2[i], time[i], illegal[i])
