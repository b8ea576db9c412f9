"""D4RL's layout, in HDF5 or `.npz`: one row per step, with flags between the episodes."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..record import Record
from .flat import Table, episode_stops
from .reading import Reading
from .transitions import unbroken

REQUIRED = ["observations", "actions", "rewards", "terminals"]
KEYS = [*REQUIRED, "timeouts", "next_observations"]


def matches(names: list[str]) -> bool:
    return any(name.partition("/")[0] == "observations" for name in names)


def read(path: Path, names: list[str], arrays: Any, reading: Reading) -> Iterator[Record]:
    table = Table(path, {name: arrays[name] for name in names if name.partition("/")[0] in KEYS}, REQUIRED)
    terminals, has_next = table.flags("terminals"), "next_observations" in table
    if "timeouts" in table:
        stops = episode_stops(terminals | table.flags("timeouts"))
    elif reading.max_episode_steps:
        stops = _cut(episode_stops(terminals), reading.max_episode_steps)
    elif has_next:
        stops = episode_stops(terminals)  # `unbroken` finds the resets
    else:
        raise UserError(
            f"{path} has no 'timeouts', so nothing shows where a time limit ended an episode. Add that array, or "
            f"bind OfflineDataset.max_episode_steps to the limit ({max(table.rows, 1)} if there was none)."
        )
    number = 0
    for start, episode in table.episodes(stops, ["observations", "actions", "rewards", "next_observations"]):
        where, actions, rewards = f"{path}, episode {number}", episode["actions"], episode["rewards"]
        if actions is None or rewards is None:
            raise UserError(f"{path}: 'actions' or 'rewards' is a group. Store each as one array.")
        runs = [(slice(0, len(rewards)), episode["observations"])]
        if has_next:
            runs = unbroken(where, episode["observations"], episode["next_observations"], start)
        for rows, observations in runs:
            ended = terminals[start + rows.stop - 1]
            yield Record.of(
                f"{path}, episode {number}",
                "d4rl",
                observations,
                actions[rows],
                rewards[rows],
                terminated=ended,
                truncated=not ended,
                first_row=start + rows.start,
            )
            number += 1


def _cut(stops: np.ndarray, limit: int) -> np.ndarray:
    """Adds a stop wherever an episode reaches the limit."""
    cuts = [cut for start, stop in pairwise([0, *stops.tolist()]) for cut in range(start + limit, stop, limit)]
    return np.union1d(stops, np.array(cuts, int))
