"""Parquet files with one row per step, such as LeRobot's and RLlib's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from . import tables
from .cells import Cells
from .flat import BLOCK_BYTES
from .reading import Reading, parsing
from .record import Record
from .roles import find_roles

ERRORS = (pa.ArrowException, OSError, ValueError)
VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # by Parquet's physical type; any other counts as 8


def read(path: Path, reading: Reading) -> Iterator[Record]:
    with parsing(f"{path}, a Parquet file,", *ERRORS):
        # Small buffers, or Arrow would hold a whole row group, which may be the whole file.
        file = pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
    with file:
        with parsing(path, *ERRORS):
            fields = [(top.name, leaf) for top in file.schema_arrow for leaf in _leaves(top)]
        names = [leaf.name for _, leaf in fields]
        scalars = [leaf.name for _, leaf in fields if not pa.types.is_nested(leaf.type)]
        sources = find_roles(path, names, reading, scalars)
        used = {name for parts in sources.values() for name in parts}
        columns = list(dict.fromkeys(top for top, leaf in fields if leaf.name in used))

        with parsing(path, *ERRORS):
            size = _expanded_bytes(file.metadata, columns)
        reading.size_limit(path).check_total(size)
        batch_rows = max(1, BLOCK_BYTES * file.metadata.num_rows // max(size, 1))
        format = "lerobot" if {"episode_index", "frame_index"} <= set(names) else "parquet"
        yield from tables.read(path, format, names, sources, _batches(path, file, columns, batch_rows), reading)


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


def _batches(path: Path, file: Any, columns: list[str], batch_rows: int) -> Iterator[Cells]:
    rows_before = 0
    with parsing(path, *ERRORS):
        for batch in file.iter_batches(min(batch_rows, 2**16), columns=columns, use_threads=False):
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
