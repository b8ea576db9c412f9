"""Minari datasets, through the minari library's storage classes.

`minari.load_dataset` is avoided: where the metadata lacks the spaces, it builds the environment that the file names.
"""

import io
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Text

from ..errors import UserError, import_extra
from ..spaces import BARE, Spaces
from .hdf5 import open_hdf5
from .observation_keys import keys_of, only_keys
from .reading import Damaged, Reading, parsing
from .record import Record
from .validation import flags, leaves

METADATA = "metadata.json"
MAIN_FILE = "main_data.hdf5"
# The library checks a dataset mostly with assertions.
ERRORS = (AssertionError, AttributeError, LookupError, OSError, OverflowError, RuntimeError, TypeError, ValueError)


def root() -> Path:
    """The folder in which Minari ids are looked up. The library's own function for this would create it."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", os.path.expanduser("~/.minari/datasets")))


def is_main_file(path: Path) -> bool:
    return path.name == MAIN_FILE and path.with_name(METADATA).is_file()


def is_metadata(path: Path) -> bool:
    """Whether this is a dataset's metadata file, beside either its HDF5 file or its Arrow episodes' folders."""
    return path.name == METADATA and (path.with_name(MAIN_FILE).is_file() or (path.parent / "0" / METADATA).is_file())


def read(folder: Path, reading: Reading) -> Iterator[Record]:
    library = import_extra("minari.dataset.minari_storage", "minari")
    with parsing(folder / METADATA, *ERRORS):
        metadata = json.loads((folder / METADATA).read_bytes())
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise UserError(
                f"{folder / METADATA} does not state its spaces, and ginrl does not run the code that 'env_spec' "
                "names. Add 'observation_space' and 'action_space', as minari.serialization.serialize_space writes."
            )
        try:
            storage = library.MinariStorage.read(folder)
        except ImportError as error:
            raise UserError(f"{folder}: {error}") from error
        try:
            keys = _used_keys(folder, storage, reading)
            spaces = Spaces(only_keys(storage.observation_space, keys), storage.action_space)
        except UserError as error:
            raise UserError(f"{folder}: {error}") from error
        jpeg = metadata.get("jpeg_encoding", True)
        parts = keys_of(storage.observation_space)
        images = {key: part.shape for key, part in parts.items() if jpeg and library.is_image_space(part)}
        if jpeg and library.is_image_space(spaces.action_space):
            raise UserError(f"{folder}: JPEG is read only for observations. Save it with jpeg_encoding=False.")
        numbers = range(metadata["total_episodes"])
        if storage.FORMAT == "hdf5":
            _check_file(folder / MAIN_FILE, images, reading)

    steps = 0
    for number in reading.progress(numbers, "episode", numbers.stop):
        where = f"{folder}, episode {number}"
        with parsing(where, *ERRORS):
            if images and storage.FORMAT != "hdf5":
                _check_arrow_frames(folder / str(number), storage.FORMAT, images, reading)
            [episode] = storage.get_episodes([number])
        terminated = flags(where, "terminations", episode["terminations"])[-1:].any()
        truncated = flags(where, "truncations", episode["truncations"])[-1:].any()
        observations = {key: part for key, part in leaves(episode["observations"]) if key in keys}
        arrays = (observations, episode["actions"], episode["rewards"])
        record = Record.of(where, "minari", *arrays, terminated=terminated, truncated=truncated)
        record.spaces = spaces
        steps += record.steps
        if any(len(rows) == record.steps for rows in observations.values()):
            fault = f"{where} lacks one of its {record.steps + 1} observations, and nothing says which."
            reading.pass_over(folder / f"episode_{number}", Damaged(fault))
            continue
        yield record
    # From Arrow, the library returns only the first batch of a very long episode.
    if storage.FORMAT != "hdf5" and steps != metadata.get("total_steps"):
        raise Damaged(f"{folder}: {steps} steps were read, not the stated total_steps. Save the dataset as HDF5.")


def _used_keys(folder: Path, storage: Any, reading: Reading) -> list[str]:
    """The chosen observation keys, less any text beside numbers, such as MiniGrid's 'mission'. No encoder reads it."""
    parts = keys_of(storage.observation_space)
    keys = reading.choose_keys(folder, parts)
    texts = [key for key in keys if isinstance(parts[key], Text)]
    if isinstance(storage.action_space, Text) or len(texts) in (0, len(keys)):
        return keys
    reading.note(
        "text",
        f"{folder}: the observations {texts} are text, and are left out. Bind ObservationKeys.drop = {texts} to leave "
        "them out of the environment's too.",
    )
    return [key for key in keys if key not in texts]


def _check_file(path: Path, images: dict[str, Any], reading: Reading) -> None:
    """Refuses links to other files, which the library would follow. Checks the frames of `images` (key -> shape)."""
    decoded = 0
    limit = reading.size_limit(path)
    with open_hdf5(path, reading) as arrays, parsing(path, *ERRORS):
        for name, array in arrays.items():
            limit.check_episode(array.nbytes)  # the library reads each array whole
            # A name is like 'episode_3/observations/arm/_index_0'.
            parts = name.split("/")[1:]
            key = ".".join(part.removeprefix("_index_") for part in parts[1:]) or BARE
            if parts[:1] == ["observations"] and key in images:
                decoded += array.shape[0] * int(np.prod(images[key]))
                limit.check_total(decoded)
                _check_frames(name, array[()], images[key])


def _check_arrow_frames(episode: Path, format: str, images: dict[str, Any], reading: Reading) -> None:
    """Checks the frames in one episode's folder."""
    import pyarrow.dataset

    files = pyarrow.dataset.dataset(episode, format=format, ignore_prefixes=["_", ".", METADATA])
    table = files.to_table(columns=["observations"])
    stored = sum(os.path.getsize(file) for file in files.files)
    decoded = len(table) * sum(int(np.prod(shape)) for shape in images.values())
    replace(reading.size_limit(episode), stored=stored).check_total(decoded)
    while any(pyarrow.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    for key, shape in images.items():
        name = "observations" if table.column_names == ["observations"] else f"observations.{key}"
        _check_frames(name, table[name].to_pylist(), shape)


def _check_frames(name: str, frames: Iterable[Any], shape: tuple[int, ...]) -> None:
    """Raises a ValueError or an OSError unless all are JPEGs of the stated size.

    The library would open a frame in any format, and for some formats Pillow runs another program.
    """
    pillow = import_extra("PIL.Image", "minari")
    for frame in frames:
        try:
            width, height = pillow.open(io.BytesIO(frame), formats=["JPEG"]).size
        except pillow.DecompressionBombError as error:
            raise ValueError(error) from error
        if (height, width) != shape[:2]:
            raise ValueError(f"a frame of '{name}' is not of the stated size")
