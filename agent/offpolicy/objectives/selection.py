"""Propose, edit, select: a clone proposes actions, an editor moves each a little, and the critics take the best.

After EXPO (Dong et al., arXiv 2507.07986) and Q-chunking (Li et al., arXiv 2507.07969). No loss pulls one network both
towards the data and towards the critics, so there is no cloning weight to set.
"""

import gin
from torch import Tensor

from ....data import Batch, UserError
from ....data.ranges import NonNegative, PositiveInt
from ..heads.actors import BaseActor
from ..heads.critics import BaseCritics
from ..heads.editor import Editor
from ..heads.heads import Heads
from ..heads.selector import Selector
from ..missing_rewards import split_missing
from .base import CLONING, ENTROPY, FILTER, Objective, Terms
from .entropy import EntropyBonus
from .filters import standardized

LARGEST_WEIGHT = 20.0  # of a step in cloning
RANDOM_CHOICES = 0.02  # their share in collection. Choices have no editor, and selection never tries what it rates low.
FIRST_ENTROPY_WEIGHT = 0.003
TARGET_ENTROPY = -1.0  # of an edit, in each dimension


@gin.configurable
class SelectionObjective(Objective):
    """The critics learn by TD, from the selected next action, which is what improves the policy on fixed data. The
    actor only clones. In a phase that collects, it clones by advantage, and an editor learns to raise the critics.

    proposals  how many actions the clone proposes when acting. A TD target has two.
    radius     the largest edit, in units of the clone's error. For chunks of h steps it is divided by √h. 0: no editor.
    """

    allows_missing_rewards = True
    ignores = ("online_coeff", *CLONING, *FILTER, *ENTROPY)

    def __init__(self, heads: Heads, proposals: PositiveInt = 8, radius: NonNegative = 0.7) -> None:
        super().__init__(heads)
        if len(heads.gammas) > 1:
            raise UserError("SelectionObjective learns one discount. Set Agent.use_multigamma = False.")
        self.online = heads.setup.collects
        self.editor = None
        self.least_epsilon = 0.0 if heads.actions.kind == "continuous" else RANDOM_CHOICES
        if self.online and radius and heads.actions.kind == "continuous":
            self.editor = Editor(heads.d_state, heads.actions.width, radius / heads.chunk_length**0.5)
            self.edit_entropy = EntropyBonus(heads.actions, 1, FIRST_ENTROPY_WEIGHT, TARGET_ENTROPY, 0.0)
        self._selection = (heads.value_norm, heads.actions.width, proposals)

    def chooser(self, actor: BaseActor, target_critics: BaseCritics) -> Selector:
        return Selector(actor, self.editor, target_critics, *self._selection)

    def forward(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Terms:
        state = states.index_select(0, batch.rows)
        stored = batch
        batch, where_rewarded = split_missing(batch)

        # The critics bootstrap from the best of two proposals and their edits.
        targets = heads.targets(batch, states)
        prepared = heads.critics.prepare(state)
        terms, stored_value = heads.critic_terms(batch, prepared, targets)
        terms = {name: where_rewarded(term, 0.0) for name, term in terms.items()}
        if not heads.trains_actor:
            return terms

        # The clone imitates the batch. Online that holds fresh steps too, and the better ones count for more.
        clone = heads.policy_at(batch, state)
        nll = heads.actor.cloning_loss(heads.actor_input(state), clone, batch.actions)
        terms |= {"actor_loss": nll, "action_nll": nll.detach()}
        if not self.online:
            return terms
        proposal = clone.sample().detach()
        expected = proposal if clone.probabilities is None else clone.probabilities.detach()
        # Both values are the same critics' mean, since the critics differ by more than two actions do.
        advantage = stored_value - heads.values_of(prepared, expected).mean(0)
        weight = where_rewarded(standardized(advantage, batch.known).exp().clamp(max=LARGEST_WEIGHT), 1.0)
        terms |= {"actor_loss": weight * nll, "filter_weight": weight}
        if self.editor is None:
            return terms

        # The editor raises the lowest critic's value of an edited proposal, plus an entropy bonus.
        if self.training:
            self.editor.clone_error.update((batch.actions - clone.mode()[:, 0].detach()).abs(), stored.known)
        edit = self.editor(state.detach(), proposal)
        value = heads.values_of(prepared, self.editor.apply_to(proposal, edit.sample())).amin(0)
        bonus, entropy_terms = self.edit_entropy(edit, None)
        return terms | entropy_terms | {"editor_loss": -(value + bonus)}
