"""A run's folder: where each thing lies, and who may write there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..data import UserError
from .checkpoints import Checkpoint, Checkpoints
from .files import read_json, to_json, write_atomically

FORMAT = 1
# What may be in a folder before it is a run: trajectories that the user put there, and the remains of a failed start.
HARMLESS = {"buffer", "scratch", "code", "config.gin", "log.txt"}
RESERVED = HARMLESS | {"wandb", "tensorboard"}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str], rank: int = 0) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config, self.metrics, self.log = (self.path / name for name in ("config.gin", "metrics.jsonl", "log.txt"))
        self.buffer, self.code = self.path / "buffer", self.path / "code"
        self.scratch = self.path / "scratch" / str(rank)

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    def record(self) -> dict[str, Any]:
        if not self.exists:
            raise UserError(f"{self.path} is not a ginrl run: it has no run.json.")
        return read_json(self.path / "run.json", FORMAT)

    def write_record(self, record: dict[str, Any]) -> None:
        write_atomically(self.path / "run.json", to_json({**record, "format": FORMAT}))

    def summary(self) -> dict[str, Any]:
        path = self.path / "summary.json"
        return read_json(path, FORMAT) if path.exists() else {"format": FORMAT, "phases": {}}

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.path / "summary.json", to_json(summary))

    def checkpoints(self, phase: str) -> Checkpoints:
        return Checkpoints(self.path / phase / "checkpoints")

    def find(self, wanted: str | None = None) -> tuple[str, Checkpoint]:
        """A phase and its checkpoint, for '[PHASE/]best', '[PHASE/]last', '[PHASE/]epoch-N', 'PHASE' or a path.

        The defaults are the last phase that has begun, and its selected checkpoint.
        """
        stored = {phase: self.checkpoints(phase).paths() for phase in self.record()["phases"]}
        begun = [phase for phase, paths in stored.items() if paths]
        if not begun:
            raise UserError(f"The run {self.path} has no checkpoint.")
        parts = [part for part in Path(wanted or "best").parts if part != "checkpoints"] or ["best"]
        phase, name = (parts[-1], "best") if parts[-1] in begun else [begun[-1], *parts][-2:]
        if wanted is None:
            # A phase that has finished but has lost its checkpoints is an error, not a reason to use an earlier one.
            finished = self.summary()["phases"]
            phase = [each for each in stored if each in begun or each in finished][-1]
        if phase in begun and name in ("best", "last") and (latest := self.checkpoints(phase).latest()):
            best = latest.state["progress"]["best_epoch"]
            if name == "last" or best is not None:
                return phase, latest if name == "last" else self.checkpoints(phase).at(best)
        for path in stored.get(phase, ()):
            if path.name == name:
                return phase, Checkpoint.open(path)
        choices = [f"{phase}/{path.name}" for phase, paths in stored.items() for path in paths]
        raise UserError(f"The run {self.path} has no checkpoint '{phase}/{name}'. It has: {', '.join(choices)}.")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Holds the folder against other processes. One that was made here but never became a run is removed."""
        made = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            names = {path.name for path in self.path.iterdir() if not path.name.startswith(".")}
            # Those of a failed start come with its lock file; without it, they are the user's own.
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
            shutil.rmtree(self.path if made and not self.exists else self.scratch.parent, ignore_errors=True)
            lock.release()
