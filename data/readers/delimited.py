"""CSV and TSV files in UTF-8, with one row per step under a header."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..errors import UserError
from . import tables
from .cells import Cells, compute
from .reading import Damaged, Reading, parsing
from .record import Record
from .roles import check_unused, count_role_names, find_roles, role_names

DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # lines
SAMPLE_LINES = 1000  # in which a decimal comma is looked for
LONGEST_LINE = 2**20  # bytes; this much is parsed at a time
# A number whose comma cannot be a thousands separator, as that of 1,234 could.
DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")
NUMERIC = re.compile(r"(?i)\[?\s*[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(e[-+]?\d+)?([\s,].*\]|\])?|true|false|yes|no")
OTHER_WIDTH = re.compile(r"Row #(\d+): Expected \d+ columns, got (\d+): (.*)")  # in Arrow's message


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    line: int  # counted from 1
    end: int  # the offset of the line after it, in bytes
    decimal_comma: bool
    numeric: list[str]  # the names under which the first lines hold a number, a flag or a vector


def read(path: Path, reading: Reading) -> Iterator[Record]:
    header = _find_header(path, reading)
    sources = find_roles(path, header.names, reading, scalars=header.names)
    check_unused(path, header.names, sources, reading, header.numeric)
    used = list(dict.fromkeys(name for parts in sources.values() for name in parts))
    return tables.read(path, "csv", header.names, sources, _batches(path, header, used), reading)


def holds_steps(path: Path, reading: Reading) -> bool:
    """Whether it is a table of steps, and not a log of something else."""
    try:
        names = _find_header(path, reading).names
        return bool(find_roles(path, names, Reading(reported={"no rewards"}), names))
    except Damaged:
        return False


def _find_header(path: Path, reading: Reading) -> Header:
    """The line and delimiter that give the most names of roles, or else the most names. A title may be above it."""
    with parsing(path, OSError), path.open("rb") as file:
        head = file.read(LONGEST_LINE)
    raw_lines = head.splitlines(keepends=True)
    if len(head) == LONGEST_LINE:
        raw_lines.pop()  # it may be cut off
    try:
        lines = [line.decode("utf-8-sig") for line in raw_lines[:SAMPLE_LINES]]
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    if not lines:
        raise Damaged(f"{path} has no line of at most {LONGEST_LINE:,} bytes to be a table's header.")

    known = role_names(reading)

    def likeness(place: tuple[int, str]) -> tuple[int, int]:
        cells = _split(lines[place[0]], place[1])
        words = [cell for cell in cells if cell[:1].isalpha()]
        return count_role_names(words, known), len(words)

    with parsing(path, csv.Error):
        places = [(index, delimiter) for index in range(min(len(lines), HEADER_WITHIN)) for delimiter in DELIMITERS]
        index, delimiter = max(places, key=likeness)
        names = _split(lines[index], delimiter)
        rows = [_split(line, delimiter) for line in lines[index + 1 :]]
    decimal_comma = any("," in cell and DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row)
    numeric = [
        name for at, name in enumerate(names) if any(NUMERIC.fullmatch(row[at]) for row in rows if at < len(row))
    ]
    return Header(names, delimiter, index + 1, sum(map(len, raw_lines[: index + 1])), decimal_comma, numeric)


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _batches(path: Path, header: Header, used: list[str]) -> Iterator[Cells]:
    """The cells of the `used` columns, as text. Rows in which all of them are empty are left out."""
    if path.stat().st_size == header.end:
        return
    positions = {name: str(header.names.index(name)) for name in used}
    # No `invalid_row_handler`: one of Arrow's threads may release a Python callback while Python exits, which aborts.
    options = {
        "read_options": pyarrow.csv.ReadOptions(
            use_threads=False, block_size=LONGEST_LINE, column_names=list(map(str, range(len(header.names))))
        ),
        "parse_options": pyarrow.csv.ParseOptions(
            delimiter=header.delimiter, newlines_in_values=True, ignore_empty_lines=False
        ),
        "convert_options": pyarrow.csv.ConvertOptions(
            include_columns=list(positions.values()), column_types=dict.fromkeys(positions.values(), pa.string())
        ),
    }

    first_line = header.line + 1  # of the next batch
    with pa.OSFile(str(path)) as file:
        file.seek(header.end)
        try:
            for batch in pyarrow.csv.open_csv(file, **options):
                filled = _filled_rows(batch)
                if len(filled):
                    kept = batch if len(filled) == len(batch) else batch.take(filled)
                    columns = {name: kept[position] for name, position in positions.items()}
                    lines = first_line + filled
                    yield Cells(columns, lambda i, lines=lines: f"{path}, line {lines[i]}", header.decimal_comma)
                first_line += len(batch)
        except pa.ArrowInvalid as error:
            raise _explained(path, header, str(error)) from error


def _filled_rows(batch: Any) -> np.ndarray:
    blank = np.ones(len(batch), bool)
    for column in batch.columns:
        if blank.any():
            blank &= compute.binary_length(compute.utf8_trim_whitespace(column)).to_numpy() == 0
    return np.flatnonzero(~blank)


def _explained(path: Path, header: Header, message: str) -> UserError:
    """The error for one of Arrow's messages."""
    if other_width := OTHER_WIDTH.search(message):
        row, count, text = other_width.groups()
        return UserError(
            f"{path}, line {header.line + int(row)}: {text[:60]!r} has {count} cell(s), but the header in line "
            f"{header.line} has {len(header.names)}. Remove any note, total or line of spaces, put a number with a "
            "decimal comma in quotes, and give each row a cell for each name."
        )
    if "UTF8" in message:
        return _not_utf8(path)
    cause = f"a line is longer than {LONGEST_LINE:,} bytes, or a quote is not closed"
    return UserError(f"{path} is not a whole table: {cause} ({message[:100]}).")


def _not_utf8(path: Path) -> UserError:
    return UserError(f"{path} is not text in UTF-8. If it is a table, save it as 'CSV UTF-8'.")
