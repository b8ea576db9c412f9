"""Replays logged episodes to a policy (teacher forcing), to find what it would have done at each of their steps."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...agent.learner import Policy
from ...data import Batch, Spaces, Timesteps, Trajectory, Window
from ...data.actions import ActionCodec
from ...data.batch import ranges
from ...data.choices import choices

MOST_SLOTS = 256  # episodes that are replayed at once
MOST_ENTRIES = 2**27  # of their observations
WIDEST = 256  # entries of one key; more, as in an image, are projected at random

Pieces = list[Trajectory]  # of one episode, in order


class Replay(NamedTuple):
    """Episodes end to end. One of T steps has T + 1 rows, and its last has no action, reward or end."""

    observations: np.ndarray  # (N, D), flat
    time: np.ndarray  # (N,)
    plans: np.ndarray  # (N, h, A): the policy's action, then the rest of its chunk, then zeros
    actions: np.ndarray  # (N, A): the logged one
    known: np.ndarray  # (N,): the row has a logged action
    rewards: np.ndarray  # (N,)
    terminated: np.ndarray  # (N,)
    truncated: np.ndarray  # (N,)


def join_pieces(trajectories: Iterable[Trajectory]) -> list[Pieces]:
    """The episodes among them. A piece whose beginning is missing is left out, since a memory could not be rebuilt."""
    episodes: list[Pieces] = []
    unfinished: dict[tuple[object, ...], Pieces] = {}
    for t in trajectories:
        if t.first_step == 0:
            episodes.append(pieces := [])
        elif (pieces := unfinished.pop((t.scenario, t.episode, t.agent, t.first_step), None)) is None:
            continue
        pieces.append(t)
        if not (t.terminated or t.truncated):
            unfinished[t.scenario, t.episode, t.agent, t.first_step + len(t)] = pieces
    return episodes


def replay(
    make_policy: Callable[[int], Policy], episodes: Sequence[Pieces], spaces: Spaces, chunk: int, greedy: bool
) -> Replay:
    """`make_policy` takes a number of slots. Its policy plans `chunk` steps at a time."""
    longest = max(sum(map(len, pieces)) for pieces in episodes)
    entries = longest * sum(map(math.prod, spaces.shapes.values()))
    size = min(max(MOST_ENTRIES // entries, 1), MOST_SLOTS)
    groups = [episodes[first : first + size] for first in range(0, len(episodes), size)]
    parts = [_side_by_side(make_policy(len(group)), group, spaces, chunk, greedy) for group in groups]
    return Replay(*map(np.concatenate, zip(*parts, strict=True)))


def _side_by_side(policy: Policy, episodes: Sequence[Pieces], spaces: Spaces, chunk: int, greedy: bool) -> Replay:
    batch = Batch.pack([Window(t, 0, len(t)) for pieces in episodes for t in pieces], spaces)
    lengths = np.array([sum(map(len, pieces)) for pieces in episodes])
    ends = lengths.cumsum()
    rows = np.insert(batch.rows, ends, batch.rows[ends - 1] + 1)  # two pieces share a row
    firsts = ends - lengths + np.arange(len(episodes))

    # The last observation is repeated until its chunk has been played out.
    played = np.zeros((len(episodes), lengths.max() // chunk + 1, 2 * chunk, spaces.actions.width), np.float32)
    for time in range(played.shape[1] * chunk):
        slots = np.flatnonzero(time // chunk <= lengths // chunk)
        now = rows[firsts[slots] + np.minimum(time, lengths[slots])]
        seen = {key: values[now] for key, values in batch.observations.items()}
        illegal = None if batch.illegal is None else batch.illegal[now]
        steps = Timesteps(seen, batch.rl2[now], np.full(len(slots), time), illegal)
        played[slots, time // chunk, time % chunk] = policy.act(slots, steps, greedy).actions

    slot, times = np.arange(len(episodes)).repeat(lengths + 1), ranges(np.zeros_like(lengths), lengths + 1)
    plans = played[slot[:, None], times[:, None] // chunk, times[:, None] % chunk + np.arange(chunk)]
    logged = (batch.actions, batch.known, batch.rl2[batch.rows + 1, 0], batch.terminated, batch.truncated)
    flat = np.hstack([_flat(batch.observations[key][rows], spaces, key) for key in spaces.inputs])
    return Replay(flat, times, plans, *(np.insert(values, ends, 0, axis=0) for values in logged))


def _flat(values: np.ndarray, spaces: Spaces, key: str) -> np.ndarray:
    """(N, ...) -> (N, at most WIDEST), with choices one-hot."""
    if choices(spaces.leaves[key]):
        values = ActionCodec(spaces.leaves[key]).encode(values)
    flat = values.reshape(len(values), -1).astype(np.float32)
    if flat.shape[1] <= WIDEST:
        return flat
    return flat @ np.random.default_rng(0).standard_normal((flat.shape[1], WIDEST), np.float32)
