"""Trajectory encoders turn a sequence of timestep vectors into states: the contract, and the baselines."""

from typing import Any

import gin
import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from ..data.ranges import BelowOne, Count, PositiveInt
from .layers import MLP, Activation, Norm, make_norm


class TrajEncoder(nn.Module):
    """The contract: built as `encoder(d_input, max_seq_len)`; sets `d_output`; a state sees no later row."""

    d_output: int
    remembers: bool = True  # False: each state depends on its own row alone

    def forward(self, x: Tensor, time: Tensor, lengths: tuple[int, ...]) -> Tensor:
        """x: (N, d_input), windows of `lengths` rows end to end; time: (N,). Returns (N, d_output)."""
        raise NotImplementedError

    def new_memory(self, slots: int) -> Any:
        """What `step` keeps between calls, for that many episodes at once."""
        return None

    def step(self, x: Tensor, time: Tensor, memory: Any, slots: Tensor) -> Tensor:
        """One row for each of `slots` (S,), ascending; updates `memory` in place. A slot forgets at time 0."""
        raise NotImplementedError


@gin.configurable
class IdentityTrajEncoder(TrajEncoder):
    """No memory and no weights: the timestep encoder's output is the state."""

    remembers = False

    def __init__(self, d_input: int, max_seq_len: int) -> None:
        super().__init__()
        self.d_output = d_input

    def forward(self, x: Tensor, time: Tensor, lengths: tuple[int, ...]) -> Tensor:
        return x

    def step(self, x: Tensor, time: Tensor, memory: None, slots: Tensor) -> Tensor:
        return x


@gin.configurable
class FFTrajEncoder(TrajEncoder):
    """No memory: residual MLPs on each row alone."""

    remembers = False

    def __init__(
        self,
        d_input: int,
        max_seq_len: int,
        d_model: PositiveInt = 256,
        d_ff: PositiveInt | None = None,
        n_layers: Count = 1,
        dropout: BelowOne = 0.0,
        activation: Activation = "leaky_relu",
        norm: Norm = "layer",
    ) -> None:
        super().__init__()
        self.d_output = d_model
        self.embed = nn.Linear(d_input, d_model)
        self.layers = nn.ModuleList(
            MLP(d_model, d_ff or 4 * d_model, 1, d_model, activation, dropout) for _ in range(n_layers)
        )
        self.norm = make_norm(norm, d_model)

    def forward(self, x: Tensor, time: Tensor, lengths: tuple[int, ...]) -> Tensor:
        x = self.embed(x)
        for layer in self.layers:
            x = x + layer(x)
        return self.norm(x)

    def step(self, x: Tensor, time: Tensor, memory: None, slots: Tensor) -> Tensor:
        return self(x, time, (1,) * len(x))


@gin.configurable
class GRUTrajEncoder(TrajEncoder):
    """A recurrent memory. Each training window starts from zeros; acting keeps its state for the whole episode."""

    def __init__(
        self,
        d_input: int,
        max_seq_len: int,
        d_hidden: PositiveInt = 256,
        n_layers: PositiveInt = 2,
        d_output: PositiveInt = 256,
        norm: Norm = "layer",
    ) -> None:
        super().__init__()
        self.d_output = d_output
        self.gru = nn.GRU(d_input, d_hidden, n_layers)
        self.output = nn.Linear(d_hidden, d_output)
        self.norm = make_norm(norm, d_output)

    def forward(self, x: Tensor, time: Tensor, lengths: tuple[int, ...]) -> Tensor:
        # Packing the row numbers gives the order that the GRU wants without padding x.
        order = rnn.pack_sequence(list(torch.arange(len(x)).split(list(lengths))), enforce_sorted=False)
        rows = order.data.to(x.device, non_blocking=True)
        hidden = self.gru(rnn.PackedSequence(x.index_select(0, rows), order.batch_sizes))[0].data
        return self.norm(self.output(torch.empty_like(hidden).index_copy(0, rows, hidden)))

    def new_memory(self, slots: int) -> Tensor:
        return self.output.weight.new_zeros(self.gru.num_layers, slots, self.gru.hidden_size)

    def step(self, x: Tensor, time: Tensor, memory: Tensor, slots: Tensor) -> Tensor:
        hidden, kept = self.gru(x[None], memory[:, slots] * (time > 0)[:, None])
        memory[:, slots] = kept.to(memory.dtype)
        return self.norm(self.output(hidden[0]))
