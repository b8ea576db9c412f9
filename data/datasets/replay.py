"""The replay buffer: the run's own experience, which is kept in files and sampled from memory."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gin
import numpy as np

from ..dataset import BlockDataset, Sampling, Split, Storage
from ..errors import UserError
from ..markers import MemorySetting, Resumable
from ..ranges import Fraction, NonNegative, Positive
from ..readers.fit_to_spaces import fit_to_spaces
from ..readers.paths import visible_files
from ..readers.reading import Reading
from ..readers.record import Record
from ..readers.sources import read_trajectory_file
from ..storage import bundles
from ..storage.disk_overflow import MemoryBudget
from ..storage.ledger import Ledger
from ..storage.store import Block, TrajectoryStore
from ..storage.writer import save_trajectory, sync, write_arrays
from ..trajectory import Trajectory
from .sampling import Draw, WindowSampler, apportion
from .transforms import Transform, check_transforms, open_transforms

OWN_NAME = re.compile(r"buffer-(\d{10})\.npz")  # the files that a run writes, with their serial number
AMAGO_TIME = re.compile(r"_(\d+\.\d+)\.npz$")  # AMAGO ends a file's name with the time of writing


class _Entry(NamedTuple):
    """The file and the return of one held trajectory."""

    path: Path
    total_reward: float


@gin.configurable
class ReplayBuffer(BlockDataset):
    """Holds trajectories in two folders: `fifo/` drops its oldest when it is full, and `protected/` keeps all.

    protected_share  the share of a batch drawn from protected/ while both hold data; None treats all alike
    memory_cap_gb    past this, observations are kept in scratch files. So are those on their way to the buffer.
    max_expanded_gb  how much larger than on disk a file's contents may be
    transforms       functions that each drawn window passes through
    """

    def __init__(
        self,
        protected_share: Fraction | None = None,
        memory_cap_gb: MemorySetting[Resumable[NonNegative]] = 8.0,
        max_expanded_gb: Positive = 4.0,
        transforms: Sequence[Transform] = (),
    ) -> None:
        self._window_transforms = transforms
        self.protected_share = protected_share
        self.memory_cap_gb = memory_cap_gb
        self.max_expanded_gb = max_expanded_gb
        self._clear()

    def _clear(self) -> None:
        self._held: dict[str, deque[_Entry]] = {"fifo": deque(), "protected": deque()}
        self._samplers: list[WindowSampler] = []  # built when needed, and discarded when the contents change
        self._steps = 0
        self._serial = 0  # the number of the next file
        self._set_aside = 0  # damaged files that `open` skipped
        self._unsynced: list[Path] = []  # written, but perhaps not yet on the disk
        self._dropped: list[Path] = []  # no longer sampled, but the last checkpoint still needs them
        self._deletable: list[Path] = []  # to delete once the checkpoint that is being written is complete

    def open(self, storage: Storage, state: dict[str, Any] | None = None) -> None:
        """Reads both folders. On a resume, the files that the run wrote after the checkpoint are deleted."""
        self._clear()
        self._storage = storage
        open_transforms(self._window_transforms, storage)
        budget = MemoryBudget(storage.scratch, self.memory_cap_gb)
        self._stores = {"fifo": TrajectoryStore(budget, fresh=True), "protected": TrajectoryStore(budget)}
        self._serial = (state or {}).get("buffer_serial") or 0
        self._ledger = ledger = Ledger(storage.buffer)
        if state and "buffer_serial" in state:
            ledger.read(if_lost=(storage.buffer / "fifo").glob("buffer-??????????.npz") if self._serial else ())
        reading = Reading(max_expanded_gb=self.max_expanded_gb)
        later = []
        for name in self._held:
            folder = storage.buffer / name
            if storage.writes:
                folder.mkdir(parents=True, exist_ok=True)
                later += folder.glob(".buffer-*.npz.tmp")
            for serial, path in reading.progress(_oldest_first(folder, ledger), "file"):
                if serial >= self._serial:
                    later.append(path)
                else:
                    records = [each for each in read_trajectory_file(path, reading) if len(each.trajectory)]
                    self._hold(name, [(path, fit_to_spaces(record, storage.spaces)) for record in records])
        self._set_aside = len(reading.set_aside)
        if storage.writes:
            ledger.paths = set(filter(Path.exists, ledger.paths))
            ledger.delete(later)

    def add(self, trajectories: Sequence[Trajectory], protected: bool = False) -> None:
        name = "protected" if protected else "fifo"
        self._hold(name, self._write(name, trajectories))
        check_transforms(self._window_transforms, [trajectories])

    def _write(self, name: str, trajectories: Sequence[Trajectory]) -> Iterator[tuple[Path, Trajectory]]:
        """Saves the trajectories a file at a time, since together they may not fit in memory."""
        storage = self._storage
        trajectories = list(filter(len, trajectories))
        for group in bundles.groups(trajectories, storage.spaces) if storage.bundles else [trajectories]:
            if storage.bundles and (arrays := bundles.arrays_of(group, storage.spaces)):
                path = self._save(name, partial(write_arrays, arrays=arrays))
                yield from ((path, trajectory) for trajectory in group)
                continue
            for trajectory in group:
                # Check and convert it as `open` will, so that a resumed run reads back exactly what this one holds.
                where = f"The trajectory collected for {storage.buffer / name}"
                trajectory = fit_to_spaces(Record.wrap(where, trajectory), storage.spaces)
                yield (
                    self._save(name, partial(save_trajectory, trajectory=trajectory, spaces=storage.spaces)),
                    trajectory,
                )

    def _save(self, name: str, write: Callable[..., None]) -> Path:
        """Takes the next file's name in that folder, and writes it if this process writes."""
        storage = self._storage
        while (path := storage.buffer / name / f"buffer-{self._serial:010d}.npz").exists() and storage.writes:
            self._serial += 1  # the name of a file that the user put there
        if storage.writes:
            self._ledger.add(path)
            write(path, compress=storage.compress)
            self._unsynced.append(path)
        self._serial += 1
        return path

    def _hold(self, name: str, files: Iterable[tuple[Path, Trajectory]]) -> None:
        """Takes trajectories into memory, and drops the oldest in `fifo/` if it is now too full."""

        def counted() -> Iterator[Trajectory]:
            for path, t in files:
                self._held[name].append(_Entry(path, float(t.rewards.sum(dtype=np.float64))))
                self._steps += len(t)
                yield t

        self._stores[name].extend(counted())
        self._samplers = []
        while len(self._held["fifo"]) > self._storage.max_size:
            path = self._held["fifo"].popleft().path
            self._steps -= self._stores["fifo"].drop_oldest()
            is_its_last = path != self._held["fifo"][0].path
            if is_its_last and self._storage.writes and self._storage.may_delete and path in self._ledger.paths:
                self._dropped.append(path)

    def steps(self, split: Split = "train") -> int:
        return self._steps if split == "train" else 0

    def _draw(self, rng: np.random.Generator, counts: np.ndarray, sampling: Sampling, split: Split) -> Draw:
        if not self.steps(split):
            raise UserError(f"The replay buffer has no '{split}' steps to draw from. Collect before learning.")
        share = self.protected_share if all(self._held.values()) else None
        if not self._samplers:
            fifo, protected = self._stores.values()
            groups = [[fifo, protected]] if share is None else [[fifo], [protected]]
            self._samplers = [WindowSampler(group) for group in groups]
        shares = [counts] if share is None else apportion(rng, counts, [1 - share, share])
        return Draw.join([sampler.draw(rng, n, sampling) for sampler, n in zip(self._samplers, shares, strict=True)])

    def _blocks(self) -> list[Block]:
        return [block for store in self._stores.values() for block in store.blocks]

    def state(self) -> dict[str, Any]:
        # A new file survives a power cut only if its folder is synced too, and a new folder only if its parent is.
        folders = {folder for path in self._unsynced for folder in path.parents[:2]}
        for path in [*self._unsynced, self._ledger.file, *folders] if self._unsynced else []:
            sync(path)
        self._deletable += self._dropped
        self._unsynced = []
        self._dropped = []
        return {"buffer_serial": self._serial}

    def commit(self) -> None:
        if self._deletable:
            self._ledger.delete(self._deletable)
        self._deletable = []

    def metrics(self) -> dict[str, float]:
        returns = [entry.total_reward for entries in self._held.values() for entry in entries]
        metrics: dict[str, float] = {
            "buffer_trajectories": len(returns),
            "buffer_protected": len(self._held["protected"]),
            "buffer_steps": self._steps,
        }
        if returns:
            metrics["buffer_mean_return"] = float(np.mean(returns))
        if self._set_aside:
            metrics["buffer_set_aside"] = self._set_aside
        return metrics


def _oldest_first(folder: Path, ledger: Ledger) -> list[tuple[int, Path]]:
    """Each file with its serial number, or with -1 if this run did not write it. Those count as the oldest.

    The order comes from the names, since copying a run resets the files' times.
    """
    files = []
    for path in visible_files(folder) if folder.is_dir() else []:
        own = OWN_NAME.fullmatch(path.name) if path in ledger.paths else None
        amago = AMAGO_TIME.search(path.name)
        serial = int(own[1]) if own else -1
        written = float(amago[1]) if amago else 0.0
        files.append((serial, written, path))
    files.sort(key=lambda file: file[:2])  # ties keep the order of the names
    return [(serial, path) for serial, _, path in files]
