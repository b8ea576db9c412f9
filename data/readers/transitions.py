"""Makes trajectories from formats that store a next observation with every step."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..errors import UserError
from .validation import field_name, finite

Observations = dict[str, np.ndarray]


def split_at_gaps(
    where: str, observations: Observations, following: Observations, first_row: int = 0
) -> Iterator[tuple[slice, Observations]]:
    """Yields each run of consecutive steps: its rows, and its T + 1 observations.

    A gap is where a step's next observation (in `following`) differs from the next step's observation. There the
    environment was reset, or steps are missing.
    """
    shapes = [{key: array.shape for key, array in arrays.items()} for arrays in (observations, following)]
    if shapes[0] != shapes[1]:
        raise UserError(f"{where}: the observations are {shapes[0]} but the next ones {shapes[1]}. They must agree.")
    steps = len(next(iter(observations.values())))
    breaks = np.zeros(steps - 1, bool)
    for key in observations:
        now = finite(where, field_name(key), observations[key], first_row)
        after = finite(where, f"next_{field_name(key)}", following[key], first_row)
        same = after[:-1] == now[1:]
        if not same.all():
            same = np.isclose(after[:-1], now[1:], rtol=1e-6)  # the two may be stored at different precisions
            breaks |= ~same.reshape(steps - 1, -1).all(1)
    for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), steps]):
        rows = slice(start, stop)
        yield rows, {key: np.concatenate([now[rows], following[key][rows][-1:]]) for key, now in observations.items()}
