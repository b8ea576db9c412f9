"""The policy head."""

from typing import Literal

import gin
from torch import Tensor, nn

from ....data import UserError
from ....data.actions import ActionCodec
from ....data.ranges import BelowOne, Count, Fraction, PositiveInt, Rate
from ....encoders.layers import Activation, HeadMLP
from ...distributions import Bernoulli, Categorical, Distribution, TanhMixture, TanhNormal

# Of a mixture, in half the actions' range. Finer components fit smooth demonstrations by copying the last action, which
# an observed velocity gives away, and selection then takes that copy over every turn that the data make.
MIXTURE_RESOLUTION = 0.1


class BaseActor(nn.Module):
    """The contract of an actor, built as `actor(d_state, actions, n_gammas)`. Only `forward` is required."""

    reparameterized: bool = True
    """Whether a sampled action carries a gradient to the weights, which following the critics needs."""

    def __init__(self, d_state: int, actions: ActionCodec, n_gammas: int) -> None:
        super().__init__()

    def forward(self, state: Tensor, illegal: Tensor | None = None, acting: bool = False) -> Distribution:
        """A distribution over actions (N, G, A), for states (N, D) and masks (N, A).

        With `acting` only the last discount is used, so the others may be left out.
        """
        raise NotImplementedError

    def cloning_loss(self, state: Tensor, policy: Distribution, actions: Tensor) -> Tensor:
        """The loss (M, G) for imitating stored actions (M, A). `policy` is what `forward` gave for `state`."""
        return -policy.log_prob(actions[:, None])


@gin.configurable
class Actor(BaseActor):
    """One MLP with a block of outputs per discount.

    A choice's probability is bounded by `prob_floor` and `prob_ceiling`. The floor is 0.001 by default, and falls
    above 50 choices so that it never holds more than 5% of the mass.

    A normal's likelihood hardly teaches the mean where the deviation is large, so a clone may neglect the rare, hard
    states. `beta_nll` weighs each step's gradient by its variance to that power (Seitzer et al., arXiv 2203.09168).
    """

    def __init__(
        self,
        d_state: int,
        actions: ActionCodec,
        n_gammas: int,
        n_layers: Count = 2,
        d_hidden: PositiveInt = 256,
        activation: Activation = "leaky_relu",
        dropout_p: BelowOne = 0.0,
        cont_dist_kind: Literal["normal", "gmm"] = "normal",
        log_std_low: float = -5.0,
        log_std_high: float = 2.0,
        gmm_modes: PositiveInt = 5,
        prob_floor: BelowOne | None = None,
        prob_ceiling: Rate = 1.0,
        beta_nll: Fraction = 0.0,
    ) -> None:
        super().__init__(d_state, actions, n_gammas)
        self.kind = cont_dist_kind if actions.kind == "continuous" else actions.kind
        self.reparameterized = self.kind != "gmm"
        self.sizes = actions.sizes
        self.width = actions.width
        self.n_gammas = n_gammas
        self.gmm_modes = gmm_modes
        self.log_std_low = log_std_low
        self.log_std_high = log_std_high
        self.beta_nll = beta_nll
        self.floor = 0.05 / max([50, *actions.sizes]) if prob_floor is None else prob_floor
        self.ceiling = prob_ceiling
        if log_std_low > log_std_high or self.floor >= self.ceiling:
            raise UserError("Actor.log_std_low must not pass log_std_high, and prob_floor must be below prob_ceiling.")
        block = {"normal": 2 * self.width, "gmm": gmm_modes * (2 * self.width + 1)}.get(self.kind, self.width)
        self.mlp = HeadMLP(d_state, d_hidden, n_layers, n_gammas * block, activation, dropout_p)

    def forward(self, state: Tensor, illegal: Tensor | None = None, acting: bool = False) -> Distribution:
        out = self.mlp(state).float().view(len(state), self.n_gammas, -1)
        if acting:
            out = out[:, -1:]
        match self.kind:
            case "normal":
                return self._normal(out)
            case "gmm":
                modes = out.unflatten(-1, (self.gmm_modes, -1))
                return TanhMixture(self._normal(modes[..., :-1]), modes[..., -1])
            case "multi_binary":
                return Bernoulli(out)
            case _:
                return Categorical(out, self.sizes, self.floor, self.ceiling, illegal)

    def cloning_loss(self, state: Tensor, policy: Distribution, actions: Tensor) -> Tensor:
        if isinstance(policy, TanhMixture):
            return -policy.blurred_log_prob(actions[:, None], MIXTURE_RESOLUTION)
        loss = super().cloning_loss(state, policy, actions)
        if not (self.beta_nll and isinstance(policy, TanhNormal)):
            return loss
        weights = (2 * self.beta_nll * policy.log_std.detach().mean(-1)).exp()
        # Only the gradient is weighted, so that the value stays the negative log-likelihood.
        return loss.detach() + weights / weights.mean(0) * (loss - loss.detach())

    def _normal(self, out: Tensor) -> TanhNormal:
        return TanhNormal.bounded(out, self.log_std_low, self.log_std_high)
