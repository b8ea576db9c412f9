"""AMAGO's actor-critic losses (Grigsby, Fan and Zhu, arXiv 2310.09971)."""

import gin
import torch
from torch import Tensor

from ....data import Batch, UserError
from ..heads.heads import Heads, illegal_at
from ..missing_rewards import split_missing
from .base import Objective, Terms
from .entropy import EntropyBonus
from .filters import bind_filter, standardized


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
        self.filter = bind_filter(heads.fbc_filter_func)
        self.entropy = None
        if heads.entropy_coeff > 0 and heads.online_coeff > 0:
            targets = (heads.target_entropy, heads.target_entropy_share)
            self.entropy = EntropyBonus(heads.actions, len(heads.gammas), heads.entropy_coeff, *targets)

    def forward(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Terms:
        state = states.index_select(0, batch.rows)
        illegal = illegal_at(batch, batch.rows)
        if self.only_clones:  # no critic runs, so cloning trains the encoders
            nll = heads.actor.cloning_loss(state, heads.actor(state, illegal), batch.actions)
            return {"actor_loss": heads.cloning_weight * nll, "action_nll": nll.detach()}

        batch, where_rewarded = split_missing(batch)
        targets = heads.targets(batch, states)
        prepared = heads.critics.prepare(state)
        terms, stored_value = heads.critic_terms(batch, prepared, targets)
        terms = {name: where_rewarded(term, 0.0) for name, term in terms.items()}
        if not heads.trains_actor:
            return terms

        policy = heads.policy_at(batch, state)
        with torch.set_grad_enabled(torch.is_grad_enabled() and heads.online_coeff > 0):
            values = heads.policy_values(policy, prepared, heads.num_actions_for_value_in_actor_loss)

        nll = heads.actor.cloning_loss(heads.actor_input(state), policy, batch.actions)
        weights = torch.ones_like(nll)
        if not heads.fake_filter:
            advantages = self.in_filter_units(stored_value - values.detach().mean(0), batch, heads)
            weights = terms["filter_weight"] = where_rewarded(self.filter(advantages).float(), 1.0)
        terms["actor_loss"] = heads.cloning_weight * weights * nll

        if heads.online_coeff > 0:
            gain = values.amin(0)
            if self.entropy is not None:
                bonus, entropy_terms = self.entropy(policy, illegal)
                terms |= {name: where_rewarded(term, 0.0) for name, term in entropy_terms.items()}
                gain = gain + bonus
            terms["actor_loss"] = terms["actor_loss"] - heads.online_coeff * where_rewarded(gain, 0.0)
        return terms | {"action_nll": nll.detach()}

    def in_filter_units(self, advantages: Tensor, batch: Batch[Tensor], heads: Heads) -> Tensor:
        """With `PopArtLayer.init_nu`, and not standardised, they are as AMAGO has them: in the critics' own units."""
        if heads.standardize_advantages:
            return standardized(advantages, batch.known)
        if heads.value_norm.rescales_critics:
            return advantages
        zero = torch.zeros_like(heads.gammas)
        origin, one = heads.critics.normalized(torch.stack([zero, zero + 1]), heads.value_norm)
        return advantages / (one - origin)
