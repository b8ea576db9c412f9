"""Checks that a stored run may be resumed with the present config, and finds the phases that it has finished."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...data import UserError
from ...data.markers import Marker
from ..config import Config
from ..config.markers import marked, without_scope
from ..experiment import experiment_of
from ..metrics.metrics_file import read_records
from ..run_settings import Run
from ..runtime.files import to_json
from ..storage import digests
from ..storage.checkpoints import Checkpoint, NoneWhole, checkpoint_name
from ..storage.folder import RunFolder
from ..storage.provenance import fixed_settings, recorded_markers
from .preflight import Findings

log = logging.getLogger("ginrl")
AS_IT_WAS = "To go on with it as it was, give `ginrl train` its --dir and no CONFIG."


def check_resumable(folder: RunFolder, config: Config, run: Run, bound: Sequence[str], findings: Findings) -> None:
    """Refuses other settings, data, first weights or code.

    `bound` is what the user set. A default of a parameter that the stored run did not have yet is no difference.
    """
    record = folder.record()
    markers = recorded_markers(record) | config.markers()
    old = fixed_settings(record["settings"], markers)
    new = fixed_settings(config.flat(), markers)
    differences = []
    for key in sorted(old.keys() | (new.keys() & set(bound))):
        there, now = (each.get(key, each.get(without_scope(key), "not set")) for each in (old, new))
        # Under None no scored episode was cut short, so a cap that is no lower would have given the same run.
        is_first_cap = key.endswith("Experiment.max_eval_steps") and there == "null" and now.isdigit()
        if there != now and not (is_first_cap and int(now) >= findings.default_cap):
            differences.append(f"{key}: {there} there, {now} now")
    added = _added_episodes(record, findings)
    if not added and sorted(record["data"].values()) != sorted(findings.fingerprints.values()):
        paths = list(findings.fingerprints)
        differences.append(f"the data: {list(record['data'])} there; {paths}, with other content, now")
    if not added and record.get("episodes", findings.episodes).keys() != findings.episodes.keys():
        differences.append(f"the data: other episodes in {', '.join(findings.episodes.values()) or 'no dataset'} now")
    if differences:
        own = "" if config.place("Run.seed").source == folder.config.resolve() else f" {AS_IT_WAS}"
        raise UserError(
            f"{folder.path} holds a run with other settings:\n  " + "\n  ".join(differences) + "\n"
            f"Give another --dir. To start from that run's weights, add --init.{own}"
        )
    if config.place("Run.init").source != folder.config.resolve() and _source_has_changed(run, record):
        raise UserError(
            f"{folder.path} started from other weights than {run.init} has now. Give another --dir. {AS_IT_WAS}"
        )
    check_code(folder, run, findings.code)
    if added:
        log.info("The data has %d new episodes. If the budget is spent, raise Experiment.env_steps.", added)


def _added_episodes(record: dict[str, Any], findings: Findings) -> int:
    """How many episodes the data of a run on a robot has gained, or 0 if anything else has changed."""
    then, now = record.get("each_episode"), findings.each_episode
    if then is None or now is None or set(record["task_files"]) != findings.task_files:
        return 0
    return len(now) - len(then) if set(then) <= set(now) else 0


def _source_has_changed(run: Run, record: dict[str, Any]) -> bool:
    try:
        return run.init_digest() != record["init"]
    except UserError:  # a run goes on without the one that it started from
        return False


def check_code(folder: RunFolder, run: Run, code: dict[str, str]) -> None:
    """Refuses modules of the user's that are not as that run last trained with them."""
    then = folder.record().get("code") or digests.of_copies(folder.code)
    changed = [module for module, digest in code.items() if then.get(module, digest) != digest]
    if changed and not run.allow_changed_code:
        raise UserError(
            f"Your code has changed since {folder.path} trained: {', '.join(changed)}. Give another --dir, so that no "
            "result mixes two versions. If the edit changes no result, add -b 'Run.allow_changed_code = True'."
        )


def check_lengths(phases: Sequence[str], folder: RunFolder, ranks: int) -> None:
    """Refuses to shorten a phase below what it has run, or to extend one after the next has begun."""
    begun = _begun(phases, folder)
    summaries = folder.summary()["phases"]
    steps_before = 0
    for name in begun:
        is_last = name == begun[-1]
        if name in summaries and not is_last:
            summary = summaries[name]
            done, steps, stopped = summary["epochs"], summary["env_steps"], summary.get("stopped", {})
        elif latest := _latest(folder, name):
            progress = latest.state["progress"]
            done, steps, stopped = progress["epoch"], progress["env_steps"], {}
        else:
            raise UserError(f"The phase '{name}' of {folder.path} has lost its checkpoints. Give another --dir.")

        experiment = experiment_of(name)
        wanted = experiment.total_epochs(done, steps - experiment.steps_outside_budget(steps_before), ranks)
        steps_before = steps
        if wanted < done:
            raise UserError(
                f"The phase '{name}' has run {done} epochs already, more than Experiment.epochs = {wanted}."
            )
        if wanted > done and not is_last and not experiment.criteria.met(stopped):
            setting = "stop = ..." if stopped else "epochs = N" if experiment.step_budget is None else "env_steps = N"
            raise UserError(
                f"The phase '{name}' ended at epoch {done} and the next has begun, so it cannot go on to {wanted}. "
                f"Extend the last one only (-b '{begun[-1]}/Experiment.{setting}'), or give another --dir."
            )


def finished_phases(phases: Sequence[str], folder: RunFolder, ranks: int) -> dict[str, dict[str, Any]]:
    """The summaries of the phases that need no more training.

    The last one that has begun may need more although it has a summary: it may have been extended, or its last
    checkpoint may be damaged.
    """
    summaries = folder.summary()["phases"]
    begun = _begun(phases, folder)
    if not (begun and (latest := _latest(folder, begun[-1]))):
        return summaries

    progress = latest.state["progress"]
    ended = summaries.get(begun[-1])
    if ended and begun[-1] == phases[-1] and _only_its_last_checkpoint_was_deleted(folder, begun[-1], ended):
        progress = {"epoch": ended["epochs"], "env_steps": ended["env_steps"], "stopped": ended.get("stopped", {})}
    steps_before = summaries.get(begun[-2], {}).get("env_steps", 0) if len(begun) > 1 else 0
    experiment = experiment_of(begun[-1])
    spent = progress["env_steps"] - experiment.steps_outside_budget(steps_before)
    wanted = experiment.total_epochs(progress["epoch"], spent, ranks)
    if progress["epoch"] != wanted and not experiment.criteria.met(progress["stopped"]):
        summaries.pop(begun[-1], None)
    return summaries


def _only_its_last_checkpoint_was_deleted(folder: RunFolder, phase: str, ended: dict[str, Any]) -> bool:
    """Then its result still stands, with the weights that gave it."""
    checkpoints = folder.checkpoints(phase)
    deleted = not (checkpoints.folder / checkpoint_name(ended["epochs"])).exists()
    return deleted and "heldout" in ended and _is_whole(folder.path / ended["checkpoint"])


def _is_whole(checkpoint: Path) -> bool:
    try:
        return bool(Checkpoint.open(checkpoint))
    except UserError:
        return False


def has_work(phase: str, finished: dict[str, dict[str, Any]]) -> bool:
    """Whether the phase is still to be trained or to be scored on heldout."""
    return phase not in finished or ("heldout" not in finished[phase] and experiment_of(phase).score_heldout)


def check_losses(phases: Sequence[str], folder: RunFolder, finished: dict[str, dict[str, Any]]) -> None:
    """Says, before any work, what the folder has lost, and which results the run is about to replace."""
    summaries = folder.summary()["phases"]
    begun = _begun(phases, folder)
    for name in begun[:-1]:
        if name not in summaries:
            log.warning("summary.json has lost the phase '%s', so its heldout episodes are scored again.", name)
    if not begun:
        return
    name = begun[-1]
    ended = summaries.get(name)
    if name in finished:
        if not _is_whole(selected := folder.path / finished[name]["checkpoint"]):
            warning = "The selected checkpoint %s is missing or damaged. The scores of '%s' are of those lost weights."
            log.warning(warning, selected, name)
        return
    latest = folder.checkpoints(name).latest(to_train=True, warn=False)  # raises if training cannot go on
    if ended and latest and (epoch := latest.state["progress"]["epoch"]) < ended["epochs"]:
        log.warning(
            "The phase '%s' had finished and selected %s, but its checkpoint of epoch %d is missing or damaged. It is "
            "trained again from epoch %d, and heldout is scored a second time. run.json keeps the first score.",
            *(name, ended["checkpoint"], ended["epochs"], epoch),
        )


def warn_of_restarts(phases: Sequence[str], folder: RunFolder) -> None:
    """Warns of a phase that has logged epochs but has no checkpoint. Its first is written before any training."""
    if not (waiting := set(phases) - set(_begun(phases, folder))) or not folder.exists:
        return
    epochs = {record["phase"]: record["epoch"] for record in read_records(folder.metrics, warn=False)}
    for name in filter(epochs.get, sorted(waiting)):
        kept = " The episodes in buffer/ stay, and it learns from them too." if name == phases[0] else ""
        warning = "The phase '%s' had run %d epochs, but its checkpoints are gone, so it starts again.%s"
        log.warning(warning, name, epochs[name], kept)


def changes_finished_run(folder: RunFolder, config: Config) -> bool:
    """Whether the command has something to record for a finished run, such as a new path for its files.

    One with other budgets has not, and gets a warning: the record must stay that of the command that gave the scores.
    """
    stored = folder.record()["settings"]

    def differing(marker: Marker) -> list[str]:
        settings = marked(config.flat(), config.markers(), marker)
        return [key for key, value in settings.items() if value != stored.get(key, stored.get(without_scope(key)))]

    budgets = [
        f"{key} ({to_json(stored[key], None).strip() if key in stored else 'not set'} there)"
        for key in differing(Marker.BUDGET)
    ]
    if budgets:
        warning = "%s has finished, so these had no effect on its scores: %s. For a new run, give another --dir."
        log.warning(warning, folder.path, ", ".join(budgets))
    return bool(differing(Marker.RESUMABLE)) and not budgets


def _latest(folder: RunFolder, phase: str) -> Checkpoint | None:
    """The phase's newest checkpoint whose weights are whole."""
    try:
        return folder.checkpoints(phase).latest(warn=False)
    except NoneWhole:
        if phase in folder.summary()["phases"]:  # then removing them would not let it start again
            return None
        raise


def _begun(phases: Sequence[str], folder: RunFolder) -> list[str]:
    summaries = folder.summary()["phases"]
    return [name for name in phases if name in summaries or folder.checkpoints(name).paths()]
