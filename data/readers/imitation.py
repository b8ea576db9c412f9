"""The `.npz` of the imitation library: episodes end to end, each with its final observation."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..errors import UserError
from .npz import Arrays
from .reading import Reading
from .record import Record
from .validation import flags


def matches(names: list[str]) -> bool:
    return {"obs", "acts", "indices", "terminal"} <= set(names)


def read(path: Path, arrays: Arrays, reading: Reading) -> Iterator[Record]:
    observations = arrays["obs"]
    actions = arrays["acts"]
    rewards = arrays["rews"] if "rews" in arrays.names else None
    dones = flags(str(path), "terminal", arrays.load("terminal"))
    edges = _edges(path, arrays.load("indices"), len(dones), actions.shape)
    if observations.shape[:1] != (edges[-1] + len(dones),) or (rewards and rewards.shape[:1] != actions.shape[:1]):
        raise UserError(
            f"{path}: for {edges[-1]} actions in {len(dones)} episodes, 'obs' needs {edges[-1] + len(dones)} rows, and "
            f"'rews', if it is there, {edges[-1]}. Export it again."
        )
    if rewards is None:
        reading.warn(f"{path} has no rewards ('rews'), so its actions can only be cloned.", topic="no rewards")

    for number, (start, stop) in enumerate(reading.progress(pairwise(edges), "episode", len(dones))):
        terminated = reading.ends.terminated(dones[number], stop - start)
        yield Record.of(
            f"{path}, episode {number}",
            "imitation",
            observations[start + number : stop + number + 1],
            actions[start:stop],
            None if rewards is None else rewards[start:stop],
            terminated=terminated,
            truncated=not terminated,
        )


def _edges(path: Path, indices: np.ndarray, episodes: int, actions_shape: tuple[int, ...]) -> list[int]:
    """Each episode's first row in 'acts', and then the number of rows. `indices` are the split points between them."""
    whole = indices.dtype.kind in "iu" or not indices.size  # numpy makes floats of an empty list
    if whole and actions_shape and indices.shape == (episodes - 1,):
        edges = [0, *indices.tolist(), actions_shape[0]]
        if edges == sorted(edges):
            return edges
    raise UserError(
        f"{path}: 'indices' must hold the rising rows of 'acts' at which the {episodes} episodes of 'terminal' are "
        "split. Export it again."
    )
