"""Opens the arrays of an HDF5 file, and refuses a file that would make ginrl read other files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import UserError
from .limits import SizeLimit
from .reading import Reading, parsing

# h5py maps the C library's errors onto all of these.
ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)


class Array:
    """One array of an open file or Zarr group. It keeps no handle: each costs kilobytes, and there may be a million."""

    __slots__ = ("_file", "_limit", "_name", "_path", "dtype", "shape")

    def __init__(self, path: Path, file: Any, name: str, dataset: Any, limit: SizeLimit) -> None:
        if dataset.chunks:  # reading any row expands its whole chunk, which may be larger than the array
            limit.check_episode(math.prod(dataset.chunks) * dataset.dtype.itemsize)
        self._path = path
        self._limit = limit
        self._file = file
        self._name = name
        self.dtype = dataset.dtype
        self.shape: tuple[int, ...] = tuple(dataset.shape or [])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, index: Any) -> Any:
        size = self.nbytes
        if isinstance(index, slice) and self.shape and size:
            size = size // self.shape[0] * len(range(self.shape[0])[index])
        self._limit.check_episode(size)
        with parsing(self._path, *ERRORS):
            return self._file[self._name][index]


@contextmanager
def open_hdf5(path: Path, reading: Reading) -> Iterator[dict[str, Array]]:
    """Every array in the file, by its full name, such as 'observations/arm'."""
    import h5py

    with parsing(path, *ERRORS):
        file = h5py.File(path, "r")
    limit = reading.size_limit(path)
    with file:
        with parsing(path, *ERRORS):
            arrays = _arrays_in(path, file, limit)
        limit.check_total(sum(array.nbytes for array in arrays.values()))
        yield arrays


def _arrays_in(path: Path, file: Any, limit: SizeLimit) -> dict[str, Array]:
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    # Check every link before following any, since a soft link may lead through an external one.
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink | h5py.SoftLink):
            raise _outside(path, name, "a link to another file")
    arrays = {}
    for name in links:
        node = file[name]
        if not isinstance(node, h5py.Dataset):
            continue
        if node.is_virtual or node.external:
            raise _outside(path, name, "a virtual dataset" if node.is_virtual else "in external storage")
        if not isinstance(name, str):
            raise ValueError(f"the name {name!r} is not UTF-8")
        arrays[name] = Array(path, file, name, node, limit)
    return arrays


def attribute(arrays: dict[str, Array], name: str) -> Any:
    """An attribute of the file that holds these arrays, or None."""
    array = next(iter(arrays.values()))
    with parsing(array._path, *ERRORS):
        return array._file.attrs.get(name)


def _outside(path: Path, name: str, what: str) -> UserError:
    return UserError(
        f"{path}: '{name}' is {what}, and a data file may not make ginrl read other files. "
        "Write the arrays into the file itself."
    )
