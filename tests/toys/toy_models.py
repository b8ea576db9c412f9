"""Encoders, and an agent that can be interrupted, as a user might write them."""

import os
import signal

import gin
import torch
from torch import nn

from ginrl.agent import Agent
from ginrl.encoders import TstepEncoder


@gin.configurable
class Awkward(TstepEncoder):
    """Has dropout, batch norm and tied weights."""

    d_output = 8

    def __init__(self, spaces):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 8), nn.Linear(8, 8))
        self.layers[4].weight = self.layers[3].weight

    def forward(self, observations, rl2):
        return self.layers(observations["observation"])


@gin.configurable
class Poisoned(Awkward):
    """Acts soundly, and gives NaN to learn from."""

    def forward(self, observations, rl2):
        return super().forward(observations, rl2) * (torch.nan if self.training else 1)


@gin.configurable
def interruptible(setup, learner=Agent):
    """Stops after the first update of the epoch that TOY_STOP names, as 'phase epoch signal'."""
    agent, (phase, epoch, name) = learner(setup), os.environ.get("TOY_STOP", "- -1 -").split()
    learn, begin_epoch, begun = agent.learn, agent.begin_epoch, []

    def learn_and_stop(fresh, optim):
        for metrics in learn(fresh, optim):
            yield metrics
            if gin.current_scope() == [phase] and begun[-1] == int(epoch):
                signal.raise_signal(signal.Signals[name])

    agent.learn, agent.begin_epoch = learn_and_stop, lambda epoch, rng: (begun.append(epoch), begin_epoch(epoch, rng))
    return agent
