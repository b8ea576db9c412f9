"""Carries the first entries of each timestep's vector round a trajectory encoder."""

from typing import Any

import torch
from torch import Tensor

from .traj import TrajEncoder


class Bypass(TrajEncoder):
    """The state is the input's first `d_bypass` entries, and then what `inner` makes of the others."""

    def __init__(self, inner: TrajEncoder, d_inner: int, d_bypass: int) -> None:
        super().__init__()
        self.inner = inner
        self.d_bypass = d_bypass
        self.d_output = d_bypass + d_inner
        self.remembers = getattr(inner, "remembers", True)

    def forward(self, x: Tensor, time: Tensor, lengths: tuple[int, ...]) -> Tensor:
        states = self.inner(x[:, self.d_bypass :], time, lengths)
        return torch.cat([x[:, : self.d_bypass], states], 1)

    def new_memory(self, slots: int) -> Any:
        return self.inner.new_memory(slots)

    def step(self, x: Tensor, time: Tensor, memory: Any, slots: Tensor) -> Tensor:
        states = self.inner.step(x[:, self.d_bypass :], time, memory, slots)
        return torch.cat([x[:, : self.d_bypass], states], 1)
