"""The one way from a state to an action. Acting, TD targets, forecasts and export all go through a `Chooser`."""

from typing import NamedTuple

from torch import Generator, Tensor, nn

from .actors import BaseActor
from .critics import BaseCritics


class Choice(NamedTuple):
    actions: Tensor  # (S, A), encoded. With chunks, A holds all the chunk's steps.
    probabilities: Tensor | None = None  # (S, A), for choices and bits
    values: Tensor | None = None  # (S, K): the candidates' raw values, if the critics chose among several


class Chooser(nn.Module):
    """Takes the actor's own action. An objective may provide a subclass that asks the critics too."""

    def __init__(self, actor: BaseActor) -> None:
        super().__init__()
        self.actor = actor

    def forward(self, state: Tensor, illegal: Tensor | None, time: Tensor, noise: Generator | None = None) -> Choice:
        """The action in each state (S, D). Without `noise` it is greedy, and depends on the arguments alone.

        illegal: (S, A), the action mask; time: (S,), the steps' indices in their episodes.
        """
        policy = self.actor(state, illegal, acting=True)
        actions = policy.mode() if noise is None else policy.sample(noise)
        return Choice(actions[:, -1].float(), None if policy.probabilities is None else policy.probabilities[:, -1])

    def value(self, state: Tensor, illegal: Tensor | None, critics: BaseCritics, samples: int) -> Tensor:
        """What a TD target bootstraps from: the critics' raw values (C, M, G) of sampled actions in states (M, D)."""
        return critics.value_of(self.actor(state, illegal), critics.prepare(state), samples)
