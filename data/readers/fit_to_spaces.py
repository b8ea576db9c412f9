"""Converts a stored episode to a task's dtypes, shapes and units, or says why it does not fit."""

import math
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box

from ..actions import ActionCodec
from ..choices import choices
from ..errors import UserError
from ..masks import ILLEGAL, join_parts
from ..spaces import Spaces
from ..text import is_text
from ..trajectory import Trajectory
from .casting import Misfit, cast_exactly
from .infer_spaces import describe_layout, is_one_hot, stored_bounds
from .record import Record

# How far outside its bounds an action may lie, as a share of half their range. It allows for storage as float16.
ROUNDING = 1e-3


def fit_to_spaces(record: Record, spaces: Spaces) -> Trajectory:
    """The record's trajectory as the task's own environment would have given it. It must have a step."""
    t = record.trajectory
    derived = {ILLEGAL} if spaces.mask_parts else set()  # made from the parts, so the data need not hold it
    if not derived and ILLEGAL in spaces.leaves and ILLEGAL not in t.observations:  # then the data forbids nothing
        nothing = np.zeros((len(t) + 1, *spaces.shapes[ILLEGAL]), bool)
        record = replace(record, trajectory=(t := replace(t, observations={**t.observations, ILLEGAL: nothing})))
    try:
        if t.observations.keys() | derived != spaces.leaves.keys():
            raise Misfit(
                f"its observations have the keys {sorted(t.observations)}, not {list(spaces.leaves)} "
                "(ObservationKeys.keep and .drop choose keys, and OfflineDataset.columns renames or joins them)"
            )
        if is_text(t.actions) != spaces.text:
            raise Misfit("one is text, and the other numbers")
        if spaces.text:
            return t
        observations = {key: _observation(record, key, spaces) for key in spaces.leaves if key not in derived}
        if derived:
            observations[ILLEGAL] = join_parts(spaces.mask_parts, observations)
        if record.spaces and not _same_actions(record, record.spaces.actions, spaces.actions):
            both_boxes = record.spaces.actions.kind == spaces.actions.kind == "continuous"
            hint = " (OfflineDataset.action_range rescales a Box)" if both_boxes else ""
            raise Misfit(f"the action spaces differ{hint}")
        if t.action_known is None:
            actions = _actions(record, t.actions, spaces.actions)
        else:  # an unknown action's row may hold anything, so it is replaced by a valid action
            actions = spaces.actions.decode(np.zeros((len(t), spaces.actions.width)))
            if t.action_known.any():
                actions[t.action_known] = _actions(record, t.actions[t.action_known], spaces.actions)
        if t.first_rl2 is not None and t.first_rl2.shape != (spaces.rl2_width,):
            raise Misfit(f"its previous reward and action have shape {t.first_rl2.shape}, not ({spaces.rl2_width},)")
    except Misfit as cause:
        raise UserError(
            f"{record.where} does not fit the task: {cause}.\n  data: {describe_layout(record)}\n  task: {spaces}\n"
            "Use data and an environment of the same task."
        ) from None
    return replace(t, observations=observations, actions=actions)


def _same_actions(record: Record, stated: ActionCodec, wanted: ActionCodec) -> bool:
    """Whether the action space that the source states is the task's, or a Box that will be rescaled to it."""
    if isinstance(stated.space, Box) and isinstance(wanted.space, Box) and stated.width == wanted.width:
        stated_bounds = [stated.space.low.ravel(), stated.space.high.ravel()]
        wanted_bounds = [wanted.space.low.ravel(), wanted.space.high.ravel()]
        return record.action_range is not None or np.allclose(stated_bounds, wanted_bounds)
    return (
        stated.kind == wanted.kind and stated.width == wanted.width and choices(stated.space) == choices(wanted.space)
    )


def _shaped(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Reshapes each row to `shape`, which may differ only in axes of length one."""
    if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise Misfit(f"{name} has shape {array.shape[1:]}, not {shape}")
    return array.reshape(len(array), *shape)


def _observation(record: Record, key: str, spaces: Spaces) -> np.ndarray:
    name = f"'{key}'"
    leaf = spaces.leaves[key]
    dtype = spaces.dtypes[key]
    array = _shaped(name, record.trajectory.observations[key], spaces.shapes[key])
    stated = choices(record.spaces.leaves.get(key)) if record.spaces else []
    if stated and choices(leaf) not in ([], stated):
        raise Misfit(f"{name} has other choices")
    # Environments often overstep their own bounds, so bounds are checked in one case only: pixels of 0 to 255 that are
    # stored for a Box of 0 to 1.
    if isinstance(leaf, Box) and array.dtype == np.uint8 and dtype.kind == "f" and (array > leaf.high).any():
        raise Misfit(f"{name} holds bytes up to {array.max()}, past the bounds of {leaf}")
    return cast_exactly(name, array, dtype, leaf)


def _actions(record: Record, actions: np.ndarray, codec: ActionCodec) -> np.ndarray:
    """The stored actions in the environment's own form. One-hot rows become choices."""
    flat = actions.reshape(len(actions), -1)
    has_one_hot_width = bool(codec.sizes) and flat.shape[1] == codec.width
    # If every entry has a single choice, both forms have that width, and only the source can say which it is.
    if has_one_hot_width and (record.encoded or codec.width != len(codec.sizes)):
        if not all(is_one_hot(part) for part in np.split(flat, np.cumsum(codec.sizes[:-1], dtype=int), axis=1)):
            raise Misfit("its actions are neither choices nor one-hot")
        return codec.decode(flat)
    if codec.sizes and record.encoded:
        raise Misfit(f"its encoded actions have {flat.shape[1]} entries, not {codec.width}")
    if actions.shape[1:] != (math.prod(codec.shape),):
        _shaped("an action", actions, codec.shape)  # only to refuse a wrong shape
    if isinstance(codec.space, Box):
        flat = _continuous(record, flat, codec, codec.space)
    elif codec.kind == "multi_binary" and ((flat != 0) & (flat != 1)).any():
        raise Misfit("its actions are not all 0 or 1")
    return cast_exactly("an action", flat.reshape(len(flat), *codec.shape), codec.dtype, codec.space)


def _continuous(record: Record, flat: np.ndarray, codec: ActionCodec, box: Box) -> np.ndarray:
    """Checks the actions against the bounds that they were stored in, and rescales them to the task's Box."""
    rescale = record.encoded or record.action_range is not None
    low, high = stored_bounds(record, codec.width) if rescale else (box.low.ravel(), box.high.ravel())
    middle = (high.astype(np.float64) + low) / 2
    radius = (high.astype(np.float64) - low) / 2
    if not record.clip_actions and (np.abs(flat - middle) > radius * (1 + ROUNDING) + 1e-6).any():
        raise UserError(
            f"{record.where}: the actions run from {_show(flat.min(0))} to {_show(flat.max(0))}, but "
            f"{'their stated range' if rescale else 'the action space'} is {_show(low)} to {_show(high)}. If they "
            "are in other units, bind OfflineDataset.action_range = (low, high) to rescale them. If the environment "
            "clipped them, bind OfflineDataset.clip_actions = True."
        )
    if rescale and not (np.array_equal(low, box.low.ravel()) and np.array_equal(high, box.high.ravel())):
        return codec.decode((flat - middle) / radius)
    return np.clip(flat, low, high)


def _show(bound: np.ndarray) -> str:
    return "[" + ", ".join(f"{x:g}" for x in bound) + "]"
