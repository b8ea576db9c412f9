"""Keeps observations in memory up to a cap, and in scratch files past it."""

import math
import os
import tempfile
import weakref
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..text import TEXT, bytes_of, is_text

GB = 2**30
SEGMENT_BYTES = 2**26  # a new scratch file is begun past this size, so that old ones can be deleted


class _Segment:
    """A scratch file, which is deleted when no DiskRows refers to it any more."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, self.path = tempfile.mkstemp(".rows", dir=folder)
        os.close(descriptor)
        self.size = 0
        weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker inherits the finaliser, but not the file
        Path(path).unlink(missing_ok=True)


class DiskRows:
    """A read-only array in a scratch file. Slicing it reads just those rows.

    It is not a memory map, which would keep every file open, and whose pages would count as this process's memory.
    """

    nbytes = 0  # in memory

    def __init__(self, segment: _Segment, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._segment = segment
        self._offset = offset  # of the first row in the file, in bytes
        self.shape = shape
        self.dtype = dtype

    def __len__(self) -> int:
        return self.shape[0]

    def part(self, start: int, stop: int) -> "DiskRows":
        """The rows `start` to `stop` - 1, without reading them."""
        offset = self._offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return DiskRows(self._segment, offset, (stop - start, *self.shape[1:]), self.dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(len(self))
            return np.asarray(self.part(start, max(start, stop)))
        return np.asarray(self)[index]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        rows = np.fromfile(self._segment.path, self.dtype, math.prod(self.shape), offset=self._offset)
        return np.asarray(rows.reshape(self.shape), dtype)


class DiskText(DiskRows):
    """Strings in UTF-8, end to end. String i lies between the bytes `edges[i]` and `edges[i + 1]` of the file."""

    def __init__(self, segment: _Segment, edges: np.ndarray) -> None:
        super().__init__(segment, int(edges[0]), (len(edges) - 1,), TEXT)
        self._edges = edges

    def part(self, start: int, stop: int) -> "DiskText":
        return DiskText(self._segment, self._edges[start : stop + 1])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        edges = (self._edges - self._offset).tolist()
        data = np.fromfile(self._segment.path, np.uint8, edges[-1], offset=self._offset).tobytes()
        return np.array([data[a:b].decode() for a, b in pairwise(edges)], dtype or TEXT)


class MemoryBudget:
    """Counts the bytes that one dataset holds, and writes its observations to disk once they pass the cap."""

    def __init__(self, folder: Path, cap_gb: float) -> None:
        self._folder = folder
        self._room = cap_gb * GB  # the bytes that are left
        self._segment: _Segment | None = None

    def keep(self, observations: dict[str, np.ndarray], other_bytes: int) -> dict[str, Any]:
        """Returns the observations themselves if they fit, and otherwise DiskRows of them.

        `other_bytes` is the size of the actions and rewards that go with them, which stay in memory either way.
        """
        self._room -= other_bytes
        size = sum(map(bytes_of, observations.values()))
        if size > self._room:
            return {key: self._write(array) for key, array in observations.items()}
        self._room -= size
        return observations

    def keep_while_used(self, observations: dict[str, np.ndarray]) -> dict[str, Any]:
        """Like `keep`, but an array gives its room back by itself once nothing refers to it."""
        kept = self.keep(observations, 0)
        if kept is observations:
            for array in observations.values():
                weakref.finalize(array, self.release, {}, bytes_of(array))
        return kept

    def release(self, observations: dict[str, Any], other_bytes: int) -> None:
        """Gives the room back. Pass what `keep` returned, and the same `other_bytes`."""
        self._room += other_bytes + sum(map(bytes_of, observations.values()))

    def _write(self, array: np.ndarray) -> DiskRows:
        parts = [text.encode() for text in array] if is_text(array) else [np.ascontiguousarray(array).data]
        try:
            if self._segment is None or self._segment.size >= SEGMENT_BYTES:
                self._segment = _Segment(self._folder)
            with open(self._segment.path, "ab") as file:
                sizes = [file.write(part) for part in parts]
        except OSError as error:
            raise UserError(
                f"{self._folder}: cannot hold the data past the memory cap ({error}). Free some disk space, or "
                "raise the dataset's memory_cap_gb."
            ) from error
        start = self._segment.size
        self._segment.size += sum(sizes)
        if is_text(array):
            return DiskText(self._segment, np.cumsum([start, *sizes]))
        return DiskRows(self._segment, start, array.shape, array.dtype)
