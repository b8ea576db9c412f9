"""Finds the action mask among an observation's keys, and makes one flat array of it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .errors import UserError
from .readers.casting import Misfit, as_numbers

ILLEGAL = "illegal_actions"  # the key of the action mask inside ginrl: True where an action is forbidden
LEGAL = "action_mask"  # the key that environments commonly use for it: True where an action is allowed


def mask_name(key: str) -> str | None:
    """The mask that a key is or lies under: 'state.action_mask.0' gives 'state.action_mask'. None for any other."""
    names = key.split(".")
    depth = next((i for i, name in enumerate(names) if name in (LEGAL, ILLEGAL)), None)
    return None if depth is None else ".".join(names[: depth + 1])


def marks_legal(key: str) -> bool:
    """Whether a mask's key is true where an action is allowed, and not where it is forbidden."""
    return str(mask_name(key)).endswith(LEGAL)


def mask_parts(keys: Collection[str]) -> list[str]:
    """The keys of a mask that is nested or in several parts, in the order of the action's entries.

    It is empty if there is no mask, or if there is one array at the top, which then is the mask.
    """
    parts = [key for key in keys if mask_name(key)]
    if not parts or LEGAL in keys or ILLEGAL in keys:
        return []
    names = sorted({str(mask_name(key)) for key in parts})
    if len(names) > 1:
        raise UserError(
            f"The observation has several action masks: {names}. Put the one to obey at the top, as '{LEGAL}', or "
            "leave the others out with ObservationKeys.drop."
        )
    indices = {key: key.removeprefix(names[0]).split(".")[1:] for key in parts}
    if len(parts) == 1:
        return parts
    if not all(index.isdecimal() for path in indices.values() for index in path):
        raise UserError(
            f"The action mask has the named parts {parts}, and nothing says which entry of the action each is for. "
            "Make it a Tuple in the order of those entries. For Dict actions, FlattenActions does that by name."
        )
    return sorted(parts, key=lambda key: [int(index) for index in indices[key]])


def fits_choices(shapes: list[tuple[int, ...]], sizes: list[int]) -> bool:
    """Whether flat parts of these shapes cover choices of these sizes in order, with no choice across two parts."""
    if not sizes or any(len(shape) != 1 for shape in shapes):
        return False
    part_ends = np.cumsum([shape[0] for shape in shapes]).tolist()
    choice_ends = np.cumsum(sizes).tolist()
    return part_ends[-1] == choice_ends[-1] and set(part_ends) <= set(choice_ends)


def forbidden(key: str, mask: np.ndarray) -> np.ndarray:
    """True where the mask under that key forbids an action."""
    # A mask that is added to logits has 0 for what is allowed, so it would be read the wrong way round.
    if mask.dtype != bool and not (valid := mask >= 0).all():
        raise Misfit(f"the action mask '{key}' holds {mask[~valid][0]:g}, where it needs 0 or 1")
    return mask == 0 if marks_legal(key) else mask != 0


def join_parts(keys: list[str], observations: Mapping[str, np.ndarray]) -> np.ndarray:
    """(..., choices): True where a part of the mask forbids an action."""
    return np.concatenate([forbidden(key, observations[key]) for key in keys], axis=-1)


def flat_mask(name: str, mask: Any, sizes: list[int]) -> np.ndarray:
    """One array of a mask that is either flat already, or has an array for each entry of the action."""
    in_parts = isinstance(mask, tuple | list) and any(np.ndim(part) for part in mask)
    try:
        parts = [as_numbers(name, part) for part in mask] if in_parts else [as_numbers(name, mask)]
    except Misfit as cause:
        raise UserError(f"The action mask cannot be read: {cause}.") from None
    shapes = [part.shape for part in parts]
    if not fits_choices(shapes, sizes):
        raise UserError(f"{name} has the shapes {shapes}. It needs one entry for each of the choices, {sizes}.")
    return np.concatenate(parts)
