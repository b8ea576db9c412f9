"""Timestep encoders: one observation, with the reward and action before it, becomes one vector."""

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
    """The contract: built as `encoder(spaces)`; sets `d_output`; treats each row on its own."""

    d_output: int

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        """observations: key -> (N, ...), as in `spaces.inputs`; rl2: (N, 1 + A). Returns (N, d_output)."""
        raise NotImplementedError


class Features(nn.Module):
    """Flattens the given keys in sorted order, choices as one-hot vectors, and appends `rl2`."""

    def __init__(self, spaces: Spaces, keys: Sequence[str], hide_rl2s: bool) -> None:
        super().__init__()
        self.keys, self.hide_rl2s = sorted(keys), hide_rl2s
        self.width = spaces.rl2_width + sum(flatdim(spaces.inputs[key]) for key in self.keys)
        self._choices = {key: choices(spaces.inputs[key]) for key in self.keys}

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        """Returns (N, width) in float32."""
        parts = []
        for key in self.keys:
            flat = observations[key].reshape(len(rl2), -1)
            if self._choices[key]:
                for column, values in enumerate(self._choices[key]):
                    parts.append(flat[:, column, None] == torch.arange(values.start, values.stop, device=flat.device))
            else:
                parts.append(flat)
        return torch.cat([*(part.float() for part in parts), torch.zeros_like(rl2) if self.hide_rl2s else rl2], 1)


@gin.configurable
class FFTstepEncoder(TstepEncoder):
    """Flatten, normalise, MLP, norm. `hide_rl2s` zeroes the previous reward and action."""

    def __init__(
        self,
        spaces: Spaces,
        n_layers: Count = 2,
        d_hidden: PositiveInt = 512,
        d_output: PositiveInt = 256,
        norm: Norm = "layer",
        activation: Activation = "leaky_relu",
        hide_rl2s: bool = False,
        normalize_inputs: bool = True,
        specify_obs_keys: list[str] | None = None,
    ) -> None:
        super().__init__()
        keys = list(spaces.inputs) if specify_obs_keys is None else specify_obs_keys
        if unknown := sorted(set(keys) - set(spaces.inputs)):
            raise UserError(f"FFTstepEncoder.specify_obs_keys names {unknown}, but the keys are {list(spaces.inputs)}.")
        self.d_output = d_output
        self.features = Features(spaces, keys, hide_rl2s)
        self.input_norm = InputNorm(self.features.width) if normalize_inputs else nn.Identity()
        self.mlp = MLP(self.features.width, d_hidden, n_layers, d_output, activation)
        self.norm = make_norm(norm, d_output)

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        return self.norm(self.mlp(self.input_norm(self.features(observations, rl2))))


@gin.configurable
class MLPTstepEncoder(TstepEncoder):
    """PPO's usual trunk: the flat observation alone, through layers that each end in the activation."""

    def __init__(
        self,
        spaces: Spaces,
        widths: Sequence[PositiveInt] = (64, 64),
        activation: Activation = "tanh",
        normalize_inputs: bool = False,
        init: Init = "orthogonal",
        init_gain: Positive = 2**0.5,
    ) -> None:
        super().__init__()
        self.features = Features(spaces, list(spaces.inputs), hide_rl2s=False)
        sizes = [self.features.width - spaces.rl2_width, *widths]
        self.d_output = sizes[-1]
        self.input_norm = InputNorm(sizes[0]) if normalize_inputs else nn.Identity()
        self.layers = nn.ModuleList(initialise(Linear(a, b), init, init_gain) for a, b in pairwise(sizes))
        self.activation = make_activation(activation)

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        x = self.input_norm(self.features(observations, rl2[:, :0]))
        for layer in self.layers:
            x = self.activation(layer(x))
        return x
