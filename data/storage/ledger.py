"""The list of the files in a replay buffer's folder that the run itself wrote. It deletes no others."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import UserError
from .writer import sync


class Ledger:
    """A name is listed before its file is written, and struck out after it is deleted, so a crash disowns nothing."""

    def __init__(self, buffer: Path) -> None:
        self.file = buffer / ".written"
        self.paths: set[Path] = set()

    def read(self, if_lost: Iterable[Path]) -> None:
        """`if_lost` are the files that count as the run's own where there is no list."""
        if self.file.exists():
            self.paths = {self.file.parent / line for line in self.file.read_text(errors="replace").splitlines()}
        else:
            self.paths = set(if_lost)

    def add(self, path: Path) -> None:
        self.paths.add(path)
        self._write(self.file, "a", [path])

    def delete(self, paths: Iterable[Path]) -> None:
        """Deletes the files, and writes the list anew."""
        for path in paths:
            self.paths.discard(path)
            path.unlink(missing_ok=True)
        if self.paths or self.file.exists():
            self._write(new := self.file.with_suffix(".tmp"), "w", self.paths)
            sync(new)
            new.replace(self.file)

    def _write(self, file: Path, mode: str, paths: Iterable[Path]) -> None:
        try:
            with file.open(mode) as text:
                text.writelines(sorted(f"{path.parent.name}/{path.name}\n" for path in paths))
        except OSError as error:
            raise UserError(f"{file} cannot be written ({error}). Check the folder and the free disk space.") from error
