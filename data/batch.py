"""Windows of trajectories, packed end to end for a network.

Shapes, here and in the rest of ginrl: B windows; M steps; N = M + B rows, since a window of T steps has T + 1
observations; S slots that act at once; A the encoded action's width; G discounts; C critics; D a layer's width.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np

from .errors import UserError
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
        """Builds one from flat observations, moving their action mask, if any, to `illegal`."""
        inputs = {key: value for key, value in observations.items() if key != ILLEGAL}
        return cls(inputs, rl2, time, observations.get(ILLEGAL), **rest)

    def map(self, convert: Callable[[Any], Any]) -> Any:
        """A copy in which every array has been passed through `convert`, such as `torch.from_numpy`."""
        changed = {}
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            if isinstance(value, np.ndarray):
                changed[name] = convert(value)
            elif isinstance(value, dict):
                changed[name] = {key: convert(array) for key, array in value.items()}
        return replace(self, **changed)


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
    fresh: Array = cast(Any, None)  # (M,) bool: the step is the run's own experience. Every packed batch has it.
    # name -> (M, ...), as float32, int64 or bool. If only some windows have an extra, it is a float, NaN in the others.
    extras: dict[str, Array] = field(default_factory=dict)

    @staticmethod
    def pack(windows: Sequence[Window], spaces: Spaces, pad_to: int | None = None) -> "Batch[np.ndarray]":
        """Packs the windows in their order. With `pad_to`, each is padded at its end to that many steps."""
        steps = np.array([stop - start for _, start, stop in windows])
        step_ends = np.cumsum(steps)
        window_of_step = np.repeat(np.arange(len(windows)), steps)
        rows = np.arange(step_ends[-1]) + window_of_step
        first_rows = step_ends - steps + np.arange(len(windows))
        rl2, known = _previous_steps(windows, first_rows, len(rows) + len(windows), spaces)

        terminated = np.zeros(len(rows), bool)
        terminated[step_ends - 1] = [t.terminated and stop == len(t) for t, _, stop in windows]
        truncated = np.zeros(len(rows), bool)
        truncated[step_ends - 1] = [t.truncated and not t.terminated and stop == len(t) for t, _, stop in windows]
        # A step's own reward and action are the previous ones of the row that it leads to.
        rewards = rl2[rows + 1, 0]
        if any(COST_WEIGHT in t.extras for t, *_ in windows):
            rewards -= np.concatenate([t.penalties(start, stop) for t, start, stop in windows])
        first_times = np.array([t.first_step + start for t, start, _ in windows])
        batch = Batch.of(
            {key: np.concatenate([t.observations[key][a : b + 1] for t, a, b in windows]) for key in spaces.leaves},
            rl2,
            ranges(first_times, steps + 1),
            lengths=tuple((steps + 1).tolist()),
            rows=rows,
            actions=rl2[rows + 1, 1:],
            known=known[rows + 1],
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            remaining=step_ends[window_of_step] - np.arange(len(rows)),
            known_count=int(known[rows + 1].sum()),
            fresh=np.array([t.fresh for t, *_ in windows], bool)[window_of_step],
            extras=_pack_extras(windows, window_of_step),
        )
        if pad_to is None or (steps == pad_to).all():
            return batch
        if steps.max() > pad_to:
            raise UserError(
                f"A window of {steps.max()} steps cannot be padded to {pad_to}. A dataset's `sample`, and any "
                "transform, must give windows of at most `sampling.max_steps` steps."
            )
        return next(regroup(batch, np.arange(len(windows))[None], pad_to))


def _previous_steps(
    windows: Sequence[Window], first_rows: np.ndarray, row_count: int, spaces: Spaces
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the reward and action before it (N, 1 + A), and whether that action is known (N,)."""
    # Every window is read from one step early, except where it opens its trajectory.
    spans = [(t, max(start - 1, 0), stop) for t, start, stop in windows]
    has_previous = np.ones(row_count, bool)
    has_previous[first_rows] = [start > 0 for _, start, _ in windows]
    known = np.zeros(row_count, bool)
    known[has_previous] = np.concatenate(
        [np.ones(b - a, bool) if t.action_known is None else t.action_known[a:b] for t, a, b in spans]
    )
    rl2 = np.zeros((row_count, spaces.rl2_width), np.float32)
    rl2[has_previous, 0] = np.concatenate([t.rewards[a:b] for t, a, b in spans])
    rl2[has_previous, 1:] = spaces.actions.encode(np.concatenate([t.actions[a:b] for t, a, b in spans]))
    rl2[~known, 1:] = 0
    for row, (trajectory, start, _) in zip(first_rows, windows, strict=True):
        if start == 0 and trajectory.first_rl2 is not None:
            rl2[row] = trajectory.first_rl2
    return rl2, known


def regroup(whole: Batch[np.ndarray], groups: np.ndarray, pad_to: int | None) -> Iterator[Batch[np.ndarray]]:
    """For each row of `groups` (batches, B), a batch with copies of those windows of the unpadded batch `whole`."""
    chosen = groups.ravel()
    all_steps = np.array(whole.lengths) - 1
    first_steps = (np.cumsum(all_steps) - all_steps)[chosen]
    first_rows = first_steps + chosen
    real_steps = all_steps[chosen]
    steps = real_steps if pad_to is None else np.full_like(real_steps, pad_to)

    # Where in `whole` each new row and step comes from. Filler steps come from one that is appended to its arrays.
    last_rows = np.repeat(first_rows + real_steps, steps + 1)
    row_sources = np.minimum(ranges(first_rows, steps + 1), last_rows)
    step_sources = ranges(first_steps, steps)
    step_sources[step_sources >= np.repeat(first_steps + real_steps, steps)] = len(whole.rows)
    names = ("actions", "known", "rewards", "terminated", "truncated", "fresh")
    step_arrays = {name: _append_step(getattr(whole, name), 0) for name in names}
    step_arrays["remaining"] = _append_step(whole.remaining, 1)
    extras = {name: _append_step(values, 0) for name, values in whole.extras.items()}

    lengths = (steps + 1).reshape(groups.shape)
    rows = ranges((np.cumsum(lengths, axis=1) - lengths).ravel(), steps)
    step_edges = [0, *np.cumsum(steps.reshape(groups.shape).sum(1)).tolist()]
    size = groups.shape[1]
    for number, (first, last) in enumerate(pairwise(step_edges)):
        row_source = row_sources[first + number * size : last + (number + 1) * size]
        step_source = step_sources[first:last]
        taken = {name: values.take(step_source, axis=0) for name, values in step_arrays.items()}
        yield Batch(
            observations={key: values.take(row_source, axis=0) for key, values in whole.observations.items()},
            rl2=whole.rl2.take(row_source, axis=0),
            time=whole.time.take(row_source),
            illegal=None if whole.illegal is None else whole.illegal.take(row_source, axis=0),
            lengths=tuple(lengths[number].tolist()),
            rows=rows[first:last].copy(),
            known_count=int(np.count_nonzero(taken["known"])),
            extras={name: values.take(step_source, axis=0) for name, values in extras.items()},
            **taken,
        )


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(first, first + count)` for each pair, end to end."""
    ends = np.cumsum(counts)
    return np.arange(ends[-1]) + np.repeat(firsts - (ends - counts), counts)


def extra_dtype(stored: np.dtype) -> np.dtype:
    """The dtype that a numeric extra has in a batch."""
    return np.dtype({"b": bool, "f": np.float32}.get(stored.kind, np.int64))


def with_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """An extra (M, ...) with NaN at the `missing` steps (M,), if there are any. Whole numbers then become floats."""
    if missing.any():
        values = values.astype(np.result_type(values.dtype, np.float32))
        values[missing] = np.nan
    return values


def _append_step(values: np.ndarray, filler: int) -> np.ndarray:
    return np.concatenate([values, np.full((1, *values.shape[1:]), filler, values.dtype)])


def _pack_extras(windows: Sequence[Window], window_of_step: np.ndarray) -> dict[str, np.ndarray]:
    """Leaves out an extra that is not numbers, or whose steps differ in shape between windows."""
    packed = {}
    for name in dict.fromkeys(name for t, *_ in windows for name in t.extras):
        parts = [np.asarray(t.extras[name][start:stop]) for t, start, stop in windows if name in t.extras]
        if len({part.shape[1:] for part in parts}) > 1 or any(part.dtype.kind not in "biuf" for part in parts):
            continue
        given = np.concatenate(parts)
        present = np.array([name in t.extras for t, *_ in windows])[window_of_step]
        values = np.zeros((len(present), *given.shape[1:]), extra_dtype(given.dtype))
        values[present] = given
        packed[name] = with_gaps(values, ~present)
    return packed
