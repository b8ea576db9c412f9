"""AMAGO's trajectory files: one `.npz` each, with actions one-hot or in [-1, 1]."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .npz import Arrays
from .record import Record
from .validation import column, finite, flags

OBSERVATION = "_OBS_KEY_"


def matches(names: list[str]) -> bool:
    return "rl2s" in names and any(name.startswith(OBSERVATION) for name in names)


def read(path: Path, arrays: Arrays) -> Record:
    fields = shared_fields(path, arrays)
    dones = flags(str(path), "dones", arrays.load("dones"))
    if dones[:-1].any():
        raise UserError(f"{path}: 'dones' is set at row {dones.argmax()}, before the end. Save one episode per file.")
    # The format does not tell a time limit from an episode that was cut in pieces; training treats both alike.
    record = Record.of(
        str(path),
        "amago",
        actions=arrays.load("actions"),
        terminated=dones.any(),
        truncated=not dones.any(),
        first_rl2=first_rl2(path, arrays) if fields["first_step"] > 0 else None,
        **fields,
    )
    record.encoded = True
    return record


def shared_fields(path: Path, arrays: Arrays) -> dict[str, Any]:
    """The observations, rewards and first step's index, which ginrl's own format stores in the same way."""
    times = column(str(path), "time_idxs", finite(str(path), "time_idxs", arrays.load("time_idxs")))
    first_step = int(times[0]) if len(times) else 0
    if not 0 <= first_step < 2**53:
        raise UserError(f"{path}: 'time_idxs' starts at {first_step}. Count an episode's steps from 0.")
    return {"observations": arrays.with_prefix(OBSERVATION), "rewards": arrays.load("rews"), "first_step": first_step}


def first_rl2(path: Path, arrays: Arrays) -> np.ndarray:
    """The reward and action before the trajectory's first step."""
    return finite(str(path), "rl2s", arrays.load("rl2s"))[:1].ravel()
