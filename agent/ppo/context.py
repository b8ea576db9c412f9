"""Which past steps a PPO policy with memory sees.

PPO's ratio is right only if learning gives each step exactly the context that it was acted in. A sliding window would
need a forward pass of its own for each step, so an episode is instead cut into blocks of W = `max_seq_len` steps. A
step sees its own block and the one before: at least the last W steps, and at most 2W. Positions count from there.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...data import Timesteps
from ...encoders import TrajEncoder
from ...encoders.kv_cache import announce_time


def context_start(time: int, block: int) -> int:
    """The earliest step that the step `time` sees, which is the start of the block before its own."""
    return max(time // block - 1, 0) * block


def step_in_blocks(encoder: TrajEncoder, block: int, x: Tensor, time: Tensor, memory: Any, slots: Tensor) -> Tensor:
    """`encoder.step` with the two memories for each slot that `Contexts` describes. x: (S, d_input) -> (S, D)"""
    pair = torch.arange(2, device=slots.device)
    positions = (time[:, None] - block * pair) % (2 * block)
    memory_slots = 2 * slots[:, None] + pair
    announce_time(memory, 2 * block - 1)
    states = encoder.step(x.repeat_interleave(2, 0), positions.flatten(), memory, memory_slots.flatten())
    older = (time // block - 1).clamp(min=0) % 2  # which memory of the pair started earlier
    return states[2 * torch.arange(slots.shape[0], device=slots.device) + older]


class PastStep(NamedTuple):
    """One slot's input at an earlier acting step."""

    inputs: Timesteps[Tensor]  # of all slots that acted then
    row: int  # this slot's row in `inputs`
    time: int


class Contexts:
    """The acting memory that follows the rule above.

    Each slot has two memories of the trajectory encoder. Both read every step and start afresh every 2W steps, the
    second W steps after the first. The policy acts on the state of the one that started earlier.
    """

    def __init__(
        self,
        embed: Callable[[Timesteps[Tensor]], Tensor],  # the timestep encoder
        encoder: TrajEncoder,
        slots: int,
        block: int,  # W
    ) -> None:
        self.embed = embed
        self.encoder = encoder
        self.block = block
        self.stale = False  # True if the weights have changed since the memories were written
        self._memory = encoder.new_memory(2 * slots)
        self._histories: list[deque[PastStep]] = [deque() for _ in range(slots)]  # each slot's current context

    def states(self, slots: Tensor, steps: Timesteps[Tensor]) -> Tensor:
        """Adds one step to the contexts of `slots`, and returns their states (S, D)."""
        if self.stale:
            self._rebuild_memories()
        for row, (slot, time) in enumerate(zip(slots.tolist(), steps.time.tolist(), strict=True)):
            history = self._histories[slot]
            if time == 0:
                history.clear()
            history.append(PastStep(steps, row, time))
            while history[0].time < context_start(time, self.block):
                history.popleft()
        return self._step(slots, steps)

    def _step(self, slots: Tensor, steps: Timesteps[Tensor]) -> Tensor:
        return step_in_blocks(self.encoder, self.block, self.embed(steps), steps.time, self._memory, slots)

    def _rebuild_memories(self) -> None:
        """Runs each slot's context through the current weights, oldest step first."""
        self.stale = False
        for index in range(max(map(len, self._histories))):
            slots = [slot for slot, history in enumerate(self._histories) if index < len(history)]
            past = [self._histories[slot][index] for slot in slots]
            observations = {
                key: torch.stack([step.inputs.observations[key][step.row] for step in past])
                for key in past[0].inputs.observations
            }
            rl2 = torch.stack([step.inputs.rl2[step.row] for step in past])
            time = torch.stack([step.inputs.time[step.row] for step in past])
            self._step(torch.tensor(slots, device=time.device), Timesteps(observations, rl2, time, None))
