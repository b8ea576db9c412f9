"""Zarr stores, such as Diffusion Policy's: arrays under `data/`, and `meta/episode_ends`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..errors import import_extra
from . import d4rl
from .hdf5 import ERRORS, Array
from .limits import SizeLimit
from .reading import Reading, parsing, pickled
from .record import Record


def stores_among(folder: Path, files: Iterable[Path]) -> list[Path]:
    """The outermost groups that hold some of a folder's files."""
    parents = {each for parent in {file.parent for file in files} for each in (parent, *parent.parents)}
    groups = {each for each in parents if each.is_relative_to(folder) and _is_group(each)}
    return sorted(group for group in groups if not groups.intersection(group.parents))


def _is_group(folder: Path) -> bool:
    return (folder / ".zgroup").is_file() or (folder / "zarr.json").is_file()


def files_of(store: Path) -> list[Path]:
    return sorted(path for path in store.rglob("*") if path.is_file() and path.name != ".DS_Store")


def read(store: Path, reading: Reading) -> Iterator[Record]:
    return d4rl.read(store, list(arrays := _Arrays(store, reading)), arrays, reading, "zarr")


class _Arrays(dict[str, Any]):
    """Each is opened when asked for, so one that is never used may have a codec that is not installed."""

    def __init__(self, store: Path, reading: Reading) -> None:
        files = files_of(store)
        nodes = {file.parent for file in files if file.name in (".zarray", "zarr.json")}
        paths = sorted(node.relative_to(store).as_posix() for node in nodes - {node.parent for node in nodes})
        super().__init__({path.removeprefix("data/").removeprefix("meta/"): path for path in paths})
        self._store, self._quirks = store, reading.quirks
        self._limit = SizeLimit(store, sum(file.stat().st_size for file in files), reading.max_expanded_gb)
        with parsing(store, *ERRORS):
            self._group = import_extra("zarr", "zarr").open_group(store.absolute(), mode="r", use_consolidated=False)

    def __getitem__(self, name: str) -> Array:
        path = super().__getitem__(name)
        with parsing(self._store, *ERRORS):
            node = self._group[path]
            if "pickle" in json.dumps(node.metadata.to_dict() | {"attributes": None}, default=str).lower():
                raise pickled(self._store, f"'{path}'")
            array = Array(self._store, self._group, path, node, self._limit)
            self._limit.check_total(array.nbytes)
            # Zarr fills a missing chunk in, and need not write one that is all zeros, as rewards and flags often are.
            if len(node.shape) > 1 and node.shape[1] > 1 and node.nchunks_initialized < node.nchunks:
                finding = f"{self._store}: chunks of '{path}' are missing, and would be read as zeros. Copy it again."
                self._quirks.suspect("missing_files", finding)
        return array
