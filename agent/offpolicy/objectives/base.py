"""The contract of an objective or an auxiliary loss."""

from collections.abc import Sequence

from torch import Tensor, nn

from ....data import Batch
from ..heads.actors import BaseActor
from ..heads.choosing import Chooser
from ..heads.critics import BaseCritics
from ..heads.heads import Heads

Terms = dict[str, Tensor]

# The settings of `Agent` that make up the actor's loss in AMAGO's objective.
CLONING = ("offline_coeff", "cloning_schedule_type")
FILTER = ("fake_filter", "fbc_filter_func", "standardize_advantages", "num_actions_for_value_in_actor_loss")
ENTROPY = ("entropy_coeff", "target_entropy", "target_entropy_share")


class Objective(nn.Module):
    """Built as `objective(heads)`. Networks that it owns are trained and checkpointed with the agent."""

    allows_missing_rewards: bool = False
    """Whether it never takes the rewards of the steps in `batch.extras['reward_missing']` for real ones."""
    least_epsilon: float = 0.0
    """The exploration noise that it needs when collecting, whatever `Agent.exploration_type` gives."""
    ignores: Sequence[str] = ()
    """Settings of `Agent` that it does not read. Binding one of them is an error."""

    def __init__(self, heads: Heads) -> None:
        super().__init__()

    def forward(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Terms:
        """Named terms, each (M,) or (M, G), from the states (N, D) of all the batch's rows.

        Terms whose names end in 'loss' are minimised, and all are logged. Steps with unknown actions are left out.
        """
        raise NotImplementedError

    def chooser(self, actor: BaseActor, target_critics: BaseCritics) -> Chooser:
        """How an action is chosen with these networks."""
        return Chooser(actor)
