"""d3rlpy 1 and earlier: one row per step, with `episode_terminals` between the episodes."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from . import steps
from .flat import Table
from .infer_spaces import are_whole
from .reading import Column, Reading
from .record import Record

CONTENT = ["observations", "actions", "rewards"]
KEYS = [*CONTENT, "terminals", "episode_terminals"]


def matches(names: list[str]) -> bool:
    return "episode_terminals" in names


def read(path: Path, arrays: Mapping[str, Column], reading: Reading) -> Iterator[Record]:
    table = Table(path, {name: arrays[name] for name in KEYS if name in arrays}, KEYS)
    discrete = "discrete_action" in arrays and np.array_equal(arrays["discrete_action"][()], True)
    # Published files set `terminals` on an episode's last two rows, so it cannot mark the ends.
    ends, terminals = table.flags("episode_terminals"), table.flags("terminals")
    ends[-1:] = terminals[-1:]  # the last episode may simply be unfinished
    columns = {name: arrays[name] for name in CONTENT} | {"terminals": terminals & ends, "timeouts": ends}
    late = () if "version" in arrays else ["rewards"]  # before 1.0, a row's reward is that of the action before
    for record in steps.read(path, "d3rlpy1", columns, reading, late=late):
        t = record.trajectory
        if discrete and t.actions.dtype.kind == "f" and are_whole(t.actions):
            t.actions = t.actions.astype(np.int64)
        yield record
