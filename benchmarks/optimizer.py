"""Optim's step beside the same step by torch.optim.AdamW, on a network the size of PPO's."""

import torch
from torch import nn

from ginrl.agent.learner import Loss
from ginrl.experiments.runtime.distributed import DistributedRuntime
from ginrl.experiments.runtime.optim import Optim

from .table import Rows
from .timing import REPEATS, rates


def optimizer(repeats: int = REPEATS) -> Rows:
    """Both differentiate one loss, clip the gradient, and take a fused step. Only Optim checks that all is finite."""
    network = nn.Sequential(*(nn.Linear(64, 64) for _ in range(6)))
    inputs = torch.randn(1, 64)
    ours = Optim(network, DistributedRuntime(), 1e-6, grad_clip=0.5)
    theirs = torch.optim.AdamW(network.parameters(), 1e-6, fused=True)

    def our_step() -> float:
        ours.step([Loss(network(inputs).sum(), 1)])
        return 1

    def their_step() -> float:
        theirs.zero_grad()
        network(inputs).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        theirs.step()
        return 1

    found = rates({"Optim": our_step, "torch.optim.AdamW": their_step}, repeats)
    yield "CPU ms per update", {name: 1000 / value for name, value in found.items()}
