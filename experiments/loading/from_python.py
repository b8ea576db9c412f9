"""Turns what a Python program gives `train` into what the command takes: gin text, names and files."""

import io
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import gin
import gymnasium as gym
import numpy as np

from ...data import FixedDataset, Trajectory, UserError
from ...data.markers import DataPath
from ...data.storage.writer import save_record, sync
from ..config import gin_state
from ..config.parameters import as_reference
from ..config.values import from_json, leaves, map_leaves, to_gin, writable
from ..runtime.files import writing
from ..storage import digests
from ..storage.folder import FROM_PYTHON, RunFolder


def gin_lines(bindings: str | Sequence[str] | Mapping[str, Any]) -> list[str]:
    """In a dict, a configurable or a text like '@Name()' is a reference. Any other text is a string."""
    if not isinstance(bindings, Mapping):
        return [bindings] if isinstance(bindings, str) else list(bindings)
    lines = []
    for key, given in bindings.items():
        value = from_json(map_leaves(given, _plain))
        if odd := [leaf for leaf in leaves(value) if not writable(leaf)]:
            raise UserError(
                f"{key} cannot be {odd[0]!r}, which a run could not record. Give numbers, strings, lists and dicts, "
                "or a class or function that is marked @gin.configurable."
            )
        lines.append(f"{key} = {to_gin(value)}")
    return lines


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.tolist()
    return os.fspath(leaf) if isinstance(leaf, os.PathLike) else as_reference(leaf)


@dataclass(frozen=True)
class Kept:
    """Something from the program's memory that becomes a file or a folder in the run, and the `path` of `owner`."""

    owner: str  # a gin name
    name: str  # ends in a digest of the content, so that other content starts another run
    content: "bytes | _Episodes"
    bindings: Sequence[str] = ()

    @property
    def path(self) -> str:
        return f"{FROM_PYTHON}/{self.name}"


_unwritten: dict[str, bytes] = {}  # by file name


@contextmanager
def in_memory(kept: Iterable[Kept]) -> Iterator[None]:
    """Lets `stored_environment` do without its file, which is written only once the run's folder is locked."""
    _unwritten.update({each.name: each.content for each in kept if isinstance(each.content, bytes)})
    try:
        yield
    finally:
        _unwritten.clear()


@contextmanager
def keeping(kept: Iterable[Kept], run: RunFolder) -> Iterator[None]:
    """Writes what the run does not hold yet. If the run is refused inside this context, that is taken out again."""
    new = [each for each in kept if not (run.path / each.path).exists()]
    try:
        for each in new:
            _write(each.content, run.path / each.path)
        yield
    finally:
        recorded = run.record().get("from_python", {}).values() if new and run.exists else ()
        for each in new:
            if each.path not in recorded:
                _remove(run.path / each.path)


def _write(content: "bytes | _Episodes", path: Path) -> None:
    draft = path.with_name(".draft")
    with writing(path):
        path.parent.mkdir(exist_ok=True)
        _remove(draft)
        draft.write_bytes(content) if isinstance(content, bytes) else content.write(draft)
        for written in (*draft.glob("*"), draft):
            sync(written)
        draft.rename(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


class _Episodes(FixedDataset):
    def __init__(self, episodes: Sequence[Trajectory]) -> None:
        self.episodes = episodes

    def trajectories(self) -> Iterable[Trajectory]:
        return self.episodes

    def write(self, folder: Path) -> None:
        if (spaces := self.spaces()) is None:
            raise UserError("`data` holds no episode with a step.")
        for number, record in enumerate(each for each in self.records() if len(each.trajectory)):
            save_record(folder / f"episode-{number:08d}.npz", record, spaces)

    def __str__(self) -> str:
        return "`data`"


def data_argument(data: Any) -> tuple[list[Any], list[Kept]]:
    """What stands for `--data`, or else the episodes to keep."""
    if data is None:
        return [], []
    is_single = isinstance(data, str | os.PathLike | Mapping) or not isinstance(data, Iterable)
    given: list[Any] = [data] if is_single else list(data)  # pyright: ignore[reportArgumentType]
    if given and all(isinstance(each, str | os.PathLike) for each in given):
        return given, []
    if not given or not all(isinstance(each, Trajectory) for each in given):
        raise UserError(
            f"`data` must be a path, a list of paths or a list of Trajectory, but it holds "
            f"{', '.join(sorted({type(each).__name__ for each in given})) or 'nothing'}. Make each episode with "
            "ginrl.data.Trajectory.from_arrays(observations, actions, rewards, terminated)."
        )
    digest = digests.Contents(given).digest[:16]
    return [], [Kept("OfflineDataset", f"episodes-{digest}", _Episodes(given))]


def env_argument(env: Any) -> tuple[list[str], list[Kept]]:
    """What stands for `--env`, or else the environment to keep."""
    given = [] if env is None else list(env) if isinstance(env, list | tuple) else [env]
    names = [name for each in given if (name := each if isinstance(each, str) else _file_and_name(each))]
    if len(names) == len(given):
        return names, []
    if len(given) > 1:
        raise UserError("Each of several environments must be a name, or a class or function from a file of your own.")
    [make] = given
    if isinstance(make, gym.Env | gym.vector.VectorEnv) or not callable(make):
        raise UserError(
            f"A run makes many environments, so `env` must be a name, a class or a function, and not the "
            f"{type(make).__name__} itself. Give the class, or `lambda: gym.make(...)`."
        )
    contents = digests.Contents(make)
    for entry in gin_state.configurables():
        if entry.wrapper in contents.unimportable.values():
            raise UserError(
                f"No other process can bind {entry.name}, since no file defines it. Remove its @gin.configurable, and "
                f"give its arguments as in env=functools.partial({entry.name}, size=3)."
            )
    try:
        _Pickler(pickled := io.BytesIO()).dump(make)
    except (pickle.PicklingError, TypeError) as error:
        raise UserError(f"`env` cannot be sent to a worker: {error}. Create that inside the environment.") from error
    imports = [f"import {module}" for module in sorted(contents.modules - {digests.MAIN}) if digests.is_users(module)]
    bindings = [*imports, "Experiment.task = @GymTask()", "GymTask.env_id = @stored_environment()"]
    name = f"environment-{contents.digest[:16]}.pickle"
    return [], [Kept("stored_environment", name, pickled.getvalue(), bindings)]


def _file_and_name(make: Any) -> str | None:
    """'file.py:Factory', for a class or function at the top of one of the user's files."""
    if not digests.is_importable(make) or not digests.is_users(make.__module__):
        return None
    file = Path(sys.modules[make.__module__].__file__ or "")
    return f"{file}:{make.__qualname__}" if file.stem == make.__module__ else None


class _Pickler(cloudpickle.Pickler):
    """Leaves out the id by which cloudpickle, on loading, would find the program's own class and overwrite it."""

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            make, (*description, _, extra), *rest = reduced
            return make, (*description, None, extra), *rest
        return reduced


@gin.configurable
def stored_environment(path: DataPath[str | None] = None) -> Callable[..., gym.Env]:
    """The class or function that `train(env=...)` kept in a run. Like the run's config, that file is code."""
    file = Path(path or "")
    try:
        return pickle.loads(_unwritten.get(file.name) or file.read_bytes())
    except Exception as error:
        raise UserError(
            f"The run's environment, {path}, cannot be loaded: {error!r}. It needs the version of Python and the "
            "modules that it was made with. Or name it again, with --env."
        ) from error
