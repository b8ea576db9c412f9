"""Makes sure that incoming weights see and do in a phase what they did where they were trained."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.spaces import Box

from ...data import Spaces, UserError
from ...data.actions import ActionCodec
from ...data.choices import choices
from ...data.masks import ILLEGAL
from ..config import Config
from ..config.markers import in_phase
from ..config.values import from_json, references, to_gin
from ..run_settings import Run

ANYWAY = "To start from those weights all the same, add -b 'Run.init_partial = True'."


def in_units(spaces: Spaces, learnt: Box | None) -> Spaces:
    """The spaces, with a network's output standing for an action in that Box, clipped to the environment's."""
    if learnt is None:
        return spaces
    kept = copy.copy(spaces)
    kept.action_space = learnt
    kept.actions = ActionCodec(learnt).clipped_to(spaces.actions)
    return kept


@contextmanager
def naming_other_spaces(phase: str, trained_on: Spaces | None, spaces: Spaces, allowed: bool) -> Iterator[None]:
    """Load the weights inside this. If the spaces differ, a refusal names both. With `allowed`, weights that fit do."""
    if trained_on is None or _layout(trained_on) == _layout(spaces):
        yield
        return
    both = (
        f"The phase '{phase}' starts from weights that were trained on other spaces.\n  then: {trained_on}\n"
        f"  now:  {spaces}"
    )
    try:
        yield
    except UserError as error:
        raise UserError(
            f"{both}\nIf that run inferred its spaces from data, which may lack some choices, train it again with "
            f"--env. {error}"
        ) from error
    if _actions(trained_on) != _actions(spaces) and not allowed:
        raise UserError(f"{both}\nThe policy's outputs would stand for other actions. {ANYWAY}")
    if _keys(trained_on) != _keys(spaces) and not allowed:
        raise UserError(f"{both}\nThe policy's inputs would stand for other observations. {ANYWAY}")


def _actions(spaces: Spaces) -> tuple[Any, ...]:
    return spaces.actions.kind, spaces.actions.sizes, spaces.actions.width


def _keys(spaces: Spaces) -> list[str]:
    """The names of the inputs. A single one may have any."""
    keys = [key for key in spaces.leaves if key != ILLEGAL and key not in spaces.mask_parts]
    return keys if len(keys) > 1 else []


def _layout(spaces: Spaces) -> tuple[Any, ...]:
    """All that a network's shapes depend on."""
    counts = {key: [len(values) for values in choices(leaf)] for key, leaf in spaces.leaves.items()}
    return _actions(spaces), spaces.shapes, counts


def check_wrappers(config: Config, run: Run) -> None:
    """Refuses `Run.init` if other wrappers change the observations or the actions, although the shapes may agree."""
    if run.init_folder is None or run.init_partial:
        return
    kinds = config.subclasses(gym.ObservationWrapper) | config.subclasses(gym.ActionWrapper)

    def wrappers(settings: dict[str, Any]) -> dict[str, Any] | None:
        if not any(key.endswith(".env_id") and value for key, value in settings.items()):
            return None  # the data may have been recorded through any
        lists = [from_json(value) for key, value in settings.items() if key.endswith(".wrappers")]
        used = [each.name for each in references(lists) if each.name in kinds]
        return {"the wrappers": used} | {key: v for key, v in settings.items() if key.rpartition(".")[0] in used}

    source_phase = run.init_folder.find(run.init_checkpoint)[0]
    then = wrappers(in_phase(run.init_folder.record()["settings"], source_phase))
    now = wrappers(in_phase(config.flat(), run.phases[0]))
    if then and now and (changed := [key for key in then if then[key] != now.get(key, then[key])]):
        lines = "".join(f"\n  {key}: {to_gin(then[key])} there, {to_gin(now[key])} now" for key in changed)
        raise UserError(f"The weights of {run.init} learnt with other observations or actions:{lines}\n{ANYWAY}")
