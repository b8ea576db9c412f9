"""Action chunks (Li et al., arXiv 2507.07969): h steps, played open loop, count as one action.

An objective needs no code for them. It is given a batch in which each step is a whole chunk.
"""

from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from ...data import Batch, Sampling, Spaces, UserError
from ...data.actions import ActionCodec

SPAN = "chunk_span"  # the extra that holds each chunk's number of real steps


def chunk_codec(spaces: Spaces, length: int) -> ActionCodec:
    """The actions that the heads see."""
    if length == 1:
        return spaces.actions
    if spaces.actions.kind != "continuous":
        raise UserError(f"Agent.chunk_length = {length} needs a Box of actions, but these are {spaces.action_space}.")
    return ActionCodec(Box(-1, 1, (length * spaces.actions.width,), np.float32))


def with_lookahead(sampling: Sampling, length: int) -> Sampling:
    """Windows that also hold the rest of their last step's chunk."""
    return replace(sampling, max_steps=sampling.max_steps + length - 1)


def as_chunks(
    batch: Batch[Tensor], states: Tensor, length: int, gamma: float, sampling: Sampling
) -> tuple[Batch[Tensor], Tensor]:
    """A batch with a window of one step for each chunk, and the states (N, D) of its rows.

    A chunk's reward is its discounted sum. One that passes the episode's end repeats the last action, and one that
    passes only the window's end is unknown. `sampling` is the agent's, without the lookahead.
    """
    offsets = torch.arange(length, device=states.device)
    first = torch.arange(len(batch.rows), device=states.device)
    # Steps that begin no whole chunk cost no work, if other windows reach those of them that end an episode.
    if set(batch.lengths) == {sampling.max_steps + length} and sampling.overhang in ("right", "both"):
        first = first.view(len(batch.lengths), -1)[:, : sampling.max_steps].flatten()
    span = batch.remaining[first].clamp(max=length)
    steps = first[:, None] + offsets.minimum(span[:, None] - 1)  # (M, h)
    last = steps[:, -1]
    whole = (span == length) | batch.terminated[last] | batch.truncated[last]
    rows = torch.stack([batch.rows[first], batch.rows[last] + 1], 1).flatten()
    chunks = replace(
        batch,
        observations={key: values[rows] for key, values in batch.observations.items()},
        rl2=batch.rl2[rows],
        time=batch.time[rows],
        lengths=(2,) * len(first),
        rows=2 * torch.arange(len(first), device=states.device),
        actions=batch.actions[steps].flatten(1),
        known=batch.known[steps].all(1) & whole,
        rewards=(batch.rewards[steps] * (offsets < span[:, None]) * gamma**offsets).sum(1),
        terminated=batch.terminated[last],
        truncated=batch.truncated[last],
        remaining=torch.ones_like(span),
        fresh=batch.fresh[first],
        extras={name: values[first] for name, values in batch.extras.items()} | {SPAN: span},
    )
    return chunks, states.index_select(0, rows)


def play_chunk(playing: Tensor, new: Tensor, time: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """This step's actions (S, A), and the chunks (S, hA) that they are from: a `new` one at every h-th step."""
    place = time % length
    chunks = torch.where(place[:, None] == 0, new, playing)
    by_step = chunks.unflatten(1, (length, -1))
    return by_step.gather(1, place[:, None, None].expand(-1, 1, by_step.shape[2]))[:, 0], chunks
