"""Reads runs, and groups them into arms. An arm is one method: its runs differ only in their seeds."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...data import UserError
from ...data.markers import Marker
from .. import experiment, run_settings  # noqa: F401  (they register the configurables whose markers are read)
from ..config.markers import Markers, in_phase, marked
from ..runtime.files import to_json
from ..runtime.privacy import shareable, shareable_folder
from ..storage import upgrade
from ..storage.folder import RunFolder
from ..storage.provenance import fixed_settings, recorded_markers
from ..storage.study import StudyFolder, Varied
from . import naming


def names_task(setting: str) -> bool:
    """Whether this is one of the settings that say which task is played."""
    return setting.endswith((".env_id", "Experiment.task"))


@dataclass(frozen=True)
class Result:
    """A run's run.json, and the summaries of its phases that have ended."""

    path: Path
    record: dict[str, Any]
    phases: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Result":
        folder = RunFolder(path)
        return cls(folder.path.resolve(), folder.record(), folder.summary()["phases"])

    @property
    def phase(self) -> dict[str, Any]:
        """The summary of the last phase. It is empty until that has ended."""
        return self.phases.get(self.record["phases"][-1], {})

    @property
    def place(self) -> str:
        """Its folder, as a page for others may show it."""
        return shareable(str(self.path.parent / shareable_folder(self.path.name)))

    @property
    def seed(self) -> int:
        return self.record["seed"]

    @property
    def init(self) -> str | None:
        """The digest of the weights that it started from."""
        return self.record.get("init")

    @cached_property
    def markers(self) -> Markers:
        return recorded_markers(self.record)

    @cached_property
    def varied(self) -> Varied | None:
        """What its sweep varied. None if it is in no sweep."""
        return StudyFolder(self.path.parent).entries().get(self.path.name, {}).get("varied")

    @cached_property
    def identity(self) -> dict[str, str]:
        """The settings that the runs of one arm share, as text: those that are fixed, and the budget."""
        settings = {key: value for key, value in self.record["settings"].items() if key not in ("Run.seed", "Run.init")}
        budget = marked(settings, self.markers, Marker.BUDGET)
        return fixed_settings(settings, self.markers) | {key: to_json(budget[key], None).strip() for key in budget}

    @cached_property
    def method(self) -> str:
        """A key that is the same for the runs of one arm: their settings, budget and data, but not their seed."""
        data = sorted([*self.record["data"].values(), *self.record.get("episodes", ())])
        release = upgrade.earlier_release(self.record)
        return to_json([sorted(self.identity.items()), data, self.init is None, self.swept_apart, release])

    @property
    def swept_apart(self) -> list[tuple[str, str]]:
        """What its sweep varied beyond `identity`, such as a setting that may change on a resume."""
        return sorted(item for axis in self.varied or () for item in axis.items() if item[0] not in self.identity)

    @property
    def task_axis(self) -> dict[str, str]:
        """The --vary of its sweep that chose its task, with whatever was varied together with that."""
        return next((axis for axis in self.varied or () if any(map(names_task, axis))), {})

    @cached_property
    def task(self) -> str:
        """The name of its last phase's task. Where a sweep varied more with the task, such as the data, that too."""
        if len(axis := self.task_axis) > 1:
            names = [naming.environment_name(text) for key, text in axis.items() if names_task(key)]
            files = [Path(naming.plain(text)).name for key, text in axis.items() if key.endswith("OfflineDataset.path")]
            return ", ".join(names + files)
        phase = self.record["phases"][-1]
        task = naming.plain(self.setting(phase, "Experiment.task") or "GymTask")
        scope, _, kind = task.rpartition("/")
        return naming.environment_name(self.setting(scope or phase, f"{kind}.env_id") or task)

    def scores(self, key: str = "heldout") -> dict[str, float]:
        """The heldout metrics of its last phase, with those of its scenarios."""
        return self.phase.get("scenarios", {}) | self.phase[key]

    def setting(self, phase: str, name: str) -> Any:
        return in_phase(self.record["settings"], phase).get(name)

    def is_base_of(self, other: "Result") -> bool:
        """Whether the other run started from this one, going by its folder, or by its weights if it has moved.

        Weights that this run was given and selected unchanged do not count as its own.
        """
        folder = other.record["settings"].get("Run.init")
        same_weights = self.phase.get("weights") == other.init and other.init not in (None, self.init)
        return same_weights or bool(folder and Path(folder).resolve() == self.path)


@dataclass
class Arm:
    name: str
    runs: dict[int, Result]  # by seed
    base: bool = False  # the other runs started from it, so it does not compete with them
    # Where a method was run on several tasks, it has an arm for each. Otherwise these two are empty.
    task: str = ""
    method: str = ""

    @property
    def first(self) -> Result:
        return next(iter(self.runs.values()))


def arms_of(paths: Sequence[str | os.PathLike[str]], allow_repeats: bool = False) -> list[Arm]:
    """Two runs with the same settings and seed are refused. With `allow_repeats`, the second starts another arm.

    A sweep's folder stands for those of its runs that have started.
    """
    folders = [folder for path in paths for folder in _runs_in(path)]
    results = list({result.path: result for result in map(Result.read, folders)}.values())
    bases = {result.path for result in results if any(map(result.is_base_of, results))}
    arms = [
        Arm("", dict(sorted(runs.items())), all(run.path in bases for run in runs.values()))
        for runs in _group(results, allow_repeats)
    ]
    for arm, name in zip(arms, _names([arm.first for arm in arms]), strict=True):
        arm.name = name
    _find_methods([arm for arm in arms if not arm.base])
    return arms


def _runs_in(path: str | os.PathLike[str]) -> list[Path]:
    study = StudyFolder(path)
    if not study.index.exists():
        return [study.path]
    if started := [study.path / name for name in study.entries() if RunFolder(study.path / name).exists]:
        return started
    raise UserError(f"No run of the sweep {study.path} has started.")


def _group(results: Sequence[Result], allow_repeats: bool) -> list[dict[int, Result]]:
    # Each seed of an arm may have its own base. But where one seed has several, the bases are what is compared.
    runs_per_seed = Counter((result.method, result.seed) for result in results)
    split_by_base = {method for (method, _), count in runs_per_seed.items() if count > 1}

    groups: dict[tuple[str, str | None, int], dict[int, Result]] = {}
    for result in results:
        base = result.init if result.method in split_by_base else None
        for repeat in itertools.count():
            group = groups.setdefault((result.method, base, repeat), {})
            if result.seed not in group:
                group[result.seed] = result
                break
            if not allow_repeats:
                raise UserError(
                    f"{group[result.seed].path} and {result.path} have the same settings and seed. "
                    "Name only one of them."
                )
    return list(groups.values())


def _names(runs: Sequence[Result]) -> list[str]:
    """A name for each run's arm: what its sweep varied, or its folder. Namesakes are told apart by what differs."""
    names = []
    automatic = []
    for run in runs:
        name, is_default = naming.folder_name(run.path, run.seed)
        if run.varied is not None:
            name = naming.label({key: text for axis in run.varied for key, text in axis.items()})
        names.append(name or run.path.parent.name)
        automatic.append(is_default and run.varied is None)

    needs_folder = len(set(names)) > 1 or not all(automatic)
    result = list(names)
    for name in dict.fromkeys(names):
        places = [place for place, each in enumerate(names) if each == name]
        for place, settings in zip(places, naming.differing(_described([runs[i] for i in places])), strict=True):
            if settings:
                result[place] = f"{name}, {naming.label(settings)}" if needs_folder else naming.label(settings)
    return naming.numbered(shareable(result))


def _described(runs: Sequence[Result]) -> list[dict[str, str]]:
    """Each run's settings, with the names of its data and its first weights if the runs differ in their content."""
    described = [dict(run.identity) for run in runs]
    other_data = len({tuple(sorted(run.record["data"].values())) for run in runs}) > 1
    other_weights = len({run.init for run in runs}) > 1
    for run, settings in zip(runs, described, strict=True):
        settings["release"] = upgrade.earlier_release(run.record) or "current"
        if other_data:
            settings["data"] = "+".join(Path(path).name for path in run.record["data"]) or "None"
        if other_weights:
            settings["init"] = shareable_folder(Path(run.record["settings"].get("Run.init") or "None").name)
    return described


def _find_methods(arms: Sequence[Arm]) -> None:
    """Fills in each arm's task and method, if some arms differ only in their task and its data."""
    settings_by_task: dict[str, set[str]] = {}
    for arm in arms:
        settings_by_task.setdefault(arm.first.task, set()).update(arm.first.identity)
    if len(settings_by_task) < 2:
        return
    # A setting that exists on only some tasks belongs to their environments.
    everywhere = set.intersection(*settings_by_task.values())
    methods: dict[str, list[Arm]] = {}
    for arm in arms:
        methods.setdefault(_key_across_tasks(arm.first, everywhere), []).append(arm)

    groups = list(methods.values())
    ambiguous = any(len({arm.first.task for arm in group}) < len(group) for group in groups)
    if ambiguous or len(groups) == len(arms):
        return
    names = [_method_name(group) for group in groups]
    for group, name in zip(groups, naming.numbered(shareable(names)), strict=True):
        for arm in group:
            arm.task = arm.first.task
            arm.method = name


def _key_across_tasks(run: Result, everywhere: set[str]) -> str:
    if run.task_axis:
        return to_json([str(run.path.parent), sorted(_varied_within_task(run).items())])
    of_task = {key for key in run.identity if names_task(key) or key.endswith("Experiment.reference_returns")}
    settings = sorted((key, run.identity[key]) for key in (run.identity.keys() & everywhere) - of_task)
    return to_json([settings, bool(run.record["data"]), run.init is None, run.swept_apart])


def _varied_within_task(run: Result) -> dict[str, str]:
    return {key: text for axis in run.varied or () if axis != run.task_axis for key, text in axis.items()}


def _method_name(arms: Sequence[Arm]) -> str:
    run = arms[0].first
    if run.varied is not None:
        return naming.label(_varied_within_task(run)) or run.path.parent.name
    shared = naming.common_part([arm.name for arm in arms], [arm.first.task for arm in arms])
    return shared or naming.folder_name(run.path, run.seed)[0]
