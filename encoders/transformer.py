"""The transformer trajectory encoder."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import gin
import torch
from torch import Tensor, nn

from ..data import UserError
from ..data.markers import MemorySetting
from ..data.ranges import BelowOne, PositiveInt
from .attention import FlashAttention, VanillaAttention
from .kv_cache import KVCache
from .layers import Activation, Linear, Norm, SigmaLinear, make_activation, make_dropout, make_norm
from .packing import Packing
from .traj import TrajEncoder


def rotate(qkv: Tensor, rotations: Tensor) -> Tensor:
    """Applies rotary positions: turns each pair of neighbouring features by an angle.

    qkv: (N, 3, heads, head width); rotations: (N, 3, 1, head width / 2, 2), the cosine and sine of each angle.
    """
    pairs = qkv.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # the compiler writes no code for complex numbers
        x, y = pairs.unbind(-1)
        cos, sin = rotations.unbind(-1)
        rotated = torch.stack([x * cos - y * sin, x * sin + y * cos], -1)
    else:
        rotated = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotations))
    return rotated.flatten(-2).to(qkv.dtype)


class Layer(nn.Module):
    """A pre-norm transformer block. `normformer` adds the two norms of Shleifer et al. (arXiv 2110.09456)."""

    def __init__(
        self,
        attention: VanillaAttention,
        linear: type[Linear],
        d_model: int,
        n_heads: int,
        d_ff: int,
        activation: Activation,
        norm: Norm,
        normformer: bool,
        head_scaling: bool,
        dropout_qkv: float,
        dropout_ff: float,
    ) -> None:
        super().__init__()
        self.attention = attention
        self.n_heads = n_heads
        d_heads = d_model // n_heads * n_heads
        self.qkv = linear(d_model, 3 * d_heads, bias=False)
        self.out = linear(d_heads, d_model)
        self.ff1 = linear(d_model, d_ff)
        self.ff2 = linear(d_ff, d_model)
        self.head_scale = nn.Parameter(torch.ones(n_heads, 1)) if head_scaling else None
        extra_norm = norm if normformer else "none"
        self.norm1 = make_norm(norm, d_model)  # before attention
        self.norm2 = make_norm(extra_norm, d_model)  # after attention
        self.norm3 = make_norm(norm, d_model)  # before the feed-forward network
        self.norm4 = make_norm(extra_norm, d_ff)  # inside it
        self.activation = make_activation(activation)
        self.dropout_qkv = make_dropout(dropout_qkv)
        self.dropout_ff = make_dropout(dropout_ff)

    def forward(self, x: Tensor, rotations: Tensor | None, attend: Callable[[Tensor], Tensor]) -> Tensor:
        """(N, d_model) -> (N, d_model)

        `rotations` are for `rotate`, or None without rotary positions. `attend` maps (N, 3, heads, head width) to
        (N, heads, head width), over the batch in training and over the cache in acting.
        """
        qkv = self.dropout_qkv(self.qkv(self.norm1(x)))
        qkv = qkv.view(x.shape[0], 3, self.n_heads, -1)
        if rotations is not None:
            qkv = rotate(qkv, rotations)
        heads = attend(qkv)
        if (head_scale := self.head_scale) is not None:
            heads = heads * head_scale.to(heads.dtype)
        x = x + self.norm2(self.out(heads.flatten(1)))

        hidden = self.activation(self.ff1(self.norm3(x)))
        return x + self.dropout_ff(self.ff2(self.norm4(hidden)))


@gin.configurable
class TformerTrajEncoder(TrajEncoder):
    """A causal transformer. 'sinusoidal' positions add the episode's step index to the input. 'rotary' ones (Su et
    al., arXiv 2104.09864) show attention only how far apart two steps are, which holds past the data's longest episode.

    Acting caches the keys and values of the last `max_seq_len` steps. Up to that length its states equal those of a
    full pass over the episode, and after it those of a pass with a sliding window.
    """

    frequencies: Tensor  # of the position encoding, in radians per step

    def __init__(
        self,
        d_input: int,
        max_seq_len: int,
        d_model: PositiveInt = 256,  # the width of the residual stream, and of the output
        n_heads: PositiveInt = 8,
        d_ff: PositiveInt = 1024,  # the hidden width of each feed-forward network
        n_layers: PositiveInt = 3,
        dropout_ff: BelowOne = 0.05,  # on each feed-forward network's output
        dropout_emb: BelowOne = 0.05,  # on the embedded input
        dropout_attn: MemorySetting[BelowOne] = 0.0,  # on the attention weights
        dropout_qkv: BelowOne = 0.0,  # on the queries, keys and values
        activation: Activation = "leaky_relu",
        norm: Norm = "layer",
        sigma_reparam: bool = True,  # use SigmaLinear in the blocks, which keeps attention's entropy from collapsing
        normformer_norms: bool = True,  # add a norm after attention, and one inside the feed-forward network
        head_scaling: bool = True,  # learn a factor for each head's output
        attention_type: Callable[..., VanillaAttention] = FlashAttention,
        qkv_init: Literal["default", "xavier"] = "default",  # the initialisation of the query, key and value weights
        position: Literal["sinusoidal", "rotary"] = "sinusoidal",
    ) -> None:
        super().__init__()
        if n_heads > d_model:
            raise UserError(f"TformerTrajEncoder.n_heads = {n_heads} leaves no width to a head: d_model is {d_model}.")
        if qkv_init == "xavier" and sigma_reparam:
            raise UserError("TformerTrajEncoder.qkv_init = 'xavier' needs sigma_reparam = False, which sets the scale.")
        if position == "rotary" and d_model // n_heads % 2:
            raise UserError("TformerTrajEncoder.position = 'rotary' needs an even head width, d_model // n_heads.")
        self.d_output = d_model
        self.rotary = position == "rotary"
        self.embed = Linear(d_input, d_model)
        self.dropout = make_dropout(dropout_emb)
        width = d_model // n_heads if self.rotary else d_model
        self.register_buffer("frequencies", 10000 ** (-torch.arange(0, width, 2) / width), persistent=False)
        self._blocks = [
            Layer(
                attention=attention_type(dropout=dropout_attn),
                linear=SigmaLinear if sigma_reparam else Linear,
                d_model=d_model,
                n_heads=n_heads,
                d_ff=d_ff,
                activation=activation,
                norm=norm,
                normformer=normformer_norms,
                head_scaling=head_scaling,
                dropout_qkv=dropout_qkv,
                dropout_ff=dropout_ff,
            )
            for _ in range(n_layers)
        ]
        self.layers = nn.ModuleList(self._blocks)  # registers the weights; the plain list keeps the items' type
        self.norm = make_norm(norm, d_model)
        if qkv_init == "xavier":
            for layer in self._blocks:
                nn.init.xavier_uniform_(layer.qkv.weight)
        reach = self._blocks[0].attention.reach
        self.cache_size = max_seq_len if reach < 0 else min(max_seq_len, reach + 1)

    def forward(self, x: Tensor, time: Tensor, lengths: tuple[int, ...]) -> Tensor:
        packing = Packing(lengths, x.device)
        return self._run(x, time, lambda layer, qkv: layer.attention(qkv, packing))

    def new_memory(self, slots: int) -> KVCache:
        return KVCache(slots)

    def step(self, x: Tensor, time: Tensor, memory: KVCache, slots: Tensor) -> Tensor:
        ring = memory.ring(time, slots, self.cache_size)

        def attend(layer: Layer, qkv: Tensor) -> Tensor:
            cache = memory.store(layer, qkv[:, 1:], ring)
            return layer.attention.step(qkv.select(1, 0), cache, ring)

        return self._run(x, time, attend)

    def _run(self, x: Tensor, time: Tensor, attend: Callable[[Layer, Tensor], Tensor]) -> Tensor:
        """The pass that training and acting share. They differ only in `attend`."""
        x = self.embed(x).float()  # the residual stream stays in float32 under mixed precision
        angles = time.unsqueeze(1) * self.frequencies
        rotations = None
        if self.rotary:
            # Queries and keys are rotated. Values get an angle of zero.
            angles = torch.stack([angles, angles, torch.zeros_like(angles)], 1).unsqueeze(2)
            rotations = torch.stack([angles.cos(), angles.sin()], -1)
        else:
            encoding = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
            x = x + (encoding[:, :-1] if self.d_output % 2 else encoding)
        x = self.dropout(x)
        for layer in self._blocks:
            x = layer(x, rotations, partial(attend, layer))
        return self.norm(x)
