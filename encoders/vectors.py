"""The vector observations, normalised, for heads that see them beside the trajectory encoder's output."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from gymnasium.spaces import Box, flatdim
from torch import Tensor, nn

from ..data import Spaces
from .moments import Standardizer
from .packing import Packing


def vector_keys(spaces: Spaces, keys: Iterable[str]) -> list[str]:
    """Those of the keys that hold a float or a vector of floats. Images, choices and tokens are left out."""
    leaves = {key: spaces.inputs[key] for key in sorted(keys)}
    boxes = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, Box) and len(leaf.shape) <= 1}
    return [key for key in boxes if spaces.dtypes[key].kind == "f"]


class FourierFeatures(nn.Module):
    """The sine and cosine of chosen columns, at fixed frequencies (Tancik et al., arXiv 2006.10739).

    An MLP is slow to learn sharp changes in a function of a few coordinates, such as a value across a wall.
    """

    columns: Tensor
    frequencies: Tensor

    def __init__(self, frequencies_by_column: Sequence[Sequence[float]]) -> None:
        super().__init__()
        columns = [column for column, own in enumerate(frequencies_by_column) for _ in own]
        frequencies = [float(frequency) for own in frequencies_by_column for frequency in own]
        self.d_output = 2 * len(columns)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("frequencies", torch.tensor(frequencies), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """x: (N, width). Returns (N, d_output)."""
        angles = x.index_select(1, self.columns) * self.frequencies
        return torch.cat([angles.sin(), angles.cos()], 1)


class VectorFeatures(nn.Module):
    """Each row's standardised vectors. With `changes`, also their standardised change since the row before.

    Attention is slow to learn the small differences between steps from which a hidden velocity follows. A row with no
    row before it has changes of 0, and one more column says which rows those are. The keys in `frequencies` also get
    Fourier features of their standardised entries.
    """

    shows_changes: Tensor
    """While this is False, the columns of the changes hold 0. It is stored with the weights."""

    def __init__(
        self, spaces: Spaces, keys: list[str], changes: bool, frequencies: Mapping[str, Sequence[float]] | None = None
    ) -> None:
        super().__init__()
        self.keys = keys
        self.width = sum(flatdim(spaces.inputs[key]) for key in keys)
        by_column = [(frequencies or {}).get(key, ()) for key in keys for _ in range(flatdim(spaces.inputs[key]))]
        self.fourier = FourierFeatures(by_column) if any(by_column) else None
        self.d_output = 2 * self.width + 1 if changes else self.width
        self.d_output += self.fourier.d_output if self.fourier else 0
        self.norm = Standardizer(self.width)
        self.change_norm = Standardizer(self.width) if changes else None
        self.register_buffer("shows_changes", torch.tensor(changes))

    @property
    def untrained(self) -> bool:
        """Whether no training batch has passed through yet."""
        return not self.norm.t

    def forward(self, observations: dict[str, Tensor], lengths: tuple[int, ...]) -> Tensor:
        """The features (N, d_output) of windows of `lengths` rows, laid end to end."""
        vectors = self._flatten(observations)
        rows = torch.arange(len(vectors), device=vectors.device)
        if min(lengths) == max(lengths):
            has_previous = rows % lengths[0] > 0
        else:
            has_previous = ~torch.isin(rows, Packing(lengths, vectors.device).offsets)
        return self._features(vectors, vectors.roll(1, 0), has_previous)

    def new_memory(self, slots: int) -> Tensor:
        """Room for each slot's last vectors."""
        return self.norm.mu.new_zeros(slots, self.width)

    def step(self, observations: dict[str, Tensor], time: Tensor, memory: Tensor, slots: Tensor) -> Tensor:
        """The features of one row for each of `slots`. Updates `memory` in place."""
        vectors = self._flatten(observations)
        previous = memory.index_select(0, slots)
        memory.index_copy_(0, slots, vectors)
        return self._features(vectors, previous, time > 0)

    def _flatten(self, observations: dict[str, Tensor]) -> Tensor:
        return torch.cat([observations[key].reshape(len(observations[key]), -1).float() for key in self.keys], 1)

    def _features(self, vectors: Tensor, previous: Tensor, has_previous: Tensor) -> Tensor:
        features = self.norm(vectors)
        if self.fourier is not None:
            features = torch.cat([features, self.fourier(features)], 1)
        if self.change_norm is None:
            return features
        has_previous = has_previous & self.shows_changes
        changes = self.change_norm(vectors - previous, has_previous) * has_previous[:, None]
        return torch.cat([features, changes, (~has_previous[:, None]).float()], 1)
