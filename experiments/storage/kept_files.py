"""Stores a run's copies of the files that its parts declare as a `KeptFile`, and finds them again."""

from collections.abc import Sequence

import gin

from ...data import UserError
from ...data.storage.kept_file import KeptFile
from ..config import Config
from ..runtime.files import write_atomically
from .folder import RunFolder

KeptFiles = dict[str, KeptFile]  # by gin name


def in_use(config: Config, phases: Sequence[str], weights_from: RunFolder | None) -> KeptFiles:
    """The files that the phases asked for when they were built. Each must match the copy of the run `weights_from`."""
    files: KeptFiles = {}
    for name, kind in config.subclasses(KeptFile).items():
        if not config.has_built(name):
            continue
        for phase in phases:
            with gin.config_scope([phase]):
                file = kind()
            first = files.setdefault(name, file)
            if file.text() != first.text():
                raise UserError(f"{name}.path is one setting per run, but the phases have {first} and {file}.")
        if weights_from:
            files[name].require_same(weights_from.path)
    return files


def write(files: KeptFiles, run: RunFolder) -> None:
    for file in files.values():
        write_atomically(run.path / file.file_name, file.text())


def discard_others(files: KeptFiles, run: RunFolder) -> None:
    """Deletes the folder's copies of all but these files."""
    if run.exists:
        for file_name in set(_copies(run).values()) - {file.file_name for file in files.values()}:
            (run.path / file_name).unlink()


def bindings_to_copies(run: RunFolder) -> list[str]:
    """Bindings that follow the run's config.gin, so that the original files may move or change."""
    copies = _copies(run) | run.record().get("from_python", {})
    return [f"{name}.path = {str(run.path / file_name)!r}" for name, file_name in copies.items()]


def check_bound_paths(config: Config, run: RunFolder) -> None:
    """Refuses a config that points one of the run's files at other content."""
    copies = _copies(run)
    for name, kind in config.subclasses(KeptFile).items():
        if name in copies:
            kind(path=config.value(f"{name}.path")).require_same(run.path)


def _copies(run: RunFolder) -> dict[str, str]:
    """The gin name and file name of each copy in the run's folder."""
    listed = run.record()["kept_files"]
    return {name: file_name for name, file_name in listed.items() if _is_file_in(run, file_name)}


def _is_file_in(run: RunFolder, file_name: str) -> bool:
    return "/" not in file_name and (run.path / file_name).is_file()
