"""`ginrl compare`: each arm's heldout means over seeds, and the paired differences between arms."""

import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from ...data import UserError
from ..metrics.normalized import NORMALIZED
from ..runtime.privacy import without_home
from ..storage.checkpoints import epoch_of
from .across_tasks import across_tasks, task_names
from .fairness import edited_task, unfairness
from .intervals import interval
from .run_groups import Arm, Result, arms_of

LEAST_SEEDS = 3  # to name a winner; two say too little about the spread
CHECKPOINTS = {"selected": "heldout", "last": "heldout_last"}  # a checkpoint, and its key in a summary


def _metrics(runs: Sequence[Result], wanted: Sequence[str]) -> list[str]:
    """The table's columns: those that are wanted, or else the task's headline metrics."""
    first = runs[0].phase
    by_task = tuple(f"{task}/" for task in task_names(runs[0]))  # these have a table of their own
    headline = [name for name in first.get("headline", ["mean_return"]) if not name.startswith(by_task)]
    usual = [name for name in headline if name in first["heldout"]] or first["heldout"]
    extras = [name for name in (NORMALIZED, "replay_fraction") if any(name in run.scores() for run in runs)]
    names = list(dict.fromkeys(wanted or [*usual, *extras]))
    for name in names:
        lacking = [run for run in runs if run.scores().get(name) is None]
        if len(lacking) == len(runs) or (lacking and name == names[0]):
            has = ", ".join(key for key, value in lacking[0].scores().items() if value is not None)
            raise UserError(f"The run {lacking[0].path} has no heldout metric '{name}'. Give --metric one of: {has}.")
    return names


def _summary(arm: Arm, metrics: Sequence[str]) -> dict[str, Any]:
    """One arm's entry in the result."""
    runs = list(arm.runs.values())
    result = {"base": arm.base, "seeds": list(arm.runs), "runs": [without_home(str(run.path)) for run in runs]}
    result |= {"task": arm.task, "method": arm.method} if arm.task else {}
    result["selected_epochs"] = [epoch_of(Path(run.phase["checkpoint"]).name) for run in runs]
    for checkpoint, key in CHECKPOINTS.items():
        if all(key in run.phase for run in runs):
            columns = {name: [run.scores(key).get(name) for run in runs] for name in metrics}
            result[checkpoint] = {name: interval(values) for name, values in columns.items() if None not in values}  # pyright: ignore
    return result


def _paired(one: Arm, other: Arm, metric: str) -> list[float]:
    """The first arm's value less the other's, for each seed that both have."""
    pairs = [(run.scores(), other.runs[seed].scores()) for seed, run in one.runs.items() if seed in other.runs]
    return [a[metric] - b[metric] for a, b in pairs if a.get(metric) is not None and b.get(metric) is not None]


def _verdict(rivals: Sequence[Arm], metric: str, lower: bool, fair: bool) -> tuple[str | None, str]:
    """The winner, if there is one, and a sentence that says so.

    A winner leads every other arm significantly, with the 5% shared among all pairs (Bonferroni).
    """
    if len(rivals) < 2:
        return None, "No winner: there is only one arm."
    if not fair:
        return None, "No winner: the arms were not run alike."
    if (seeds := len(rivals[0].runs)) < LEAST_SEEDS:
        return None, f"No winner: that takes {LEAST_SEEDS} paired seeds, and there are {seeds}."
    confidence = 1 - 0.05 / len(list(combinations(rivals, 2)))
    for arm in rivals:
        leads = [
            _paired(other, arm, metric) if lower else _paired(arm, other, metric)
            for other in rivals
            if other is not arm
        ]
        if all(interval(lead, confidence)["low"] > 0 for lead in leads):
            name = arm.method or arm.name
            return name, f"{name} wins on {metric}, over {seeds} paired seeds."
    return (
        None,
        f"No winner: over {seeds} paired seeds, no arm leads all others on {metric} by more than chance allows.",
    )


def compare(runs: Sequence[str | os.PathLike[str]], metrics: Sequence[str] = (), lower: bool = False) -> dict[str, Any]:
    """Groups finished runs into arms and compares them. The first metric decides; higher is better unless `lower`."""
    arms = arms_of(runs)
    results = [run for arm in arms for run in arm.runs.values()]
    if unscored := next((run.path for run in results if "heldout" not in run.phase), None):
        raise UserError(
            f"The run {unscored} has no heldout score: it is unfinished, has put that score off, or had every "
            f"checkpoint rejected. This plays what it lacks, or says why not: ginrl train --dir {unscored} "
            "-b 'Experiment.score_heldout = True'"
        )
    names = _metrics(results, metrics)
    rivals = [arm for arm in arms if not arm.base]
    contests: dict[str, list[Arm]] = {} if rivals else {"": []}  # arms compete only on the same task
    for arm in rivals:
        contests.setdefault(arm.task, []).append(arm)

    warnings = []
    differences = []
    verdicts = {}
    for task, contest in contests.items():
        unfair = [warning for pair in combinations(contest, 2) for warning in unfairness(*pair)]
        unfair += edited_task(contest)
        warnings += unfair
        differences += [_difference(one, other, names) for other, one in combinations(contest, 2)]
        verdicts[task] = _verdict(contest, names[0], lower, fair=not unfair)
    winners = {winner for winner, _ in verdicts.values()}
    return {
        "metrics": names,
        "lower": lower,
        "arms": {arm.name: _summary(arm, names) for arm in arms},
        "differences": differences,
        "across_tasks": across_tasks(rivals, metrics[0] if metrics else None),
        "warnings": warnings,
        "winner": winners.pop() if len(winners) == 1 else None,
        "verdict": "\n".join(f"{task}: {text}" if task else text for task, (_, text) in verdicts.items()),
    }


def _difference(one: Arm, other: Arm, metrics: Sequence[str]) -> dict[str, Any]:
    return {
        "arm": one.name,
        "minus": other.name,
        "seeds": sorted(one.runs.keys() & other.runs.keys()),
        "selected": {name: interval(values) for name in metrics if (values := _paired(one, other, name))},
    }
