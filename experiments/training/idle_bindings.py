"""Finds what a user has asked for that no phase would do."""

import logging
from collections.abc import Mapping
from pathlib import Path

from ...data import UserError
from ..config import Config
from ..config.files import shipped_folder
from ..experiment import Experiment
from ..loading.request import run_of

BUILT_IN_A_TRIAL = ("ginrl.agent.", "ginrl.encoders.")  # other parts may be built in a worker, or at a later step
UNUSED_BUDGET = "has no effect: a phase that collects nothing or plays a script runs Experiment.epochs. Bind that."
UNUSED = "This run builds nothing that these bindings apply to: "


def check_bindings(config: Config, experiments: Mapping[str, Experiment], is_new: bool, is_swept: bool) -> None:
    """Call it once every phase has been tried. A run that has begun may go on, and a sweep's arms share their flags."""
    errors = config.overridden()
    for key in _idle_budgets(config, experiments):
        if _is_handwritten(config.place(key).source):
            errors.append(f"{config.place(key)}: {key} {UNUSED_BUDGET}")
    unused = config.unused()
    if not is_swept and (typed := config.unused_flags(BUILT_IN_A_TRIAL)):
        errors.append(
            f"{UNUSED}{', '.join(typed)}. Leave them out, or bind the part that the run has, which `ginrl check` "
            "lists. A gin file may hold settings for parts that some of its runs lack."
        )
    if errors and is_new:
        raise UserError("\n".join(errors))
    if unused:
        logging.getLogger("ginrl").warning("%s%s", UNUSED, ", ".join(unused))


def _is_handwritten(source: Path | str) -> bool:
    return isinstance(source, str) or not (source.is_relative_to(shipped_folder()) or run_of(source))


def _idle_budgets(config: Config, experiments: Mapping[str, Experiment]) -> list[str]:
    """The bindings of `env_steps` that reach only phases to which it does not apply."""
    settings = config.flat()
    reached: dict[str, list[Experiment]] = {}
    for name, experiment in experiments.items():
        if experiment.env_steps is not None:
            scoped = f"{name}/Experiment.env_steps"
            reached.setdefault(scoped if scoped in settings else "Experiment.env_steps", []).append(experiment)
    return [key for key, phases in reached.items() if all(each.step_budget is None for each in phases)]
