"""Cuts arrays with one row per step into episodes, reading a block of rows at a time."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .reading import Column
from .roles import Sources, key_of, role_of
from .validation import flags

BLOCK_BYTES = 2**22
LEAST_ROW_BYTES = 16  # an observation, an action and a reward are widened to this, however narrowly they are stored


class Table:
    """A file's arrays, with one row per step. A name with slashes, such as 'observations/arm', is in a group."""

    def __init__(self, path: Path | str, columns: Mapping[str, Column], required: list[str]) -> None:
        self._path = path
        self._columns = columns
        if missing := [name for name in required if name not in self]:
            raise UserError(f"{path} has no {missing}. A file with one row per step needs the arrays {required}.")
        shapes = {name: column.shape for name, column in columns.items()}
        if len({shape[:1] for shape in shapes.values()}) > 1 or () in shapes.values():
            raise UserError(f"{path}: the arrays have the shapes {shapes}. Give each of them one row per step.")
        self.rows = next(iter(shapes.values()))[0]
        row_bytes = sum(math.prod(column.shape[1:]) * column.dtype.itemsize for column in columns.values())
        self.row_bytes = max(row_bytes, LEAST_ROW_BYTES)  # in memory
        self._block_rows = max(1, BLOCK_BYTES // max(1, row_bytes))

    def __contains__(self, name: str) -> bool:
        return any(key.partition("/")[0] == name for key in self._columns)

    def flags(self, name: str) -> np.ndarray:
        if name not in self._columns:
            raise UserError(f"{self._path}: '{name}' is a group. Store it as one array, with one flag per step.")
        return flags(str(self._path), name, self._columns[name][:])

    def episodes(self, stops: np.ndarray, names: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields each episode's first row, and its part of the named columns. `stops` holds the row after each episode.

        Observations come as dicts by key, and any other name that is not a plain column as None.
        """
        columns = {key: column for key, column in self._columns.items() if key.partition("/")[0] in names}
        start = 0  # the next episode's first row
        first = 0  # its number
        while first < len(stops):
            # Read as many whole episodes as fit in a block, and at least one.
            last = max(first + 1, int(np.searchsorted(stops, start + self._block_rows, side="right")))
            block_start = start
            block = {key: column[block_start : int(stops[last - 1])] for key, column in columns.items()}
            groups = {name: _group(block, name) for name in names if name.endswith("observations")}
            for stop in stops[first:last].tolist():
                rows = slice(start - block_start, stop - block_start)
                episode: dict[str, Any] = dict.fromkeys(names)
                episode |= {name: block[name][rows] for name in names if name in block}
                episode |= {name: {key: part[rows] for key, part in group.items()} for name, group in groups.items()}
                yield start, episode
                start = stop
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


def _group(columns: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The columns of a group, keyed as `Spaces` keys them: 'observations/arm/0' becomes 'arm.0'."""
    return {key_of(target): column for target, column in columns.items() if role_of(target) == name}
