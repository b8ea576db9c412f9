"""Finds the differences between two arms that make comparing them unfair."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...data.markers import Marker
from ..config.markers import in_phase, marked
from ..runtime.privacy import shareable_folder
from ..storage.provenance import fixed_settings
from .run_groups import Arm, Result


def unfairness(one: Arm, other: Arm) -> Iterator[str]:
    """A sentence for each kind of condition in which the arms differ, seed for seed."""
    if one.runs.keys() != other.runs.keys():
        yield f"{one.name} has the seeds {list(one.runs)} and {other.name} {list(other.runs)}: only shared ones pair."
    differences: dict[str, dict[str, None]] = {}  # kind -> keys, in order and without repeats
    for seed in sorted(one.runs.keys() & other.runs.keys()):
        ours = conditions(one.runs[seed])
        theirs = conditions(other.runs[seed])
        for kind, values in ours.items():
            for key in values | theirs[kind]:
                if values.get(key) != theirs[kind].get(key):
                    differences.setdefault(kind, {})[key] = None
    # An arm without reference returns has no normalised score, so only two that have them can disagree.
    references = [arm.first.phase.get("reference_returns", {}) for arm in (one, other)]
    for task in references[0]:
        if references[0][task] != references[1].get(task, references[0][task]):
            differences.setdefault("reference returns", {})[task] = None
    for kind, keys in differences.items():
        yield f"{one.name} and {other.name} differ in {kind}: {', '.join(keys)}."


def edited_task(arms: Sequence[Arm]) -> Iterator[str]:
    """A sentence if the runs of one task, of one arm or of several, played more than one version of the user's code."""
    runs = [run for arm in arms for run in arm.runs.values() if run.record.get("task_code")]
    for task in dict.fromkeys(run.task for run in runs):
        versions: dict[str, list[str]] = {}
        for run in runs:
            for digest in run.record["task_code"] if run.task == task else ():
                versions.setdefault(digest, []).append(shareable_folder(run.path.name))
        if len(versions) > 1:
            groups = "; ".join(", ".join(names) for names in versions.values())
            yield f"The environment's code was edited. These runs played {len(versions)} versions of it: {groups}."


def conditions(run: Result) -> dict[str, dict[str, Any]]:
    """What the runs of a fair comparison have in common, by kind."""
    *earlier, last = run.record["phases"]
    all_settings = fixed_settings(run.record["settings"], run.markers)
    settings = in_phase(all_settings, last)

    lengths = [[name, *(run.setting(name, f"Experiment.{key}") for key in ("epochs", "env_steps"))] for name in earlier]
    earlier_settings = {key: value for key, value in all_settings.items() if key.partition("/")[0] in earlier}
    of_task_score = _starting_with(settings, *run.phase.get("selection", ()))
    # An optimiser's or an earlier phase's setting that a sweep varied is what the comparison is about.
    varied = {key: text for axis in run.varied or () for key, text in axis.items()}
    base = {"the --init weights": None if "Run.init" in varied else run.init, "earlier phases": lengths}
    optimiser = marked(settings, run.markers, Marker.OPTIMISER)
    return {
        "base checkpoint": base | {key: value for key, value in earlier_settings.items() if key not in varied},
        "optimiser": {key: value for key, value in optimiser.items() if key not in in_phase(varied, last)},
        "step count": _step_count(run, last),
        "scenarios": _scenario_settings(run, settings) | {"its files": run.record.get("task_files")},
        "selection rule": marked(settings, run.markers, Marker.SELECTION) | of_task_score,
    }


def _step_count(run: Result, phase: str) -> dict[str, int]:
    """What the phase was granted. Where scenarios are played to their ends, the steps taken depend on the policy."""
    settings = in_phase(run.record["settings"], phase)
    epochs = run.phase["epochs"]
    if scenarios := settings["Experiment.train_scenarios_per_epoch"]:
        if settings.get("Experiment.env_steps") is not None and not run.phase.get("stopped"):
            count = {"env_steps": settings["Experiment.env_steps"]}
        else:
            count = {"episodes": epochs * scenarios * settings["Experiment.group_size"]}
    else:
        per_rank = settings["Experiment.train_timesteps_per_epoch"] * settings["Experiment.parallel_actors"]
        count = {"env_steps": epochs * per_rank * run.record["ranks"]}
    return count if any(count.values()) else {"updates": run.phase["updates"]}


def _scenario_settings(run: Result, settings: dict[str, str]) -> dict[str, str]:
    """The settings of the evaluation and of the task, but for those that the task declares to be part of a method."""
    of_method = _starting_with(settings, *run.phase.get("method", ()))
    settings = {key: value for key, value in settings.items() if key not in of_method}
    return marked(settings, run.markers, Marker.EVALUATION) | _starting_with(settings, *_task_parts(settings))


def _task_parts(settings: dict[str, str]) -> list[str]:
    """The prefix 'Name.' of the task, and of every configurable that it refers to, directly or not."""
    parts = ["Experiment.task", "GymTask."]
    for part in parts:  # the list grows as it is walked
        values = _starting_with(settings, part).values()
        names = re.findall(r"[@:](?:\w+[./])*(\w+)", " ".join(values))
        parts += [f"{name}." for name in dict.fromkeys(names) if f"{name}." not in parts]
    return parts


def _starting_with(settings: dict[str, str], *prefixes: str) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key.startswith(prefixes)}
