"""Cuts arrays with one row per step into episodes, reading a block of rows at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .reading import Column
from .roles import Sources, key_of, role_of
from .validation import column, finite, flags

BLOCK_BYTES = 2**22
LEAST_ROW_BYTES = 16  # an observation, an action and a reward are widened to this, however narrowly they are stored


class Table:
    """A file's arrays, with one row per step. A name with slashes, such as 'observations/arm', is in a group.

    The observations may have `surplus` rows: one after each episode, or one at the end.
    """

    def __init__(
        self, where: Path | str, columns: Mapping[str, Column], required: Sequence[str] = ("observations", "actions")
    ) -> None:
        self.where = str(where)
        self.columns = columns
        if missing := [name for name in required if name not in self]:
            raise UserError(f"{where} has no {missing}. A file with one row per step needs {list(required)}.")
        observed = {column.shape[:1] for name, column in columns.items() if role_of(name) == "observations"}
        others = {column.shape[:1] for name, column in columns.items() if role_of(name) != "observations"}
        if len(observed) > 1 or len(others) > 1 or () in observed | others or min(observed) < min(others):
            raise self.uneven()
        [(self.rows,)] = others
        self.surplus = min(observed)[0] - self.rows
        row_bytes = sum(math.prod(column.shape[1:]) * column.dtype.itemsize for column in columns.values())
        self.row_bytes = max(row_bytes, LEAST_ROW_BYTES)  # in memory
        self._block_rows = max(1, BLOCK_BYTES // max(1, row_bytes))

    def uneven(self) -> UserError:
        shapes = {name: column.shape for name, column in self.columns.items()}
        return UserError(f"{self.where}: the arrays have the shapes {shapes}. Give each of them one row per step.")

    def __contains__(self, name: str) -> bool:
        return any(role_of(key) == name for key in self.columns)

    def flags(self, name: str) -> np.ndarray:
        if name not in self.columns:
            raise UserError(f"{self.where}: '{name}' is a group. Store it as one array, with one flag per step.")
        return flags(self.where, name, self.columns[name][:])

    def numbers(self, name: str) -> np.ndarray:
        return column(self.where, name, finite(self.where, name, self.columns[name][:]))

    def episodes(self, stops: np.ndarray, names: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields each episode's first row, and its part of the named columns. `stops` holds the row after each episode.

        Observations come as dicts by key, and any other name that is not a plain column as None.
        """
        if self.surplus not in (0, 1, len(stops)):
            raise self.uneven()
        columns = {key: column for key, column in self.columns.items() if role_of(key) in names}
        edges = np.append(0, stops)
        observed = (edges + np.arange(len(edges)) * (self.surplus == len(stops))).tolist()
        rows = {key: observed if role_of(key) == "observations" else edges.tolist() for key in columns}
        first = 0
        while first < len(stops):
            # Read as many whole episodes as fit in a block, and at least one.
            last = max(first + 1, int(np.searchsorted(stops, edges[first] + self._block_rows, side="right")))
            block = {key: column[rows[key][first] : rows[key][last]] for key, column in columns.items()}
            for number in range(first, last):
                own = {key: block[key][at[number] - at[first] : at[number + 1] - at[first]] for key, at in rows.items()}
                groups = {name: _group(own, name) for name in names if name.endswith("observations")}
                yield int(edges[number]), {name: own.get(name) for name in names} | groups
            first = last


class _Joined:
    """Several arrays side by side, as one vector per row."""

    def __init__(self, where: Path | str, parts: Mapping[str, Column]) -> None:
        self._parts = list(parts.values())
        rows = {part.shape[:1] for part in self._parts}
        if len(rows) > 1 or () in rows or any(part.dtype.kind not in "biuf" for part in self._parts):
            raise UserError(f"{where}: {list(parts)} cannot be joined. Each must be numbers, with one row per step.")
        self._widths = [math.prod(part.shape[1:]) for part in self._parts]
        self.shape = (*rows.pop(), sum(self._widths))
        self.dtype = np.result_type(*(part.dtype for part in self._parts))

    def __getitem__(self, index: Any) -> np.ndarray:
        arrays = [part[index] for part in self._parts]
        return np.hstack([array.reshape(len(array), width) for array, width in zip(arrays, self._widths, strict=True)])


def columns_of(where: Path | str, sources: Sources, arrays: Any) -> dict[str, Column]:
    """A file's arrays under the names of their roles."""
    return {
        target: arrays[names[0]] if len(names) == 1 else _Joined(where, {name: arrays[name] for name in names})
        for target, names in sources.items()
    }


def episode_stops(ends: np.ndarray) -> np.ndarray:
    """The row after each episode, from a flag on each one's last row. The last episode needs no flag."""
    return np.append(np.flatnonzero(ends[:-1]) + 1, len(ends)) if len(ends) else np.zeros(0, int)


def episode_ids(where: object, ends: Any, actions_shape: tuple[int, ...]) -> np.ndarray:
    """Each row's episode, from the number of rows up to each episode's end."""
    ends = column(str(where), "episode_ends", finite(str(where), "episode_ends", ends)).astype(np.float64)
    lengths = np.diff(ends, prepend=0)
    if (lengths < 0).any() or (lengths % 1).any() or (lengths.sum(),) != actions_shape[:1]:
        raise UserError(f"{where}: the episodes' ends must rise to the number of actions, {actions_shape[:1]}.")
    return np.arange(len(ends)).repeat(lengths.astype(np.int64))


def _group(columns: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The columns of a group, keyed as `Spaces` keys them: 'observations/arm/0' becomes 'arm.0'."""
    return {key_of(target): column for target, column in columns.items() if role_of(target) == name}
