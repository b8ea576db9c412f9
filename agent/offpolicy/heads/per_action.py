"""An actor and critics that score every action of a discrete choice with the same weights.

They need a timestep encoder that describes each action: its output begins with `features_per_action` numbers for each
one, in order, and it has an attribute of that name. The rest of the state is context that all actions share.
"""

import gin
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....data import UserError
from ....data.actions import ActionCodec
from ....data.ranges import BelowOne, PositiveInt
from ...distributions import Categorical, Distribution
from .actors import BaseActor
from .critics import BaseCritics, EnsembleLinear


class Scorer(nn.Module):
    """C MLPs with one hidden layer. Each maps one action's features and the context to a score for each discount."""

    def __init__(
        self, d_state: int, actions: ActionCodec, n_gammas: int, members: int, features_per_action: int, d_hidden: int
    ) -> None:
        super().__init__()
        if actions.kind != "discrete":
            raise UserError(f"ScoringActor and ScoringCritics need Discrete actions, but these are {actions.kind}.")
        self.members = members
        self.features_per_action = features_per_action
        self.d_actions = actions.width * features_per_action
        self.d_context = d_state - self.d_actions
        if self.d_context < 1:
            raise UserError(
                f"A state of {d_state} numbers cannot hold {features_per_action} features for each of {actions.width} "
                "actions and a context. ScoringActor and ScoringCritics need an encoder that describes each action, "
                "such as MatchupTstepEncoder, with the same features_per_action."
            )
        self.action = EnsembleLinear(members, features_per_action, d_hidden)
        self.context = EnsembleLinear(members, self.d_context, d_hidden)
        self.output = EnsembleLinear(members, d_hidden, n_gammas)

    def context_of(self, state: Tensor) -> Tensor:
        """(M, D) -> (C, M, d_context)"""
        return state[:, self.d_actions :].expand(self.members, -1, -1)

    def forward(self, state: Tensor) -> Tensor:
        """(M, D) -> (C, M, G, A)"""
        by_action = (-1, self.d_actions // self.features_per_action)
        features = state[:, : self.d_actions].reshape(-1, self.features_per_action)
        hidden = self.action(features.expand(self.members, -1, -1)).unflatten(1, by_action)
        hidden = F.leaky_relu(hidden + self.context(self.context_of(state))[:, :, None])
        return self.output(hidden.flatten(1, 2)).unflatten(1, by_action).transpose(2, 3).float()


@gin.configurable
class ScoringActor(BaseActor):
    """Each action's logit is its score. A probability is at least `prob_floor`, and can rise again from there."""

    def __init__(
        self,
        d_state: int,
        actions: ActionCodec,
        n_gammas: int,
        features_per_action: PositiveInt = 32,
        d_hidden: PositiveInt = 64,
        prob_floor: BelowOne = 0.001,
    ) -> None:
        super().__init__(d_state, actions, n_gammas)
        self.scorer = Scorer(d_state, actions, n_gammas, 1, features_per_action, d_hidden)
        self.sizes = actions.sizes
        self.floor = prob_floor

    def forward(self, state: Tensor, illegal: Tensor | None = None, acting: bool = False) -> Distribution:
        logits = self.scorer(state)[0]
        return Categorical(logits[:, -1:] if acting else logits, self.sizes, self.floor, 1.0, illegal)


@gin.configurable
class ScoringCritics(BaseCritics):
    """Each action's value is its score plus a value of the context, as in a dueling network (Wang et al., arXiv
    1511.06581). They regress on normalised returns."""

    tabular = True

    def __init__(
        self,
        d_state: int,
        actions: ActionCodec,
        gammas: list[float],
        members: int,
        features_per_action: PositiveInt = 32,
        d_hidden: PositiveInt = 64,
    ) -> None:
        super().__init__(d_state, actions, gammas, members)
        self.scorer = Scorer(d_state, actions, len(gammas), members, features_per_action, d_hidden)
        self.hidden = EnsembleLinear(members, self.scorer.d_context, d_hidden)
        self.value = EnsembleLinear(members, d_hidden, len(gammas))

    def prepare(self, state: Tensor) -> Tensor:
        """Every action's value (C, M, G, A)."""
        value = self.value(F.leaky_relu(self.hidden(self.scorer.context_of(state))))
        return self.scorer(state) + value.float()[..., None]

    def forward(self, prepared: Tensor, actions: Tensor) -> Tensor:
        return (prepared * actions).sum(-1)

    def expected(self, prepared: Tensor, actions: Tensor) -> Tensor:
        return self(prepared.detach(), actions)

    @torch.no_grad()
    def rescale(self, scale: Tensor, shift: Tensor) -> bool:
        for layer in (self.scorer.output, self.value):
            layer.weight.mul_(scale)
            layer.bias.mul_(scale)
        self.value.bias.add_(shift)
        return True


def check_action_features(encoder: nn.Module, *heads: nn.Module) -> None:
    """Refuses a scoring head that would cut the state into other pieces than the timestep encoder made."""
    made = getattr(encoder, "features_per_action", None)
    for head in heads:
        if isinstance(head, ScoringActor | ScoringCritics) and head.scorer.features_per_action != made:
            gives = f"gives {made}" if made else "does not describe each action, as MatchupTstepEncoder does"
            raise UserError(
                f"{type(head).__name__}.features_per_action is {head.scorer.features_per_action}, but "
                f"{type(encoder).__name__} {gives}."
            )
