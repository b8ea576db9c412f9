"""A robot's experience, on the disk as soon as it has happened, whatever becomes of the learner."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ...data import Spaces, UserError, save_trajectory
from ...data.readers.fit_to_spaces import fit_to_spaces
from ...data.readers.reading import Reading
from ...data.readers.sources import read_trajectory_file
from ...data.storage.writer import sync
from ...envs.scenarios import Episode, Scenario
from ..runtime.files import read_json, write_atomically, writing
from .recording import Rollout

FORMAT = 1  # of the hidden file beside an episode's last piece, which holds its result


class Journal:
    """One file for each piece of an episode, named after the run's count of steps at its end.

    The episodes that were played to score a policy lie in `scored/`, and are not learnt from.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reserve = folder / ".reserve"

    def steps(self) -> int:
        """How many steps the run has taken."""
        return max(map(_end_of, self._folder.rglob("step-*.npz")), default=0)

    def reserve(self, size: int) -> None:
        """Sets that many bytes aside, for the last piece before the disk is full."""
        if not self._reserve.exists():
            with writing(self._reserve):
                self._folder.mkdir(exist_ok=True)
                self._reserve.write_bytes(bytes(size))

    def release(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()

    def write(self, end: int, part: Rollout, spaces: Spaces, scored: bool) -> None:
        """`part` holds one piece, and its episode's result if that has ended."""
        path = self._folder / ("scored" if scored else "") / f"step-{end:09d}.npz"
        for episode in () if scored else part.episodes:
            write_atomically(_result_of(path), json.dumps({"format": FORMAT, "episode": asdict(episode)}, default=str))
        save_trajectory(path, part.trajectories[0], spaces)
        try:
            for each in (path, path.parent, self._folder.parent):
                sync(each)
        except OSError as error:
            raise UserError(f"{path} cannot be written ({error}). Check the free disk space.") from error

    def read(self, start: int, stop: int, spaces: Spaces) -> Rollout:
        """The training pieces that ended after step `start`, up to step `stop`."""
        rollout = Rollout(steps=stop - start)
        for path in sorted(path for path in self._folder.glob("step-*.npz") if start < _end_of(path) <= stop):
            rollout.trajectories += [fit_to_spaces(record, spaces) for record in read_trajectory_file(path, Reading())]
            if _result_of(path).exists():
                fields = read_json(_result_of(path), FORMAT)["episode"]
                rollout.episodes.append(Episode(**fields | {"scenario": Scenario(**fields["scenario"])}))
        return rollout


def _end_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def _result_of(path: Path) -> Path:
    return path.with_name(f".{path.stem}.json")
