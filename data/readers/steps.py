"""The reader of every layout with one row per step, whatever its container and its names."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from .flat import Table, episode_stops
from .reading import Column, Reading
from .record import Record
from .roles import binding, listed
from .transitions import split_at_gaps
from .validation import column, finite

FLAGS = ("terminals", "timeouts", "dones")
CONTENT = ["observations", "next_observations", "actions", "rewards"]


class _Ends(NamedTuple):
    stops: np.ndarray  # the row after each episode
    terminals: np.ndarray  # a flag for each row
    may_be_time_limits: bool  # the flags do not tell a termination from a time limit


class _Reordered:
    """A column whose rows are read in another order."""

    def __init__(self, source: Column, order: np.ndarray) -> None:
        self.shape = source.shape
        self.dtype = source.dtype
        self._rows = source[()]
        self._order = order

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self._rows[self._order[index]])


def read(
    path: Path, format: str, columns: Mapping[str, Column], reading: Reading, unused: list[str]
) -> Iterator[Record]:
    """`columns` are keyed by their roles. `unused` are the file's other names, for messages."""
    table = Table(path, columns, ["observations", "actions"])
    if not table.rows:
        return
    if "episodes" in table and "steps" in table and (order := _order_of_steps(path, columns)) is not None:
        columns = {role: _Reordered(source, order) for role, source in columns.items()}
        table = Table(path, columns, [])
    ends = _find_ends(path, table, columns, reading, unused)
    reading.size_limit(path).check_episode(int(np.diff(ends.stops, prepend=0).max()) * table.row_bytes)
    flag_roles = [role for role in ("terminals", "dones") if role in table]
    number = 0
    for start, episode in reading.progress(table.episodes(ends.stops, CONTENT), "episode", len(ends.stops)):
        actions = episode["actions"]
        rewards = episode["rewards"]
        if "next_observations" in table:
            where = f"{path}, episode {number}"
            runs = split_at_gaps(where, episode["observations"], episode["next_observations"], start)
        else:
            runs = [(slice(0, len(actions)), episode["observations"])]
        for rows, observations in runs:
            terminated = ends.terminals[start + rows.stop - 1]
            if ends.may_be_time_limits:
                terminated = reading.ends.terminated(terminated, rows.stop - rows.start)
            reading.ends.note_cut(rows.stop - rows.start, rows.stop < len(actions), flag_roles)
            yield Record.of(
                f"{path}, episode {number}",
                format,
                observations,
                actions[rows],
                None if rewards is None else rewards[rows],
                terminated=terminated,
                truncated=not terminated,
                first_row=start + rows.start,
            )
            number += 1


def _numbers(path: Path, columns: Mapping[str, Column], role: str) -> np.ndarray:
    return column(str(path), role, finite(str(path), role, columns[role][:]))


def _order_of_steps(path: Path, columns: Mapping[str, Column]) -> np.ndarray | None:
    """The rows sorted by episode and step, or None if each episode's already lie together and in order."""
    ids = _numbers(path, columns, "episodes")
    steps = _numbers(path, columns, "steps")
    same_episode = ids[1:] == ids[:-1]
    if not (same_episode & (steps[1:] <= steps[:-1])).any() and _first_return(ids) is None:
        return None
    order = np.lexsort((steps, ids))
    ids, steps = ids[order], steps[order]
    if (repeated := (ids[1:] == ids[:-1]) & (steps[1:] == steps[:-1])).any():
        first, second = order[repeated.argmax() :][:2]
        raise UserError(
            f"{path}: the rows {first} and {second} of the data are the same step of the same episode. Remove one. If "
            f"the episodes' numbers start again, bind {binding({'episodes': None})} to split by the flags alone."
        )
    return order


def _first_return(ids: np.ndarray) -> int | None:
    """The first row at which an episode's id comes back after another's."""
    starts = np.append(0, np.flatnonzero(ids[1:] != ids[:-1]) + 1)
    _, firsts = np.unique(ids[starts], return_index=True)
    return None if len(firsts) == len(starts) else int(np.delete(starts, firsts)[0])


def _find_ends(path: Path, table: Table, columns: Mapping[str, Column], reading: Reading, unused: list[str]) -> _Ends:
    flags = {role: table.flags(role) for role in FLAGS if role in table}
    flagged = np.zeros(table.rows, bool)
    for each in flags.values():
        flagged |= each
    if "terminals" in flags:
        terminals = flags["terminals"]
    else:
        terminals = flagged & ~flags["timeouts"] if "timeouts" in flags else flagged

    if "episodes" in table:
        stops = episode_stops(_last_rows(path, columns, flagged, list(flags)))
    elif "episode_starts" in table:
        stops = episode_stops(flagged | np.roll(table.flags("episode_starts"), -1))
    elif "timeouts" in flags or "dones" in flags:
        stops = episode_stops(flagged)
    elif "terminals" not in flags and "terminals" not in reading.columns:
        raise UserError(
            f"{path} has no 'terminals', nor anything else that shows where an episode ends. If that is one of "
            f"{listed(unused)}, bind {binding({'dones': 'NAME'})} for a flag or {{'episodes': 'NAME'}} for a number. "
            "If no episode terminates, bind {'terminals': None}, and OfflineDataset.max_episode_steps to their length."
        )
    elif reading.max_episode_steps:
        stops = _cut_at_limit(episode_stops(flagged), reading.max_episode_steps)
    elif "next_observations" in table:
        stops = episode_stops(flagged)  # `split_at_gaps` finds the other resets later
    else:
        raise UserError(
            f"{path} has no 'timeouts', so nothing shows where a time limit ended an episode. Add that array, or "
            f"bind OfflineDataset.max_episode_steps to the limit ({table.rows} if there was none)."
        )
    # If no flag ever marks a time limit alone, the file may have one `done` under the name of a termination.
    marks_time_limits = (flagged & ~terminals).any()
    return _Ends(stops, terminals, may_be_time_limits=not marks_time_limits)


def _last_rows(path: Path, columns: Mapping[str, Column], flagged: np.ndarray, flag_roles: list[str]) -> np.ndarray:
    """Marks each episode's last row by its id. A flag does not split, since some files set it on the last few rows."""
    ids = _numbers(path, columns, "episodes")
    if (row := _first_return(ids)) is not None:
        raise UserError(
            f"{path}: an episode goes on at row {row} of the data, after the rows of another. Sort the rows by episode "
            f"and time, or bind {binding({'steps': 'NAME'})} to a column with that order. If the episodes' numbers "
            "start again, bind {'episodes': None} to split by the flags alone."
        )
    last = np.append(ids[1:] != ids[:-1], True)
    if (goes_on := flagged[:-1] & ~flagged[1:] & ~last[:-1]).any():
        raise UserError(
            f"{path}: row {goes_on.argmax()} of the data is flagged as an end, but its episode goes on. If the rows "
            f"are in order of time, bind {binding({'episodes': None})} to split by the flags, or "
            f"{dict.fromkeys(flag_roles)} to ignore them."
        )
    if "steps" in columns:
        strides = np.diff(_numbers(path, columns, "steps"))
        if 2 * np.sum(strides == 1) > len(strides):  # it counts steps, so a larger stride skips some
            last[:-1] |= strides > 1
    return last


def _cut_at_limit(stops: np.ndarray, limit: int) -> np.ndarray:
    """Adds a stop wherever an episode reaches the limit."""
    cuts = [cut for start, stop in pairwise([0, *stops.tolist()]) for cut in range(start + limit, stop, limit)]
    return np.union1d(stops, np.array(cuts, int))
