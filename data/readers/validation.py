"""Checks one episode's arrays before anything is known about the task."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import UserError
from ..masks import ILLEGAL, LEGAL, forbidden
from ..spaces import BARE
from ..text import as_text, is_text
from .casting import Misfit

REWARD_MISSING = "reward_missing"  # the extra of an episode that was recorded without rewards: True at every step
LARGEST = 1e15  # the largest magnitude allowed: normalisers sum squares in float32, which overflows at 3e38


def leaves(nested: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays inside dicts and tuples, keyed as `Spaces` keys them."""
    if isinstance(nested, Mapping | tuple):
        for name, part in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
            yield from leaves(part, f"{prefix}.{name}" if prefix else str(name))
    else:
        yield prefix or BARE, nested


def field_name(key: str) -> str:
    """What error messages call an observation key."""
    return "observations" if key == BARE else f"observations/{key}"


def rows_of(where: str, field: str, values: Any) -> np.ndarray:
    """`values` as a numeric array with one row per step. `where` and `field` name it in an error, here and below."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise UserError(f"{where}: the rows of '{field}' differ in shape. Give every step the same shape.") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0 or 0 in array.shape[1:]:
        raise UserError(
            f"{where}: '{field}' has dtype {array.dtype} and shape {array.shape}. Store numbers, one row per step."
        )
    return array


def finite(where: str, field: str, values: Any, first_row: int = 0) -> np.ndarray:
    """Like `rows_of`, but also refuses NaN and huge values. `first_row` is the episode's first row in its file."""
    array = rows_of(where, field, values)
    if array.dtype.kind == "f" and array.size and not -LARGEST <= float(array.min()) <= float(array.max()) <= LARGEST:
        at = tuple(np.argwhere(~(np.abs(array) <= np.float64(LARGEST)))[0])
        in_file = f" (row {first_row + at[0]} of the file)" if first_row else ""
        raise UserError(
            f"{where}: '{field}' holds {array[at]:g} at row {at[0]}{in_file}. Values must be finite and within "
            f"±{LARGEST:g}: repair that row or remove the episode."
        )
    return array


def numbers_or_text(where: str, field: str, values: Any, first_row: int = 0) -> np.ndarray:
    """Like `finite`, but also accepts one string per row."""
    if isinstance(values, np.ndarray):
        text = values.dtype.kind in "TU" and values.ndim == 1
    else:
        text = isinstance(values, list) and bool(values) and isinstance(values[0], str)
    if not text:
        return finite(where, field, values, first_row)
    try:
        return as_text(values)
    except (TypeError, ValueError) as error:
        raise UserError(f"{where}: '{field}' is not all text ({error}). Store one string per step.") from error


def column(where: str, field: str, array: np.ndarray) -> np.ndarray:
    """(N,) or (N, 1) -> (N,)."""
    if array.size != len(array):
        raise UserError(f"{where}: '{field}' has shape {array.shape}. Store one number per step.")
    return array.reshape(len(array))


def flags(where: str, field: str, values: Any) -> np.ndarray:
    """(N,) bool, from any column of zeros and ones."""
    array = column(where, field, rows_of(where, field, values))
    if array.dtype != bool and (odd := (array != 0) & (array != 1)).any():
        raise UserError(f"{where}: '{field}' holds {array[odd][0]} at row {odd.argmax()}. A flag must be 0 or 1.")
    return array.astype(bool)


def _flat_observations(where: str, observations: Any, first_row: int) -> dict[str, np.ndarray]:
    """One checked array per key. A mask of legal actions becomes one of illegal actions."""
    flat = {}
    for key, values in leaves(observations):
        array = numbers_or_text(where, field_name(key), values, first_row)
        if key == LEGAL:
            key = ILLEGAL
            try:
                array = forbidden(LEGAL, rows_of(where, field_name(LEGAL), array))
            except Misfit as cause:
                raise UserError(f"{where}: {cause}.") from None
        if key in flat:
            raise UserError(f"{where}: two parts of the observations are both '{key}'. Rename one.")
        flat[key] = array
    return flat


def validated(
    where: str,
    observations: Any,
    actions: Any,
    rewards: Any,
    terminated: bool = False,
    truncated: bool = False,
    action_known: Any = None,
    extras: Mapping[str, Any] | None = None,
    first_rl2: Any = None,
    first_row: int = 0,
    **rest: Any,
) -> dict[str, Any]:
    """Checks an episode of T steps with T or T + 1 observations, and returns the arguments for its Trajectory.

    With `rewards` None, zeros hold their place, and the extra `REWARD_MISSING` says that they mean nothing.
    """
    actions = numbers_or_text(where, "actions", actions, first_row)
    if rewards is None:
        rewards = np.zeros(len(actions), np.float32)
        extras = {**(extras or {}), REWARD_MISSING: np.ones(len(actions), bool)}
    rewards = column(where, "rewards", finite(where, "rewards", rewards, first_row)).astype(np.float32)
    known = None if action_known is None else flags(where, "action_known", action_known)
    extras = {name: rows_of(where, name, values) for name, values in (extras or {}).items()}
    if first_rl2 is not None:
        first_rl2 = finite(where, "first_rl2", first_rl2).astype(np.float32)
    steps = len(rewards)
    for field, array in {**extras, "actions": actions, "action_known": known}.items():
        if array is not None and len(array) != steps:
            raise UserError(f"{where}: '{field}' has {len(array)} rows and 'rewards' has {steps}. They must agree.")

    flat = _flat_observations(where, observations, first_row)
    if any(is_text(array) != is_text(actions) for array in flat.values()):
        raise UserError(
            f"{where}: of the observations and actions, some are text and some numbers. Store numbers, one row per "
            "step; or for a language model, text in all of them."
        )
    counts = {len(array) for array in flat.values()}
    if counts not in ({steps}, {steps + 1}):
        raise UserError(
            f"{where}: the observations have {sorted(counts) or 'no'} rows for {steps} steps. Store one for each "
            "step, and the final one if you have it."
        )
    if counts == {steps} and terminated:
        # Nothing is bootstrapped from a terminal observation, so any row can stand in for it.
        flat = {key: np.concatenate([array, array[-1:]]) for key, array in flat.items()}
    elif counts == {steps}:
        # The last step's outcome is lost, so its observation becomes the final one.
        actions = actions[:-1]
        rewards = rewards[:-1]
        known = None if known is None else known[:-1]
        extras = {name: array[:-1] for name, array in extras.items()}
    return dict(
        observations=flat,
        actions=actions,
        rewards=rewards,
        terminated=bool(terminated),
        truncated=bool(truncated),
        action_known=known,
        first_rl2=first_rl2,
        extras=extras,
        **rest,
    )
