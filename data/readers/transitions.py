"""Joins steps that each store their next observation."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..errors import UserError
from ..validation import field_name, finite

Observations = dict[str, np.ndarray]


def unbroken(
    where: str, observations: Observations, following: Observations, first_row: int = 0
) -> Iterator[tuple[slice, Observations]]:
    """Each run of steps that lead into one another, with its T + 1 observations.

    Where a step's next observation is not the next step's, there was a reset or steps are missing.
    """
    shapes = [{key: array.shape for key, array in arrays.items()} for arrays in (observations, following)]
    if shapes[0] != shapes[1]:
        raise UserError(f"{where}: the observations are {shapes[0]} but the next ones {shapes[1]}. They must agree.")
    steps = len(next(iter(observations.values())))
    breaks = np.zeros(steps - 1, bool)
    for key in observations:
        now = finite(where, field_name(key), observations[key], first_row)
        then = finite(where, f"next_{field_name(key)}", following[key], first_row)
        same = then[:-1] == now[1:]
        if not same.all():
            same = np.isclose(then[:-1], now[1:], rtol=1e-6)  # the two may be stored at different precisions
            breaks |= ~same.reshape(steps - 1, -1).all(1)
    for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), steps]):
        rows = slice(start, stop)
        yield rows, {key: np.concatenate([now[rows], following[key][rows][-1:]]) for key, now in observations.items()}
