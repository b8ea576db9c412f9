"""Finds gin files, the shipped ones too, and reads them with their includes."""

import os
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from ...data.errors import UserError
from ..storage import upgrade
from .statements import Include, Statement, clip, suggest
from .syntax import parse

MAX_CHARACTERS = 250_000  # of one config with all that it includes
MAX_INCLUDE_DEPTH = 16


def shipped_folder() -> Path:
    return Path(str(resources.files("ginrl.gin_configs"))).resolve()


def shipped() -> dict[str, str]:
    """The name of each runnable config in the package, and its first comment line."""
    described = {}
    for path in sorted(shipped_folder().glob("*.gin")):
        comments = (line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.startswith("#"))
        described[path.stem] = next(comments, "").lstrip("#").strip()
    return described


def find_config(config: str | os.PathLike[str]) -> Path:
    """The file that a path or a shipped name stands for."""
    name = os.fspath(config)
    path = _first_file([Path(name), shipped_folder() / name, shipped_folder() / f"{name}.gin"])
    if path is None:
        if step := upgrade.file_step(name):
            raise UserError(step)
        if os.path.isdir(name):
            raise UserError(f"{name} is a folder. Name a gin file in it.")
        near = suggest(name, [*shipped(), *map(str, _gin_files(Path(name).parent))])
        raise UserError(f"{name}: no such file or shipped config.{near} `ginrl configs` lists the shipped ones.")
    return path


def read_config(path: Path) -> list[Statement]:
    """The file's statements, with each include replaced by the statements of the file that it names."""
    return list(_Reader().file(path, ()))


def read_binding(text: str) -> list[Statement]:
    """The statements of one -b flag."""
    return list(_Reader().text(text, f"-b '{clip(text)}'", ()))


class _Reader:
    """Reads one config and its includes. `chain` holds the files that are being read, the outermost first.

    It limits the characters over all includes, because small files that include each other twice grow exponentially.
    """

    def __init__(self) -> None:
        self.characters_left = MAX_CHARACTERS

    def file(self, path: Path, chain: tuple[Path, ...]) -> Iterator[Statement]:
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(self.characters_left + 1)
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. If it is a gin file, save it as UTF-8.") from None
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
        return self.text(text, path, (*chain, path))

    def text(self, text: str, source: Path | str, chain: tuple[Path, ...]) -> Iterator[Statement]:
        self.characters_left -= len(text)
        if self.characters_left < 0:
            raise UserError(
                f"{source}: a config and its includes may hold {MAX_CHARACTERS:,} characters, and this passes that. "
                "Keep data in a file of its own and bind the path."
            )
        for statement in parse(text, source):
            if isinstance(statement, Include):
                path = _find_included(statement, chain)
                _check_nesting(statement, path, chain)
                yield from self.file(path, chain)
            else:
                yield statement


def _find_included(include: Include, chain: tuple[Path, ...]) -> Path:
    name = include.path
    folders = list(dict.fromkeys([*(file.parent for file in chain[-1:]), shipped_folder(), Path.cwd()]))
    if path := _first_file([folder / name for folder in folders]):
        return path
    if step := upgrade.file_step(name):
        raise include.place.error(step)
    parent = Path(name).parent
    nearby = [str(parent / file.name) for folder in folders for file in _gin_files(folder / parent)]
    parts = [file.relative_to(shipped_folder()) for file in shipped_folder().glob("*/*.gin")]
    known = [part.as_posix() for part in parts if part.name == name] or [*nearby, *map(Path.as_posix, parts)]
    raise include.place.error(
        f"cannot find '{clip(name)}' to include.{suggest(name, known)} "
        f"Give its path from one of: {', '.join(map(str, folders))}."
    )


def _check_nesting(include: Include, path: Path, chain: tuple[Path, ...]) -> None:
    if path in chain:
        cycle = " -> ".join(map(str, [*chain[chain.index(path) :], path]))
        raise include.place.error(f"the includes form a cycle: {cycle}. Remove one of them.")
    if len(chain) > MAX_INCLUDE_DEPTH:
        raise include.place.error(
            f"includes are nested more than {MAX_INCLUDE_DEPTH} deep. Include the files side by side."
        )


# These two use os.path, which answers False to a name that is too long where pathlib raises.
def _first_file(candidates: list[Path]) -> Path | None:
    return next((path.resolve() for path in candidates if os.path.isfile(path)), None)


def _gin_files(folder: Path) -> list[Path]:
    return list(folder.glob("*.gin")) if os.path.isdir(folder) else []
