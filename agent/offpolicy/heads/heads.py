"""The actor and the critics, with the operations on them that every objective needs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ....data import Batch
from ....data.actions import ActionCodec
from ...distributions import Distribution
from ...popart import PopArtLayer
from ..chunks import SPAN
from ..settings import AgentSettings
from .actors import BaseActor
from .choosing import Chooser
from .critics import BaseCritics
from .targets import reduce_critics, td_targets


@dataclass(eq=False, kw_only=True)
class Heads(AgentSettings):
    """What an `Objective` sees of the agent: its settings, and these parts.

    Every value is normalised: it is in PopArt's units, in which the TD targets have mean 0 and deviation 1. The targets
    themselves are sums of rewards, since they are what sets those units.
    """

    actor: BaseActor
    critics: BaseCritics
    target_actor: BaseActor
    target_critics: BaseCritics
    target_chooser: Chooser  # chooses the next action of a TD target
    value_norm: PopArtLayer
    actions: ActionCodec  # of what the actor gives, which with chunks is several steps
    gammas: Tensor  # (G,): the discounts. The last belongs to the policy that acts.
    d_state: int
    cloning_weight: Tensor  # `offline_coeff` after its schedule; a tensor, so that a compiled graph can follow it
    trains_actor: bool = True  # False in the updates that `actor_update_interval` leaves to the critics

    def policy_at(self, batch: Batch[Tensor], state: Tensor) -> Distribution:
        """The actor's distribution at each step's state (M, D)."""
        return self.actor(self.actor_input(state), illegal_at(batch, batch.rows))

    def actor_input(self, state: Tensor) -> Tensor:
        """The state, cut off from the encoders' gradient if the actor is not to train them."""
        return state if self.actor_trains_encoders else state.detach()

    def values(self, state: Tensor, actions: Tensor, target: bool = False) -> Tensor:
        """Each critic's value (C, M, G) of actions (M, 1 or G, A). Only the actions get a gradient."""
        critics = self.target_critics if target else self.critics
        raw = critics.expected(critics.prepare(state.detach()), actions.expand(-1, len(self.gammas), -1))
        return critics.normalized(raw, self.value_norm)

    def values_of(self, prepared: Tensor, actions: Tensor) -> Tensor:
        """As `values`, from `critics.prepare(state)`."""
        return self.critics.normalized(self.critics.expected(prepared, actions), self.value_norm)

    def policy_values(self, policy: Distribution, prepared: Tensor, samples: int = 1) -> Tensor:
        """Each critic's value (C, M, G) of the policy's own actions. `prepared` is `critics.prepare(state)`."""
        return self.critics.normalized(self.critics.value_of(policy, prepared, samples), self.value_norm)

    @torch.no_grad()
    def bootstrap(self, batch: Batch[Tensor], next_values: Tensor) -> Tensor:
        """TD targets (M, G), from the values (M, G) of each step's next state."""
        rewards = self.reward_multiplier * batch.rewards
        next_returns = self.value_norm.to_returns(next_values)
        discounts = self.gammas ** batch.extras[SPAN][:, None] if SPAN in batch.extras else self.gammas
        return td_targets(rewards, batch.terminated, batch.remaining, next_returns, discounts, self.n_step)

    @torch.no_grad()
    def targets(self, batch: Batch[Tensor], states: Tensor) -> Tensor:
        """TD targets (M, G) that bootstrap from the target critics' value of the policy. states: (N, D)."""
        rows, critics, samples = batch.rows + 1, self.target_critics, self.num_actions_for_value_in_critic_loss
        values = self.target_chooser.value(states.index_select(0, rows), illegal_at(batch, rows), critics, samples)
        minimum = self.online_coeff > 0 if self.target_reduction == "auto" else self.target_reduction == "min"
        values = reduce_critics(values, self.num_critics_td, minimum)
        return self.bootstrap(batch, critics.normalized(values, self.value_norm))

    def critic_terms(self, batch: Batch[Tensor], prepared: Tensor, targets: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """As `critic_loss`, from `critics.prepare(state)`. Also returns the mean value (M, G) of the stored actions."""
        if self.value_norm.training:
            self.value_norm.update(targets, batch.known)
        outputs = self.critics.of_stored(prepared, batch.actions)
        value = self.critics.normalized(self.critics.raw(outputs.detach()).mean(0), self.value_norm)
        terms = {
            "critic_loss": self.critics.loss(outputs, targets, self.value_norm).mean(0),
            "value": self.value_norm.to_returns(value) / self.reward_multiplier,
        }
        return terms, value

    def critic_loss(self, batch: Batch[Tensor], state: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The terms 'critic_loss' and 'value' for each step's state (M, D) and TD target (M, G). Moves PopArt too."""
        return self.critic_terms(batch, self.critics.prepare(state), targets)[0]


def illegal_at(batch: Batch[Tensor], rows: Tensor) -> Tensor | None:
    return None if batch.illegal is None else batch.illegal[rows]
