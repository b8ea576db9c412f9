"""Metamon's parsed replays: one JSON file per player and battle, plain, in an LZ4 frame, or many in a tar."""

import json
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Annotated, Any

import numpy as np
from annotated_types import Interval, MinLen

from ..errors import UserError, import_extra
from ..pokemon import State, observe
from ..pokemon.actions import ACTIONS, MISSING, possible_actions
from ..pokemon.state import MOVES, name_word
from ..record import Record
from .reading import Damaged, Reading, parsing

MAX_BYTES = 2**25  # of one replay's JSON; the longest battle that Showdown allows takes a quarter of that
HEAD = 2**14  # bytes that tell a replay from other files
LZ4 = b"\x04\x22\x4d\x18"
NAME = re.compile(r"(?P<id>[^_]+)_(?P<rating>\d{1,5}|Unrated)_.*_(?P<result>WIN|LOSS)\.json(\.lz4)?")
UNRATED = 1000


@dataclass
class Replay:
    states: Annotated[list[State], MinLen(1)]
    actions: list[Annotated[int, Interval(ge=MISSING, lt=ACTIONS + MOVES)]]


def matches(name: str, head: bytes) -> bool:
    """The name counts too, so that a replay whose start is damaged is reported rather than taken for a stray."""
    plain = head.decode(json.detect_encoding(head), "ignore").lstrip()  # as json.loads will
    is_replay = plain.startswith("{") and '"player_active_pokemon"' in plain
    return bool(NAME.fullmatch(name)) or name.endswith(".json.lz4") or is_replay


def read(path: Path, reading: Reading) -> Iterator[Record]:
    with parsing(path, OSError), path.open("rb") as file:
        record = _replay(str(path), path.name, file, reading)
    if record:
        yield record


def read_tar(path: Path, reading: Reading) -> Iterator[Record]:
    """Nothing is unpacked to disk. Damage costs one replay, or those after it."""
    with parsing(path, tarfile.TarError, OSError), path.open("rb") as file:
        archive = tarfile.open(fileobj=file, mode="r:")  # noqa: SIM115
        try:
            with parsing(f"The rest of {path}", tarfile.TarError):
                while member := archive.next():
                    archive.members.clear()  # pyright: ignore[reportAttributeAccessIssue]  # there may be millions
                    yield from _member(path, archive, member, reading)
                file.seek(archive.offset)
                if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end
                    raise tarfile.ReadError(f"no header at byte {archive.offset:,}")
        except Damaged as error:
            reading.pass_over(path, error)


def _member(path: Path, archive: tarfile.TarFile, member: tarfile.TarInfo, reading: Reading) -> Iterator[Record]:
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
    wanted = reading.battles
    if _wanted_by_name(where, name, reading):
        replay = _parse(where, _content(where, file))
        if not wanted.formats or name_word(replay.states[0].format) in wanted.formats:
            return _record(where, replay, reading)
    reading.filtered += 1
    return None


def _wanted_by_name(where: str, name: str, reading: Reading) -> bool:
    wanted, facts = reading.battles, NAME.fullmatch(name)
    if facts is None:
        if wanted.min_rating is None and wanted.max_rating is None and wanted.result is None:
            return True
        raise UserError(
            f"{where} cannot be filtered by rating or result, which only a replay's name gives. Name it "
            "BATTLE_RATING_PLAYER_vs_OPPONENT_DATE_WIN.json or ..._LOSS.json, or remove the filter."
        )
    rating = UNRATED if facts["rating"] == "Unrated" else int(facts["rating"])
    named = re.search(r"gen\d[a-z0-9]+(?=-)", facts["id"])  # saves parsing the other formats' files
    return (
        (wanted.min_rating is None or rating >= wanted.min_rating)
        and (wanted.max_rating is None or rating <= wanted.max_rating)
        and wanted.result in (None, facts["result"].lower())
        and not (wanted.formats and named and named[0] not in wanted.formats)
    )


def _content(where: str, file: IO[bytes]) -> bytes:
    compressed = file.read(len(LZ4)) == LZ4
    file.seek(0)
    with parsing(where, RuntimeError, EOFError):
        content = (import_extra("lz4.frame", "pokemon").open(file) if compressed else file).read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Damaged(f"{where} is past the limit of {MAX_BYTES // 2**20} MB for one replay. Remove it.")
    return content


@cache
def _schema() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Replay)


def _parse(where: str, content: bytes) -> Replay:
    from pydantic import ValidationError

    with parsing(where, ValueError, RecursionError):
        try:
            replay = _schema().validate_python(json.loads(content))
        except ValidationError as error:
            first = error.errors(include_url=False)[0]
            raise ValueError(": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))) from None
        if len(replay.states) - len(replay.actions) not in (0, 1):
            raise ValueError(f"{len(replay.states)} states have {len(replay.actions)} actions")
    if max(replay.actions, default=0) >= ACTIONS:
        raise Damaged(f"{where} holds a Terastallized move, which is not one of the {ACTIONS} actions. Remove it.")
    return replay


def _record(where: str, replay: Replay, reading: Reading) -> Record:
    states, vocabulary = replay.states, reading.vocabulary
    legal = [possible_actions(state) for state in states]
    rows = [observe(state, actions, vocabulary) for state, actions in zip(states, legal, strict=True)]
    actions = replay.actions[: len(states) - 1]
    record = Record.of(
        where,
        "metamon",
        {key: np.stack([row[key] for row in rows]) for key in rows[0]},
        np.maximum(np.array(actions, np.int64), 0),
        [reading.reward(before, after) for before, after in pairwise(states)],
        terminated=True,
        # A choice that its own state rules out has no probability under the mask, and counts as missing too.
        action_known=np.array([action in possible for action, possible in zip(actions, legal, strict=False)], bool),
    )
    record.spaces, record.vocabulary = reading.battle_spaces, vocabulary.digest
    return record
