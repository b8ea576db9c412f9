"""A phase's checkpoints: folders of safetensors and JSON that appear whole or not at all."""

import copy
import hashlib
import logging
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...data import UserError
from ...data.storage.writer import sync
from ..runtime.files import NewerFormat, read_json, to_json
from . import upgrade
from .upgrade import FORMAT

KEEP = 2  # how many of the newest checkpoints stay: the last, and one to fall back on if it is damaged
PERMANENT = "permanent"  # in state.json, true for a checkpoint that is never deleted


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _follow_umask(folder: Path) -> None:
    """Gives the files the mode that the umask gave their new folder. safetensors writes them for their owner alone."""
    mode = folder.stat().st_mode & 0o666
    for file in folder.rglob("*.safetensors"):
        with suppress(PermissionError):  # from a file system that has no modes
            file.chmod(mode)


def checkpoint_name(epoch: int) -> str:
    return f"epoch-{epoch:06d}"


def epoch_of(name: str) -> int | None:
    """The epoch in a checkpoint's name, or None if it is no such name."""
    match = re.fullmatch(r"epoch-([0-9]+)", name)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Checkpoint:
    """One stored checkpoint."""

    path: Path
    state: dict[str, Any]  # the content of state.json

    @classmethod
    def open(cls, path: Path) -> "Checkpoint":
        """Reads its state, and checks its weights against their digest. They are all that acting needs."""
        if not path.is_dir():
            raise UserError(f"The checkpoint {path} does not exist.")
        checkpoint = cls(path, read_json(path / "state.json", FORMAT))
        checkpoint.verify("weights")
        return checkpoint if checkpoint.state["format"] == FORMAT else cls(path, checkpoint._upgraded("weights")[1])

    def verify(self, name: str) -> None:
        """Raises unless that file of tensors is as it was written."""
        file = self.path / f"{name}.safetensors"
        if not file.is_file() or _digest(file) != self.state.get("sha256", {}).get(name):
            raise UserError(f"{file} is missing or damaged: it does not match the digest in state.json.")

    @property
    def weights_digest(self) -> str:
        return self.state["sha256"]["weights"]

    def tensors(self, name: str) -> dict[str, Tensor]:
        if self.state["format"] < FORMAT:
            return self._upgraded(name)[0]
        return load_file(self.path / f"{name}.safetensors")

    def _upgraded(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {each: load_file(self.path / f"{each}.safetensors") for each in ("weights", name)}
        state = read_json(self.path / "state.json", FORMAT)
        upgrade.checkpoint(self.path, tensors, state)
        return tensors[name], state

    def weights(self) -> dict[str, Tensor]:
        return self.tensors("weights")


class Snapshot:
    """What a checkpoint will hold, copied to the CPU so that further training does not change it."""

    def __init__(self, epoch: int, files: dict[str, dict[str, Tensor]], state: dict[str, Any]) -> None:
        self.epoch = epoch
        self.state = copy.deepcopy(state)
        self.files = {
            name: {key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()}
            for name, tensors in files.items()
        }


class NoneWhole(UserError):
    """A phase has checkpoints, but the weights of none can be read."""


class Checkpoints:
    """The folder of one phase's checkpoints."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """The checkpoints' folders, oldest first."""
        return list(self._by_epoch().values())

    def _by_epoch(self) -> dict[int, Path]:
        found = [(epoch, path) for path in self.folder.glob("epoch-*") if (epoch := epoch_of(path.name)) is not None]
        return dict(sorted(found))

    def at(self, epoch: int) -> Checkpoint:
        return Checkpoint.open(self.folder / checkpoint_name(epoch))

    def latest(self, to_train: bool = False, warn: bool = True) -> Checkpoint | None:
        """The newest checkpoint that is not damaged, or None if there are none at all.

        Only `to_train` needs the optimiser's state. With `warn`, each checkpoint that is passed over gets a warning.
        """
        errors: list[UserError] = []
        has_weights = False
        for path in reversed(self.paths()):
            try:
                checkpoint = Checkpoint.open(path)
                has_weights = True
                if to_train:
                    checkpoint.verify("optimizer")
            except NewerFormat:
                raise
            except UserError as error:
                errors.append(error)
                continue
            for error in errors if warn else ():
                logging.getLogger("ginrl").warning("%s Using the checkpoint before it.", error)
            return checkpoint
        if has_weights:
            raise UserError(
                f"{errors[0]} No checkpoint has its optimiser's state, so the run cannot go on. Its weights are "
                f"intact: `ginrl evaluate` reads them, and --init {self.folder.parents[1]} starts a new run from them."
            )
        if errors:
            raise NoneWhole(f"{errors[0]} None is whole. Remove {self.folder} to start its phase again.")
        return None

    def set_aside_after(self, epoch: int) -> None:
        """Renames the checkpoints after that epoch. A run resumes from an earlier one only if they are damaged."""
        for stored, path in self._by_epoch().items():
            if stored > epoch:
                path.replace(tempfile.mkdtemp(prefix=f"damaged-{path.name}-", dir=self.folder))

    def save(self, snapshot: Snapshot) -> None:
        """Writes the files into a draft folder, and renames it once they are all on the disk."""
        final = self.folder / checkpoint_name(snapshot.epoch)
        draft = self.folder / ".draft"
        try:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            digests = {}
            for name, tensors in snapshot.files.items():
                file = draft / f"{name}.safetensors"
                save_file(tensors, file)
                digests[name] = _digest(file)
            _follow_umask(draft)
            state = {"format": FORMAT, "sha256": digests, **snapshot.state}
            (draft / "state.json").write_text(to_json(state), encoding="utf-8")
            for path in (*draft.iterdir(), draft):
                sync(path)
            draft.rename(final)
            sync(self.folder)
        except (OSError, SafetensorError) as error:
            shutil.rmtree(draft, ignore_errors=True)
            raise UserError(f"Cannot write the checkpoint {final}: {error}. The one before it is intact.") from error

    def export(self, write: Callable[[Path], None]) -> None:
        """Lets `write` fill a new folder, which then replaces export/. If it writes nothing, nothing changes."""
        final = self.folder.with_name("export")
        draft = self.folder / ".draft"
        try:
            shutil.rmtree(draft, ignore_errors=True)
            write(draft)
            if draft.exists():
                _follow_umask(draft)
                shutil.rmtree(final, ignore_errors=True)
                draft.rename(final)
        except (OSError, SafetensorError) as error:
            raise UserError(f"Cannot write {final}: {error}. Free some space, and resume the run.") from error

    def prune(self) -> None:
        """Deletes all but the newest few checkpoints, those that each of them names as the best, and permanent ones."""
        paths = self.paths()
        keep = {path.name for path in paths[-KEEP:]}
        for path in paths[-KEEP:]:
            if (best := read_json(path / "state.json", FORMAT)["progress"]["best_epoch"]) is not None:
                keep.add(checkpoint_name(best))
        for path in paths:
            if path.name not in keep and not _is_permanent(path):
                shutil.rmtree(path)


def _is_permanent(checkpoint: Path) -> bool:
    """A checkpoint says so itself, so that it outlasts a resume with other settings."""
    try:
        return bool(read_json(checkpoint / "state.json", FORMAT).get(PERMANENT))
    except UserError:  # without its state, it cannot be loaded
        return False
