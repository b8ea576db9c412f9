"""What all readers share: their settings, and the checks and errors that do not depend on the format."""

import logging
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from ..errors import UserError
from ..pokemon.replays import ReplayReading
from .ends import EpisodeEnds
from .limits import SizeLimit
from .observation_keys import ObservationKeys
from .quirks import Quirks

T = TypeVar("T")

# What zipfile raises on bad bytes. RuntimeError covers encryption and unknown methods.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError)


class Column(Protocol):
    """An array in a file. Indexing reads: a slice of rows, or `()` for all of it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class Damaged(UserError):
    """A file is corrupt, cut off or not of its apparent format. In a folder, such a file is skipped with a warning."""


@dataclass
class Reading:
    """The settings for one pass over a dataset's files, and what that pass has skipped."""

    max_episode_steps: int | None = None
    max_expanded_gb: float = 4.0
    set_aside: list[Path] = field(default_factory=list)  # damaged files and episodes that were skipped
    replays: ReplayReading = field(default_factory=ReplayReading)  # for Pokémon's replays only
    reported: set[str] = field(default_factory=set)  # warnings that have been logged, and are not repeated
    columns: Mapping[str, str | Sequence[str] | None] = field(default_factory=dict)  # role -> the file's names for it
    keys: ObservationKeys | None = None  # None keeps all
    subset: str | None = None  # the name of one of robomimic's masks
    quirks: Quirks = field(default_factory=Quirks)
    learns: bool = False  # the data is to be trained on or converted, and not only described
    notes: dict[str, str] = field(default_factory=dict)  # by topic, how the files were understood
    files: int = 0  # how many have been looked at in folders
    unused: dict[str, None] = field(default_factory=dict)  # the names that had no role, in order
    ends: EpisodeEnds = field(default_factory=EpisodeEnds)  # of the path that is being read
    trusted: bool = False  # the files are a run's own, whose frames may be blank and whose episodes have no limit

    def warn(self, message: str, topic: str | None = None, level: int = logging.WARNING) -> None:
        """Logs a warning once. Of those with one `topic`, such as a folder's files may all give, only the first."""
        if (topic or message) not in self.reported:
            self.reported.add(topic or message)
            logging.getLogger("ginrl").log(level, "%s", message)

    def note(self, topic: str, message: str) -> None:
        """Says how a sound file was understood."""
        self.notes.setdefault(topic, message)
        self.warn(message, topic, logging.INFO)

    def progress(self, items: Iterable[T], unit: str, total: int | None = None) -> Iterable[T]:
        """Shows a progress bar on a terminal, once going through the items has taken a second."""
        from tqdm import tqdm

        return tqdm(items, "Reading data", total, leave=False, unit=unit, delay=1, disable=None)

    def choose_keys(self, where: object, keys: Collection[str]) -> list[str]:
        return self.keys.choose(where, keys) if self.keys else list(keys)

    def pass_over(self, path: Path, error: Damaged) -> None:
        """Notes that a damaged file is skipped, and warns of it once."""
        self.set_aside.append(path)
        self.warn(f"Set aside: {error}")

    def size_limit(self, path: Path) -> SizeLimit:
        return SizeLimit(path, path.stat().st_size, self.max_expanded_gb, self.trusted)


@contextmanager
def parsing(where: str | Path, *errors: type[BaseException]) -> Iterator[None]:
    """Turns the `errors` that a library raises on a file's bytes into a `Damaged` that names the file."""
    try:
        yield
    except PermissionError as error:
        raise UserError(f"{where} cannot be read ({error.strerror}). Change its permissions.") from error
    except errors as error:
        raise Damaged(f"{where} is damaged or cut off ({str(error)[:200]}). Copy or export it again.") from error


def refuse_pointer(path: Path, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs."):
        raise UserError(f"{path} is a Git LFS pointer, and not the data. Run `git lfs pull` in its repository.")


def pickled(where: str | Path, what: str, advice: str = "") -> UserError:
    """The error for data that could be loaded only by unpickling it."""
    advice = advice or (
        "If you trust it, load it with the tool that wrote it and save the numbers with "
        "ginrl.data.save_trajectory, or with numpy.savez as numeric arrays under D4RL's keys."
    )
    return UserError(f"{where}: {what} is a pickle. Loading one can run any code, so ginrl does not. {advice}")
