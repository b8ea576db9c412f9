"""A fixed dataset that is read from files."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gin
import numpy as np

from ..dataset import Storage
from ..errors import UserError
from ..markers import DataPath, MemorySetting, Resumable
from ..pokemon.observation import vocabulary_size
from ..pokemon.replays import ReplayFilter, ReplayReading, reward_in_force
from ..ranges import Count, NonNegative, Positive, PositiveInt
from ..readers.episode_stats import EpisodeStats
from ..readers.infer_spaces import are_whole
from ..readers.minari_environment import RecordedEnvironment, recorded_environments
from ..readers.observation_keys import ObservationKeys
from ..readers.reading import Reading
from ..readers.record import Record
from ..readers.sources import fingerprint, read
from ..spaces import Spaces
from ..storage.disk_overflow import MemoryBudget
from ..storage.resume_cache import ResumeCache
from ..storage.store import TrajectoryStore
from ..trajectory import Trajectory
from .fixed import FixedDataset
from .transforms import Transform

Bound = float | list[float]


class _Loaded(NamedTuple):
    """What one phase leaves in `Storage.cache`, so that the next need not read the files again."""

    store: TrajectoryStore
    stats: EpisodeStats
    set_aside: list[Path]
    files: int  # in the folders that were read; 0 if the data came from a ResumeCache
    reward: object  # the function that computed the rewards, if the files hold none; a phase may have its own


@gin.configurable
class OfflineDataset(FixedDataset):
    """Episodes in any format that ginrl reads. With no path it is empty.

    path               files, folders or local Minari ids
    action_range       (low, high) of the stored continuous actions, which are then rescaled to the task's Box
    clip_actions       clip continuous actions that lie outside their bounds, instead of refusing them
    max_episode_steps  the time limit, for files that do not mark it
    memory_cap_gb      past this, observations are kept in scratch files
    max_expanded_gb    how much larger than on disk a file's contents may be
    transforms         functions that each drawn window passes through
    battle_format, min_rating, max_rating, battle_result   passed on to the ReplayFilter of Pokémon replays
    columns            role -> the name, or list of names, that the files have for it. None: they have none.
    subset             the name of a mask in robomimic's files, such as 'train'
    task               in a run with several tasks, the one that all paths belong to, or a list with one for each path
    action_kind        what the actions are, where neither an environment nor the files say. None: their dtype decides.
    """

    def __init__(
        self,
        path: DataPath[str | list[str] | None] = None,
        action_range: tuple[Bound, Bound] | None = None,
        clip_actions: bool = False,
        max_episode_steps: PositiveInt | None = None,
        memory_cap_gb: MemorySetting[Resumable[NonNegative]] = 8.0,
        max_expanded_gb: Resumable[Positive] = 4.0,
        battle_format: str | list[str] | None = None,
        min_rating: Count | None = None,
        max_rating: Count | None = None,
        battle_result: Literal["win", "loss"] | None = None,
        transforms: Sequence[Transform] = (),
        columns: dict[str, str | list[str] | None] | None = None,
        subset: str | None = None,
        task: str | list[str | None] | None = None,
        action_kind: Literal["discrete", "continuous"] | None = None,
    ) -> None:
        self.path = path
        self.paths = [os.fspath(p) for p in ([path] if isinstance(path, str | os.PathLike) else path or [])]
        self.action_range = action_range
        self.clip_actions = clip_actions
        self.max_episode_steps = max_episode_steps
        self.memory_cap_gb = memory_cap_gb
        self.max_expanded_gb = max_expanded_gb
        self.replay_filter = ReplayFilter(battle_format, min_rating, max_rating, battle_result)
        self._window_transforms = transforms
        self.columns = columns or {}
        self.subset = subset
        self.action_kind: Literal["discrete", "continuous"] | None = action_kind
        self.tasks = task if isinstance(task, list) else [task] * len(self.paths)
        if len(self.tasks) != len(self.paths):
            raise UserError(f"OfflineDataset.task is {task}. Give one name, or one for each of the paths {self.paths}.")
        self.keys = ObservationKeys()

        self.unused_columns: Collection[str] = ()  # of the tables in the last reading
        self.set_aside: list[Path] = []  # damaged files that the last reading skipped
        self._reported: set[str] = set()  # warnings that have been logged
        self._training = False  # False while the data is only inspected or converted
        self._files = 0  # in the folders of the last complete reading
        self._cache: dict[Any, Any] = {}
        self._resume_folder: Path | None = None

    def records(self) -> Iterator[Record]:
        replays = ReplayReading(self.replay_filter)
        reading = Reading(
            self.max_episode_steps,
            self.max_expanded_gb,
            replays=replays,
            reported=self._reported,
            columns=self.columns,
            keys=self.keys,
            subset=self.subset,
        )
        self.set_aside = reading.set_aside
        self.unused_columns = reading.unused
        for path, task in zip(self.paths, self.tasks, strict=True):
            own_tasks: set[str] = set()
            for record in self._records_in(path, reading):
                own_tasks |= {record.trajectory.task} if record.trajectory.task else set()
                if task and len(own_tasks) > 1:
                    raise UserError(
                        f"{path} is given as data of the task '{task}', but its episodes name the tasks "
                        f"{sorted(own_tasks)}. Give the path without a task."
                    )
                record.trajectory.task = task or record.trajectory.task
                yield record
        self._files = reading.files

    def _records_in(self, path: str, reading: Reading) -> Iterator[Record]:
        any_usable = False
        reading.replays.left_out = 0
        for record in read(path, reading):
            if self._training:
                reading.replays.check_vocabulary(record)
            if self.subset is not None and record.format != "robomimic":
                raise UserError(f"OfflineDataset.subset names one of robomimic's masks, but {record.where} has none.")
            if not self.keys.keeps_all:
                self._choose_keys(record)
            if self.action_range is not None:
                record.action_range = self.action_range
            if self.action_kind and not (record.spaces or record.encoded):
                self._cast_actions(record)
            record.clip_actions |= self.clip_actions
            any_usable |= len(record.trajectory) > 0
            if record.steps:
                yield record
        if not any_usable:
            reading.replays.refuse_if_filtered(path)
            raise UserError(f"{path} holds no usable episode. Point OfflineDataset.path (--data) at recorded data.")

    def _cast_actions(self, record: Record) -> None:
        """Gives the actions the dtype from which `action_kind` is inferred."""
        t = record.trajectory
        if self.action_kind == "continuous" and t.actions.dtype.kind in "biu":
            t.actions = t.actions.astype(np.float32)
        elif self.action_kind == "discrete" and t.actions.dtype.kind == "f":
            if not are_whole(t.actions):
                raise UserError(f"OfflineDataset.action_kind is 'discrete', but {record.where} has fractional actions.")
            t.actions = t.actions.astype(np.int64)

    def _warn_of_whole_floats(self, fix: str) -> None:
        if self.action_kind is None:
            fix = "Bind OfflineDataset.action_kind = 'discrete' or 'continuous' to say which is meant, or give --env."
            super()._warn_of_whole_floats(fix)

    def _recorded_in(self) -> list[RecordedEnvironment]:
        """The environments that the files name."""
        return [environment for path in self.paths for environment in recorded_environments(path)]

    def _choose_keys(self, record: Record) -> None:
        """Some readers have done this already, so as not to read what is left out."""
        t = record.trajectory
        keys = self.keys.choose(record.where, t.observations)
        if len(keys) < len(t.observations):
            t.observations = {key: t.observations[key] for key in keys}
            if stated := record.spaces:
                record.spaces = self.keys.spaces(record.where, stated.observation_space, stated.action_space)

    def trajectories(self) -> Iterator[Trajectory]:
        """The usable episodes, in the files' own dtypes and units."""
        return (record.trajectory for record in self.records() if len(record.trajectory))

    def _join_run(self, cache: dict[Any, Any], folder: Path) -> None:
        # A subclass that reads in its own way may have settings that nothing here knows of.
        if type(self).records is OfflineDataset.records and self.paths:
            self._cache = cache
            self._resume_folder = folder

    @property
    def _settings(self) -> str:
        """All that decides what is made of the files' bytes."""
        settings = [self.action_range, self.clip_actions, self.max_episode_steps, self.replay_filter]
        return json.dumps([*settings, self.columns, self.subset, self.action_kind, self.keys, self.tasks], default=str)

    @property
    def _spaces_key(self) -> tuple[str, ...]:
        return ("spaces", self._settings, *self.paths)

    def _resume_cache(self, to_write: bool = False) -> ResumeCache | None:
        """The copy that belongs to the files as they are now. Finding it hashes every byte of them."""
        folder = self._resume_folder
        if folder is None or not (to_write or folder.is_dir()):
            return None
        digests = self.fingerprints()
        return ResumeCache(folder, json.dumps([self._settings, [digests[path] for path in self.paths]]))

    def spaces(self) -> Spaces | None:
        """In a run they are worked out once, since that may take a pass over all the files."""
        if self._resume_folder is None:
            return super().spaces()
        if self._spaces_key in self._cache:
            return self._cache[self._spaces_key]
        copy = self._resume_cache()
        spaces = (copy and copy.own_spaces()) or super().spaces()
        if spaces and not vocabulary_size(spaces):  # a replay's spaces depend on the vocabulary in force
            self._cache[self._spaces_key] = spaces
        return spaces

    def _load(self, storage: Storage) -> tuple[TrajectoryStore, EpisodeStats]:
        """Reads the files, unless an earlier phase or an earlier start of the run has read them with these settings."""
        self._cache = storage.cache
        self._training = True
        key = (type(self), self._settings, json.dumps([self.paths, storage.spaces.to_json()]))
        loaded: _Loaded | None = self._cache.get(key)
        if loaded is None or loaded.reward != reward_in_force(loaded.stats.formats):
            copy = self._resume_cache()
            copied = copy and copy.read(storage.spaces, MemoryBudget(storage.scratch, self.memory_cap_gb))
            store, stats = copied or super()._load(storage)
            files = 0 if copied else self._files
            loaded = self._cache[key] = _Loaded(store, stats, self.set_aside, files, reward_in_force(stats.formats))
        self.set_aside = loaded.set_aside
        if storage.writes:
            self._keep_for_resume(loaded, storage.spaces)
        return loaded.store, loaded.stats

    def _keep_for_resume(self, loaded: _Loaded, spaces: Spaces) -> None:
        # Damaged files should be reported at every start. Pokémon data depends on a vocabulary and a reward too.
        if (
            loaded.set_aside
            or spaces.text
            or vocabulary_size(spaces)
            or not ResumeCache.pays(loaded.store, loaded.files)
        ):
            return
        copy = self._resume_cache(to_write=True)
        if copy and not copy.path.exists():
            copy.write(loaded.store, loaded.stats, spaces, own_spaces=self._cache.get(self._spaces_key) is spaces)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | ({"offline_set_aside": len(self.set_aside)} if self.set_aside else {})

    def fingerprints(self) -> dict[str, str]:
        for path in self.paths:
            if ("fingerprint", path) not in self._cache:
                self._cache["fingerprint", path] = fingerprint(path)
        return {path: self._cache["fingerprint", path] for path in self.paths}

    def __str__(self) -> str:
        return ", ".join(self.paths) or "OfflineDataset (no path is set)"
