"""d3rlpy 1: one row per step, with `episode_terminals` between the episodes and no final observations."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from .flat import Table, episode_stops
from .reading import Column, Reading
from .record import Record

KEYS = ["observations", "actions", "rewards", "terminals", "episode_terminals"]


def matches(names: list[str]) -> bool:
    return "episode_terminals" in names


def read(path: Path, arrays: Mapping[str, Column], reading: Reading) -> Iterator[Record]:
    table = Table(path, {name: arrays[name] for name in KEYS if name in arrays}, KEYS)
    discrete = "discrete_action" in arrays and np.array_equal(arrays["discrete_action"][()], True)
    terminals = table.flags("terminals")
    # Published files set `terminals` on an episode's last two rows, so it cannot mark the ends.
    stops = episode_stops(table.flags("episode_terminals"))
    marks_time_limits = not terminals[stops[:-1] - 1].all()  # the last episode may simply be unfinished
    for number, (start, episode) in enumerate(table.episodes(stops, ["observations", "actions", "rewards"])):
        terminated = bool(terminals[stops[number] - 1])
        if not marks_time_limits:
            terminated = reading.ends.terminated(terminated, len(episode["actions"]))
        where = f"{path}, episode {number}"
        record = Record.of(
            where, "d3rlpy1", **episode, terminated=terminated, truncated=not terminated, first_row=start
        )
        t = record.trajectory
        if discrete and t.actions.dtype.kind == "f" and not (t.actions % 1).any():
            t.actions = t.actions.astype(np.int64)
        yield record
