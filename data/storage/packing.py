"""Packs many batches at once, straight from the blocks that hold the data.

The batches equal those of `Batch.pack`, which spends most of its time in Python when windows are small. Here all the
windows of a chunk of batches are read block by block into one large batch, and each batch is then taken out of that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..batch import Batch, Window, extra_dtype, ranges, regroup, with_gaps
from ..datasets.sampling import Draw
from ..spaces import Spaces
from ..trajectory import COST, COST_WEIGHT
from .store import Block

CHUNK_BYTES = 2**21  # about how much is read at once; a few copies of it exist at a time
INDEX_BYTES = 64  # a row's share of the index arrays


class _Places(NamedTuple):
    """Where W windows are stored. Each array is (W,)."""

    blocks: np.ndarray  # indices into a list of blocks
    members: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def take(self, index: slice | np.ndarray) -> "_Places":
        return _Places(*(column[index] for column in self))


def pack_draws(
    draws: Sequence[Draw], batch_numbers: np.ndarray, batch_size: int, spaces: Spaces, pad_to: int | None
) -> Iterator[Batch[np.ndarray]]:
    """Yields the batches in order. `batch_numbers` says, for the draws' windows end to end, which batch each joins."""
    blocks, places = _locate(draws)
    places = places.take(np.argsort(batch_numbers, kind="stable"))

    stored_bytes = np.array([block.total_bytes / len(block.rewards) for block in blocks])
    row_bytes = stored_bytes[places.blocks] + 8 * spaces.rl2_width + INDEX_BYTES
    steps = places.stops - places.starts if pad_to is None else pad_to
    batch_bytes = (row_bytes * (steps + 1)).reshape(-1, batch_size).sum(1)
    chunk_of_batch = (np.cumsum(batch_bytes) - batch_bytes) // CHUNK_BYTES
    edges = [0, *(np.flatnonzero(np.diff(chunk_of_batch)) + 1).tolist(), len(batch_bytes)]

    for first, last in pairwise(edges):
        chunk = places.take(slice(first * batch_size, last * batch_size))
        extras = _extra_layouts([blocks[i] for i in np.unique(chunk.blocks)])
        if extras is None or last - first < 3:
            # For batches this large the cost is in copying, and `Batch.pack` copies least.
            yield from _pack_one_by_one(blocks, chunk, batch_size, spaces, pad_to)
        else:
            yield from _pack_together(blocks, chunk, batch_size, spaces, pad_to, extras)


def _locate(draws: Sequence[Draw]) -> tuple[list[Block], _Places]:
    """The blocks of all the samplers that drew, and the places of the draws' windows in them."""
    samplers = list(dict.fromkeys(draw.sampler for draw in draws))
    sampler_of_window = np.repeat(
        [samplers.index(draw.sampler) for draw in draws], [len(draw.starts) for draw in draws]
    )
    trajectories = np.concatenate([draw.trajectories for draw in draws])
    places = _Places(
        np.empty_like(trajectories),
        np.empty_like(trajectories),
        np.concatenate([draw.starts for draw in draws]),
        np.concatenate([draw.stops for draw in draws]),
    )
    blocks: list[Block] = []
    for number, sampler in enumerate(samplers):
        own = sampler_of_window == number
        own_blocks, members = sampler.locate(trajectories[own])
        places.blocks[own] = len(blocks) + own_blocks
        places.members[own] = members
        blocks += sampler.blocks
    return blocks, places


def _extra_layouts(blocks: Sequence[Block]) -> dict[str, Any] | None:
    """Name -> (dtype, shape of a step) of the blocks' extras, or None if two blocks disagree about one."""
    layouts: dict[str, Any] = {}
    for block in blocks:
        for name, values in block.extras.items():
            layout = (extra_dtype(values.dtype), values.shape[1:])
            if layouts.setdefault(name, layout) != layout:
                return None
    return layouts


def _pack_one_by_one(
    blocks: Sequence[Block], places: _Places, batch_size: int, spaces: Spaces, pad_to: int | None
) -> Iterator[Batch[np.ndarray]]:
    columns = np.stack(places, 1).reshape(-1, batch_size, len(places))
    for batch in columns:
        windows = [Window(blocks[block][member], start, stop) for block, member, start, stop in batch.tolist()]
        yield Batch.pack(windows, spaces, pad_to)


def _pack_together(
    blocks: Sequence[Block],
    places: _Places,
    batch_size: int,
    spaces: Spaces,
    pad_to: int | None,
    extras: dict[str, Any],
) -> Iterator[Batch[np.ndarray]]:
    by_block = np.argsort(places.blocks, kind="stable")
    whole, lacks_extra = _read(blocks, places.take(by_block), spaces, extras)
    groups = np.empty_like(by_block)
    groups[by_block] = np.arange(len(by_block))
    groups = groups.reshape(-1, batch_size)
    # For each extra that only some windows have, `regroup` also carries along the flags of the steps that lack it.
    flag_names = {name: f"\0{name}" for name in lacks_extra}
    flags = {flag_names[name]: missing for name, missing in lacks_extra.items()}
    real_steps = (places.stops - places.starts).reshape(-1, batch_size).sum(1).tolist()
    batches = regroup(replace(whole, extras=whole.extras | flags), groups, pad_to)
    for batch, step_count in zip(batches, real_steps, strict=True):
        for name, flag_name in flag_names.items():
            missing = batch.extras.pop(flag_name)
            if np.count_nonzero(missing) == step_count:
                del batch.extras[name]
            else:
                batch.extras[name] = with_gaps(batch.extras[name], missing)
        yield batch


def _read(
    blocks: Sequence[Block], places: _Places, spaces: Spaces, extra_layouts: dict[str, Any]
) -> tuple[Batch[np.ndarray], dict[str, np.ndarray]]:
    """One batch of all the windows, which must be sorted by block.

    An extra that a window lacks is zero in the batch. For each such extra, the second result flags the steps (M,)
    that lack it.
    """
    steps = places.stops - places.starts
    step_ends = np.cumsum(steps)
    row_ends = np.cumsum(steps + 1)
    first_rows = row_ends - steps - 1
    window_of_step = np.repeat(np.arange(len(steps)), steps)
    rows = np.arange(step_ends[-1]) + window_of_step  # the row that each step sees
    row_count = int(row_ends[-1])

    # Each block has a run of the windows, and so a run of the rows.
    edges = [0, *(np.flatnonzero(np.diff(places.blocks)) + 1).tolist(), len(steps)]
    runs = [(blocks[places.blocks[a]], slice(a, b), slice(first_rows[a], row_ends[b - 1])) for a, b in pairwise(edges)]

    offsets = np.empty_like(steps)  # where each window's trajectory starts in its block
    ends = np.empty_like(steps)
    first_steps = np.empty_like(steps)
    terminates = np.empty(len(steps), bool)
    truncates = np.empty(len(steps), bool)
    fresh = np.empty(len(steps), bool)
    first_rl2s = np.zeros((len(steps), spaces.rl2_width), np.float32)
    for block, run, _ in runs:
        members = places.members[run]
        offsets[run] = block.starts[members]
        ends[run] = block.starts[members + 1]
        first_steps[run] = block.first_steps[members]
        terminates[run] = block.terminated[members]
        truncates[run] = [block.labels[member][0] for member in members.tolist()]
        fresh[run] = block.fresh
        if block.first_rl2s is not None:
            first_rl2s[run] = block.first_rl2s[members]

    # A row holds an observation and the step before it. A trajectory's first row has none, and is overwritten below.
    first_observations = offsets + places.members + places.starts
    observation_rows = ranges(first_observations, steps + 1)
    previous_steps = ranges(offsets + places.starts - 1, steps + 1)
    observations: dict[str, list[np.ndarray]] = {key: [] for key in spaces.leaves}
    actions = []
    rl2 = np.empty((row_count, spaces.rl2_width), np.float32)
    known = np.ones(row_count, bool)
    penalties = np.zeros(row_count, np.float32)
    extras = {name: np.zeros((row_count, *shape), dtype) for name, (dtype, shape) in extra_layouts.items()}
    has_extra = {name: np.zeros(row_count, bool) for name in extras}
    for block, run, own_rows in runs:
        for key, stored in block.observations.items():
            if block.on_disk:
                spans = zip(first_observations[run].tolist(), steps[run].tolist(), strict=True)
                observations[key] += [stored[first : first + count + 1] for first, count in spans]
            else:
                observations[key].append(stored.take(observation_rows[own_rows], axis=0))
        previous = previous_steps[own_rows]
        actions.append(block.actions.take(previous, axis=0))
        rl2[own_rows, 0] = block.rewards.take(previous)
        if block.known is not None:
            known[own_rows] = block.known.take(previous)
        for name, stored in block.extras.items():
            extras[name][own_rows] = stored.take(previous, axis=0)
            has_extra[name][own_rows] = True
        if COST in block.extras and COST_WEIGHT in block.extras:
            penalties[own_rows] = block.extras[COST][previous] * block.extras[COST_WEIGHT][previous]

    rl2[:, 1:] = spaces.actions.encode(np.concatenate(actions))
    rl2[~known, 1:] = 0
    opens = places.starts == 0
    rl2[first_rows[opens]] = first_rl2s[opens]
    terminated = np.zeros(len(rows), bool)
    terminated[step_ends - 1] = terminates & (offsets + places.stops == ends)
    truncated = np.zeros(len(rows), bool)
    truncated[step_ends - 1] = truncates & ~terminates & (offsets + places.stops == ends)

    next_rows = rows + 1
    outcomes = rl2.take(next_rows, axis=0)
    known = known[next_rows]
    batch = Batch.of(
        {key: np.concatenate(parts) for key, parts in observations.items()},
        rl2,
        ranges(first_steps + places.starts, steps + 1),
        lengths=tuple((steps + 1).tolist()),
        rows=rows,
        actions=outcomes[:, 1:],
        known=known,
        rewards=outcomes[:, 0] - penalties[next_rows],
        terminated=terminated,
        truncated=truncated,
        remaining=step_ends[window_of_step] - np.arange(len(rows)),
        known_count=int(known.sum()),
        fresh=fresh[window_of_step],
        extras={name: values[next_rows] for name, values in extras.items()},
    )
    return batch, {name: ~present[next_rows] for name, present in has_extra.items() if not present.all()}
