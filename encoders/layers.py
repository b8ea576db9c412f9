"""Layers that the encoders, actors and critics share."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.backends import mkldnn

from .matmul import linear

Activation = Literal["leaky_relu", "relu", "gelu", "tanh"]
Norm = Literal["layer", "rmsnorm", "none"]
Init = Literal["orthogonal", "unit_rows"]

PACK_FROM = 2**17  # entries of a weight; a smaller one fits the CPU's cache, and repacking it gains nothing


class LeakyReLU(nn.LeakyReLU):
    """When compiled, the same function in terms of |x|.

    The usual form makes the compiler store a boolean mask for the backward pass, which on a CPU is slower than the
    layer's matmul.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().forward(input)
        return (1 + self.negative_slope) / 2 * input + (1 - self.negative_slope) / 2 * input.abs()


def make_activation(name: Activation) -> nn.Module:
    """The activation may overwrite its input, so apply it only to a fresh output of a linear layer."""
    match name:
        case "leaky_relu":
            return LeakyReLU(0.01, inplace=True)
        case "relu":
            return nn.ReLU(inplace=True)
        case "gelu":
            return nn.GELU()
        case "tanh":
            return nn.Tanh()
    raise ValueError(f"Unknown activation {name!r}")


def make_norm(name: Norm, width: int) -> nn.Module:
    return {"layer": nn.LayerNorm, "rmsnorm": nn.RMSNorm, "none": nn.Identity}[name](width)


def make_dropout(p: float) -> nn.Module:
    return nn.Dropout(p) if p else nn.Identity()


class CachesForActing(nn.Module):
    """A module that precomputes, once, what stays constant while a policy acts.

    A policy acts in eval mode under `torch.inference_mode()`. The cached function is dropped by `train()`, `eval()` and
    `load_state_dict()`. Changes to the weights cannot be detected instead, since fused optimisers do not bump a
    tensor's version counter.
    """

    _acting: Callable[[Tensor], Tensor] | None = None

    def _is_acting(self) -> bool:
        is_recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()  # it outlives the cache  # pyright: ignore
        return not (self.training or is_recorded) and torch.is_inference_mode_enabled()

    def train(self, mode: bool = True) -> Self:
        self._acting = None
        return super().train(mode)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._acting = None
        super()._load_from_state_dict(*args, **kwargs)


class Linear(CachesForActing, nn.Linear):
    """A linear layer that, while a policy acts, converts its weight once to the form that its kernel wants."""

    def effective_weight(self) -> Tensor:
        """The matrix that multiplies the input. A subclass may compute it from `weight`."""
        return self.weight

    def forward(self, input: Tensor) -> Tensor:
        if not self._is_acting():
            return linear(input, self.effective_weight(), self.bias)
        if self._acting is None:
            self._acting = _constant_linear(self.effective_weight(), self.bias)
        return self._acting(input)


def initialise(layer: Linear, init: Init, gain: float) -> Linear:
    """Zeroes the bias, and draws a weight that is orthogonal or has Gaussian rows of norm 1, times `gain`."""
    with torch.no_grad():
        if init == "orthogonal":
            nn.init.orthogonal_(layer.weight, gain)  # pyright: ignore[reportArgumentType]
        else:
            layer.weight.copy_(gain * F.normalize(torch.randn_like(layer.weight)))
        layer.bias.zero_()
    return layer


def _constant_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """Returns x -> x Wᵀ + b, with the weight already cast for autocast, or packed for oneDNN."""
    device = weight.device.type
    if torch.is_autocast_enabled(device):
        weight = weight.to(torch.get_autocast_dtype(device))
    elif device == "cpu" and weight.numel() >= PACK_FROM and mkldnn.is_available() and mkldnn.enabled:  # pyright: ignore
        # With few rows, a CPU's matmul spends most of its time rearranging the weight.
        ops: Any = torch.ops.mkldnn
        packed = ops._reorder_linear_weight(weight, 8)
        return lambda x: ops._linear_pointwise(x, packed, bias, "none", [], "")
    return lambda x: F.linear(x, weight, bias)


class _SpectralRescale(torch.autograd.Function):
    """Computes gamma W / (uᵀ W v). Its backward pass reads the matrix three times, where autograd's would take five."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, gamma: Tensor, u: Tensor, v: Tensor) -> Tensor:
        sigma = u @ (weight @ v)
        ctx.save_for_backward(weight, gamma, u, v, sigma)
        return weight * (gamma / sigma)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (output_grad,) = gradients
        weight, gamma, u, v, sigma = ctx.saved_tensors
        scale = gamma / sigma
        gamma_grad = (output_grad.flatten() @ weight.flatten()) / sigma
        weight_grad = (output_grad * scale).addr_(u * (-gamma_grad * scale), v)
        return weight_grad, gamma_grad[None], None, None


class SigmaLinear(Linear):
    """A linear layer with σReparam (Zhai et al., arXiv 2303.06296), which sets its spectral norm to a learnt gamma.

    The effective weight is gamma W / (uᵀ W v). The vectors u and v estimate W's first singular vectors, by one step of
    power iteration in each training pass.
    """

    u: Tensor
    v: Tensor

    def __init__(self, d_input: int, d_output: int, bias: bool = True) -> None:
        super().__init__(d_input, d_output, bias)
        nn.init.trunc_normal_(self.weight, std=0.02)
        left, _, right = torch.linalg.svd(self.weight.detach(), full_matrices=False)
        self.register_buffer("u", left[:, 0].clone())
        self.register_buffer("v", right[0].clone())
        self.gamma = nn.Parameter(torch.ones(1))

    def effective_weight(self) -> Tensor:
        with torch.autocast(self.weight.device.type, enabled=False):
            if self.training:
                with torch.no_grad():
                    self.u.copy_(F.normalize(self.weight @ self.v, dim=0))
                    self.v.copy_(F.normalize(self.u @ self.weight, dim=0))
            # Copied, since another forward pass may change the buffers before this one's backward pass reads them.
            u = self.u.clone()
            v = self.v.clone()
            if torch.compiler.is_compiling():  # the compiler fuses the backward pass by itself
                return self.weight * (self.gamma / (u @ (self.weight @ v)))
            return _SpectralRescale.apply(self.weight, self.gamma, u, v)  # pyright: ignore


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Switches mixed precision off, if it is on."""
    device = like.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()


class MLP(nn.Module):
    """`n_layers` hidden layers (linear, activation, dropout), then a linear output."""

    def __init__(
        self, d_input: int, d_hidden: int, n_layers: int, d_output: int, activation: Activation, dropout: float = 0.0
    ) -> None:
        super().__init__()
        widths = [d_input, *[d_hidden] * n_layers]
        self.hidden = nn.ModuleList(Linear(d_in, d_out) for d_in, d_out in pairwise(widths))
        self.output = Linear(widths[-1], d_output)
        self.activation = make_activation(activation)
        self.dropout = make_dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.features(x))

    def features(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = self.dropout(self.activation(layer(x)))
        return x


class HeadMLP(MLP):
    """Its last layer is in float32 under mixed precision too, since bf16 resolves only three digits."""

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(x)
        with full_precision(x):
            return self.output(x.float())
