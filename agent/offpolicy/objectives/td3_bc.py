"""TD3+BC (Fujimoto and Gu, arXiv 2106.06860)."""

import gin
import torch
from torch import Tensor

from ....data import Batch, UserError
from ....data.ranges import NonNegative
from ..heads.heads import Heads
from .base import CLONING, ENTROPY, FILTER, Objective, Terms


@gin.configurable
class TD3BCObjective(Objective):
    """TD3, with a squared distance from the stored action added to the actor's loss. It trains the actor's mode.

    alpha                     the weight of the critic's value, relative to that value's mean size
    target_noise, noise_clip  the deviation and the bound of the noise on the target's action
    """

    ignores = ("online_coeff", *CLONING, *FILTER, *ENTROPY)

    def __init__(
        self, heads: Heads, alpha: NonNegative = 2.5, target_noise: NonNegative = 0.2, noise_clip: NonNegative = 0.5
    ) -> None:
        super().__init__(heads)
        if heads.setup.spaces.actions.kind != "continuous":
            raise UserError(f"TD3BCObjective needs a Box of actions, but these are {heads.setup.spaces.action_space}.")
        self.alpha = alpha
        self.target_noise = target_noise
        self.noise_clip = noise_clip

    def forward(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Terms:
        state = states.index_select(0, batch.rows)
        terms = heads.critic_loss(batch, state, self.targets(batch, states, heads))
        if heads.trains_actor:
            terms["actor_loss"] = self.actor_loss(batch, state, heads)
        return terms

    @torch.no_grad()
    def targets(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Tensor:
        """Bootstraps from the lowest target critic, at the target actor's action plus clipped noise."""
        next_state = states.index_select(0, batch.rows + 1)
        action = heads.target_actor(next_state, None).mode()
        noise = (self.target_noise * torch.randn_like(action)).clamp(-self.noise_clip, self.noise_clip)
        next_values = heads.values(next_state, (action + noise).clamp(-1, 1), target=True)
        return heads.bootstrap(batch, next_values.amin(0))

    def actor_loss(self, batch: Batch[Tensor], state: Tensor, heads: Heads) -> Tensor:
        """-alpha Q / mean |Q|, with the first critic's Q, plus the mean squared distance from the stored action."""
        action = heads.policy_at(batch, state).mode()
        value = heads.value_norm.to_returns(heads.values(state, action)[0])
        known = batch.known[:, None]
        mean_size = (value.detach().abs() * known).sum(0) / known.sum().clamp(min=1)
        distance = (action - batch.actions[:, None]).square().mean(-1)
        return distance - self.alpha * value / mean_size.clamp(min=1e-12)
