"""Windows of trajectories, packed end to end for a network.

Shapes, here and in the rest of ginrl: B windows; M steps; N = M + B rows, since a window of T steps has T + 1
observations; S slots that act at once; A the encoded action's width; G discounts; C critics; D a layer's width.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from .errors import UserError
from .spaces import ILLEGAL, Spaces
from .trajectory import Trajectory, penalties_in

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
        """Builds one from flat observations, moving their action mask, if any, to `illegal`."""
        inputs = {key: value for key, value in observations.items() if key != ILLEGAL}
        return cls(inputs, rl2, time, observations.get(ILLEGAL), **rest)

    def map(self, convert: Callable[[Any], Any]) -> Any:
        """A copy in which every array has been passed through `convert`, such as `torch.from_numpy`."""
        values = vars(self).copy()
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                values[name] = convert(value)
            elif isinstance(value, dict):
                values[name] = {key: convert(array) for key, array in value.items()}
        return type(self)(**values)


@dataclass(frozen=True)
class Batch(Timesteps[Array]):
    """B windows, end to end. Step m sees row `rows[m]` and leads to the row after it.

    There is no filler unless padding was asked for. Filler rows repeat their window's last row. Filler steps have
    `remaining` 1, and zero or False everywhere else, so a loss that is masked by `known` ignores them.
    """

    lengths: tuple[int, ...]  # each window's rows; Python integers, so reading a shape never waits for a GPU
    rows: Array  # (M,)
    actions: Array  # (M, A), encoded; zeros where unknown
    known: Array  # (M,) bool: the step's action is known. Replays of other players may lack some.
    rewards: Array  # (M,), unscaled, less the weighted costs; those in `rl2` are raw
    terminated: Array  # (M,) bool
    truncated: Array  # (M,) bool: the episode stops here without terminating. A window's or a piece's end is neither.
    remaining: Array  # (M,): steps from this one to the end of its window, itself included
    known_count: int  # the number of steps whose action is known
    fresh: Array  # (M,) bool: the step is the run's own experience
    tasks: tuple[str | None, ...]  # each window's, in a run with several
    # name -> (M, ...), as float32, int64 or bool. If only some windows have an extra, it is a float, NaN in the others.
    extras: dict[str, Array]

    @staticmethod
    def pack(windows: Sequence[Window], spaces: Spaces, pad_to: int | None = None) -> "Batch[np.ndarray]":
        """Packs the windows in their order. With `pad_to`, each is padded at its end to that many steps."""
        trajectories, starts, stops = zip(*windows, strict=True)
        reads = [Read(t, slice(start, stop + 1), slice(max(start - 1, 0), stop)) for t, start, stop in windows]
        order = np.arange(len(windows))
        return pack(reads, Headers.of(trajectories), np.array(starts), np.array(stops), order, spaces, pad_to)

    def split(self: "Batch[np.ndarray]", size: int) -> Iterator["Batch[np.ndarray]"]:
        """Cuts it into batches of `size` windows, which are views of its arrays."""
        first_row = 0
        for first in range(0, len(self.lengths), size):
            lengths = self.lengths[first : first + size]
            rows = slice(first_row, first_row + sum(lengths))
            steps = slice(rows.start - first, rows.stop - first - len(lengths))
            yield Batch(
                observations={key: values[rows] for key, values in self.observations.items()},
                rl2=self.rl2[rows],
                time=self.time[rows],
                illegal=None if self.illegal is None else self.illegal[rows],
                lengths=lengths,
                rows=self.rows[steps] - first_row,
                actions=self.actions[steps],
                known=self.known[steps],
                rewards=self.rewards[steps],
                terminated=self.terminated[steps],
                truncated=self.truncated[steps],
                remaining=self.remaining[steps],
                known_count=int(np.count_nonzero(self.known[steps])),
                fresh=self.fresh[steps],
                tasks=self.tasks[first : first + size],
                extras={name: values[steps] for name, values in self.extras.items()},
            )
            first_row = rows.stop


class Headers(NamedTuple):
    """What a batch needs to know of W trajectories besides their steps. Each array is (W,)."""

    lengths: np.ndarray
    first_step: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    fresh: np.ndarray
    task: np.ndarray  # of objects
    first_rl2: np.ndarray  # of objects

    @classmethod
    def of(cls, trajectories: Sequence[Trajectory]) -> Self:
        dtypes = (np.int64, bool, bool, bool, object, object)
        columns = ([getattr(t, name) for t in trajectories] for name in cls._fields[1:])
        return cls(np.fromiter(map(len, trajectories), np.int64), *map(np.fromiter, columns, dtypes))

    def take(self, index: np.ndarray) -> "Headers":
        return Headers(*(column[index] for column in self))


class Read(NamedTuple):
    """Where one window lies in a `Trajectory`, or where many lie in a `Block`."""

    source: Any
    rows: slice | np.ndarray  # of its observations
    steps: slice | np.ndarray  # of its other arrays. They begin one step early, unless the window opens its trajectory.


def pack(
    reads: Sequence[Read],
    headers: Headers,
    starts: np.ndarray,
    stops: np.ndarray,
    order: np.ndarray,
    spaces: Spaces,
    pad_to: int | None,
) -> Batch[np.ndarray]:
    """One batch of the W windows that `reads` cover end to end. Its window i is their window `order[i]`."""
    steps = stops - starts
    if pad_to is not None and steps.max() > pad_to:
        raise UserError(
            f"A window of {steps.max()} steps cannot be padded to {pad_to}. A dataset's `sample`, and any "
            "transform, must give windows of at most `sampling.max_steps` steps."
        )
    lengths = steps[order] + 1 if pad_to is None else np.full(len(order), pad_to + 1)

    # For each row (N,): its window, its index in that window, and where it and the step before it are in `reads`.
    window = order.repeat(lengths)
    place = ranges(np.zeros_like(lengths), lengths)
    real_place = np.minimum(place, steps[window])
    read_row = (np.cumsum(steps + 1) - steps - 1)[window] + real_place
    read_previous = read_row - np.cumsum(starts == 0)[window]

    observations = {key: _join([(r.source.observations[key], r.rows) for r in reads]) for key in spaces.leaves}
    if not np.array_equal(read_row, np.arange(len(read_row))):
        observations = {key: values.take(read_row, axis=0) for key, values in observations.items()}

    previous_rewards = [_part(r.source.rewards, r.steps) for r in reads]
    sizes = [len(part) for part in previous_rewards]
    known = np.concatenate(
        [
            np.ones(size, bool) if r.source.action_known is None else _part(r.source.action_known, r.steps)
            for r, size in zip(reads, sizes, strict=True)
        ]
    )
    actions = spaces.actions.encode(_join([(r.source.actions, r.steps) for r in reads]))
    actions[~known] = 0
    rl2 = np.concatenate([np.concatenate(previous_rewards)[:, None], actions], axis=1, dtype=np.float32)
    rl2 = rl2.take(read_previous, axis=0)
    opening_rows = np.flatnonzero(starts[window] + place == 0)
    rl2[opening_rows] = 0
    for row, before in zip(opening_rows.tolist(), headers.first_rl2[window[opening_rows]], strict=True):
        if before is not None:
            rl2[row] = before

    # For each step (M,): the same. Its own reward and action are the previous ones of the row that it leads to.
    rows = np.flatnonzero(place[1:])
    step_window = window[rows]
    read_step = read_previous[rows + 1]
    remaining = steps[step_window] - place[rows]
    filler = np.flatnonzero(remaining < 1)

    def per_step(values: np.ndarray, index: np.ndarray = read_step) -> np.ndarray:
        values = values.take(index, axis=0)
        values[filler] = 0
        return values

    extras = {name: per_step(values) for name, values in _join_extras(reads, sizes).items()}
    rewards = per_step(rl2[:, 0], rows + 1) - penalties_in(extras)
    known = per_step(known)
    ends = (remaining == 1) & (stops == headers.lengths)[step_window]
    return Batch.of(
        observations,
        rl2,
        (headers.first_step + starts)[window] + real_place,
        lengths=tuple(lengths.tolist()),
        rows=rows,
        actions=per_step(actions),
        known=known,
        rewards=rewards,
        terminated=ends & headers.terminated[step_window],
        truncated=ends & (headers.truncated & ~headers.terminated)[step_window],
        remaining=np.maximum(remaining, 1),
        known_count=int(np.count_nonzero(known)),
        fresh=per_step(headers.fresh, step_window),
        tasks=tuple(headers.task[order]),
        extras=extras,
    )


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(first, first + count)` for each pair, end to end."""
    ends = np.cumsum(counts)
    return np.arange(ends[-1]) + np.repeat(firsts - (ends - counts), counts)


def _part(values: Any, index: slice | np.ndarray) -> np.ndarray:
    return np.asarray(values[index]) if isinstance(index, slice) else values.take(index, axis=0)


def _join(parts: Sequence[tuple[Any, slice | np.ndarray]]) -> np.ndarray:
    return np.concatenate([_part(values, index) for values, index in parts])


def _join_extras(reads: Sequence[Read], sizes: Sequence[int]) -> dict[str, np.ndarray]:
    """Leaves out an extra that is not numbers, or whose steps differ in shape between windows."""
    joined = {}
    for name in dict.fromkeys(name for r in reads for name in r.source.extras):
        parts = [_part(r.source.extras[name], r.steps) for r in reads if name in r.source.extras]
        if len({part.shape[1:] for part in parts}) > 1 or any(part.dtype.kind not in "biuf" for part in parts):
            continue
        given = np.concatenate(parts)
        joined[name] = given = given.astype({"b": bool, "f": np.float32}.get(given.dtype.kind, np.int64))
        if len(parts) < len(reads):
            joined[name] = np.full((sum(sizes), *given.shape[1:]), np.nan, np.result_type(given, np.float32))
            joined[name][np.repeat([name in r.source.extras for r in reads], sizes)] = given
    return joined
