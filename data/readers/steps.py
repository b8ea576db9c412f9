"""The reader of every layout with one row per step, whatever its container and its names."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .conventions import Seams, blank_rows, check_first_rows
from .flat import Table, episode_ids, episode_stops
from .reading import Reading
from .record import Record
from .roles import binding, listed
from .streams import Columns, streams
from .transitions import split_at_gaps

FLAGS = ("terminals", "timeouts", "dones", "last_rows")
OF_A_STEP = ("actions", "rewards", "masks")
CONTENT = ["observations", "next_observations", *OF_A_STEP]


def read(
    path: Path, format: str, columns: Columns, reading: Reading, unused: Sequence[str] = (), late: Collection[str] = ()
) -> Iterator[Record]:
    """`unused` are the file's other names, for messages. The `late` roles stand one row after their step."""
    columns = dict(columns)
    if "episode_ends" in columns:
        columns["episodes"] = episode_ids(path, columns.pop("episode_ends")[()], columns["actions"].shape)
    late = {*late, *["actions"] * reading.quirks.get("late_actions", False)}
    if "rewards" in late or reading.quirks.get("late_rewards"):
        late |= {"rewards", "masks"}
    for where, table in streams(path, columns, reading.quirks):
        flags = {role: table.flags(role) for role in FLAGS if role in table}
        stops = _find_stops(table, flags, reading, unused, bool(late))
        reading.size_limit(path).check_episode(int(np.diff(stops, prepend=0).max()) * table.row_bytes)
        if not late:
            check_first_rows(table, stops, reading.quirks)
        yield from _episodes(where, format, table, flags, stops, reading, late)


def _episodes(
    where: str, format: str, table: Table, flags: dict[str, np.ndarray], stops: np.ndarray, reading: Reading, late: set
) -> Iterator[Record]:
    terminals, may_be_time_limits = _terminations(table, flags, stops, reading)
    cut_by = [] if "episodes" in table else [role for role in ("terminals", "dones") if role in table]
    ends_in_observation = (late or "last_rows" in table) and not ("next_observations" in table or table.surplus)
    seams = Seams()
    number = 0
    episodes = zip(stops.tolist(), table.episodes(stops, CONTENT), strict=True)
    for stop, (start, episode) in reading.progress(episodes, "episode", len(stops)):
        if start and reading.quirks.get("reset_steps"):
            start, episode = start + 1, _without_first_row(episode)
            if start == stop:
                continue
        steps = {role: episode[role] for role in OF_A_STEP if episode[role] is not None}
        if ends_in_observation:
            steps = {role: rows[1:] if role in late else rows[:-1] for role, rows in steps.items()}
        size = len(steps["actions"])
        observations, following = episode["observations"], episode["next_observations"]
        runs = [(slice(0, size), observations)]
        if following:
            runs = list(split_at_gaps(f"{where}, episode {number}", observations, following, start))
            seams.begin(observations, steps.get("rewards"))
        terminated = False
        for rows, seen in runs if size else ():
            at_gap, length = rows.stop < size, rows.stop - rows.start
            if following and not at_gap and reading.quirks.get("reset_observations"):
                seen = {key: part[:-1] for key, part in seen.items()}
            terminated = terminals[start + rows.stop - 1 if at_gap else stop - 1]
            if may_be_time_limits:
                terminated = reading.ends.terminated(terminated, length, named=len(flags) > 1)
            reading.ends.note_cut(length, at_gap, cut_by)
            own = {role: values[rows] for role, values in steps.items()}
            masked = own["masks"].ravel() == 0 if "masks" in own else np.zeros(length, bool)
            terminated = terminated or masked[-1]
            arrays = (seen, own["actions"], own.get("rewards"))
            ending = {"terminated": terminated, "truncated": not terminated, "first_row": start + rows.start}
            record = Record.of(f"{where}, episode {number}", format, *arrays, **ending)
            yield from _pieces(record, masked) if masked[:-1].any() else [record]
            number += 1
        if following:
            seams.end(observations, following, bool(terminated))
    seams.check(where, reading.quirks)


def _without_first_row(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _without_first_row(rows) for key, rows in part.items()}
    return None if part is None else part[1:]


def _pieces(record: Record, masked: np.ndarray) -> Iterator[Record]:
    """Only a trajectory's last step can stop bootstrapping, so each masked step ends a piece of the episode."""
    t = record.trajectory
    for a, b in pairwise([0, *episode_stops(masked[: len(t)]).tolist()]):
        terminated = bool(masked[b - 1]) or t.terminated
        piece = replace(
            t,
            observations={key: rows[a : b + 1] for key, rows in t.observations.items()},
            actions=t.actions[a:b],
            rewards=t.rewards[a:b],
            extras={name: values[a:b] for name, values in t.extras.items()},
            terminated=terminated,
            truncated=not terminated,
            first_step=a,
        )
        yield replace(record, trajectory=piece, continues=a > 0)


def _terminations(
    table: Table, flags: dict[str, np.ndarray], stops: np.ndarray, reading: Reading
) -> tuple[np.ndarray, bool]:
    """A flag for each row, and whether those may also stand for a time limit."""
    never = np.zeros(table.rows, bool)
    if "masks" in table or ("last_rows" in flags and "dones" not in flags):
        return flags.get("terminals", never), False
    if not flags and "episode_starts" in table and reading.quirks.get("time_limit") is not False:
        never[stops - 1] = True  # stable-baselines records whole episodes
        return never, True
    terminals = flags.get("terminals", flags.get("dones", never) & ~flags.get("timeouts", never))
    # If no flag ever marks a time limit alone, the file may have one `done` under the name of a termination.
    return terminals, not any((each & ~terminals).any() for each in flags.values())


def _find_stops(
    table: Table, flags: dict[str, np.ndarray], reading: Reading, unused: Sequence[str], late: bool
) -> np.ndarray:
    """The row after each episode."""
    flagged = np.any([np.zeros(table.rows, bool), *flags.values()], axis=0)
    if "episodes" in table:
        return episode_stops(_last_rows(table, flagged, list(flags)))
    if "episode_starts" in table:
        return episode_stops(flagged | np.roll(table.flags("episode_starts"), -1))
    stops = episode_stops(flagged)
    if {"timeouts", "last_rows"} & flags.keys() or table.surplus == len(stops):
        return stops
    if late and np.logical_and(*blank_rows(table)).sum() == len(stops):  # each episode's first row is blank
        return stops
    if not late:
        check_first_rows(table, stops, reading.quirks)
    if not flags and "terminals" not in reading.columns:
        raise UserError(
            f"{table.where} has no 'terminals', nor anything else that shows where an episode ends. If that is one of "
            f"{listed(unused)}, bind {binding({'dones': 'NAME'})} for a flag or {{'episodes': 'NAME'}} for a number. "
            "If no episode terminates, bind {'terminals': None}, and OfflineDataset.max_episode_steps to their length."
        )
    if limit := reading.max_episode_steps:
        size = limit + late
        cuts = [cut for start, stop in pairwise([0, *stops.tolist()]) for cut in range(start + size, stop, size)]
        return np.union1d(stops, np.array(cuts, int))
    if "next_observations" in table:
        return stops  # `split_at_gaps` finds the other resets later
    advice = (
        "nothing shows where a time limit ended an episode. Add 'timeouts', or bind OfflineDataset.max_episode_steps"
    )
    if "dones" not in flags:
        raise UserError(f"{table.where}: {advice} to the limit ({table.rows} if there was none).")
    if (limit := reading.ends.task_limit) and np.diff(stops, prepend=0).max() > limit + late:
        finding = f"{table.where}: an episode is longer than the environment's {limit} steps, so perhaps {advice}."
        reading.quirks.suspect("time_limit", finding)
    return stops


def _last_rows(table: Table, flagged: np.ndarray, flag_roles: list[str]) -> np.ndarray:
    """Marks each episode's last row by its id. A flag does not split, since some files set it on the last few rows."""
    ids = table.numbers("episodes")
    last = np.append(ids[1:] != ids[:-1], True)
    if (goes_on := flagged[:-1] & ~flagged[1:] & ~last[:-1]).any():
        raise UserError(
            f"{table.where}: row {goes_on.argmax()} of the data is flagged as an end, but its episode goes on. If the "
            f"rows are in order of time, bind {binding({'episodes': None})} to split by the flags, or "
            f"{dict.fromkeys(flag_roles)} to ignore them."
        )
    if "steps" in table:
        strides = np.diff(table.numbers("steps"))
        if 2 * np.sum(strides == 1) > len(strides):  # it counts steps, so a larger stride skips some
            last[:-1] |= strides > 1
    return last
