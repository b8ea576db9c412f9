"""Large float32 matmuls through oneDNN, on the processors where PyTorch's default, MKL, reaches half their speed."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_CPU = torch.cpu.get_capabilities()
MKL_IS_SLOW = "AMD" in _CPU["cpu_name"] and _CPU.get("avx512_f", False) and torch.backends.mkldnn.is_available()
LEAST_PRODUCTS = 2**22  # below this, setting up oneDNN's kernel costs more than it gains


def prefers_onednn(x: Tensor, d_output: int) -> bool:
    """Whether it is quicker for a layer from x (rows, in) to that many outputs. Acting has its own kernels."""
    if not (MKL_IS_SLOW and x.is_cpu and x.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
        return False
    if torch.compiler.is_compiling():  # the compiler takes oneDNN's kernel only with weights that never change
        return False
    return not torch.is_inference_mode_enabled() and x.numel() * d_output >= LEAST_PRODUCTS


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    ops: Any = torch.ops.mkldnn
    return ops._linear_pointwise(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (x, weight), needs = gradients, ctx.saved_tensors, ctx.needs_input_grad
        return (
            _product(gradient, weight.t()) if needs[0] else None,
            _product(gradient.t(), x.t()) if needs[1] else None,
            gradient.sum(0) if needs[2] else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, by the quicker library."""
    if x.ndim == 2 and prefers_onednn(x, len(weight)):
        return _Linear.apply(x, weight, bias)  # pyright: ignore[reportReturnType]
    return F.linear(x, weight, bias)
