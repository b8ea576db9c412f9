"""The actor and the critics, with the operations on them that every objective needs."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ....data import Batch
from ...distributions import Distribution
from ...popart import PopArtLayer
from .actors import BaseActor
from .critics import BaseCritics
from .targets import reduce_critics, td_targets


class Heads(nn.Module):
    """What an `Objective` sees of the agent. `Agent` is a subclass, so all its settings are attributes here too.

    A value is "normalised" when it is in PopArt's units, in which the TD targets have mean 0 and deviation 1.
    """

    actor: BaseActor
    critics: BaseCritics
    target_actor: BaseActor
    target_critics: BaseCritics
    value_norm: PopArtLayer
    gammas: Tensor
    """(G,): the discounts. The last belongs to the policy that acts."""
    d_state: int
    """The width D of a state."""
    online_weight: Tensor
    """`online_coeff` after its ramp. It is a tensor, so that a compiled loss need not be compiled again."""
    cloning_weight: Tensor
    """`offline_coeff` after its schedule."""
    actor_trains_encoders: bool
    """The agent's setting, which an objective may switch on."""
    trains_actor: bool = True
    """False in the updates that `actor_update_interval` leaves to the critics."""

    if TYPE_CHECKING:  # the agent's settings and encoders

        def __getattr__(self, name: str) -> Any: ...

    def policy_at(self, batch: Batch[Tensor], state: Tensor) -> Distribution:
        """The actor's distribution at each step's state (M, D)."""
        illegal = None if batch.illegal is None else batch.illegal[batch.rows]
        return self.actor(self.actor_input(state), illegal)

    def actor_input(self, state: Tensor) -> Tensor:
        """The state, cut off from the encoders' gradient if the actor is not to train them."""
        return state if self.actor_trains_encoders else state.detach()

    def values(self, state: Tensor, actions: Tensor, target: bool = False) -> Tensor:
        """Each critic's normalised value (C, M, G) of actions (M, 1 or G, A). Only the actions get a gradient."""
        critics = self.target_critics if target else self.critics
        raw = critics.expected(critics.prepare(state.detach()), actions.expand(-1, len(self.gammas), -1))
        return critics.normalized(raw, self.value_norm)

    @torch.no_grad()
    def bootstrap(self, batch: Batch[Tensor], next_values: Tensor) -> Tensor:
        """TD targets (M, G) in scaled returns, from the normalised values (M, G) of each step's next state."""
        rewards = self.reward_multiplier * batch.rewards
        next_returns = self.value_norm.to_returns(next_values)
        return td_targets(rewards, batch.terminated, batch.remaining, next_returns, self.gammas, self.n_step)

    @torch.no_grad()
    def targets(self, batch: Batch[Tensor], states: Tensor) -> Tensor:
        """TD targets (M, G) that bootstrap from the target critics' value of the policy. states: (N, D)."""
        next_rows = batch.rows + 1
        next_state = states.index_select(0, next_rows)
        actor = self.target_actor if self.use_target_actor else self.actor
        policy = actor(next_state, None if batch.illegal is None else batch.illegal[next_rows])

        critics = self.target_critics
        values = critics.value_of(policy, critics.prepare(next_state), self.num_actions_for_value_in_critic_loss)
        minimum = self.online_coeff > 0 if self.target_reduction == "auto" else self.target_reduction == "min"
        values = reduce_critics(values, self.num_critics_td, minimum)
        return self.bootstrap(batch, critics.normalized(values, self.value_norm))

    def critic_terms(self, batch: Batch[Tensor], prepared: Tensor, targets: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Moves PopArt towards the targets (M, G), and compares the critics' values of the stored actions with them.

        `prepared` is `critics.prepare(state)`. Returns the terms 'critic_loss' and 'value', and the mean raw value.
        """
        critics = self.critics
        if self.traj_encoder.training or critics.training:
            self.value_norm.update(targets, batch.known)
        outputs = critics.of_stored(prepared, batch.actions)
        raw_value = critics.raw(outputs.detach()).mean(0)
        scaled_return = self.value_norm.to_returns(critics.normalized(raw_value, self.value_norm))
        terms = {
            "critic_loss": critics.loss(outputs, targets, self.value_norm).mean(0),
            "value": scaled_return / self.reward_multiplier,
        }
        return terms, raw_value

    def critic_loss(self, batch: Batch[Tensor], state: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The terms 'critic_loss' and 'value' for each step's state (M, D) and TD target (M, G)."""
        return self.critic_terms(batch, self.critics.prepare(state), targets)[0]
