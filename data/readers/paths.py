"""Finds the files behind a name that a user gave."""

import os
import re
from pathlib import Path

from ..errors import UserError
from . import minari

JOURNAL = "robot-episodes"  # the folder of a run with all that its robot has played
UNFINISHED = "UNFINISHED.txt"  # lies in a folder until `ginrl collect` has filled it


def locate(name: str) -> Path:
    """A file, a folder, or the folder of a local Minari id."""
    for path in (Path(os.path.expanduser(name)), minari.root() / name):
        if name and (os.path.isdir(path) or os.path.isfile(path)):
            return path
    raise UserError(
        f"'{name}' is not a file, a folder or a Minari dataset under {minari.root()}. Check OfflineDataset.path "
        "(--data). ginrl downloads nothing: fetch a Minari dataset with `minari download ID`."
    )


def visible_files(folder: Path) -> list[Path]:
    """All files below a folder that are neither hidden nor in a run's folder, with numbers in numeric order."""
    files = []
    seen = set()

    def unreadable(error: OSError) -> None:
        raise UserError(f"{error.filename} cannot be listed ({error.strerror}). Change its permissions.") from error

    for root, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(root)) in seen:  # links may lead in a circle
            folders.clear()
            continue
        seen.add(real)
        parent = Path(root)
        if JOURNAL in folders and "buffer" in folders and _is_run(parent):  # which holds some of the same steps again
            folders.remove("buffer")
        folders[:] = sorted((name for name in folders if name[0] != "." and not _is_run(parent / name)), key=_natural)
        files += [parent / name for name in sorted(names, key=_natural) if not name.startswith(".")]
    return [path for path in files if path.is_file()]


def _is_run(folder: Path) -> bool:
    return os.path.isfile(folder / "run.json") and os.path.isfile(folder / "config.gin")


def _natural(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts 'a2' before 'a10'."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name
