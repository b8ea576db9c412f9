"""Writes ginrl's trajectory files. Each holds AMAGO's arrays, and beside them what AMAGO's format cannot express."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..readers.amago import OBSERVATION
from ..readers.fit_to_spaces import fit_to_spaces
from ..readers.infer_spaces import SpaceInference
from ..readers.native import EXTRA
from ..readers.record import Record
from ..spaces import Spaces
from ..text import STORED, is_text, to_bytes
from ..trajectory import Trajectory


def sync(path: Path) -> None:
    """Forces a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save_trajectory(
    path: str | Path, trajectory: Trajectory, spaces: Spaces | None = None, compress: bool = False
) -> None:
    """Writes one `.npz` atomically. Without `spaces`, the run that reads the file decides them."""
    record = Record.wrap(str(path), trajectory)
    if not len(record.trajectory):
        raise UserError(f"{path}: the trajectory has no steps. Save only trajectories that have.")
    record.spaces = spaces
    spaces = spaces or SpaceInference([record]).spaces()
    assert spaces is not None
    save_record(Path(path), record, spaces, compress)


def save_record(path: Path, record: Record, spaces: Spaces, compress: bool = False) -> None:
    """Writes the record unchanged, so that it reads back the same. `spaces` is used only to encode AMAGO's actions."""
    from .metadata import Metadata

    t = record.trajectory
    encoded = spaces.actions.encode(fit_to_spaces(record, spaces).actions)
    if t.action_known is not None:
        encoded[~t.action_known] = 0
    first_rl2 = np.zeros(spaces.rl2_width) if t.first_rl2 is None else t.first_rl2
    metadata = Metadata(
        spaces=record.spaces.to_json() if record.spaces else None,
        terminated=t.terminated,
        truncated=t.truncated,
        has_first_rl2=t.first_rl2 is not None,
        scenario=t.scenario,
        episode=t.episode,
        agent=None if t.agent is None else str(t.agent),
        task=t.task,
        encoded=record.encoded,
        action_range=record.action_range,
        clip_actions=record.clip_actions,
        vocabulary=record.vocabulary,
    )
    arrays: dict[str, Any] = {
        **{OBSERVATION + key: array for key, array in t.observations.items()},
        "rl2s": np.vstack([first_rl2, np.column_stack([t.rewards, encoded])]).astype(np.float32),
        "time_idxs": t.first_step + np.arange(len(t) + 1)[:, None],
        "actions": encoded,
        "rews": t.rewards[:, None],
        "dones": (np.arange(len(t))[:, None] == len(t) - 1) & t.terminated,
        "ginrl": np.array(metadata.model_dump_json().encode()),
        "raw_actions": t.actions,
        **({} if t.action_known is None else {"action_known": t.action_known}),
        **{EXTRA + name: array for name, array in t.extras.items()},
    }
    for name in [name for name, array in arrays.items() if is_text(array)]:
        arrays[STORED + name] = to_bytes(arrays.pop(name))
    write_arrays(path, arrays, compress)


def write_arrays(path: Path, arrays: dict[str, Any], compress: bool = False) -> None:
    """Writes under a hidden name and then renames, so that a reader never sees half a file."""
    save = np.savez_compressed if compress else np.savez
    unfinished = path.with_name(f".{path.name}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as file:
            save(file, **arrays)
        unfinished.replace(path)
    except OSError as error:
        with suppress(OSError):
            unfinished.unlink()
        raise UserError(f"{path} cannot be written ({error}). Check the folder and the free disk space.") from error
