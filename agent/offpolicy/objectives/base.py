"""The contract of an objective or an auxiliary loss."""

from torch import Tensor, nn

from ....data import Batch
from ..heads.heads import Heads

Terms = dict[str, Tensor]


class Objective(nn.Module):
    """Built as `objective(heads)`. Networks that it owns are trained and checkpointed with the agent."""

    allows_missing_rewards: bool = False
    """Whether it never takes the rewards of the steps in `batch.extras['reward_missing']` for real ones."""

    def __init__(self, heads: Heads) -> None:
        super().__init__()

    def forward(self, batch: Batch[Tensor], states: Tensor, heads: Heads) -> Terms:
        """Named terms, each (M,) or (M, G), from the states (N, D) of all the batch's rows.

        Terms whose names end in 'loss' are minimised, and all are logged. Steps with unknown actions are left out.
        """
        raise NotImplementedError
