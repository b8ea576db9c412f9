"""Cuts arrays with one row per step into episodes, reading a block of rows at a time."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..spaces import BARE
from ..validation import flags
from .reading import Column

BLOCK_BYTES = 2**22


class Table:
    """Columns of equal length. A name with slashes, such as 'observations/arm', is part of a group."""

    def __init__(self, path: Path, columns: Mapping[str, Column], required: list[str]) -> None:
        self._path, self._columns = path, columns
        if missing := [name for name in required if name not in self]:
            raise UserError(f"{path} has no {missing}. A file with one row per step needs the arrays {required}.")
        shapes = {name: column.shape for name, column in columns.items()}
        if len({shape[:1] for shape in shapes.values()}) > 1 or () in shapes.values():
            raise UserError(f"{path}: the arrays have the shapes {shapes}. Give each of them one row per step.")
        self.rows = next(iter(shapes.values()))[0]
        row_bytes = sum(math.prod(column.shape[1:]) * column.dtype.itemsize for column in columns.values())
        self._block_rows = max(1, BLOCK_BYTES // max(1, row_bytes))

    def __contains__(self, name: str) -> bool:
        return any(key.partition("/")[0] == name for key in self._columns)

    def flags(self, name: str) -> np.ndarray:
        if name not in self._columns:
            raise UserError(f"{self._path}: '{name}' is a group. Store it as one array, with one flag per step.")
        return flags(str(self._path), name, self._columns[name][:])

    def episodes(self, stops: np.ndarray, names: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each episode's first row and named columns. Groups of observations are dicts."""
        columns = {key: column for key, column in self._columns.items() if key.partition("/")[0] in names}
        start = done = 0
        while done < len(stops):
            upto = max(done + 1, int(np.searchsorted(stops, start + self._block_rows, side="right")))
            base = start
            block = {key: column[base : int(stops[upto - 1])] for key, column in columns.items()}
            groups = {name: _group(block, name) for name in names if name.endswith("observations")}
            for stop in stops[done:upto].tolist():
                rows = slice(start - base, stop - base)
                episode: dict[str, Any] = {name: block[name][rows] for name in names if name in block}
                episode |= {name: {key: part[rows] for key, part in group.items()} for name, group in groups.items()}
                yield start, dict.fromkeys(names) | episode
                start = stop
            done = upto


def episode_stops(ends: np.ndarray) -> np.ndarray:
    """The row after each episode, from a flag on each one's last row. The last episode needs no flag."""
    return np.append(np.flatnonzero(ends[:-1]) + 1, len(ends)) if len(ends) else np.zeros(0, int)


def _group(columns: Mapping[str, Any], name: str) -> dict[str, Any]:
    parts = {key.partition("/")[2]: column for key, column in columns.items() if key.partition("/")[0] == name}
    return {key.replace("/", ".") or BARE: column for key, column in parts.items()}
