"""Finds what a user has asked for that no phase would do."""

import logging
from collections.abc import Mapping
from pathlib import Path

from ...data import UserError
from ..config import Config
from ..config.files import shipped_folder
from ..experiment import Experiment
from ..loading.request import run_of

# Other parts may be built in a worker, or at a later step.
BUILT_IN_A_TRIAL = ("ginrl.agent.", "ginrl.encoders.", "ginrl.data.datasets.")
OF_THE_ENVIRONMENT = ("ginrl.envs.gym_task.", "ginrl.envs.wrappers.")  # a file may hold these for a later --env
UNUSED_BUDGET = "has no effect: a phase that collects nothing or plays a script runs Experiment.epochs. Bind that."
UNUSED = "This run builds nothing that these bindings apply to: "


def check_bindings(config: Config, experiments: Mapping[str, Experiment], is_new: bool, is_swept: bool) -> None:
    """Call it once every phase has been tried. A run that has begun may go on, and a sweep's arms share their flags."""
    errors = config.overridden()
    for key in _idle_budgets(config, experiments):
        if _is_handwritten(config.place(key).source):
            errors.append(f"{config.place(key)}: {key} {UNUSED_BUDGET}")
    unused = config.unused()
    if not is_swept and (mistaken := _mistaken(config)):
        errors.append(
            f"{UNUSED}{', '.join(mistaken)}. Leave them out, or bind the part that the run has, which `ginrl check` "
            "lists."
        )
    if errors and is_new:
        raise UserError("\n".join(errors))
    if unused and all(each.env_mode != "robot" for each in experiments.values()):  # its process builds its parts
        logging.getLogger("ginrl").warning("%s%s", UNUSED, ", ".join(unused))


def _mistaken(config: Config) -> list[str]:
    """The unused bindings that the user wrote for this very run, each with its place if that is in a file."""
    places = config.unused_without_cause(BUILT_IN_A_TRIAL)
    of_the_environment = config.unused_without_cause(OF_THE_ENVIRONMENT)
    places |= {key: place for key, place in of_the_environment.items() if isinstance(place.source, str)}
    written = {key: place for key, place in places.items() if _is_handwritten(place.source)}
    return [key if isinstance(place.source, str) else f"{key} ({place})" for key, place in written.items()]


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
