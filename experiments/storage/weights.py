"""Loads stored weights into a learner, and freezes parts of it."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ...agent.learner import Learner
from ...data import Spaces, UserError
from ...data.masks import ILLEGAL


def load_weights(
    learner: Learner, weights: dict[str, Tensor], source: str, partial: bool = False, report: bool = True
) -> None:
    """Loads all the weights, or raises an error that lists those that do not fit. `source` names them in messages.

    With `partial`, loads the layers whose names and shapes fit, and with `report` lists which those were.
    """
    weights = learner.adapt(weights)
    own = learner.state_dict()
    fitting = {name: value for name, value in weights.items() if name in own and value.shape == own[name].shape}
    misfits = [
        f"{name}: {_shape(weights, name)} stored, {_shape(own, name)} here"
        for name in own | weights
        if name not in fitting
    ]
    if misfits and not partial:
        shown = "\n  ".join(misfits[:8]) + (f"\n  and {len(misfits) - 8} more" if len(misfits) > 8 else "")
        raise UserError(
            f"The weights of {source} do not fit this model and environment:\n  {shown}\nUse the settings that they "
            "were trained with. To start a new run from just those that fit, add -b 'Run.init_partial = True'."
        )

    # A layer is loaded whole or not at all. A normaliser with an old step count would hardly move its new moments.
    reshaped = {name.rpartition(".")[0] for name in own.keys() & weights.keys() - fitting.keys()}
    for name in [name for name in fitting if name.rpartition(".")[0] in reshaped]:
        del fitting[name]
        misfits.append(f"{name}: the rest of its layer does not fit")
    if not fitting:
        raise UserError(f"None of the weights of {source} fits this model.")
    if partial and report:
        listing = "From %s, loaded:\n  %s\nNot loaded:\n  %s"
        logging.getLogger("ginrl").warning(
            listing, source, "\n  ".join(fitting), "\n  ".join(sorted(misfits)) or "nothing"
        )
    learner.load_state_dict(fitting, strict=not partial)


def _shape(tensors: dict[str, Tensor], name: str) -> str:
    return str(tuple(tensors[name].shape)) if name in tensors else "not"


def network_shapes(spaces: Spaces) -> tuple[Any, ...]:
    """All that a network's shapes depend on. Spaces that differ only in their bounds give the same."""
    shapes = {key: shape for key, shape in spaces.shapes.items() if key != ILLEGAL}
    return shapes, spaces.actions.kind, spaces.actions.sizes, spaces.actions.shape


def same_units(trained: Spaces, spaces: Spaces) -> bool:
    """Whether a network's output means the same action in both spaces. For a Box it is relative to the bounds."""
    old = trained.actions
    new = spaces.actions
    if not (old.kind == new.kind == "continuous" and old.shape == new.shape):
        return True
    corners = np.ones((2, old.width)) * [[-1], [1]]
    return np.allclose(old.decode(corners), new.decode(corners))


def freeze(learner: Learner, names: Sequence[str]) -> None:
    """Stops gradients for each named part ('tstep_encoder'), or path into one ('traj_encoder.layers.0')."""
    parameters = dict(learner.named_parameters(remove_duplicate=False))
    parts = sorted({key.split(".")[0] for key, parameter in parameters.items() if parameter.requires_grad})
    for name in names:
        matches = [parameter for key, parameter in parameters.items() if f"{key}.".startswith(f"{name}.")]
        if not matches:
            raise UserError(f"Experiment.freeze names '{name}', which has no weights. The parts are {parts}.")
        for parameter in matches:
            parameter.requires_grad_(False)
