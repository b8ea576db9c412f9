"""From fresh trajectories to windows that hold the context that each step was acted in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...data import Trajectory, Window
from .context import context_start


class Stretch(NamedTuple):
    """A trajectory whose steps from `first` on are to be learnt from. Those before it are context."""

    trajectory: Trajectory
    first: int


class Stitcher:
    """Joins the pieces of an agent's episode, and keeps the last `keep` steps of open ones for the next rollout."""

    def __init__(self, keep: int) -> None:
        self.keep = keep
        self._open: dict[tuple[int | None, str | None], Stretch] = {}

    def __call__(self, fresh: Sequence[Trajectory]) -> list[Stretch]:
        stretches, current = [], self._open
        for piece in fresh:
            before = current.pop((piece.episode, piece.agent), None)
            if before and before.trajectory.first_step + len(before.trajectory) == piece.first_step:
                stretch = Stretch(_joined(before.trajectory, piece), before.first)
            else:
                stretch = Stretch(piece, 0)
            if piece.terminated or piece.truncated:
                stretches.append(stretch)
            else:
                current[piece.episode, piece.agent] = stretch
        moved = {key: stretch for key, stretch in current.items() if stretch.first < len(stretch.trajectory)}
        # An episode may be abandoned without a word, and an agent may wait for a whole rollout.
        alive = {episode for episode, _ in moved}
        tails = {key: _tail(t, self.keep) for key, (t, _) in current.items() if self.keep and key[0] in alive}
        self._open = {key: Stretch(tail, len(tail)) for key, tail in tails.items()}
        return [*stretches, *moved.values()]


def _joined(a: Trajectory, b: Trajectory) -> Trajectory:
    return replace(
        b,
        observations={key: np.concatenate([rows[:-1], b.observations[key]]) for key, rows in a.observations.items()},
        actions=np.concatenate([a.actions, b.actions]),
        rewards=np.concatenate([a.rewards, b.rewards]),
        extras={name: np.concatenate([values, b.extras[name]]) for name, values in a.extras.items()},
        first_step=a.first_step,
        first_rl2=a.first_rl2,
    )


def _tail(t: Trajectory, steps: int) -> Trajectory:
    """One step more than asked for, which holds the reward and action that the next row sees."""
    if (cut := len(t) - steps - 1) <= 0:
        return t
    return replace(
        t,
        observations={key: rows[cut:] for key, rows in t.observations.items()},
        actions=t.actions[cut:],
        rewards=t.rewards[cut:],
        extras={name: values[cut:] for name, values in t.extras.items()},
        first_step=t.first_step + cut,
        first_rl2=None,
    )


class Span(NamedTuple):
    """A window whose steps from `first` on are to be learnt from. Unless `last`, the next span goes on from it."""

    window: Window
    first: int
    last: bool = True


def spans_of(stretch: Stretch, block: int | None) -> list[Span]:
    """One for each context that its steps were acted in."""
    trajectory, first = stretch
    if not block:
        return [Span(Window(trajectory, first, len(trajectory)), first)]
    spans, offset = [], trajectory.first_step
    while first < len(trajectory):
        start = context_start(offset + first, block) - offset
        stop = min(start + 2 * block, len(trajectory))
        spans.append(Span(Window(trajectory, max(start, 0), stop), first, stop == len(trajectory)))
        first = stop
    return spans
