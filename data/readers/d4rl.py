"""Arrays with one row per step, in HDF5 or `.npz`: D4RL's layout under any names, and stable-baselines' recordings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import steps
from .flat import columns_of
from .reading import Reading
from .record import Record
from .roles import find_roles, role_of, unused

REQUIRED = ["observations", "actions", "rewards", "terminals"]
KEYS = [*REQUIRED, "timeouts", "next_observations"]


def read(path: Path, names: list[str], arrays: Any, reading: Reading) -> Iterator[Record]:
    if _is_complete(names, reading):
        names = [name for name in names if role_of(name) in KEYS]
    sources = find_roles(path, names, reading)
    format = "stable-baselines" if "episode_starts" in sources else "d4rl"
    return steps.read(path, format, columns_of(path, sources, arrays), reading, unused(names, sources))


def _is_complete(names: list[str], reading: Reading) -> bool:
    """Whether D4RL's own names say all that is needed. Whatever else the file holds then plays no part."""
    present = set(map(role_of, names))
    shows_time_limits = bool(present & {"timeouts", "next_observations"} or reading.max_episode_steps)
    return present.issuperset(REQUIRED) and shows_time_limits and not reading.columns
