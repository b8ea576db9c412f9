"""An entropy bonus whose weight is tuned, as in soft actor-critic (Haarnoja et al., arXiv 1812.05905)."""

import math

import torch
from torch import Tensor, nn

from ....data.actions import ActionCodec
from ...distributions import Distribution

# Where the target cannot be reached, or needs no bonus, the weight would otherwise run off and be slow to return.
MIN_WEIGHT = 1e-6
MAX_WEIGHT = 1.0


class EntropyBonus(nn.Module):
    """Raises its weight while the policy's entropy is under the target, and lowers it while it is over."""

    learning_rate_factor = 3.0  # the weight has to cross orders of magnitude in a few thousand updates

    def __init__(
        self, actions: ActionCodec, n_gammas: int, first_weight: float, per_dimension: float, share: float
    ) -> None:
        super().__init__()
        self.actions = actions
        self.per_dimension = per_dimension
        self.share = share
        self.first_log_weight = math.log(first_weight)
        self.log_weight_change = nn.Parameter(torch.zeros(n_gammas))

    def target(self, illegal: Tensor | None) -> Tensor | float:
        """The entropy to keep: one number, or (M, 1) where a mask (M, A) limits the choices."""
        actions = self.actions
        if actions.kind == "continuous":
            return self.per_dimension * actions.width
        if actions.kind == "multi_binary":
            return self.share * actions.width * math.log(2)
        if illegal is None:
            return self.share * sum(math.log(size) for size in actions.sizes)
        legal_counts = torch.stack([(~mask).sum(-1) for mask in illegal.split(actions.sizes, -1)], -1)
        return self.share * legal_counts.clamp(min=1).log().sum(-1, keepdim=True)

    def forward(self, policy: Distribution, illegal: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        """The bonus (M, G) for the actor to raise, and the terms that tune and report its weight."""
        entropy = policy.entropy()
        weight = (self.first_log_weight + self.log_weight_change.detach()).exp()
        surplus = entropy.detach() - self.target(illegal)
        held = torch.where(surplus > 0, weight < MIN_WEIGHT, weight > MAX_WEIGHT)
        # Zero in value, so that it does not blur the logged loss. Its gradient is the surplus.
        tuning = (self.log_weight_change - self.log_weight_change.detach()) * surplus * ~held
        terms = {
            "entropy_weight_loss": tuning / self.actions.width,
            "entropy": entropy.detach(),
            "entropy_weight": weight.expand_as(entropy),
        }
        return weight * entropy, terms
