"""The `.npz` of the imitation library: episodes end to end, each with its final observation."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..errors import UserError
from . import steps
from .flat import columns_of, episode_ids
from .npz import Arrays
from .reading import Reading
from .record import Record
from .roles import find_roles
from .validation import flags


def matches(names: list[str]) -> bool:
    return {"obs", "acts", "indices", "terminal"} <= set(names)


def read(path: Path, arrays: Arrays, reading: Reading) -> Iterator[Record]:
    names = [name for name in ("obs", "acts", "rews") if name in arrays.names]
    columns = columns_of(path, find_roles(path, names, reading), arrays)
    shape, splits = arrays["acts"].shape, arrays.load("indices")
    dones = flags(str(path), "terminal", arrays.load("terminal"))
    if splits.shape != (len(dones) - 1,) or splits.dtype.kind not in "iuf" or not shape:
        raise UserError(f"{path}: 'indices' must split 'acts' into the {len(dones)} episodes of 'terminal'.")
    ids = episode_ids(path, np.append(splits, shape[0]), shape)
    return steps.read(path, "imitation", {**columns, "episodes": ids, "dones": dones[ids]}, reading)
