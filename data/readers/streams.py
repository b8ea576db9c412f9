"""Sorts a file's rows into streams, in each of which one environment's steps follow each other."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import UserError
from .flat import Table
from .quirks import Quirks
from .reading import Column
from .roles import OBSERVATION_ROLES, binding, role_of

Columns = Mapping[str, Column]  # by role


class _Rows:
    """Some of an array's rows, in any order. They are copied only as they are read."""

    def __init__(self, array: np.ndarray, order: np.ndarray) -> None:
        self.shape = (len(order), *array.shape[1:])
        self.dtype = array.dtype
        self._array = array
        self._order = order

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self._array[self._order[index]])


def streams(path: object, columns: Columns, quirks: Quirks) -> Iterator[tuple[str, Table]]:
    """Each stream's name for messages, and its rows."""
    for where, own in _environments(str(path), columns, quirks):
        for filled in _filled(where, own, quirks):
            table = Table(where, filled)
            if table.rows:
                yield where, _in_order(table)


def _parts(table: Table, orders: list[np.ndarray]) -> Iterator[Columns]:
    if table.surplus:
        raise table.uneven()
    arrays = {role: source[()] for role, source in table.columns.items()}
    return ({role: _Rows(array, order) for role, array in arrays.items()} for order in orders)


def _environments(where: str, columns: Columns, quirks: Quirks) -> Iterator[tuple[str, Columns]]:
    marks = [source.shape for role, source in columns.items() if role_of(role) not in (*OBSERVATION_ROLES, "actions")]
    grid = columns["actions"].shape[:2]
    two_axes = len(grid) == 2 and grid[1] > 1 and all(len(source.shape) > 1 for source in columns.values())
    parts: Any = None
    if two_axes and marks and all(shape in (grid, (*grid, 1)) for shape in marks):
        arrays = {role: source[()] for role, source in columns.items()}
        axis = int(_time_comes_first(where, arrays, quirks))
        if len({array.shape[axis] for array in arrays.values()}) == 1:
            parts = ({role: array.take(i, axis) for role, array in arrays.items()} for i in range(grid[axis]))
    elif "environments" in columns:
        table = Table(where, columns)
        ids = table.numbers("environments")
        order = np.argsort(ids, kind="stable")
        if len(edges := np.flatnonzero(ids[order][1:] != ids[order][:-1])):
            parts = _parts(table, np.split(order, edges + 1))
    if parts is None:
        return iter([(where, columns)])
    return ((f"{where}, environment {number}", part) for number, part in enumerate(parts))


def _time_comes_first(where: str, arrays: dict[str, np.ndarray], quirks: Quirks) -> bool:
    """Next observations show along which axis the steps follow each other."""
    key = next(role for role in arrays if role_of(role) == "observations")
    now, after = arrays[key], arrays.get(f"next_{key}")
    if "time_first" not in quirks and after is not None and (after.shape, after.dtype) == (now.shape, now.dtype):
        down, across = np.sum(after[:-1] == now[1:]), np.sum(after[:, :-1] == now[:, 1:])
        if down != across:
            return bool(down > across)
    quirks.ask(
        {"time_first": True},
        f"{where}: the steps lie along two axes, {arrays['actions'].shape[:2]}. As they are, each row is an "
        "environment or an episode, but they may be (time, environment).",
    )
    return quirks["time_first"]


def zero_rows(rows: np.ndarray) -> np.ndarray:
    """(N,) bool: whether each row is all zeros."""
    if rows.dtype.kind not in "biuf":
        return np.zeros(len(rows), bool)
    return np.logical_not(rows.any(tuple(range(1, rows.ndim))))


def _filled(where: str, columns: Columns, quirks: Quirks) -> Iterator[Columns]:
    """A replay buffer is saved at its full size, however much of it was used."""
    table = Table(where, columns)
    if quirks.get("unfilled_rows"):
        filled = np.flatnonzero(~np.all([zero_rows(source[: table.rows]) for source in columns.values()], axis=0))
        return _parts(table, np.split(filled, np.flatnonzero(np.diff(filled) > 1) + 1))
    # A single number, such as a cell of a grid, is often zero by right.
    sizes = [np.prod(source.shape[1:]) for role, source in columns.items() if role_of(role) == "observations"]
    last = slice(table.rows - (2 if sum(sizes) > 1 else 32), table.rows)
    if last.start > 0 and all(zero_rows(columns[role][last]).all() for role in sorted(columns)):
        quirks.ask({"unfilled_rows": True}, f"{where} ends in rows of zeros, as a buffer does that was never filled.")
    return iter([columns])


def _in_order(table: Table) -> Table:
    """Sorts the rows by episode and step, unless each episode's already lie together and in order."""
    if "episodes" not in table:
        return table
    ids = table.numbers("episodes")
    starts = np.append(0, np.flatnonzero(ids[1:] != ids[:-1]) + 1)
    returns = np.delete(starts, np.unique(ids[starts], return_index=True)[1])  # rows at which an id comes back
    restart = f"If the episodes' numbers start again, bind {binding({'episodes': None})} to split by the flags alone."
    if "steps" not in table:
        if len(returns):
            raise UserError(
                f"{table.where}: an episode goes on at row {returns[0]} of the data, after the rows of another. Sort "
                f"the rows by episode and time, or bind {binding({'steps': 'NAME'})} to a column with that order. "
                + restart
            )
        return table
    steps = table.numbers("steps")
    if not len(returns) and not ((ids[1:] == ids[:-1]) & (steps[1:] <= steps[:-1])).any():
        return table
    order = np.lexsort((steps, ids))
    ids, steps = ids[order], steps[order]
    if (repeated := (ids[1:] == ids[:-1]) & (steps[1:] == steps[:-1])).any():
        first, second = order[repeated.argmax() :][:2]
        raise UserError(
            f"{table.where}: the rows {first} and {second} of the data are the same step of the same episode. Remove "
            f"one. {restart}"
        )
    return Table(table.where, next(_parts(table, [order])))
