"""For a discrete choice: the actor imitates a softmax of the critics' values, as in Expected Sarsa with a Boltzmann
policy. Following the critics' gradient would move each action in proportion to its probability, so one that a clone
never takes would stay untried. A cross-entropy raises it as quickly as any other."""

import gin
import torch
from torch import Tensor

from ....data import Batch, UserError
from ....data.ranges import Positive
from ..heads.heads import Heads
from .base import ENTROPY, FILTER, Objective, Terms


@gin.configurable
class BoltzmannObjective(Objective):
    """The critics learn by TD. The actor's loss is `online_coeff` times its cross-entropy from softmax(Q / temperature)
    over the legal actions, plus `offline_coeff` times plain cloning. Q is the critics' mean.

    temperature  in PopArt's units, in which the TD targets have a deviation of 1
    """

    ignores = (*FILTER, *ENTROPY)

    def __init__(self, heads: Heads, temperature: Positive = 0.03) -> None:
        super().__init__(heads)
        spaces = heads.setup.spaces
        if spaces.actions.kind != "discrete":
            raise UserError(f"BoltzmannObjective needs Discrete actions, but these are {spaces.action_space}.")
        if not heads.critics.tabular:
            raise UserError(
                f"BoltzmannObjective needs critics that value all actions at once, such as NCritics or ScoringCritics, "
                f"but Agent.critic_type is {type(heads.critics).__name__}."
            )
        self.temperature = temperature

    def forward(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Terms:
        state = states.index_select(0, batch.rows)
        targets = heads.targets(batch, states)
        prepared = heads.critics.prepare(state)
        terms, _ = heads.critic_terms(batch, prepared, targets)
        if not heads.trains_actor:
            return terms

        policy = heads.policy_at(batch, state)
        cloning_loss = heads.actor.cloning_loss(heads.actor_input(state), policy, batch.actions)
        cross_entropy = -policy.log_prob(self.improved_policy(batch, prepared, heads))
        terms["actor_loss"] = heads.online_coeff * cross_entropy + heads.cloning_weight * cloning_loss
        return terms | {"action_nll": cloning_loss.detach(), "entropy": policy.entropy().detach()}

    @torch.no_grad()
    def improved_policy(self, batch: Batch[Tensor], prepared: Tensor, heads: Heads) -> Tensor:
        """The probabilities (M, G, A) that the actor imitates."""
        raw = heads.critics.raw(prepared).mean(0)
        values = heads.critics.normalized(raw.transpose(1, 2), heads.value_norm).transpose(1, 2)
        logits = values / self.temperature
        if batch.illegal is not None:
            illegal = batch.illegal[batch.rows, None]
            logits = logits.masked_fill(illegal & ~illegal.all(-1, keepdim=True), -torch.inf)
        return logits.softmax(-1)
