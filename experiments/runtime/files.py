"""File writes that survive a crash, and JSON reads that check a format's version."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...data import UserError
from ...data.storage.writer import sync


@contextmanager
def writing(path: Path, then: str = "resume the run") -> Iterator[None]:
    """Turns an error while writing that path into a UserError."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error}. Check the free disk space, then {then}.") from error


def write_atomically(path: Path, text: str) -> None:
    """After a crash the file holds either its old text or all of the new."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        draft.write_text(text, encoding="utf-8")
        sync(draft)
        draft.replace(path)
        sync(path.parent)


def write_output(path: Path, content: bytes) -> None:
    """Writes a file that a command was asked for, whole or not at all, and makes its folder."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path, "repeat the command"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def append(path: Path, text: str) -> None:
    with writing(path), path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)


def make_durable(path: Path) -> None:
    """Waits until the file's content is on the disk."""
    with writing(path):
        sync(path)


def to_json(value: Any, indent: int | None = 2) -> str:
    """Standard JSON, in which NaN and infinity become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(part) for key, part in item.items()}
        if isinstance(item, list | tuple):
            return [finite(part) for part in item]
        if isinstance(item, np.generic):  # from a user's task or dataset
            item = item.item()
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent) + "\n"


class NewerFormat(UserError):
    """A later ginrl wrote the file. It is not damaged, so nothing may be set aside or overwritten because of it."""


def read_json(path: Path, known_format: int) -> dict[str, Any]:
    """Reads a JSON object whose field 'format' must be at most `known_format`."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = content["format"] > known_format
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is missing or damaged: {error!r}") from error
    if newer:
        raise NewerFormat(
            f"{path} has format {content['format']}, and this ginrl reads up to {known_format}. Upgrade it."
        )
    return content
