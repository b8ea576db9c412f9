"""Named arrays with one row per step, in HDF5, `.npz` or Zarr: D4RL's layout under any names, and its relatives."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from . import steps
from .flat import columns_of
from .hdf5 import Array, attribute
from .reading import Reading
from .record import Record
from .roles import check_unused, find_roles, role_of, unused
from .validation import flags

REQUIRED = ["observations", "actions", "rewards", "terminals"]
KEYS = [*REQUIRED, "timeouts", "next_observations", "masks", "env_id"]
OGBENCH = {*REQUIRED, "next_observations", "masks", "valids", "qpos", "qvel", "button_states", "oracle_reps"}
TIANSHOU = "_meta/"


def read_tianshou(path: Path, arrays: dict[str, Array], reading: Reading) -> Iterator[Record]:
    """A saved replay buffer, which states how many of its rows are filled."""
    size = attribute(arrays, "_size")
    filled = slice(int(size) if isinstance(size, np.integer) and size > 0 else None)
    own = {name.removeprefix(TIANSHOU): array for name, array in arrays.items() if name.startswith(TIANSHOU)}
    own = {name: array[filled] for name, array in own.items() if array.shape}
    return read(path, list(own), own, reading, "tianshou")


def read(path: Path, names: list[str], arrays: Any, reading: Reading, format: str = "d4rl") -> Iterator[Record]:
    is_ogbench = _is_ogbench(set(names), reading)
    if is_ogbench or _is_complete(names, reading):
        sources = find_roles(path, [name for name in names if role_of(name) in KEYS], reading)
    else:
        sources = find_roles(path, names, reading)
    columns = columns_of(path, sources, arrays)

    def is_mark(name: str) -> bool:
        with suppress(UserError):  # an array that cannot be read does no harm while it is not used
            shape, rows = arrays[name].shape, columns["actions"].shape
            return arrays[name].dtype.kind in "biuf" and shape in (rows[:1], (*rows[:1], 1), rows[:2])
        return False

    for role in ("masks", "environments"):  # these names are also used for other things
        if role in sources and role not in reading.columns and not is_mark(sources[role][0]):
            del sources[role], columns[role]
    # An array of one number per step may be the rewards or the terminations that seem to be missing.
    complete = "rewards" in sources and sources.keys() & {"terminals", "dones", "masks"}
    marks = [] if complete or is_ogbench or format == "zarr" else list(filter(is_mark, unused(names, sources)))
    check_unused(path, names, sources, reading, marks)

    if is_ogbench:  # its 'terminals' only end a trajectory, and its masks stop bootstrapping
        format, ends = "ogbench", columns.pop("terminals")
        if "valids" in names:
            ends = np.logical_not(flags(str(path), "valids", arrays["valids"][()]))
        columns["last_rows"] = ends
    elif "episode_starts" in sources and not sources.keys() & set(steps.FLAGS):
        format = "stable-baselines"
    return steps.read(path, "rlds" if "last_rows" in sources else format, columns, reading, unused(names, sources))


def _is_ogbench(names: set[str], reading: Reading) -> bool:
    if reading.columns or not {"observations", "actions", "terminals"} <= names <= OGBENCH:
        return False
    return "rewards" not in names or "valids" in names or {"masks", "next_observations"} <= names


def _is_complete(names: list[str], reading: Reading) -> bool:
    """Whether D4RL's own names say all that is needed. Whatever else the file holds then plays no part."""
    present = set(map(role_of, names))
    shows_time_limits = bool(present & {"timeouts", "next_observations"} or reading.max_episode_steps)
    return present.issuperset(REQUIRED) and shows_time_limits and not reading.columns
