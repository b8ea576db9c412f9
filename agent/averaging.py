"""Slow copies of networks: the TD targets, and the weights that act."""

import copy
from typing import TypeVar

import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def slow_copy(module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False).eval()


class Follower:
    """Moves the parameters of copies towards their sources, in one fused call."""

    def __init__(self, rate: float, *pairs: tuple[nn.Module, nn.Module]) -> None:
        self.rate = rate
        self._copies = [p for target, _ in pairs for p in target.parameters()]
        self._sources = [p for _, source in pairs for p in source.parameters()]

    @torch.no_grad()
    def __call__(self) -> None:
        torch._foreach_lerp_(self._copies, self._sources, self.rate)  # pyright: ignore


@torch.no_grad()
def copy_buffers(target: nn.Module, source: nn.Module) -> None:
    """Running statistics are averages already."""
    for mine, theirs in zip(target.buffers(), source.buffers(), strict=True):
        mine.copy_(theirs)
