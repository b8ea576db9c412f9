"""Parquet and Arrow files with a row for each step, as LeRobot's and RLlib's, or for each episode, as imitation's."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from . import tables
from .cells import Cells
from .flat import BLOCK_BYTES
from .reading import Reading, parsing, refuse_pointer
from .record import Record
from .roles import check_unused, find_roles
from .validation import flags

ERRORS = (pa.ArrowException, OSError, ValueError)
VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # by Parquet's physical type; any other counts as 8


def count_rows(path: Path) -> int:
    with parsing(path, *ERRORS), path.open("rb") as file:
        refuse_pointer(path, file.read(64))
        return pyarrow.parquet.read_metadata(path).num_rows


def read(path: Path, reading: Reading) -> Iterator[Record]:
    with parsing(f"{path}, a Parquet file,", *ERRORS):
        # Small buffers, or Arrow would hold a whole row group, which may be the whole file.
        file = pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
        schema = file.schema_arrow

    def batches(columns: list[str]) -> Iterable[Any]:
        size = _expanded_bytes(file.metadata, columns)
        reading.size_limit(path).check_total(size)
        batch_rows = max(1, BLOCK_BYTES * file.metadata.num_rows // max(size, 1))
        return file.iter_batches(min(batch_rows, 2**16), columns=columns, use_threads=False)

    with file:
        yield from _table(path, "parquet", schema, batches, reading)


def read_arrow(path: Path, reading: Reading) -> Iterator[Record]:
    """One of the streams that the datasets library saves to disk."""
    with parsing(path, *ERRORS):
        stream = pyarrow.ipc.open_stream(pa.memory_map(str(path)))

    def batches(columns: list[str]) -> Iterator[Any]:
        size = 0
        for batch in stream:
            reading.size_limit(path).check_total(size := size + batch.get_total_buffer_size())
            yield batch.select(columns)

    return _table(path, "arrow", stream.schema, batches, reading)


def _table(
    path: Path, format: str, schema: Any, batches: Callable[[list[str]], Iterable[Any]], reading: Reading
) -> Iterator[Record]:
    with parsing(path, *ERRORS):
        fields = [(top.name, leaf) for top in schema for leaf in _leaves(top)]
    depths = {leaf.name: _innermost(leaf.type)[1] for _, leaf in fields}
    if {"obs", "acts", "terminal"} <= depths.keys() and depths.get("rews", depths.get("infos", depths["obs"] > 1)):
        columns = [name for name in ("obs", "acts", "rews", "terminal") if name in depths]
        return _episodes(_batches(path, batches, columns), reading)
    names = [leaf.name for _, leaf in fields]
    sources = find_roles(path, names, reading, [leaf.name for _, leaf in fields if not pa.types.is_nested(leaf.type)])
    is_number = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    numeric = [leaf.name for _, leaf in fields if any(test(_innermost(leaf.type)[0]) for test in is_number)]
    check_unused(path, names, sources, reading, numeric)
    used = {name for parts in sources.values() for name in parts}
    columns = list(dict.fromkeys(top for top, leaf in fields if leaf.name in used))
    format = "lerobot" if {"episode_index", "frame_index"} <= set(names) else format
    return tables.read(path, format, names, sources, _batches(path, batches, columns), reading)


def _innermost(kind: Any) -> tuple[Any, int]:
    """The type inside any lists, and how many of them are around it."""
    kind, depth = getattr(kind, "storage_type", kind), 0
    while pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        kind, depth = kind.value_type, depth + 1
    return kind, depth


def _episodes(batches: Iterable[Cells], reading: Reading) -> Iterator[Record]:
    for cells in batches:
        for row in range(len(cells.columns["obs"])):
            where = cells.place(row)
            own = Cells({name: array[row : row + 1] for name, array in cells.columns.items()}, lambda _, at=where: at)
            obs, acts, rews = (
                own.joined([name])[0] if name in own.columns else None for name in ("obs", "acts", "rews")
            )
            done = flags(where, "terminal", own.joined(["terminal"]))[0]
            terminated = reading.ends.terminated(done, len(np.atleast_1d(np.asarray(acts))))
            yield Record.of(where, "imitation", obs, acts, rews, terminated=terminated, truncated=not terminated)


def _leaves(field: Any) -> list[Any]:
    """A struct's members at any depth, with names such as 'obs.arm'. Any other field is its own leaf."""
    if not pa.types.is_struct(field.type) or {member.name for member in field.type} == {"bytes", "path"}:
        return [field]  # a struct of those two is an image, as LeRobot embeds it
    return [leaf for member in field.flatten() for leaf in _leaves(member)]


def _expanded_bytes(metadata: Any, columns: list[str]) -> int:
    """How much the named columns hold, by the file's own account."""
    prefixes = tuple(f"{name}." for name in columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    return sum(
        max(chunk.num_values * VALUE_BYTES.get(chunk.physical_type, 8), chunk.total_uncompressed_size)
        for chunk in chunks
        if f"{chunk.path_in_schema}.".startswith(prefixes)
    )


def _batches(path: Path, batches: Callable[[list[str]], Iterable[Any]], columns: list[str]) -> Iterator[Cells]:
    rows_before = 0
    with parsing(path, *ERRORS):
        for batch in batches(columns):
            batch.validate(full=True)
            arrays = {}
            for field, array in zip(batch.schema, batch.columns, strict=True):
                arrays |= _flattened(field, array)
            if len(batch):
                yield Cells(arrays, lambda row, first=rows_before: f"{path}, row {first + row}")
            rows_before += len(batch)


def _flattened(field: Any, array: Any) -> dict[str, Any]:
    if _leaves(field) == [field]:
        return {field.name: array}
    members = zip(field.flatten(), array.flatten(), strict=True)
    return {name: leaf for member in members for name, leaf in _flattened(*member).items()}
