"""Slowly moving copies of networks: the target networks, and the average of the weights that is scored."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


class MovingAverages:
    def __init__(self) -> None:
        self._parameters: list[tuple[list[Tensor], list[Tensor], float]] = []
        self._modules: list[tuple[nn.Module, nn.Module]] = []

    def follow(self, source: Module, rate: float) -> Module:
        """A copy that takes no gradient, stays in evaluation mode, and follows `source` at that rate."""
        average = copy.deepcopy(source).requires_grad_(False).eval()
        self._modules.append((average, source))
        if parameters := list(source.parameters()):
            self._parameters.append((list(average.parameters()), list(parameters), rate))
        return average

    @torch.no_grad()
    def update(self) -> None:
        for copies, sources, rate in self._parameters:
            torch._foreach_lerp_(copies, sources, rate)  # pyright: ignore

    @torch.no_grad()
    def copy_buffers(self) -> None:
        """Buffers are copied and not averaged, since running statistics are averages already."""
        for average, source in self._modules:
            for mine, theirs in zip(average.buffers(), source.buffers(), strict=True):
                mine.copy_(theirs)
