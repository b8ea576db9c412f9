"""Describes and converts offline data, with no run and no environment."""

import shutil
import tempfile
from copy import copy
from pathlib import Path
from typing import Any, Literal

from ..errors import UserError
from ..readers.fit_to_spaces import fit_to_spaces
from ..spaces import Spaces
from ..storage.writer import save_record
from .offline import OfflineDataset


def describe(dataset: OfflineDataset) -> dict[str, Any]:
    """The dataset's format, spaces and sizes, ready for JSON.

    Episodes, steps and returns are counted as stored. `transitions` are the steps that can be trained on.
    """
    return _describe(_for_command(dataset, "info"))[0]


def convert(dataset: OfflineDataset, out: Path) -> dict[str, Any]:
    """Writes each usable episode into `out` as a ginrl trajectory file, and describes the result."""
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder. Choose a new folder.")
    dataset = _for_command(dataset, "convert")
    _, spaces = _describe(dataset)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        # Half a conversion would pass for a smaller dataset, so the folder appears only once it is whole.
        with tempfile.TemporaryDirectory(prefix=".converting-", dir=out.parent) as staging:
            whole = Path(staging, "data")
            usable = (record for record in dataset.records() if len(record.trajectory))
            for number, record in enumerate(usable):
                save_record(whole / f"episode-{number:08d}.npz", record, spaces)
            if out.exists():
                for path in sorted(whole.iterdir()):
                    shutil.move(path, out)
            else:
                whole.rename(out)
    except OSError as error:
        raise UserError(f"{out} cannot be written ({error}). Check the folder and the free disk space.") from error
    converted = OfflineDataset(str(out), dataset.action_range, dataset.clip_actions, action_kind=dataset.action_kind)
    converted.quirks = dataset.quirks
    return describe(converted) | {"set_aside": len(dataset.set_aside)}


def _for_command(dataset: OfflineDataset, command: Literal["info", "convert"]) -> OfflineDataset:
    """A copy that does not ask what only training needs to know."""
    dataset = copy(dataset)
    dataset._inspected = command
    return dataset


def _describe(dataset: OfflineDataset) -> tuple[dict[str, Any], Spaces]:
    found = dataset._infer()
    spaces = found.spaces()
    if spaces is None:
        raise UserError("There is no data to read. Set OfflineDataset.path.")
    if dataset.action_range is not None or found.stated:  # only then can an action lie outside the space
        for record in dataset.records():
            if len(record.trajectory):
                fit_to_spaces(record, spaces)
    facts = {
        "format": ", ".join(sorted(found.formats)),
        "observation_space": str(spaces.observation_space),
        "action_space": str(spaces.action_space),
        "episodes": found.episodes,
        "steps": found.steps,
        "mean_return": found.mean_return,
        "transitions": found.transitions,
        "endings": found.endings,
        "set_aside": len(dataset.set_aside),
    }
    if found.without_rewards:
        facts["without_rewards"] = found.without_rewards
    if dataset.unused_columns:
        facts["unused_columns"] = list(dataset.unused_columns)
    if dataset.notes:
        facts["notes"] = "\n".join(dataset.notes.values())
    if named := dataset._recorded_in():
        facts["environment"] = "\n".join(dict.fromkeys(each.advice for each in named))
    return facts, spaces
