"""Windows of trajectories, packed end to end for a network.

Shapes, here and in the rest of ginrl: B windows; M steps; N = M + B rows, since a window of T steps has T + 1
observations; S slots that act at once; A the encoded action's width; G discounts; C critics; D a layer's width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from .spaces import ILLEGAL, Spaces
from .trajectory import COST_WEIGHT, Trajectory

Array = TypeVar("Array")  # numpy here; tensors once a learner has mapped it to its device


class Window(NamedTuple):
    """Steps `start` to `stop` - 1 of a trajectory."""

    trajectory: Trajectory
    start: int
    stop: int


@dataclass(frozen=True)
class Timesteps(Generic[Array]):
    """What a policy sees, for N rows of a batch or S acting slots."""

    observations: dict[str, Array]  # key -> (N, ...), without the action mask
    rl2: Array  # (N, 1 + A): previous reward and action, zeros on an episode's first step
    time: Array  # (N,): the step's index in its episode
    illegal: Array | None  # (N, A), True where an action is forbidden

    @classmethod
    def of(cls, observations: dict[str, Any], rl2: Any, time: Any, **rest: Any) -> Self:
        """Takes the action mask out of flat observations."""
        inputs = {key: value for key, value in observations.items() if key != ILLEGAL}
        return cls(inputs, rl2, time, observations.get(ILLEGAL), **rest)

    def map(self, convert: Callable[[Any], Any]) -> Any:
        """The same with every numpy array converted."""
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        changed = {name: convert(value) for name, value in arrays.items() if isinstance(value, np.ndarray)}
        return replace(self, observations={key: convert(value) for key, value in self.observations.items()}, **changed)


@dataclass(frozen=True)
class Batch(Timesteps[Array]):
    """No row is filler. Step m sees row `rows[m]` and leads to the row after it."""

    lengths: tuple[int, ...]  # rows of each window; on the host, so that no shape waits for a device
    rows: Array  # (M,)
    actions: Array  # (M, A), encoded; zeros where unknown
    known: Array  # (M,) bool
    rewards: Array  # (M,), unscaled, less the weighted costs; those in `rl2` are raw
    terminated: Array  # (M,) bool
    remaining: Array  # (M,): steps from this one to the end of its window, itself included
    known_count: int

    @staticmethod
    def pack(windows: Sequence[Window], spaces: Spaces) -> "Batch[np.ndarray]":
        steps = np.array([stop - start for _, start, stop in windows])
        step_ends = np.cumsum(steps)
        window_of_step = np.repeat(np.arange(len(windows)), steps)
        rows = np.arange(step_ends[-1]) + window_of_step
        first_rows = step_ends - steps + np.arange(len(windows))

        # Each row holds the step before it, so every window is read from one step early.
        before = [(t, max(start - 1, 0), stop, start == 0) for t, start, stop in windows]
        has_previous = np.ones(len(rows) + len(windows), bool)
        has_previous[first_rows] = [not opens for *_, opens in before]
        known = np.zeros_like(has_previous)
        known[has_previous] = np.concatenate(
            [np.ones(b - a, bool) if t.action_known is None else t.action_known[a:b] for t, a, b, _ in before]
        )
        rl2 = np.zeros((len(has_previous), spaces.rl2_width), np.float32)
        rl2[has_previous, 0] = np.concatenate([t.rewards[a:b] for t, a, b, _ in before])
        rl2[has_previous, 1:] = spaces.actions.encode(np.concatenate([t.actions[a:b] for t, a, b, _ in before]))
        rl2[~known, 1:] = 0
        for row, (trajectory, start, _) in zip(first_rows, windows, strict=True):
            if start == 0 and trajectory.first_rl2 is not None:
                rl2[row] = trajectory.first_rl2

        terminated = np.zeros(len(rows), bool)
        terminated[step_ends - 1] = [t.terminated and stop == len(t) for t, _, stop in windows]
        rewards = rl2[rows + 1, 0]
        if any(COST_WEIGHT in t.extras for t, *_ in windows):
            rewards -= np.concatenate([t.penalties(start, stop) for t, start, stop in windows])
        first_times = np.array([t.first_step + start for t, start, _ in windows])
        return Batch.of(
            {key: np.concatenate([t.observations[key][a : b + 1] for t, a, b in windows]) for key in spaces.leaves},
            rl2,
            np.arange(len(rl2)) + np.repeat(first_times - first_rows, steps + 1),
            lengths=tuple((steps + 1).tolist()),
            rows=rows,
            actions=rl2[rows + 1, 1:],
            known=known[rows + 1],
            rewards=rewards,
            terminated=terminated,
            remaining=step_ends[window_of_step] - np.arange(len(rows)),
            known_count=int(known[rows + 1].sum()),
        )
