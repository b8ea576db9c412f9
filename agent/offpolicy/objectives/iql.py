"""Implicit Q-learning (Kostrikov, Nair and Levine, arXiv 2110.06169)."""

import gin
import torch
from torch import Tensor

from ....data import Batch
from ....data.ranges import Count, Fraction, NonNegative, Positive, PositiveInt
from ....encoders.layers import HeadMLP
from ..heads.heads import Heads
from .base import CLONING, ENTROPY, FILTER, Objective, Terms


def expectile_loss(advantages: Tensor, expectile: float) -> Tensor:
    """A squared error that weighs positive errors by `expectile`, and negative ones by 1 - `expectile`."""
    return torch.where(advantages > 0, expectile, 1 - expectile) * advantages.square()


@gin.configurable
class IQLObjective(Objective):
    """Learns the value of the best actions in the data, and never asks the critics about any other action.

    expectile           how far the state value V leans towards the best stored actions; 0.5 gives their mean
    beta, max_weight    a stored action is cloned with weight exp(beta advantage), at most `max_weight`
    n_layers, d_hidden  the size of V's network

    V and the advantages are in PopArt's units, which stand in for the paper's scaling of the rewards.
    """

    ignores = ("online_coeff", *CLONING, *FILTER, *ENTROPY)

    def __init__(
        self,
        heads: Heads,
        expectile: Fraction = 0.7,
        beta: NonNegative = 3.0,
        max_weight: Positive = 100.0,
        n_layers: Count = 2,
        d_hidden: PositiveInt = 256,
    ) -> None:
        super().__init__(heads)
        self.expectile = expectile
        self.beta = beta
        self.max_weight = max_weight
        self.state_value = HeadMLP(heads.d_state, d_hidden, n_layers, len(heads.gammas), "relu")

    def forward(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Terms:
        state = states.index_select(0, batch.rows)
        state_values = self.state_value(states).float()

        # V fits an upper expectile of the target critics' values of the stored actions.
        action_values = heads.values(state, batch.actions[:, None], target=True).amin(0)
        advantages = action_values - state_values[batch.rows]
        terms = {"value_loss": expectile_loss(advantages, self.expectile)}

        # The critics bootstrap from V.
        targets = heads.bootstrap(batch, state_values[batch.rows + 1])
        terms.update(heads.critic_loss(batch, state, targets))

        # The actor clones the stored actions, weighted by their advantage.
        if heads.trains_actor:
            weights = (self.beta * advantages.detach()).exp().clamp(max=self.max_weight)
            policy = heads.policy_at(batch, state)
            terms["actor_loss"] = weights * heads.actor.cloning_loss(heads.actor_input(state), policy, batch.actions)
            terms["filter_weight"] = weights
        return terms
