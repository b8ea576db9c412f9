"""What a PPO policy with memory sees, by a rule that acting and learning can both follow exactly.

An episode is cut into blocks of W steps. A step sees its own block and the one before: at least the last W steps, and
at most 2W. Its position is counted from there.
"""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...data import Timesteps
from ...encoders import TrajEncoder


def context_start(time: int, block: int) -> int:
    return max(time // block - 1, 0) * block


class Contexts:
    """Two memories per slot, which start afresh in turns, a block apart. `embed` is the timestep encoder."""

    def __init__(
        self, embed: Callable[[Timesteps[Tensor]], Tensor], encoder: TrajEncoder, slots: int, block: int
    ) -> None:
        self.embed, self.encoder, self.block = embed, encoder, block
        self._memory = encoder.new_memory(2 * slots)
        self._history: list[deque[tuple[Timesteps[Tensor], int, int]]] = [deque() for _ in range(slots)]
        self.stale = False  # the weights have changed since the memories were written

    def states(self, slots: np.ndarray, times: np.ndarray, steps: Timesteps[Tensor]) -> Tensor:
        """(S, D)"""
        if self.stale:
            self._replay()
        for row, (slot, time) in enumerate(zip(slots.tolist(), times.tolist(), strict=True)):
            history = self._history[slot]
            if time == 0:
                history.clear()
            history.append((steps, row, time))
            while history[0][2] < context_start(time, self.block):
                history.popleft()
        return self._step(torch.as_tensor(slots, device=steps.time.device), steps)

    def _step(self, slots: Tensor, steps: Timesteps[Tensor]) -> Tensor:
        pair, time = torch.arange(2, device=slots.device), steps.time
        positions = (time[:, None] - self.block * pair) % (2 * self.block)
        x = self.embed(steps).repeat_interleave(2, 0)
        states = self.encoder.step(x, positions.flatten(), self._memory, (2 * slots[:, None] + pair).flatten())
        older = (time // self.block - 1).clamp(min=0) % 2
        return states[2 * torch.arange(len(slots), device=slots.device) + older]

    def _replay(self) -> None:
        self.stale = False
        for index in range(max(map(len, self._history))):
            slots = [slot for slot, history in enumerate(self._history) if index < len(history)]
            rows = [self._history[slot][index][:2] for slot in slots]
            observations = {k: torch.stack([s.observations[k][r] for s, r in rows]) for k in rows[0][0].observations}
            rl2, time = torch.stack([s.rl2[r] for s, r in rows]), torch.stack([s.time[r] for s, r in rows])
            self._step(torch.tensor(slots, device=time.device), Timesteps(observations, rl2, time, None))
