"""A run's folder: where each of its files lies, and the lock that lets one process write there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...data import UserError
from ...data.readers.paths import JOURNAL
from ..runtime.files import read_json, to_json, write_atomically, writing
from . import upgrade
from .checkpoints import Checkpoint, Checkpoints, checkpoint_name, epoch_of

SUMMARY_FORMAT = 1
FROM_PYTHON = "from-python"  # holds the environment and the episodes that `train` was given as objects
# What may be in a folder before it is a run: trajectories that the user put there, and the remains of a failed start.
HARMLESS = {"buffer", "scratch", "code", "scenarios", "config.gin", "log.txt", FROM_PYTHON}
# Names that a phase may not have, since they mean something else in a run's folder or in --checkpoint.
RESERVED = HARMLESS | {"wandb", "tensorboard", "checkpoints", "best", "last", "final"}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str], rank: int = 0) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.gin"
        self.metrics = self.path / "metrics.jsonl"
        self.log = self.path / "log.txt"
        self.buffer = self.path / "buffer"
        self.journal = self.path / JOURNAL
        self.code = self.path / "code"
        self.scenarios = self.path / "scenarios"
        self.cache = self.path / ".cache"  # what only speeds up a resume, and may be deleted
        self.scratch = self.path / "scratch" / str(rank)

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def begun(self) -> bool:
        """Whether it has a checkpoint or a summary. Until then, a run may start again with other settings."""
        return self.exists and (any(self.path.glob("*/checkpoints/epoch-*")) or (self.path / "summary.json").exists())

    def record(self) -> dict[str, Any]:
        """The content of run.json."""
        if not self.exists:
            raise UserError(f"{self.path} is not a ginrl run: it has no run.json.")
        return upgrade.record(read_json(self.path / "run.json", upgrade.FORMAT))

    def write_record(self, record: dict[str, Any]) -> None:
        write_atomically(self.path / "run.json", to_json({**record, "format": upgrade.FORMAT}))

    def summary(self) -> dict[str, Any]:
        """The content of summary.json, which has an entry for each finished phase."""
        path = self.path / "summary.json"
        return read_json(path, SUMMARY_FORMAT) if path.exists() else {"format": SUMMARY_FORMAT, "phases": {}}

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.path / "summary.json", to_json(summary))

    def write_scenario_files(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            with writing(self.scenarios):
                self.scenarios.mkdir(exist_ok=True)
            write_atomically(self.scenarios / name, text)

    def inherit_scenario_files(self, source: "RunFolder") -> None:
        """Copies the files that the other run's scenarios left, such as a buffer of failures."""
        if source.scenarios.is_dir():
            with writing(self.scenarios):
                shutil.copytree(source.scenarios, self.scenarios, copy_function=shutil.copyfile, dirs_exist_ok=True)

    def checkpoints(self, phase: str) -> Checkpoints:
        return Checkpoints(self.path / phase / "checkpoints")

    def find(self, wanted: str | None = None) -> tuple[str, Checkpoint]:
        """Returns a phase and a checkpoint, for '[PHASE/]best', '[PHASE/]last', '[PHASE/]epoch-N', 'PHASE' or a path.

        The defaults are the last phase that has begun, and its selected checkpoint.
        """
        finished = self.summary()["phases"]
        stored = {phase: self.checkpoints(phase).paths() for phase in self.record()["phases"]}
        # A phase that has finished but has lost its checkpoints is an error, not a reason to use an earlier one.
        begun = [phase for phase, paths in stored.items() if paths or phase in finished]
        if not begun:
            raise UserError(f"The run {self.path} has no checkpoint.")
        phase, name = self._parse_checkpoint(wanted or "best", list(stored), default_phase=begun[-1])

        epoch = None
        if name not in ("best", "last"):
            epoch = epoch_of(name)
        elif done := finished.get(phase):
            epoch = done["epochs"] if name == "last" else epoch_of(Path(done["checkpoint"]).name)
        elif phase in begun and (latest := self.checkpoints(phase).latest()):
            epoch = latest.state["progress"]["epoch" if name == "last" else "best_epoch"]

        for path in stored.get(phase, ()):
            if epoch_of(path.name) == epoch:
                return phase, Checkpoint.open(path)
        choices = ", ".join(f"{phase}/{path.name}" for phase, paths in stored.items() for path in paths) or "none"
        name = name if epoch is None else checkpoint_name(epoch)
        raise UserError(f"The run {self.path} has no checkpoint '{phase}/{name}'. It has: {choices}.")

    def _parse_checkpoint(self, wanted: str, phases: list[str], default_phase: str) -> tuple[str, str]:
        """Splits what `find` is given into a phase and 'best', 'last' or 'epoch-N'."""
        parts = [part for part in Path(wanted).parts if part != "checkpoints"] or ["best"]
        if len(parts) > 2 and not Path(wanted).resolve().is_relative_to(self.path.resolve()):
            raise UserError(f"The checkpoint {wanted} does not belong to the run {self.path}. Name the run it is in.")
        if parts[-1] in phases:
            return parts[-1], "best"
        return parts[-2] if len(parts) > 1 else default_phase, parts[-1]

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the folder against other processes. If it was made here but never became a run, it is removed."""
        made = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            names = {path.name for path in self.path.iterdir() if not path.name.startswith(".")}
            # The remains of a failed start come with its lock file. Without it, files of those names are the user's.
            foreign = names - (HARMLESS if (self.path / ".lock").exists() else {"buffer"})
            if foreign and not self.exists:
                raise UserError(f"{self.path} is not a ginrl run, and is not empty. Give --dir a new folder.")
            lock = FileLock(self.path / ".lock")
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another process is training in {self.path}. Stop it, or give another --dir.") from None
        except OSError as error:
            raise UserError(f"Cannot use {self.path} as the run's folder: {error}") from error
        try:
            shutil.rmtree(self.scratch.parent, ignore_errors=True)
            yield
        finally:
            never_became_a_run = made and not self.exists
            shutil.rmtree(self.path if never_became_a_run else self.scratch.parent, ignore_errors=True)
            lock.release()
