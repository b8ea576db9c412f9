"""Transforms change a window after it is drawn and before it is packed, as hindsight relabelling does."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..batch import Window
from ..errors import UserError
from ..storage.store import Block
from ..trajectory import Trajectory

# Takes a window and the run's random generator, and returns the window to learn from.
Transform = Callable[[Window, np.random.Generator], Window]

MOST_CHECKED = 200  # trajectories


def apply_transforms(windows: list[Window], transforms: Sequence[Transform], rng: np.random.Generator) -> list[Window]:
    """Passes each window through the transforms, in their order."""
    return [_transformed(window, transforms, rng) for window in windows] if transforms else windows


def open_transforms(transforms: Sequence[Transform], storage: Any) -> None:
    """Gives the run's `Storage` to each transform that has an `open` method."""
    for transform in transforms:
        if opener := getattr(transform, "open", None):
            opener(storage)


def check_transforms(transforms: Sequence[Transform], groups: Sequence[Sequence[Trajectory] | Block]) -> None:
    """Shows the data, before any is drawn, to each transform that has a method `check_data`."""
    for transform in transforms:
        if check := getattr(transform, "check_data", None):
            members = [(group, i) for group in groups for i in range(len(group))]
            check([group[i] for group, i in members[:: 1 + len(members) // MOST_CHECKED]])


def _transformed(window: Window, transforms: Sequence[Transform], rng: np.random.Generator) -> Window:
    trajectory, start, stop = window
    window = Window(_read_only(trajectory), start, stop)
    for transform in transforms:
        window = transform(window, rng)
        _check(window, getattr(transform, "__name__", type(transform).__name__))
    # A transform may build a new trajectory, but the data still comes from the same place.
    return window._replace(trajectory=replace(window.trajectory, fresh=trajectory.fresh))


def _read_only(t: Trajectory) -> Trajectory:
    """A copy whose arrays cannot be written, since they are views of the dataset's own."""

    def locked(array: Any) -> Any:
        if isinstance(array, np.ndarray):
            array = array.view()
            array.flags.writeable = False
        return array

    return replace(
        t,
        observations={key: locked(rows) for key, rows in t.observations.items()},
        actions=locked(t.actions),
        rewards=locked(t.rewards),
        action_known=locked(t.action_known),
        first_rl2=locked(t.first_rl2),
        extras={name: locked(values) for name, values in t.extras.items()},
    )


def _check(window: Any, name: str) -> None:
    if not isinstance(window, Window) or not isinstance(window.trajectory, Trajectory):
        raise UserError(
            f"The transform {name} returned a {type(window).__name__}. Return Window(trajectory, start, stop)."
        )
    t, start, stop = window
    per_step = [t.actions, *t.extras.values(), *([] if t.action_known is None else [t.action_known])]
    step_counts = {len(array) for array in per_step} | {len(rows) - 1 for rows in t.observations.values()}
    if step_counts != {len(t)}:
        raise UserError(
            f"The transform {name} returned a trajectory whose arrays differ in length. For its {len(t)} rewards, "
            f"give {len(t)} rows of actions and extras, and {len(t) + 1} of observations."
        )
    if not 0 <= start < stop <= len(t):
        raise UserError(
            f"The transform {name} returned the steps {start} to {stop} of a trajectory of {len(t)}. Keep the window "
            "inside its trajectory, with at least one step."
        )
