"""Ensembles of critics, run as batched matmuls."""

from itertools import pairwise

import gin
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....data import UserError
from ....data.actions import ActionCodec
from ....data.ranges import BelowOne, PositiveInt
from ....encoders.layers import Activation, full_precision, make_activation, make_dropout
from ....encoders.matmul import linear, prefers_onednn
from ...distributions import Distribution
from ...popart import PopArtLayer

LARGEST_ACTION = 0.999  # that the critics tell from the bound


def _affine(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """bias + x @ weight for each member. When compiled, in forms that fuse with the operations around them."""
    if prefers_onednn(x[0], weight.shape[-1]):
        return bias + torch.stack([linear(rows, own.t(), None) for rows, own in zip(x, weight, strict=True)])
    if not torch.compiler.is_compiling():
        return torch.baddbmm(bias, x, weight)
    if weight.shape[-1] == 1:
        return bias + (x * weight.transpose(1, 2)).sum(-1, keepdim=True)
    return bias + torch.bmm(x, weight)


class EnsembleLinear(nn.Module):
    """C independent linear layers: weight (C, in, out), bias (C, 1, out)."""

    def __init__(self, members: int, d_input: int, d_output: int) -> None:
        super().__init__()
        bound = d_input**-0.5
        self.weight = nn.Parameter(torch.empty(members, d_input, d_output).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, d_output).uniform_(-bound, bound))

    def forward(self, x: Tensor, fixed: bool = False) -> Tensor:
        """(C, N, in) -> (C, N, out). With `fixed`, the weights get no gradient."""
        weight, bias = (self.weight.detach(), self.bias.detach()) if fixed else (self.weight, self.bias)
        return _affine(bias, x, weight)


class BaseCritics(nn.Module):
    """The contract of an ensemble of C critics, built as `critics(d_state, actions, gammas, members)`.

    Only `forward` is required. The other methods suit critics that regress on normalised returns.
    """

    tabular: bool = False  # whether `prepare` gives the value of every action of a discrete choice

    def __init__(self, d_state: int, actions: ActionCodec, gammas: list[float], members: int) -> None:
        super().__init__()
        self.n_gammas = len(gammas)

    def prepare(self, state: Tensor) -> Tensor:
        """Does the work on the states (M, D) that all actions share. `forward` is given the result."""
        return state

    def forward(self, prepared: Tensor, actions: Tensor) -> Tensor:
        """The outputs (C, M, G) for the actions (M, G, A), one for each discount."""
        raise NotImplementedError

    def of_stored(self, prepared: Tensor, actions: Tensor) -> Tensor:
        """The outputs for stored actions (M, A), which are the same under every discount."""
        return self(prepared, actions[:, None].expand(-1, self.n_gammas, -1))

    def expected(self, prepared: Tensor, actions: Tensor) -> Tensor:
        """Raw values (C, M, G) of actions (M, G, A). No gradient reaches the critics or the state."""
        weights = {name: parameter.detach() for name, parameter in self.named_parameters()}
        return self.raw(torch.func.functional_call(self, weights, (prepared.detach(), actions)))

    def of_candidates(self, prepared: Tensor, actions: Tensor) -> Tensor:
        """Raw values (C, M, K) of K actions (M, K, A) in each state, for critics that learn one discount."""
        return torch.cat([self.expected(prepared, action) for action in actions.split(1, 1)], 2)

    def value_of(self, policy: Distribution, prepared: Tensor, samples: int) -> Tensor:
        """Raw values (C, M, G) of the policy's own actions, as a mean over that many samples.

        For tabular critics the mean is exact, if the policy gives its probabilities.
        """
        if self.tabular and policy.probabilities is not None:
            return self.expected(prepared, policy.probabilities)
        return torch.stack([self.expected(prepared, policy.sample()) for _ in range(samples)]).mean(0)

    def raw(self, outputs: Tensor) -> Tensor:
        """One number (C, M, G) for each value, in the critics' own units."""
        return outputs.float()

    def normalized(self, raw: Tensor, popart: PopArtLayer) -> Tensor:
        """Converts values (..., G) from the critics' own units to PopArt's."""
        return popart(raw)

    def loss(self, outputs: Tensor, targets: Tensor, popart: PopArtLayer) -> Tensor:
        """The loss (C, M, G) of the outputs against TD targets (M, G), which are in returns."""
        return (popart(self.raw(outputs)) - popart.normalize(targets)).square()

    def rescale(self, scale: Tensor, shift: Tensor) -> bool:
        """Changes the weights so that every raw value q becomes scale q + shift. Returns False if it cannot."""
        return False


class Critics(BaseCritics):
    """C MLPs with K outputs per value; a subclass says what those mean.

    For one discrete choice they map a state to every action's value. Otherwise the action and the discount are inputs.
    """

    horizons: Tensor

    def __init__(
        self,
        d_state: int,
        actions: ActionCodec,
        gammas: list[float],
        members: int,
        outputs: int,
        n_layers: int,
        d_hidden: int,
        activation: Activation,
        dropout_p: float,
        layer_norm: bool,
    ) -> None:
        super().__init__(d_state, actions, gammas, members)
        self.tabular = actions.kind == "discrete"
        self.clamp = actions.kind == "continuous"
        self.d_state = d_state
        self.outputs = outputs
        self.layer_norm = layer_norm
        self.first = EnsembleLinear(members, d_state if self.tabular else d_state + 1 + actions.width, d_hidden)
        widths = [*[d_hidden] * n_layers, outputs * (len(gammas) * actions.width if self.tabular else 1)]
        self.rest = nn.ModuleList(EnsembleLinear(members, a, b) for a, b in pairwise(widths))
        self.activation = make_activation(activation)
        self.dropout = make_dropout(dropout_p)
        # A discount of 1 has no finite horizon; as an input it only has to differ from the others.
        horizons = torch.tensor([1 / max(1 - gamma, 1e-6) for gamma in gammas]).log1p()
        self.register_buffer("horizons", horizons[:, None], persistent=False)

    def prepare(self, state: Tensor) -> Tensor:
        """For a discrete choice, all its outputs (C, M, G, A, K). Else the state's part of layer one, (C, M, H)."""
        weight = self.first.weight
        hidden = _affine(self.first.bias, state.expand(len(weight), -1, -1), weight[:, : self.d_state])
        if not self.tabular:
            return hidden
        return self._finish(hidden, False).view(len(weight), len(state), self.n_gammas, -1, self.outputs)

    def forward(self, prepared: Tensor, actions: Tensor, fixed: bool = False) -> Tensor:
        """actions: (M, 1 or G, A) -> outputs (C, M, G, K). With `fixed`, only the actions get a gradient."""
        prepared = prepared.detach() if fixed else prepared
        if self.tabular:
            return (prepared * actions[..., None]).sum(-2)
        weight = (self.first.weight.detach() if fixed else self.first.weight)[:, self.d_state :]
        actions = actions.float().clamp(-LARGEST_ACTION, LARGEST_ACTION) if self.clamp else actions.float()
        with full_precision(actions):  # two proposals can differ by less than bf16 resolves
            if actions.shape[1] == 1:  # the same action under every discount: its share is computed once, too
                shared = _affine(prepared.float(), actions[:, 0].expand(len(weight), -1, -1), weight[:, 1:])
                hidden = shared[:, :, None] + self.horizons * weight[:, None, :1]
            else:
                inputs = torch.cat([self.horizons.expand(*actions.shape[:2], 1), actions], -1).flatten(0, 1)
                hidden = torch.bmm(inputs.expand(len(weight), -1, -1), weight).unflatten(1, actions.shape[:2])
                hidden = hidden + prepared[:, :, None]
        return self._finish(hidden, fixed).view(*hidden.shape[:3], self.outputs)

    def _finish(self, x: Tensor, fixed: bool) -> Tensor:
        """Runs all layers after the first: (C, ..., H) -> (C, rows, outputs)."""
        for layer in self.rest:
            x = F.layer_norm(x, x.shape[-1:]) if self.layer_norm else x
            # Flattened after the activation: working in place on a view costs autograd several copies.
            x = self.dropout(self.activation(x)).flatten(1, -2)
            if layer is self.rest[-1]:
                with full_precision(x):
                    return layer(x.float(), fixed)
            x = layer(x, fixed)
        return x

    def expected(self, prepared: Tensor, actions: Tensor) -> Tensor:
        """Raw values (C, M, G) of actions (M, G, A), or of a discrete choice's probabilities. No gradient reaches
        the critics or the state."""
        if self.tabular:
            return (self.raw(prepared.detach()) * actions).sum(-1)
        return self.raw(self(prepared, actions, fixed=True))

    def of_stored(self, prepared: Tensor, actions: Tensor) -> Tensor:
        return self(prepared, actions[:, None])

    def of_candidates(self, prepared: Tensor, actions: Tensor) -> Tensor:
        return self.expected(prepared, actions)


@gin.configurable
class NCritics(Critics):
    """Regression on normalised returns. `layer_norm` bounds what the critics claim for actions far from the data."""

    def __init__(
        self,
        d_state: int,
        actions: ActionCodec,
        gammas: list[float],
        members: int,
        n_layers: PositiveInt = 2,
        d_hidden: PositiveInt = 256,
        activation: Activation = "leaky_relu",
        dropout_p: BelowOne = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(d_state, actions, gammas, members, 1, n_layers, d_hidden, activation, dropout_p, layer_norm)

    def raw(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    @torch.no_grad()
    def rescale(self, scale: Tensor, shift: Tensor) -> bool:
        weight, bias = self.rest[-1].parameters()
        weight.mul_(scale)
        bias.mul_(scale).add_(shift)
        return True


@gin.configurable
class NCriticsTwoHot(Critics):
    """Classification over bins of the return, whose loss does not depend on the reward's scale."""

    bins: Tensor

    def __init__(
        self,
        d_state: int,
        actions: ActionCodec,
        gammas: list[float],
        members: int,
        n_layers: PositiveInt = 2,
        d_hidden: PositiveInt = 256,
        activation: Activation = "leaky_relu",
        dropout_p: BelowOne = 0.0,
        layer_norm: bool = False,
        output_bins: PositiveInt = 128,
        min_return: float = -1e5,
        max_return: float = 1e5,
        use_symlog: bool = True,
    ) -> None:
        if output_bins < 2 or min_return >= max_return:
            raise UserError("NCriticsTwoHot needs at least 2 output_bins, and min_return below max_return.")
        sizes = (output_bins, n_layers, d_hidden)
        super().__init__(d_state, actions, gammas, members, *sizes, activation, dropout_p, layer_norm)
        self.use_symlog = use_symlog
        self.low, self.high = self._squash(torch.tensor([float(min_return), float(max_return)])).tolist()
        self.register_buffer("bins", torch.linspace(self.low, self.high, output_bins), persistent=False)

    def _squash(self, returns: Tensor) -> Tensor:
        return returns.sign() * returns.abs().log1p() if self.use_symlog else returns

    def raw(self, outputs: Tensor) -> Tensor:
        mean = (outputs.softmax(-1) * self.bins).sum(-1)
        return mean.sign() * mean.abs().expm1() if self.use_symlog else mean

    def normalized(self, raw: Tensor, popart: PopArtLayer) -> Tensor:
        return popart.normalize(raw)

    def loss(self, outputs: Tensor, targets: Tensor, popart: PopArtLayer) -> Tensor:
        spacing = (self.high - self.low) / (len(self.bins) - 1)
        distance = (self._squash(targets).clamp(self.low, self.high)[..., None] - self.bins).abs()
        two_hot = (1 - distance / spacing).clamp(min=0)
        return -(two_hot * outputs.log_softmax(-1)).sum(-1)
