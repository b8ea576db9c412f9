"""Causal self-attention: over the packed windows of a training batch, and over a key-value cache while acting."""

import importlib
import logging
from functools import cache
from typing import Annotated, Literal

import gin
import torch
import torch.nn.functional as F
from annotated_types import Ge
from torch import Tensor, nn

from ..data.errors import UserError
from .layers import full_precision
from .packing import Packing, Ring

Backend = Literal["auto", "flash_attn", "torch_varlen", "sdpa"]
Reach = Annotated[int, Ge(-1)]  # a number of steps, or -1 for no limit

# Its build imports torch, which pip's isolated build environment lacks.
INSTALL_FLASH = "pip install ninja wheel && pip install --no-build-isolation 'flash-attn>=2.7'"
FUSE_UP_TO = 12  # rows of a window; for longer ones SDPA's CPU kernel beats the loops that the compiler writes
MIN_BLOCK = 32  # rows of a block of sliding-window attention; smaller matmuls are inefficient


def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None, dropout: float = 0.0, causal: bool = False
) -> Tensor:
    """PyTorch's attention over (B, heads, rows, head width). On a CPU it runs in float32: the bf16 kernel sets up a
    matmul for each head of each sequence, which makes it up to five times as slow."""
    if not q.is_cpu or q.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(q, k, v, visible, dropout, is_causal=causal)
    with full_precision(q):
        return fused_attention(q.float(), k.float(), v.float(), visible, dropout, causal).to(q.dtype)


@gin.configurable(denylist=["dropout"])  # pyright: ignore[reportCallIssue]
class VanillaAttention(nn.Module):
    """Attention by the plain formula, softmax(QKᵀ / √d) V. Every faster path is tested against it.

    `window_size` is how many (earlier, later) steps a step attends to, with -1 for no limit. The second number is
    accepted for flash-attn's sake and ignored, since later steps are always hidden.
    """

    def __init__(self, dropout: float = 0.0, window_size: tuple[Reach, Reach] = (-1, -1)) -> None:
        super().__init__()
        self.dropout = dropout
        self.reach = window_size[0]

    def forward(self, qkv: Tensor, packing: Packing) -> Tensor:
        """Attends within each window. qkv: (N, 3, heads, head width) -> (N, heads, head width)"""
        q, k, v = (part.transpose(1, 2) for part in packing.pad(qkv).unbind(2))
        return packing.unpad(self._attend(q, k, v, None).transpose(1, 2))

    def step(self, q: Tensor, cache: Tensor, ring: Ring) -> Tensor:
        """Attends over `cache`, which already holds this step. q: (S, heads, head width) -> the same shape"""
        keys, values = ring.read(cache)
        return self._attend(q.unsqueeze(2), keys, values, ring.visible).squeeze(2)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None) -> Tensor:
        """q, k, v: (B, heads, rows, head width). `visible` is the attention mask, or None for the causal one."""
        if visible is None:
            visible = self._causal_mask(q.shape[2], q.device)
        scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5
        weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
        return F.dropout(weights, self.dropout, self.training) @ v

    def _causal_mask(self, rows: int, device: torch.device) -> Tensor:
        """(query, key) bool: True where the key is the query's own step, or an earlier one within the window."""
        causal = torch.ones(rows, rows, dtype=torch.bool, device=device).tril()
        return causal if self.reach < 0 else causal.triu(-self.reach)


@gin.configurable(denylist=["dropout"])  # pyright: ignore[reportCallIssue]
class FlashAttention(VanillaAttention):
    """Attention by a fused kernel. With a `window_size`, its time and memory grow linearly with the context.

    The backend 'auto' takes the first of these that can run, and logs which:

    flash_attn    the flash-attn package's variable-length and KV-cache kernels (CUDA, half precision)
    torch_varlen  PyTorch's variable-length kernel (CUDA, half precision, no dropout), with 'sdpa' for acting
    sdpa          PyTorch's fused attention, which runs anywhere and pads ragged windows inside itself

    Under torch.compile, 'auto' means 'sdpa' for windows of one length, which need no variable-length kernel.
    """

    def __init__(
        self, dropout: float = 0.0, window_size: tuple[Reach, Reach] = (-1, -1), backend: Backend = "auto"
    ) -> None:
        # VanillaAttention's constructor is skipped, because gin would apply that class's bindings there.
        nn.Module.__init__(self)
        self.dropout = dropout
        self.reach = window_size[0]
        self.backend = backend

    def forward(self, qkv: Tensor, packing: Packing) -> Tensor:
        # Choosing a backend imports and logs, which would break a compiled graph.
        if torch.compiler.is_compiling() and not packing.ragged and self.backend in ("auto", "sdpa"):
            if qkv.device.type == "cpu" and packing.longest <= FUSE_UP_TO:
                return self._elementwise(qkv, packing)
            return self._sdpa(qkv, packing)
        backend = self._backend_for(qkv)
        if backend == "sdpa":
            return self._sdpa(qkv, packing)
        return self._flash_attn(qkv, packing) if backend == "flash_attn" else self._torch_varlen(qkv, packing)

    def step(self, q: Tensor, cache: Tensor, ring: Ring) -> Tensor:
        if self._backend_for(q) != "flash_attn":
            return super().step(q, cache, ring)
        keys, values = cache.transpose(2, 3).unbind(1)
        return importlib.import_module("flash_attn").flash_attn_with_kvcache(
            q[:, None], keys, values, cache_seqlens=ring.filled.int(), cache_batch_idx=ring.slots.int()
        )[:, 0]

    def _backend_for(self, x: Tensor) -> str:
        width = int(x.shape[-1])  # a tensor while a step is traced, which no cache would know again
        return choose_backend(self.backend, x.device, x.dtype, width, self.dropout > 0)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None) -> Tensor:
        if visible is None and 0 <= self.reach < q.shape[2] - 1:
            visible = self._causal_mask(q.shape[2], q.device)
        dropout = self.dropout if self.training else 0.0
        return fused_attention(q, k, v, visible, dropout, causal=visible is None)

    def _sdpa(self, qkv: Tensor, packing: Packing) -> Tensor:
        block = max(self.reach, MIN_BLOCK)
        # Blocks copy the keys and values, so they pay only where they skip at least half of the scores.
        if self.reach >= 0 and packing.longest > 2 * (self.reach + block):
            return self._sliding_window(qkv, packing, block)
        return super().forward(qkv, packing)

    def _sliding_window(self, qkv: Tensor, packing: Packing, block: int) -> Tensor:
        """Cuts the N rows into blocks, each of which attends to itself and to the `reach` rows before it.

        The cuts ignore where windows begin, and the mask keeps windows apart, so ragged batches need no padding.
        """
        rows = qkv.shape[0]
        padding = -rows % block
        blocks = F.pad(qkv, (0, 0, 0, 0, 0, 0, 0, padding)).unflatten(0, (-1, block))
        q, keys_values = blocks.split([1, 2], dim=2)
        # The first block is given the last one's rows, which the mask hides.
        earlier = keys_values[:, block - self.reach :].roll(1, dims=0)
        k, v = torch.cat([earlier, keys_values], dim=1).permute(2, 0, 3, 1, 4).unbind(0)

        # A query sees back to the start of its window, and no further than `reach`. A padding row sees itself.
        lookback = F.pad(packing.positions().clamp(max=self.reach), (0, padding)).view(-1, 1, block, 1)
        key_index = torch.arange(self.reach + block, device=qkv.device)
        distance = key_index[self.reach :, None] - key_index  # (query, key)
        visible = (distance >= 0) & (distance <= lookback)

        attended = self._attend(q.squeeze(2).transpose(1, 2), k, v, visible)
        return attended.transpose(1, 2).flatten(0, 1)[:rows]

    def _elementwise(self, qkv: Tensor, packing: Packing) -> Tensor:
        """The plain formula as products and sums, which the compiler fuses into loops that call no matmul."""
        q, k, v = packing.pad(qkv).float().unbind(2)
        scores = (q[:, :, None] * k[:, None]).sum(-1) / q.shape[-1] ** 0.5  # (B, query, key, heads)
        visible = self._causal_mask(packing.longest, qkv.device)[:, :, None]
        weights = scores.masked_fill(~visible, -torch.inf).softmax(2)
        weights = F.dropout(weights, self.dropout, self.training)
        return packing.unpad((weights[..., None] * v[:, None]).sum(2).to(qkv.dtype))

    def _flash_attn(self, qkv: Tensor, packing: Packing) -> Tensor:
        return importlib.import_module("flash_attn").flash_attn_varlen_qkvpacked_func(
            qkv,
            packing.offsets,
            packing.longest,
            dropout_p=self.dropout if self.training else 0.0,
            causal=True,
            window_size=(self.reach, 0),
        )

    def _torch_varlen(self, qkv: Tensor, packing: Packing) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        q, k, v = (part.contiguous() for part in qkv.unbind(1))
        attended = varlen_attn(
            q, k, v, packing.offsets, packing.offsets, packing.longest, packing.longest, window_size=(self.reach, 0)
        )
        assert isinstance(attended, Tensor)
        return attended


def unsupported_reason(
    backend: str, device: torch.device, dtype: torch.dtype, head_width: int, dropout: bool
) -> str | None:
    """Returns the reason why a backend cannot run, or None if it can."""
    if backend == "sdpa":
        return None
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs an NVIDIA GPU of the Ampere generation or later"
    if dtype not in (torch.float16, torch.bfloat16):
        return "it needs Experiment.mixed_precision = 'bf16' or 'fp16'"
    if head_width % 8 or head_width > 256:
        return f"it needs a head width that is a multiple of 8 up to 256, not {head_width}"
    if backend == "torch_varlen" and dropout:
        return "it has no attention dropout"
    return _missing_flash_kernels() if backend == "flash_attn" else None


def _missing_flash_kernels() -> str | None:
    """A package of that name is not enough: flash-attn-4 has other kernels, and a build for another torch fails."""
    try:
        from flash_attn import flash_attn_varlen_qkvpacked_func, flash_attn_with_kvcache  # noqa: F401  # pyright: ignore
    except ImportError as error:
        return f"flash-attn's kernels cannot be imported ({error}). Install them with: {INSTALL_FLASH}"
    return None


@cache
def choose_backend(wanted: str, device: torch.device, dtype: torch.dtype, head_width: int, dropout: bool) -> str:
    """Resolves 'auto' to a backend, or checks that a named one can run. The result is cached, so it is logged once."""
    candidates = ("flash_attn", "torch_varlen", "sdpa") if wanted == "auto" else (wanted,)
    reason = None
    for backend in candidates:
        reason = unsupported_reason(backend, device, dtype, head_width, dropout)
        if reason is None:
            logging.getLogger("ginrl").info("Attention runs on %s (%s, %s).", backend, device, dtype)
            return backend
    raise UserError(f"FlashAttention.backend = '{wanted}' cannot run here: {reason}. Use 'auto' for one that can.")
