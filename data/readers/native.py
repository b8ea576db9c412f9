"""ginrl's own trajectory files. `writer.py` writes them."""

import json
from functools import lru_cache
from pathlib import Path

from ..errors import UserError
from ..spaces import Spaces
from . import amago
from .npz import Arrays
from .reading import Damaged, parsing
from .record import Record

EXTRA = "extra_"
# gymnasium checks a space's arguments with assertions.
ERRORS = (AssertionError, AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


def matches(names: list[str]) -> bool:
    return "ginrl" in names


def require_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise UserError(f"{path} has format version {version}, and this ginrl reads up to {newest}. Upgrade ginrl.")


def read(path: Path, arrays: Arrays) -> Record:
    from ..storage.metadata import VERSION, Metadata

    with parsing(path, *ERRORS):
        header = json.loads(arrays.load("ginrl").item())
        require_version(path, header["version"], VERSION)
        metadata = Metadata.model_validate(header)
        try:
            spaces = _spaces(json.dumps(metadata.spaces)) if metadata.spaces else None
        except UserError as error:
            raise ValueError(error) from error
    record = Record.of(
        str(path),
        "ginrl",
        actions=arrays.load("raw_actions"),
        action_known=arrays.load("action_known") if "action_known" in arrays.names else None,
        first_rl2=amago.first_rl2(path, arrays) if metadata.has_first_rl2 else None,
        extras=arrays.with_prefix(EXTRA),
        **metadata.model_dump(include={"terminated", "truncated", "scenario", "episode", "agent", "task"}),
        **amago.shared_fields(path, arrays),
    )
    if spaces and arrays["actions"].shape[1:] != (spaces.actions.width,):
        raise Damaged(f"{path} is damaged: 'actions' does not fit {spaces.action_space}. Copy or export it again.")
    record.spaces = spaces
    record.encoded = metadata.encoded
    record.action_range = metadata.action_range
    record.clip_actions = metadata.clip_actions
    record.vocabulary = metadata.vocabulary
    return record


@lru_cache(maxsize=4)
def _spaces(description: str) -> Spaces:
    """Cached, since a folder's files all state the same spaces, and building them takes longer than reading one."""
    return Spaces.from_json(json.loads(description))
