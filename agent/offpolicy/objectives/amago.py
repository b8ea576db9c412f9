"""The default objective: AMAGO's actor-critic losses (Grigsby, Fan and Zhu, arXiv 2310.09971)."""

from dataclasses import replace

import gin
import torch
from torch import Tensor

from ....data import Batch, UserError
from ....data.readers.validation import REWARD_MISSING
from ...distributions import Distribution
from ..heads.heads import Heads
from .base import Objective, Terms
from .entropy import EntropyBonus
from .filters import bind_filter


@gin.configurable
class AmagoObjective(Objective):
    """The critics learn by TD. The actor follows the critics, and clones stored actions by their advantage.

    Its settings are the agent's, under AMAGO's names. A step without a reward is only cloned, with weight 1.
    """

    allows_missing_rewards = True

    def __init__(self, heads: Heads) -> None:
        super().__init__(heads)
        if heads.online_coeff > 0 and not heads.actor.reparameterized:
            cause = "Actor.cont_dist_kind = 'gmm'" if hasattr(heads.actor, "gmm_modes") else type(heads.actor).__name__
            raise UserError(
                f"{cause} has no sample that carries a gradient, so it cannot follow the critics. "
                "Set Agent.online_coeff = 0.0, or use another distribution, such as 'normal'."
            )
        self.only_clones = heads.fake_filter and heads.online_coeff == 0
        if self.only_clones:
            heads.critics.requires_grad_(False)
            heads.actor_trains_encoders = True  # nothing else would
        self.filter = bind_filter(heads.fbc_filter_func)
        self.entropy = None
        if heads.entropy_coeff > 0 and heads.online_coeff > 0:
            actions = heads.setup.spaces.actions
            targets = (heads.target_entropy, heads.target_entropy_share)
            self.entropy = EntropyBonus(actions, len(heads.gammas), heads.entropy_coeff, *targets)

    def forward(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Terms:
        if REWARD_MISSING not in batch.extras:
            return self._terms(batch, states, heads)[0]

        # As unknown steps, those without a reward count neither in PopArt nor in the advantages' scale.
        missing = batch.extras[REWARD_MISSING]
        terms, cloning_loss = self._terms(replace(batch, known=batch.known & ~missing), states, heads)
        cloned = {}
        if cloning_loss is not None:
            cloned = {"actor_loss": heads.cloning_weight * cloning_loss, "action_nll": cloning_loss.detach()}
            cloned["filter_weight"] = torch.ones_like(cloning_loss)
        return {name: torch.where(missing[:, None], cloned.get(name, 0.0), term) for name, term in terms.items()}

    def _terms(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> tuple[Terms, Tensor | None]:
        """The terms as if every step had a reward, and the unweighted cloning loss if the actor learns."""
        state = states.index_select(0, batch.rows)
        if not (heads.trains_actor or self.only_clones):
            return heads.critic_loss(batch, state, heads.targets(batch, states)), None

        policy = heads.policy_at(batch, state)
        cloning_loss = heads.actor.cloning_loss(heads.actor_input(state), policy, batch.actions)
        if self.only_clones:
            return {
                "actor_loss": heads.cloning_weight * cloning_loss,
                "action_nll": cloning_loss.detach(),
            }, cloning_loss

        targets = heads.targets(batch, states)
        prepared = heads.critics.prepare(state)
        terms, stored_value = heads.critic_terms(batch, prepared, targets)
        with torch.set_grad_enabled(torch.is_grad_enabled() and heads.online_coeff > 0):
            policy_values = heads.critics.value_of(policy, prepared, heads.num_actions_for_value_in_actor_loss)

        weights = torch.ones_like(cloning_loss)
        if not heads.fake_filter:
            advantages = self.advantages(batch, stored_value, policy_values.detach().mean(0), heads)
            weights = terms["filter_weight"] = self.filter(advantages).float()
        terms["actor_loss"] = heads.cloning_weight * weights * cloning_loss
        if heads.online_coeff > 0:
            self.follow_critics(terms, batch, policy, policy_values, heads)
        return terms | {"action_nll": cloning_loss.detach()}, cloning_loss

    def advantages(self, batch: Batch[Tensor], stored_value: Tensor, policy_value: Tensor, heads: Heads) -> Tensor:
        """How much better (M, G) each stored action is than the policy's own, given both raw values."""
        if heads.normalize_advantages:
            stored_value = heads.critics.normalized(stored_value, heads.value_norm)
            policy_value = heads.critics.normalized(policy_value, heads.value_norm)
        advantages = stored_value - policy_value
        if not heads.standardize_advantages:
            return advantages
        known = batch.known[:, None]
        advantages = advantages * known
        mean_square = advantages.square().sum(0) / known.sum().clamp(min=1)
        return advantages / mean_square.sqrt().clamp(min=1e-12)

    def follow_critics(
        self, terms: Terms, batch: Batch[Tensor], policy: Distribution, policy_values: Tensor, heads: Heads
    ) -> None:
        """Adds to the actor's loss the lowest critic's value of its actions, and the entropy bonus."""
        value = heads.critics.normalized(policy_values.amin(0), heads.value_norm)
        terms["actor_loss"] = terms["actor_loss"] - heads.online_weight * value
        if self.entropy is not None:
            bonus, entropy_terms = self.entropy(policy, None if batch.illegal is None else batch.illegal[batch.rows])
            terms["actor_loss"] = terms["actor_loss"] - heads.online_weight * bonus
            terms.update(entropy_terms)
