"""Reads Metamon's parsed replays: one JSON file per player and battle, plain, in an LZ4 frame, or many in a tar."""

import json
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Annotated, Any

import numpy as np
from annotated_types import Interval, MinLen

from ..errors import import_extra
from ..pokemon import State, observe
from ..pokemon.actions import ACTIONS, MISSING, possible_actions
from ..pokemon.replays import FILE_NAME, FORMAT, ReplayReading
from ..pokemon.state import MOVES
from .reading import Damaged, Reading, parsing
from .record import Record

MAX_BYTES = 2**25  # of one replay's JSON; the longest battle that Showdown allows takes a quarter of that
HEAD = 2**14  # bytes that tell a replay from other files
LZ4 = b"\x04\x22\x4d\x18"  # the first bytes of an LZ4 frame


@dataclass
class Replay:
    """The schema of a replay's JSON, which pydantic checks."""

    states: Annotated[list[State], MinLen(1)]
    actions: list[Annotated[int, Interval(ge=MISSING, lt=ACTIONS + MOVES)]]


def matches(name: str, head: bytes) -> bool:
    """Whether a file with this name and these first bytes is a replay.

    The name alone suffices, so that a replay whose start is damaged is reported and not ignored as some other file.
    """
    plain = head.decode(json.detect_encoding(head), "ignore").lstrip()  # decoded as json.loads would
    is_replay = plain.startswith("{") and '"player_active_pokemon"' in plain
    return bool(FILE_NAME.fullmatch(name)) or name.endswith(".json.lz4") or is_replay


def read(path: Path, reading: Reading) -> Iterator[Record]:
    with parsing(path, OSError), path.open("rb") as file:
        record = _replay(str(path), path.name, file, reading)
    if record:
        yield record


def read_tar(path: Path, reading: Reading) -> Iterator[Record]:
    """Reads the replays in a tar without unpacking it. A damaged header loses the replays after it."""
    with parsing(path, tarfile.TarError, OSError), path.open("rb") as file:
        archive = tarfile.open(fileobj=file, mode="r:")  # noqa: SIM115
        try:
            with parsing(f"The rest of {path}", tarfile.TarError):
                while member := archive.next():
                    archive.members.clear()  # pyright: ignore[reportAttributeAccessIssue]  # it would keep millions
                    yield from _member(path, archive, member, reading)
                file.seek(archive.offset)
                if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end
                    raise tarfile.ReadError(f"no header at byte {archive.offset:,}")
        except Damaged as error:
            reading.pass_over(path, error)


def _member(path: Path, archive: tarfile.TarFile, member: tarfile.TarInfo, reading: Reading) -> Iterator[Record]:
    """The replay in one member of a tar. A member that is damaged is skipped with a warning."""
    name = PurePosixPath(member.name).name
    file = archive.extractfile(member) if member.isfile() and not name.startswith(".") else None
    if file is None or not matches(name, file.read(HEAD)):
        return
    file.seek(0)
    inner = path / member.name.lstrip("/")
    try:
        if record := _replay(str(inner), name, file, reading):
            yield record
    except Damaged as error:
        reading.pass_over(inner, error)


def _replay(where: str, name: str, file: IO[bytes], reading: Reading) -> Record | None:
    """The replay as an episode, or None if the filter leaves it out."""
    replays = reading.replays
    if replays.filter.keeps_file(where, name):
        replay = _parse(where, _content(where, file))
        if replays.filter.keeps_format(replay.states[0].format):
            return _record(where, replay, replays)
    replays.left_out += 1
    return None


def _content(where: str, file: IO[bytes]) -> bytes:
    """The file's JSON text, decompressed if need be."""
    compressed = file.read(len(LZ4)) == LZ4
    file.seek(0)
    with parsing(where, RuntimeError, EOFError):
        content = (import_extra("lz4.frame", "pokemon").open(file) if compressed else file).read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Damaged(f"{where} is past the limit of {MAX_BYTES // 2**20} MB for one replay. Remove it.")
    return content


@cache
def _schema() -> Any:
    """Built on first use, so that importing the readers does not import pydantic."""
    from pydantic import TypeAdapter

    return TypeAdapter(Replay)


def _parse(where: str, content: bytes) -> Replay:
    from pydantic import ValidationError

    with parsing(where, ValueError, RecursionError):
        try:
            replay = _schema().validate_python(json.loads(content))
        except ValidationError as error:
            first = error.errors(include_url=False)[0]
            location = ".".join(map(str, first["loc"]))
            raise ValueError(f"{location}: {first['msg']}" if location else first["msg"]) from None
        if len(replay.states) - len(replay.actions) not in (0, 1):
            raise ValueError(f"{len(replay.states)} states have {len(replay.actions)} actions")
    if max(replay.actions, default=0) >= ACTIONS:
        raise Damaged(f"{where} holds a Terastallized move, which is not one of the {ACTIONS} actions. Remove it.")
    return replay


def _record(where: str, replay: Replay, replays: ReplayReading) -> Record:
    """Computes each step's observation and reward from the replay's states."""
    states = replay.states
    legal = [possible_actions(state) for state in states]
    rows = [observe(state, actions, replays.vocabulary) for state, actions in zip(states, legal, strict=True)]
    actions = replay.actions[: len(states) - 1]
    record = Record.of(
        where,
        FORMAT,
        {key: np.stack([row[key] for row in rows]) for key in rows[0]},
        np.maximum(np.array(actions, np.int64), 0),
        [replays.reward(before, after) for before, after in pairwise(states)],
        terminated=True,
        # A choice that its own state rules out has no probability under the mask, and counts as missing too.
        action_known=np.array([action in possible for action, possible in zip(actions, legal, strict=False)], bool),
    )
    record.spaces = replays.spaces
    record.vocabulary = replays.vocabulary.digest
    return record
