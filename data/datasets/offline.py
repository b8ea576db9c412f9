"""A fixed dataset that is read from files."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gin
import numpy as np
from gymnasium.spaces import Box

from ..dataset import Storage
from ..errors import UserError
from ..markers import DataPath, MemorySetting, Resumable
from ..masks import ILLEGAL
from ..pokemon.observation import vocabulary_size
from ..pokemon.replays import ReplayFilter, ReplayReading, reward_in_force
from ..ranges import NonNegative, Positive, PositiveInt
from ..readers.episode_stats import EpisodeStats
from ..readers.infer_spaces import SpaceInference, are_whole
from ..readers.minari_environment import RecordedEnvironment, recorded_environments
from ..readers.observation_keys import ObservationKeys
from ..readers.quirks import Quirk, Quirks
from ..readers.reading import Reading
from ..readers.record import Record
from ..readers.sources import fingerprint, read
from ..spaces import Spaces
from ..storage.disk_overflow import MemoryBudget
from ..storage.resume_cache import ResumeCache
from ..storage.store import TrajectoryStore
from ..trajectory import Trajectory
from .fixed import FixedDataset
from .task_labels import tasks_in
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
    columns            role -> the name, or list of names, that the files have for it. None: they have none.
    subset             the name of a mask in robomimic's files, such as 'train'
    task               in a run with several tasks, the one that all paths belong to, or a list with one for each path
    action_kind        what the actions are, where neither an environment nor the files say. None: their dtype decides.
    quirks             answers to what ginrl asks about doubtful files. Each refusal gives its own.
    """

    def __init__(
        self,
        path: DataPath[str | list[str] | None] = None,
        action_range: tuple[Bound, Bound] | None = None,
        clip_actions: bool = False,
        max_episode_steps: PositiveInt | None = None,
        memory_cap_gb: MemorySetting[Resumable[NonNegative]] = 8.0,
        max_expanded_gb: Resumable[Positive] = 4.0,
        transforms: Sequence[Transform] = (),
        columns: dict[str, str | list[str] | None] | None = None,
        subset: str | None = None,
        task: str | list[str | None] | None = None,
        action_kind: Literal["discrete", "continuous"] | None = None,
        quirks: dict[Quirk, bool] | None = None,
    ) -> None:
        self.path = path
        self.paths = [os.fspath(p) for p in ([path] if isinstance(path, str | os.PathLike) else path or [])]
        self.action_range = action_range
        self.clip_actions = clip_actions
        self.max_episode_steps = max_episode_steps
        self.memory_cap_gb = memory_cap_gb
        self.max_expanded_gb = max_expanded_gb
        self.replay_filter = ReplayFilter()
        self._window_transforms = transforms
        self.columns = columns or {}
        self.subset = subset
        self.quirks = Quirks(quirks or {})
        self.action_kind: Literal["discrete", "continuous"] | None = action_kind
        self.tasks = task if isinstance(task, list) else [task] * len(self.paths)
        if len(self.tasks) != len(self.paths):
            raise UserError(f"OfflineDataset.task is {task}. Give one name, or one for each of the paths {self.paths}.")
        self.keys = ObservationKeys()

        self.unused_columns: Collection[str] = ()  # in the last reading
        self.notes: dict[str, str] = {}  # on how the last reading understood the files
        self.set_aside: list[Path] = []  # damaged files that the last reading skipped
        self._reported: set[str] = set()  # warnings that have been logged
        self._storage: Storage | None = None  # None while the data is only inspected or converted
        self._inspected: Literal["info", "convert"] | None = None  # the command that reads it, if not a run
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
            quirks=self.quirks,
            learns=self._inspected != "info",
        )
        self.set_aside = reading.set_aside
        self.unused_columns, self.notes = reading.unused, reading.notes
        for path, task in zip(self.paths, self.tasks, strict=True):
            own_tasks: set[str] = set()
            for record in self._records_in(path, task, reading):
                own_tasks |= {record.trajectory.task} if record.trajectory.task else set()
                if task and len(own_tasks) > 1:
                    raise UserError(
                        f"{path} is given as data of the task '{task}', but its episodes name the tasks "
                        f"{sorted(own_tasks)}. Give the path without a task."
                    )
                record.trajectory.task = task or record.trajectory.task
                yield record
        self._files = reading.files

    def _records_in(self, path: str, task: str | None, reading: Reading) -> Iterator[Record]:
        any_usable = False
        low, high = np.inf, -np.inf  # of the actions whose units nothing states
        limits = self._storage.time_limits if self._storage else {}
        reading.replays.left_out = 0
        for record in read(path, reading, limits.get(task, limits.get(None)), has_task=bool(limits)):
            if self._storage:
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
            actions = record.trajectory.actions
            any_usable |= len(actions) > 0
            if (
                len(actions)
                and actions.dtype.kind == "f"
                and not (record.spaces or record.encoded or record.action_range)
            ):
                low, high = min(low, actions.min()), max(high, actions.max())
            if record.steps:
                yield record
        if not any_usable:
            reading.replays.refuse_if_filtered(path)
            raise UserError(
                f"{path} holds no usable episode. Point OfflineDataset.path (--data) at recorded data. A run's folder "
                "is read only if it is named itself."
            )
        box = self._storage.spaces.action_space if self._storage and self._storage.make_env else None
        fills_unit_box = 0.95 < -low < 1.001 and 0.95 < high < 1.001
        if fills_unit_box and isinstance(box, Box) and max(-box.low.min(), box.high.max()) > 1.1:
            self.quirks.suspect(
                "scaled_actions",
                f"{path}: the actions fill exactly [-1, 1], but the action space is {box}. Replay buffers often keep "
                "actions scaled. If these are, bind OfflineDataset.action_range = (-1, 1).",
            )

    def _infer(self) -> SpaceInference:
        found = super()._infer()
        spaces = found.spaces()
        if self.action_kind or spaces is None:
            return found
        if (stray := found.stray_action) and spaces.actions.sizes and ILLEGAL not in spaces.leaves:
            self.quirks.suspect(
                "stray_actions",
                f"{self}: an action is {stray}, which would make {spaces.actions.width:,} choices, few of them "
                "taken. Repair it, give --env, or for amounts bind OfflineDataset.action_kind = 'continuous'.",
            )
        if found.may_be_choices and not self._inspected:
            self.quirks.suspect(
                "whole_floats",
                f"{self}: the actions are floats, so they would count as continuous, but all are whole numbers. If "
                "they are choices, bind OfflineDataset.action_kind = 'discrete', or give --env.",
            )
        return found

    def open(self, storage: Storage, state: dict[str, Any] | None = None) -> None:
        if storage.make_env and not storage.one_env and type(self).records is OfflineDataset.records:
            self._check_environments(storage)
        super().open(storage, state)
        named = sorted(filter(None, tasks_in(self._blocks())))
        if len(named) > 1 and storage.make_env and not storage.tasks:
            finding = f"{self} holds episodes of the tasks {named}, but the run has one task."
            self.quirks.suspect("several_tasks", f"{finding} Give an --env for each, or only that task's data.")

    def _check_environments(self, storage: Storage) -> None:
        """Refuses the environment that Minari's metadata names, if it is made with other arguments."""
        assert storage.make_env
        for path, task in zip(self.paths, self.tasks, strict=True):
            for named in recorded_environments(path) if task in storage.tasks or not storage.tasks else ():
                with closing(storage.make_env(task if storage.tasks else None)) as env:
                    if stated := named.differences(env):
                        finding = f"{path}: the environment differs from the data's, which has {stated!a}."
                        self.quirks.suspect("other_environment", f"{finding} {named.advice}\nOr is that on purpose?")

    def _cast_actions(self, record: Record) -> None:
        """Gives the actions the dtype from which `action_kind` is inferred."""
        t = record.trajectory
        if self.action_kind == "continuous" and t.actions.dtype.kind in "biu":
            t.actions = t.actions.astype(np.float32)
        elif self.action_kind == "discrete" and t.actions.dtype.kind == "f":
            if not are_whole(t.actions):
                raise UserError(f"OfflineDataset.action_kind is 'discrete', but {record.where} has fractional actions.")
            t.actions = t.actions.astype(np.int64)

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
        settings = [self.action_range, self.clip_actions, self.max_episode_steps, self.replay_filter, self.quirks]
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
        limits = list(self._storage.time_limits.values()) if self._storage else []
        return ResumeCache(folder, json.dumps([self._settings, limits, [digests[path] for path in self.paths]]))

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
        self._storage = storage
        key = (type(self), self._settings, json.dumps([self.paths, storage.spaces.to_json()]), str(storage.time_limits))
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
