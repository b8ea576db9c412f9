"""A run's copy of a dataset of many small files, as one file, so that a resume need not parse them all again."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..readers.episode_stats import EpisodeStats
from ..readers.reading import ZIP_ERRORS
from ..spaces import Spaces
from ..trajectory import Trajectory
from .disk_overflow import GB, MemoryBudget
from .store import Block, TrajectoryStore
from .writer import write_arrays

log = logging.getLogger("ginrl")

# Part of the file's name, so a copy of another version is never opened. Raise it when this layout changes, and also
# when a reader comes to give other trajectories for the same bytes.
VERSION = 4
FEWEST_FILES = 500
MOST_BYTES = GB  # in all
MOST_BYTES_PER_FILE = 2**17  # with larger files, little of the time goes to parsing
ERRORS = (*ZIP_ERRORS, KeyError)
LABELS = ("terminated", "truncated", "first_step", "first_rl2", "scenario", "episode", "agent", "task")


class ResumeCache:
    """The copy for data of one content that is read with one set of settings. `identity` holds both."""

    def __init__(self, folder: Path, identity: str) -> None:
        self.path = folder / f"data-v{VERSION}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.npz"

    @staticmethod
    def pays(store: TrajectoryStore, files: int) -> bool:
        size = sum(block.total_bytes for block in store.blocks)
        small = size <= min(MOST_BYTES, files * MOST_BYTES_PER_FILE)
        return files >= FEWEST_FILES and small and not any(block.on_disk for block in store.blocks)

    def write(self, store: TrajectoryStore, stats: EpisodeStats, spaces: Spaces, own_spaces: bool) -> None:
        """`own_spaces` says that `spaces` came from the data, and not from an environment."""
        header = {
            "version": VERSION,
            "spaces": spaces.to_json(),
            "own_spaces": own_spaces,
            "stats": stats.to_json(),
            "labels": [[_labels_of(block[i]) for i in range(len(block))] for block in store.blocks],
        }
        arrays = {"header": np.array(json.dumps(header, default=lambda value: value.tolist()).encode())}
        for number, block in enumerate(store.blocks):
            arrays |= {f"{number}/{name}": array for name, array in _arrays_of(block).items()}
        try:
            write_arrays(self.path, arrays)
        except UserError as error:
            log.warning("A resume will read all the data's files again: %s", error)

    def own_spaces(self) -> Spaces | None:
        """The spaces that the data states or implies, if the copy has them."""
        with suppress(*ERRORS), np.load(self.path) as file:  # `read` reports a damaged copy
            header = json.loads(file["header"].item())
            return Spaces.from_json(header["spaces"]) if header["own_spaces"] else None
        return None

    def read(self, spaces: Spaces, budget: MemoryBudget) -> tuple[TrajectoryStore, EpisodeStats] | None:
        """The data, or None if there is no sound copy of it for these spaces."""
        if not self.path.exists():
            return None
        store = TrajectoryStore(budget)
        try:
            with self.path.open("rb") as content, np.load(content) as file:
                header = json.loads(file["header"].item())
                if header["spaces"] != spaces.to_json():
                    return None
                blocks = ((_group(file, f"{number}/"), labels) for number, labels in enumerate(header["labels"]))
                store.extend(t for arrays, labels in blocks for t in _trajectories(arrays, labels))
        except ERRORS as error:
            log.warning("%s is damaged (%s), so it is made again from the data's own files.", self.path, error)
            with suppress(OSError):
                self.path.unlink()
            return None
        return store, EpisodeStats.from_json(header["stats"])


def _labels_of(t: Trajectory) -> list[Any]:
    return [getattr(t, name) for name in LABELS]


def _arrays_of(block: Block) -> dict[str, np.ndarray]:
    names = ("starts", "actions", "rewards", "action_known")
    arrays = {name: array for name in names if (array := getattr(block, name)) is not None}
    arrays |= {f"observations/{key}": rows for key, rows in block.observations.items()}
    return arrays | {f"extras/{name}": values for name, values in block.extras.items()}


def _group(arrays: Any, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _trajectories(arrays: dict[str, np.ndarray], labels: list[list[Any]]) -> Iterator[Trajectory]:
    """Reverses `_arrays_of`."""
    observations = _group(arrays, "observations/")
    extras = _group(arrays, "extras/")
    starts = arrays["starts"].tolist()
    for i, values in enumerate(labels):
        steps = slice(starts[i], starts[i + 1])
        t = Trajectory(
            {key: rows[steps.start + i : steps.stop + i + 1] for key, rows in observations.items()},
            arrays["actions"][steps],
            arrays["rewards"][steps],
            action_known=arrays["action_known"][steps] if "action_known" in arrays else None,
            extras={name: values[steps] for name, values in extras.items()},
            **dict(zip(LABELS, values, strict=True)),
        )
        t.first_rl2 = None if t.first_rl2 is None else np.array(t.first_rl2, np.float32)
        yield t
