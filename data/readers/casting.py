"""Checks numbers before they are cast, since a cast would turn 0.7, 300 or NaN into a plausible byte or flag."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, Space

from ..errors import UserError


class Misfit(Exception):
    """Why a value does not fit. Whoever catches it knows where the value came from, and raises a UserError."""


def as_numbers(name: str, value: Any) -> np.ndarray:
    """The value as an array of real numbers, in its own dtype. `name` is what a Misfit calls it, here and below."""
    try:
        array = np.asarray(value)
        if array.dtype == object and not any(isinstance(item, str | bytes | None) for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise Misfit(f"{name} is no array of numbers ({error})") from error
    if array.dtype.kind not in "biuf":
        raise Misfit(f"{name} is {value!r:.80}, and not real numbers")
    return array


def cast_exactly(name: str, array: np.ndarray, dtype: np.dtype, space: Space) -> np.ndarray:
    """Casts to `dtype`. Refuses values that an integer dtype cannot hold, and choices that the space lacks."""
    if dtype.kind == "f":
        return array.astype(dtype, copy=False)
    cast = array
    if array.dtype != dtype:
        with np.errstate(invalid="ignore"):
            cast = array.astype(dtype)
        if (changed := cast != array).any():
            raise Misfit(f"{name} holds {array[changed][0]:g}, which is no {dtype}")
    if isinstance(space, Discrete | MultiDiscrete):
        size = space.n if isinstance(space, Discrete) else space.nvec
        if (outside := (cast < space.start) | (cast > space.start + (size - 1))).any():
            raise Misfit(f"{name} holds {cast[outside][0]}, which is not in {space}")
    return cast


def as_reward(value: Any) -> float:
    """An environment's reward, which may be any array of one number."""
    if isinstance(value, float | int):
        return float(value)
    try:
        array = as_numbers("The reward", value)
    except Misfit as cause:
        raise UserError(f"{cause}.") from None
    if array.size != 1:
        raise UserError(f"The reward must be one number, but has shape {array.shape}.")
    return float(array.item())


def as_flag(name: str, value: Any) -> bool:
    """An environment's `terminated` or `truncated`. None counts as False, as it does in Python."""
    if value is None or isinstance(value, bool | np.bool_):
        return bool(value)
    try:
        entries = as_numbers(name, value).ravel().tolist()
    except Misfit:
        entries = []
    if entries not in ([0], [1]):
        raise UserError(f"`{name}` is {value!r:.80}. A flag must be True or False, or 1 or 0.")
    return bool(entries[0])
