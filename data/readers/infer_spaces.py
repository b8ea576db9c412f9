"""Works out a dataset's observation and action spaces, for when there is no environment to ask."""

from collections.abc import Iterable

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space

from ..errors import UserError
from ..masks import ILLEGAL, mask_parts
from ..spaces import BARE, Spaces
from ..text import FreeText, is_text
from .episode_stats import EpisodeStats
from .record import Record
from .validation import LARGEST

MOST_CHOICES = 100_000  # a larger integer is far more likely an id or a fault than an action
FEW_CHOICES = 100  # whole numbers that range further are more often amounts, such as pixels


class SpaceInference(EpisodeStats):
    """Reads every record once. It counts them, checks that they are of one task, and notes what `spaces` needs."""

    def __init__(self, records: Iterable[Record]) -> None:
        super().__init__()
        self._first: Record | None = None
        self.stated: Spaces | None = None  # the first spaces that a source states
        self._extremes: np.ndarray | None = None  # (2, action entries): the least and greatest value of each
        self._one_hot = True  # whether every action so far is a one-hot row
        self._whole = True  # whether every action so far is whole numbers
        self._choices: set[int] = set()  # the integer actions that were taken
        self._dtypes: dict[str, np.dtype] = {}  # for each observation key, a dtype that holds all its values
        for record in records:
            self.add(record)
            if len(record.trajectory):
                self._observe(record)

    def _observe(self, record: Record) -> None:
        first = self._first or record
        self._first = first
        self.stated = self.stated or record.spaces
        t = record.trajectory
        actions = t.actions.reshape(len(t), -1)
        if t.action_known is not None:
            actions = actions[t.action_known]
        other_width = not self.stated and self._extremes is not None and actions.shape[1] != self._extremes.shape[1]
        if other_width or _sizes(record) != _sizes(first):
            raise UserError(
                f"{record.where} has {describe_layout(record)}, but {first.where} has {describe_layout(first)}. "
                "Keep one task's data in one dataset."
            )
        if is_text(actions):
            return
        for key, array in t.observations.items():  # JSON may write a whole episode's floats as integers
            self._dtypes[key] = np.promote_types(self._dtypes.get(key, array.dtype), array.dtype)
        if len(actions) and not self.stated:
            self._one_hot = self._one_hot and is_one_hot(actions)
            self._whole = self._whole and are_whole(actions)
            if actions.dtype.kind in "iu":
                self._choices.update(actions.ravel().tolist())
            seen = actions if self._extremes is None else np.concatenate([self._extremes, actions])
            self._extremes = np.stack([seen.min(0), seen.max(0)])

    def spaces(self) -> Spaces | None:
        """The spaces that the data states, or else those that it implies. None if there is no usable episode."""
        if self.stated or not self._first:
            return self.stated
        t = self._first.trajectory
        text = is_text(t.actions)
        parts: dict[str, Space] = {
            key: FreeText() if text else _box(array.shape[1:], self._dtypes[key])
            for key, array in t.observations.items()
        }
        action_space = FreeText() if text else self._action_space(self._first)
        try:
            return Spaces(parts[BARE] if list(parts) == [BARE] else Dict(parts), action_space)
        except UserError as error:
            raise UserError(f"{self._first.where}: {error}") from error

    @property
    def may_be_choices(self) -> bool:
        """Whether the actions are taken for continuous only because their whole numbers are stored as floats."""
        first = self._first
        if self.stated or first is None or self._extremes is None or first.encoded or first.action_range is not None:
            return False
        return self._whole and self._extremes.dtype.kind == "f" and np.ptp(self._extremes, axis=0).max() < FEW_CHOICES

    @property
    def stray_action(self) -> int | None:
        """An integer that would make far more choices than were ever taken, as a code for a missing value does."""
        if self.stated or not self._choices:
            return None
        farthest = max(self._choices, key=abs)
        return farthest if abs(farthest) > max(FEW_CHOICES, 10 * len(self._choices)) else None

    def _action_space(self, first: Record) -> Space:
        """Follows the table under "Spaces" in docs/data.md."""
        if self._extremes is None:
            raise UserError(f"{first.where}: no action is known, so neither is the action space. Name an environment.")
        low, high = self._extremes
        integers = low.dtype.kind != "f"
        observations = first.trajectory.observations
        mask_sizes = [observations[key][0].size for key in mask_parts(observations) or [ILLEGAL] if key in observations]
        if integers and len(mask_sizes) == len(low):  # the mask also counts choices that were never taken
            return Discrete(mask_sizes[0]) if len(low) == 1 else MultiDiscrete(mask_sizes)
        if self._one_hot and len(low) > 1 and (integers or first.encoded):
            return Discrete(len(low))
        if low.dtype == bool and len(low) > 1:
            return MultiBinary(len(low))
        if integers:
            start = np.minimum(low, 0).astype(np.int64)
            sizes = high.astype(np.float64) - start + 1
            if sizes.sum() > MOST_CHOICES:
                raise UserError(
                    f"{first.where}: the dataset's integer actions run from {low.min()} to {high.max()}, too many "
                    "for choices. Store continuous actions as floats, or name an environment."
                )
            if len(low) == 1:
                return Discrete(int(sizes[0]), start=int(start[0]))
            return MultiDiscrete(sizes.astype(np.int64), start=start)
        if first.action_range is not None:
            low, high = stored_bounds(first, len(low))
        elif first.encoded or np.abs(self._extremes).max() <= 1:
            low, high = -np.ones(len(low)), np.ones(len(low))
        shape = first.trajectory.actions.shape[1:] or (1,)
        return Box(low.astype(np.float32).reshape(shape), high.astype(np.float32).reshape(shape))


def are_whole(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind != "f" or bool(((np.abs(numbers) < np.float64(2**53)) & (numbers % 1 == 0)).all())


def is_one_hot(rows: np.ndarray) -> bool:
    return bool(((rows == 0) | (rows == 1)).all() and ((rows == 1).sum(1) == 1).all())


def stored_bounds(record: Record, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The record's `action_range`, by default (-1, 1), as two arrays of shape (width,)."""
    low, high = (np.asarray(bound, np.float64).ravel() for bound in record.action_range or (-1, 1))
    if not {len(low), len(high)} <= {1, width} or not ((low > -LARGEST) & (low < high) & (high < LARGEST)).all():
        raise UserError(
            f"{record.where}: the action range {record.action_range} does not fit actions of {width} entries. Set "
            "OfflineDataset.action_range to (low, high) with low < high, each a number or a list with one per entry."
        )
    return np.broadcast_to(low, width), np.broadcast_to(high, width)


def describe_layout(record: Record) -> str:
    """Describes the record's spaces for an error message, or its arrays if it states no spaces."""
    if record.spaces:
        return str(record.spaces)
    t = record.trajectory
    if is_text(t.actions):
        return f"text observations {sorted(t.observations)} and text actions"
    parts = ", ".join(f"'{key}' {array.shape[1:]} {array.dtype}" for key, array in t.observations.items())
    span = f"from {t.actions.min():g} to {t.actions.max():g}"
    return f"observations {parts}, actions {t.actions.shape[1:]} {t.actions.dtype} {span}"


def _sizes(record: Record) -> dict[str, int | None]:
    """The number of entries in one observation, for each key."""
    return {key: None if is_text(array) else array[0].size for key, array in record.trajectory.observations.items()}


def _box(shape: tuple[int, ...], dtype: np.dtype) -> Box:
    """A Box that holds every value of the dtype."""
    if dtype.kind == "f":
        return Box(-np.inf, np.inf, shape, np.float32)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Box(low, high, shape, dtype.type)
