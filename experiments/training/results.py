"""Ends a phase: selects its checkpoint, exports it, scores it on heldout, and writes the summary."""

import logging
from typing import Any

from ...data import UserError
from ..metrics.normalized import references_of
from ..storage.checkpoints import Checkpoint
from ..storage.weights import load_weights
from .films import film, is_filmed
from .phase import Phase

ALL_REJECTED = "no checkpoint is selected"  # the last line of such a run's log.txt ends so


def conclude(phase: Phase, only_scores: bool = False) -> dict[str, Any]:
    """Returns the phase's entry in summary.json."""
    settings = phase.settings
    selected = _selected_checkpoint(phase)
    summary = _summary(phase, selected)

    if phase.scenarios and phase.runtime.writes:
        phase.context.folder.write_scenario_files(phase.scenarios.files())
    load_weights(phase.learner, selected.weights(), str(selected.path))
    if phase.runtime.writes:
        phase.checkpoints.export(phase.learner.export)

    if settings.score_heldout:
        summary["heldout"] = phase.score("heldout", settings.heldout_episodes)
        if settings.score_last:
            selected_is_last = phase.progress.best_epoch == phase.progress.epoch
            summary["heldout_last"] = summary["heldout"] if selected_is_last else _score_last_checkpoint(phase)
        summary["env_steps"] = phase.progress.env_steps  # on a robot, scoring counts
    if phase.optim.updates and not only_scores and is_filmed(phase):
        phase.close()  # a simulator or a device may serve only one environment at a time
        load_weights(phase.learner, selected.weights(), str(selected.path))
        film(phase)
    return summary


def _selected_checkpoint(phase: Phase) -> Checkpoint:
    progress = phase.progress
    if progress.best_epoch is None:
        logging.getLogger("ginrl").info("%s: %s", phase.name, ALL_REJECTED)
        last = ", ".join(f"{name} {value:.3g}" for name, value in (progress.dev or {}).items() if value is not None)
        raise UserError(
            f"The task rejected every checkpoint of the phase '{phase.name}' on its dev metrics. "
            f"The last had: {last}. The run is kept: resume it with more epochs, or start from better weights."
        )
    try:
        return phase.checkpoints.at(progress.best_epoch)
    except UserError as error:
        raise UserError(f"{error} It was the best. Resume with more epochs, to select a later one.") from error


def _summary(phase: Phase, selected: Checkpoint) -> dict[str, Any]:
    progress = phase.progress
    summary = {
        "checkpoint": f"{phase.name}/checkpoints/{selected.path.name}",
        "weights": selected.weights_digest,
        "epochs": progress.epoch,
        "env_steps": progress.env_steps,
        "updates": progress.updates,
        "data": phase.dataset.metrics(),
        "dev": selected.state["progress"]["dev"],
    }
    if not phase.settings.dev_episodes:
        summary["dev_is_recent"] = True
    if stopped := phase.settings.criteria.met(progress.stopped):
        summary["stopped"] = stopped
    if progress.episodes:
        summary["train"] = {"episodes": progress.episodes, "mean_return": progress.total_return / progress.episodes}
    if phase.task:  # `ginrl compare` reads these without building the task
        summary |= {name: list(getattr(phase.task, name)) for name in ("headline", "selection", "method")}
    if phase.task and phase.task.task_names:
        summary["tasks"] = list(phase.task.task_names)
    if phase.task and any((references := references_of(phase.task, phase.references)).values()):
        summary["reference_returns"] = {name: list(pair) for name, pair in references.items() if pair}
    if phase.scenarios and (scenario_metrics := phase.scenarios.metrics()):
        summary["scenarios"] = scenario_metrics
    return summary


def _score_last_checkpoint(phase: Phase) -> dict[str, float]:
    last = phase.checkpoints.at(phase.progress.epoch)
    load_weights(phase.learner, last.weights(), str(last.path))
    return phase.score("heldout", phase.settings.heldout_episodes, "_last")
