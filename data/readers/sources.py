"""Picks each file's reader by its content."""

import hashlib
import io
import logging
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..errors import UserError
from ..storage import bundles
from . import amago, d3rlpy1, d3rlpy2, d4rl, groups, imitation, lerobot, metamon, minari, native, rllib, zarr_store
from .ends import EpisodeEnds, HorizonSigns
from .hdf5 import open_hdf5
from .npz import Arrays
from .paths import UNFINISHED, locate, visible_files
from .reading import ZIP_ERRORS, Damaged, Reading, parsing, pickled, refuse_pointer
from .record import Record

log = logging.getLogger("ginrl")

FORMATS = (
    "HDF5, .npz or Zarr with a row for each step or a group for each episode, tables (CSV or TSV in UTF-8, Parquet or "
    "Arrow), Minari, ginrl's or AMAGO's .npz, RLlib's JSON lines and Metamon's replays (.json, .json.lz4 or .tar)"
)
# A file's first bytes -> its kind.
SIGNATURES = {b"PK": "zip", b"\x89HDF": "hdf5", b"PAR1": "parquet"} | {bytes([0x80, v]): "pickle" for v in range(2, 6)}
# Kinds by suffix, so that a file whose first bytes are damaged is reported, and not ignored as an unrelated file.
SUFFIXES = {".npz": "zip", ".h5": "hdf5", ".hdf5": "hdf5", ".traj": "pickle", ".tar": "tar", ".parquet": "parquet"}
TABLE_SUFFIXES = (".csv", ".tsv")  # in a folder, no other text is taken for a table
DATA_KINDS = ("tar", "replay", "zip", "hdf5", "parquet", "arrow")
SMALL_FILE = 2**20  # bytes; a zip up to this size is read in one go, which takes a fraction of the system calls


def read(name: str, reading: Reading, task_limit: int | None = None, has_task: bool = False) -> Iterator[Record]:
    """Every episode in a file, a folder or a local Minari dataset, always in the same order.

    `task_limit` is the time limit of the environment, if the run `has_task`.
    """
    path = locate(name)
    ends = EpisodeEnds(reading.quirks, reading.max_episode_steps, task_limit)

    @cache
    def survey() -> int | None:
        counting = replace(reading, ends=replace(ends, survey=None), set_aside=[])
        signs = HorizonSigns()
        for record in _episodes(path, counting):
            signs.add(record.trajectory)
        if length := None if signs.found() else counting.ends.likely_limit():
            denial = reading.quirks.binding({"time_limit": False})
            reading.note(name, f"{path}: a flag after {length} steps counts as a time limit. If it is none: {denial}.")
        return length

    ends.survey = survey if task_limit or not has_task else None
    reading.ends = ends
    yield from _episodes(path, reading)
    ends.check(path)


def _episodes(path: Path, reading: Reading) -> Iterator[Record]:
    if path.is_dir():
        return _folder(path, reading)
    refuse_pointer(path, _head(path))
    if minari.is_main_file(path) or minari.is_metadata(path):
        return minari.read(path.parent, reading)
    kind = _kind(path)
    if kind == "json":
        return rllib.read([path], reading)
    if kind is None:
        head = _head(path)
        is_text = b"\0" not in head and b"\n" in head.replace(b"\r", b"\n")
        if not head or not (is_text or path.suffix.lower() in TABLE_SUFFIXES):
            what = "is in no format that ginrl reads" if head else "is empty"
            raise UserError(f"{path} {what}. Give it one of: {FORMATS}.")
    return _file(path, kind or "csv", reading)


def read_trajectory_file(path: Path, reading: Reading) -> list[Record]:
    """Reads one file of a replay buffer's folder. Empty for an unrelated file, or a damaged one, which is set aside."""
    kind = _kind(path)
    if kind == "pickle" and path.suffix.lower() in SUFFIXES:
        raise pickled(path, "the file")
    if kind != "zip":
        return []
    try:
        with _open_zip(path) as archive:
            arrays = Arrays(path, archive, replace(reading, trusted=True))
            records = _trajectories(path, arrays)
        if not records and arrays.names:
            raise Damaged(f"{path} is not one trajectory. Read other layouts with OfflineDataset.path (--data).")
        return records
    except Damaged as error:
        reading.pass_over(path, error)
        return []


def fingerprint(name: str) -> str:
    """A digest of the data's bytes. Moving it, or leaving a file of no known kind beside it, changes nothing."""
    path = locate(name)
    if minari.is_main_file(path) or minari.is_metadata(path):
        path = path.parent
    kinds = {}
    digests = {}
    files = visible_files(path) if path.is_dir() else [path]
    for file in files:
        head = _head(file)
        kinds[file] = _kind(file, head)
        if kinds[file] or file == path or file.suffix == ".arrow":
            digests[file] = hashlib.sha256(head).digest() if len(head) < metamon.HEAD else _digest(file)
    for store in zarr_store.stores_among(path, files):
        digests |= {file: _digest(file) for file in zarr_store.files_of(store)}
    if not _has_other_data(kinds):
        digests |= {file: _digest(file) for file in _text_tables(kinds)}
    return hashlib.sha256(b"".join(digests.values())).hexdigest()


def _digest(path: Path) -> bytes:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def _head(path: Path) -> bytes:
    with parsing(path, OSError), open(path, "rb") as file:
        return file.read(metamon.HEAD)


def _kind(path: Path, head: bytes | None = None) -> str | None:
    """'tar', 'replay', 'zip', 'hdf5', 'parquet', 'arrow', 'pickle' or 'json'; None for any other, such as a CSV."""
    if head is None:
        head = _head(path)
    if path.suffix.lower() in (*SUFFIXES, *TABLE_SUFFIXES, ".arrow", ".json", ".lz4", ".zip"):
        refuse_pointer(path, head)
    if head.startswith(b"\xff" * 4) and path.suffix == ".arrow" and not path.name.startswith("cache-"):
        return "arrow"
    if head[257:262] == b"ustar":  # first, since a tar begins with a file's name, which could be anything
        return "tar"
    if head.startswith(b"PK") and path.name.endswith(".npz"):  # the usual file of a large folder, so tried early
        return "zip"
    if metamon.matches(path.name, head):
        return "replay"
    for signature, kind in SIGNATURES.items():
        if head.startswith(signature):
            return kind
    return SUFFIXES.get(path.suffix.lower()) or ("json" if rllib.is_json(head) else None)


def _text_tables(kinds: dict[Path, str | None]) -> list[Path]:
    return [path for path, kind in kinds.items() if kind is None and path.suffix.lower() in TABLE_SUFFIXES]


def _has_other_data(kinds: dict[Path, str | None]) -> bool:
    """Whether a folder has data in another format than CSV."""
    return any(
        kind in DATA_KINDS or (kind == "json" and (minari.is_metadata(path) or rllib.is_shard(path)))
        for path, kind in kinds.items()
    )


def _folder(folder: Path, reading: Reading) -> Iterator[Record]:
    """Minari datasets and Zarr stores first, then the other files one by one, then RLlib's shards as one source."""
    files = lerobot.without_metadata(visible_files(folder), reading)
    datasets = {path.parent: minari.read for path in files if minari.is_metadata(path)}
    datasets |= dict.fromkeys(zarr_store.stores_among(folder, files), zarr_store.read)
    kinds = {path: _kind(path) for path in files}
    reading.files += len(files)
    for dataset, read_dataset in datasets.items():
        yield from read_dataset(dataset, reading)
    shards = []
    for path, kind in reading.progress(kinds.items(), "file", len(files)):
        if any(path.is_relative_to(dataset) for dataset in datasets):
            continue
        if kind == "json" and rllib.is_shard(path):
            shards.append(path)
        elif kind in DATA_KINDS or (kind == "pickle" and path.suffix.lower() in SUFFIXES):
            yield from _member(path, kind, reading)
        elif path.name == UNFINISHED:
            reading.warn(f"{path.parent} is unfinished: `ginrl collect` was stopped, or still runs. See {path.name}.")
        elif kind == "pickle":
            log.warning("Ignored: %s", pickled(path, "the file"))
        elif path.name.lower().endswith((".tar.gz", ".tgz")):
            log.warning("Ignored: %s is a compressed archive. Unpack it, or decompress it to a .tar.", path)
    yield from rllib.read(shards, reading)

    beside_other_data = _has_other_data(kinds) if (tables := _text_tables(kinds)) else False
    for path in reading.progress(tables, "file", len(tables)):
        from . import delimited

        if not beside_other_data:
            yield from _member(path, "csv", reading)
        elif reading.quirks.get("unread_tables") is not False and delimited.holds_steps(path, reading):
            finding = f"{path} lies beside data in another format, and is not read, since it may be a copy of that."
            reading.quirks.suspect("unread_tables", f"{finding} If it is not, give each by its own path.")


def _member(path: Path, kind: str, reading: Reading) -> Iterator[Record]:
    """Reads one of a folder's files. A damaged one is set aside, unless some of its episodes are already out."""
    started = False
    try:
        for record in _file(path, kind, reading, may_be_unrelated=True):
            started = True
            yield record
    except Damaged as error:
        if started:
            raise
        reading.pass_over(path, error)


def _file(path: Path, kind: str, reading: Reading, may_be_unrelated: bool = False) -> Iterator[Record]:
    """Reads one file. If it `may_be_unrelated`, as in a folder, a zip with no data in it is not an error."""
    if kind == "pickle":
        raise pickled(path, "the file")
    if kind in ("csv", "parquet", "arrow"):
        from . import delimited, parquet  # only now, since pyarrow is slow to import

        yield from {"csv": delimited.read, "parquet": parquet.read, "arrow": parquet.read_arrow}[kind](path, reading)
        return
    if kind in ("replay", "tar"):
        yield from (metamon.read if kind == "replay" else metamon.read_tar)(path, reading)
        return
    if kind == "hdf5":
        with open_hdf5(path, reading) as columns:
            names = list(columns)
            if d3rlpy2.matches(names):
                yield from d3rlpy2.read(path, columns, reading)
            elif d3rlpy1.matches(names):
                yield from d3rlpy1.read(path, columns, reading)
            elif groups.matches(names):
                yield from groups.read(path, columns, reading)
            elif any(name.startswith(d4rl.TIANSHOU) for name in names):
                yield from d4rl.read_tianshou(path, columns, reading)
            else:
                yield from d4rl.read(path, names, columns, reading)
        return
    with _open_zip(path) as archive:
        arrays = Arrays(path, archive, reading)
        if records := _trajectories(path, arrays):
            yield from records
        elif imitation.matches(arrays.names):
            yield from imitation.read(path, arrays, reading)
        elif arrays.names:
            yield from d4rl.read(path, arrays.names, arrays, reading)
        elif shards := rllib.shards_in(path, archive, reading):
            yield from rllib.read(shards, reading)
        elif not may_be_unrelated:
            if any(name.endswith(".pkl") for name in archive.namelist()):  # as torch.save writes
                raise pickled(path, "its content")
            if "xl/workbook.xml" in archive.namelist():
                raise Damaged(f"{path} is an Excel workbook. Save its sheet as 'CSV UTF-8'.")
            members = archive.namelist()[:12]
            raise Damaged(
                f"{path} holds {members}, which is no layout that ginrl reads in a zip. Unpack it, or use one of: "
                f"{FORMATS}."
            )


def _open_zip(path: Path) -> zipfile.ZipFile:
    with parsing(path, *ZIP_ERRORS):
        archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()) if path.stat().st_size <= SMALL_FILE else path)
    # zipfile expands the other methods without a bound, whatever size the member states.
    if {info.compress_type for info in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        archive.close()
        raise Damaged(f"{path} is compressed by a method that ginrl does not read. Zip it with deflate, or unpack it.")
    return archive


def _trajectories(path: Path, arrays: Arrays) -> list[Record]:
    """The trajectories of an `.npz` in ginrl's or AMAGO's format, or none if it is in neither."""
    if bundles.HEADER in arrays.names:
        return list(bundles.read(path, arrays))
    if native.matches(arrays.names):
        return [native.read(path, arrays)]
    if amago.matches(arrays.names):
        return [amago.read(path, arrays)]
    return []
