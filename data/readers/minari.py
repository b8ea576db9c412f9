"""Minari datasets, through the minari library's storage classes.

`minari.load_dataset` is avoided: where the metadata lacks the spaces, it builds the environment that the file names.
"""

import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError, import_extra
from ..record import Record
from ..spaces import BARE, Spaces
from ..validation import flags
from .hdf5 import open_hdf5
from .reading import Damaged, Reading, parsing

METADATA, MAIN_FILE = "metadata.json", "main_data.hdf5"
# The library checks a dataset mostly with assertions.
ERRORS = (AssertionError, AttributeError, LookupError, OSError, OverflowError, RuntimeError, TypeError, ValueError)


def root() -> Path:
    """Where ids are looked up. The library's own function would create the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", os.path.expanduser("~/.minari/datasets")))


def is_main_file(path: Path) -> bool:
    return path.name == MAIN_FILE and path.with_name(METADATA).is_file()


def is_metadata(path: Path) -> bool:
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
            spaces = Spaces(storage.observation_space, storage.action_space)
        except UserError as error:
            raise UserError(f"{folder}: {error}") from error
        jpeg = metadata.get("jpeg_encoding", True)
        images = {key: leaf.shape for key, leaf in spaces.leaves.items() if jpeg and library.is_image_space(leaf)}
        if jpeg and library.is_image_space(spaces.action_space) or images and storage.FORMAT != "hdf5":
            raise UserError(f"{folder}: JPEG is read only for observations in HDF5. Save it with jpeg_encoding=False.")
        numbers = range(metadata["total_episodes"])
        if storage.FORMAT == "hdf5":
            _vet(folder / MAIN_FILE, images, reading)

    steps = 0
    for number in numbers:
        where = f"{folder}, episode {number}"
        with parsing(where, *ERRORS):
            [episode] = storage.get_episodes([number])
        terminated, truncated = (
            flags(where, name, episode[name])[-1:].any() for name in ("terminations", "truncations")
        )
        arrays = (episode[name] for name in ("observations", "actions", "rewards"))
        record = Record.of(where, "minari", *arrays, terminated=terminated, truncated=truncated)
        record.spaces = spaces
        steps += record.steps
        yield record
    # From Arrow, the library returns only the first batch of a very long episode.
    if storage.FORMAT != "hdf5" and steps != metadata.get("total_steps"):
        raise Damaged(f"{folder}: {steps} steps were read, not the stated total_steps. Save the dataset as HDF5.")


def _vet(path: Path, images: dict[str, Any], reading: Reading) -> None:
    """The library follows any link, and opens a frame as whatever it is: for some formats, Pillow runs a program."""
    pillow = import_extra("PIL.Image", "minari")
    decoded = 0
    with open_hdf5(path, reading) as arrays, parsing(path, *ERRORS, pillow.DecompressionBombError):
        for name, array in arrays.items():
            parts = name.split("/")[1:]
            key = ".".join(part.removeprefix("_index_") for part in parts[1:]) or BARE
            if parts[:1] == ["observations"] and key in images:
                decoded += array.shape[0] * int(np.prod(images[key]))
                reading.check_size(path, decoded)
                for frame in array[()]:
                    if pillow.open(io.BytesIO(frame), formats=["JPEG"]).size[::-1] != images[key][:2]:
                        raise ValueError(f"a frame of '{name}' is not of the stated size")
