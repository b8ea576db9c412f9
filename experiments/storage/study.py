"""A sweep's folder: its runs side by side, their logs, and a list of what was varied for each."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...data import UserError
from ..runtime.files import read_json, to_json, write_atomically, writing

FORMAT = 1
# One dict for each --vary, from its settings to the values that a run has for them, as gin text.
Varied = list[dict[str, str]]


class StudyFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.index = self.path / "sweep.json"
        self.logs = self.path / "logs"
        self.jobs = self.path / ".jobs"  # submitit's files, and each job's exit status

    def entries(self) -> dict[str, dict[str, Any]]:
        """Each run's name -> its 'varied', and the 'slurm_job' that it was last submitted as."""
        if not self.index.exists():
            return {}
        entries = read_json(self.index, FORMAT).get("runs")
        if not isinstance(entries, dict) or not all(map(_is_entry, entries.values())):
            raise UserError(f"{self.index} is damaged. Delete it, and repeat the sweep's command.")
        return entries

    def update(self, changes: dict[str, dict[str, Any]]) -> None:
        """Adds to the entries of those runs."""
        entries = self.entries()
        for name, fields in changes.items():
            entries[name] = entries.get(name, {}) | fields
        write_atomically(self.index, to_json({"format": FORMAT, "runs": entries}))

    def check_usable(self) -> None:
        if "%" in str(self.path):
            raise UserError(f"submitit and SLURM would read the % in {self.path} as a pattern. Give another --dir.")
        occupied = self.path.is_file() or any(self.path.glob("[!.]*"))
        if occupied and not self.index.exists():
            raise UserError(f"{self.path} is not a sweep's folder, and is not empty. Give --dir a new folder.")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the folder against other sweeps."""
        with writing(self.jobs):
            self.jobs.mkdir(parents=True, exist_ok=True)
            try:
                held = FileLock(self.jobs / "sweep.lock").acquire(blocking=False)
            except Timeout:
                raise UserError(f"Another sweep is running in {self.path}. Stop it, or give another --dir.") from None
        with held:
            yield


def _is_entry(entry: Any) -> bool:
    varied = entry.get("varied") if isinstance(entry, dict) else None
    return isinstance(varied, list) and all(
        isinstance(axis, dict) and all(isinstance(value, str) for value in axis.values()) for axis in varied
    )
