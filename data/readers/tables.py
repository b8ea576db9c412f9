"""What CSV and Parquet files share: Arrow's columns become arrays, and pass through scratch files to `steps.read`.

A table is parsed once, a batch of rows at a time, so it need not fit in memory.
"""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ..errors import UserError
from . import steps
from .cells import Cells
from .infer_spaces import are_whole
from .reading import Reading
from .record import Record
from .roles import Sources, unused


class Spool:
    """An array in a scratch file, which is written in order and then read."""

    def __init__(self, file: IO[bytes], first: np.ndarray) -> None:
        self._file = file
        self._stored_dtype = first.dtype
        self.dtype = first.dtype  # rows are converted to this as they are read
        self.shape = (0, *first.shape[1:])

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, self._stored_dtype).data)
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])

    def __getitem__(self, index: Any) -> np.ndarray:
        self._file.flush()
        if not isinstance(index, slice):
            return np.memmap(self._file, self._stored_dtype, "r", shape=self.shape).astype(self.dtype, copy=False)
        start, stop, _ = index.indices(self.shape[0])
        row_bytes = math.prod(self.shape[1:]) * self._stored_dtype.itemsize
        self._file.seek(start * row_bytes)
        rows = np.frombuffer(self._file.read((stop - start) * row_bytes), self._stored_dtype)
        return rows.reshape(stop - start, *self.shape[1:]).astype(self.dtype, copy=False)


def read(
    path: Path, format: str, names: list[str], sources: Sources, batches: Iterable[Cells], reading: Reading
) -> Iterator[Record]:
    others = [name for name in unused(names, sources) if name]
    with ExitStack() as scratch_files:
        spools: dict[str, Spool] = {}
        ids: dict[Any, int] = {}
        whole_actions = True
        for cells in reading.progress(batches, "batch"):
            for target, parts in sources.items():
                rows = cells.ids(parts, ids) if target in ("episodes", "environments") else cells.joined(parts)
                if target not in spools:
                    spools[target] = Spool(scratch_files.enter_context(tempfile.TemporaryFile()), rows)
                if rows.shape[1:] != spools[target].shape[1:]:
                    raise UserError(f"{cells.place(0)}: the rows of {parts} change in length. Give all the same.")
                spools[target].append(rows)
                if target == "actions":
                    whole_actions = whole_actions and cells.are_text(parts) and are_whole(rows)
        pa.default_memory_pool().release_unused()
        if not spools:
            return
        if whole_actions:  # text has no types, and a spreadsheet writes 1.0 as 1
            spools["actions"].dtype = np.dtype(np.int64)
        yield from steps.read(path, format, spools, reading, others)
