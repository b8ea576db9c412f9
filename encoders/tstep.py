"""Timestep encoders, which turn one observation, with the previous reward and action, into one vector."""

from collections.abc import Sequence
from itertools import pairwise

import gin
import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from ..data import Spaces, UserError
from ..data.choices import choices
from ..data.ranges import Count, Positive, PositiveInt
from .layers import MLP, Activation, Init, Linear, Norm, initialise, make_activation, make_norm
from .moments import InputNorm


class TstepEncoder(nn.Module):
    """The base class of timestep encoders.

    A subclass is built as `encoder(spaces)` and must set `d_output`. Each output row depends on its own input row only.
    """

    d_output: int  # the width of the output
    missing_action: int | None = None  # the Discrete action to show where the data lacks the previous one, or zeros

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        """Returns (N, d_output).

        observations: key -> (N, ...), as in `spaces.inputs`; rl2: (N, 1 + A), the previous reward and action, which
        RL² (Duan et al., arXiv 1611.02779) shows to the policy.
        """
        raise NotImplementedError


class Features(nn.Module):
    """Concatenates the given observation keys, in sorted order, and `rl2`. Discrete values become one-hot vectors."""

    def __init__(self, spaces: Spaces, keys: Sequence[str], hide_rl2s: bool) -> None:
        super().__init__()
        self.keys = sorted(keys)
        self.hide_rl2s = hide_rl2s
        self.width = spaces.rl2_width + sum(flatdim(spaces.inputs[key]) for key in self.keys)
        # For each key, the range of values of each discrete column. A continuous key has none.
        self._choices = {key: choices(spaces.inputs[key]) for key in self.keys}

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        """Returns (N, width) in float32."""
        parts = self.flatten(observations, rl2.shape[0])
        parts.append(torch.zeros_like(rl2) if self.hide_rl2s else rl2)
        return torch.cat(parts, 1)

    def flatten(self, observations: dict[str, Tensor], rows: int) -> list[Tensor]:
        """Returns the observations' features as float32 matrices of that many rows."""
        parts = []
        for key in self.keys:
            flat = observations[key]
            if flat.ndim != 2:
                flat = flat.reshape(rows, -1)
            if self._choices[key]:
                for column, values in enumerate(self._choices[key]):
                    one_hot = flat[:, column, None] == torch.arange(values.start, values.stop, device=flat.device)
                    parts.append(one_hot.float())
            else:
                parts.append(flat.float())
        return parts


@gin.configurable
class FFTstepEncoder(TstepEncoder):
    """An MLP over the flattened, standardised observation and the previous reward and action, which `hide_rl2s`
    replaces with zeros."""

    def __init__(
        self,
        spaces: Spaces,
        n_layers: Count = 2,  # hidden layers of the MLP
        d_hidden: PositiveInt = 512,
        d_output: PositiveInt = 256,
        norm: Norm = "layer",  # applied to the output
        activation: Activation = "leaky_relu",
        hide_rl2s: bool = False,  # True replaces the previous reward and action with zeros
        normalize_inputs: bool = True,  # standardise the inputs with InputNorm
        specify_obs_keys: list[str] | None = None,  # the keys of a Dict observation to read; None: all
    ) -> None:
        super().__init__()
        keys = list(spaces.inputs) if specify_obs_keys is None else specify_obs_keys
        if unknown := sorted(set(keys) - set(spaces.inputs)):
            raise UserError(f"FFTstepEncoder.specify_obs_keys names {unknown}, but the keys are {list(spaces.inputs)}.")
        self.d_output = d_output
        self.observation_keys = keys  # the agent's heads see no others
        self.features = Features(spaces, keys, hide_rl2s)
        self.input_norm = InputNorm(self.features.width) if normalize_inputs else nn.Identity()
        self.mlp = MLP(self.features.width, d_hidden, n_layers, d_output, activation)
        self.norm = make_norm(norm, d_output)

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        x = self.input_norm(self.features(observations, rl2))
        return self.norm(self.mlp(x))


@gin.configurable
class MLPTstepEncoder(TstepEncoder):
    """PPO's usual network: an MLP over the flattened observation alone, with an activation after every layer."""

    def __init__(
        self,
        spaces: Spaces,
        widths: Sequence[PositiveInt] = (64, 64),  # of each layer; the last is the width of the output
        activation: Activation = "tanh",
        normalize_inputs: bool = False,  # standardise the observation with InputNorm
        init: Init = "orthogonal",  # how the weights are drawn; the biases start at zero
        init_gain: Positive = 2**0.5,  # a factor on the initial weights
    ) -> None:
        super().__init__()
        self.features = Features(spaces, list(spaces.inputs), hide_rl2s=False)
        sizes = [self.features.width - spaces.rl2_width, *widths]
        self.d_output = sizes[-1]
        self.input_norm = InputNorm(sizes[0]) if normalize_inputs else nn.Identity()
        self.layers = nn.ModuleList(initialise(Linear(d_in, d_out), init, init_gain) for d_in, d_out in pairwise(sizes))
        self.activation = make_activation(activation)

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        x = self.input_norm(torch.cat(self.features.flatten(observations, rl2.shape[0]), 1))
        activation = self.activation
        for layer in self.layers:
            x = activation(layer(x))
        return x
