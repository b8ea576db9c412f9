"""Arranges sequences of tokens for one forward pass: as padded rows, or as a tree in which they share their prefixes.

The turns of a group of episodes begin alike, with the chat template, the task and often the whole page. A causal
model's states at those tokens are the same in each turn, so they need computing only once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Layout(NamedTuple):
    """A model's input of B rows of T tokens, and where in it each sequence lies. A tree is one row."""

    tokens: np.ndarray  # (B, T)
    places: list[np.ndarray]  # for each sequence, the indices of its tokens in `tokens.ravel()`
    positions: np.ndarray | None = None  # (T,): each token's depth in the tree
    subtree_ends: np.ndarray | None = None  # (T,): token i is a prefix of the tokens from i up to this index

    def inputs(self, device: torch.device) -> dict[str, Tensor]:
        """Returns the arguments for a model of transformers."""
        inputs = {"input_ids": torch.from_numpy(self.tokens).to(device)}
        if self.positions is None or self.subtree_ends is None:
            # Padding comes last, where a causal model cannot see it. With no mask, attention takes its fastest kernel.
            return inputs
        keys = torch.arange(len(self.positions), device=device)
        queries = keys[:, None]
        visible = (keys <= queries) & (queries < torch.from_numpy(self.subtree_ends).to(device))
        positions = torch.from_numpy(self.positions).to(device)
        return inputs | {"position_ids": positions[None], "attention_mask": visible[None, None]}

    def cost(self, hidden_size: int) -> float:
        """Estimates a pass's time, in units of one token attending to another.

        A token's linear layers take about 6 × `hidden_size` of those. Causal attention skips half of all pairs,
        whereas attention under a mask computes them all, in a kernel that is taken to be half as fast.
        """
        length = self.tokens.shape[1]
        attention = length / 2 if self.positions is None else 2 * length
        return self.tokens.size * (6 * hidden_size + attention)


def padded(sequences: Sequence[list[int]], merge_equal: bool = True) -> Layout:
    """Gives each sequence a row that is padded on the right. With `merge_equal`, equal sequences share one."""
    row_of: dict[tuple[int, ...], int] = {}
    rows = [row_of.setdefault(tuple(each), len(row_of)) for each in sequences] if merge_equal else range(len(sequences))
    length = max(map(len, sequences))
    tokens = np.zeros((max(rows) + 1, length), np.int64)
    places = []
    for row, sequence in zip(rows, sequences, strict=True):
        tokens[row, : len(sequence)] = sequence
        places.append(row * length + np.arange(len(sequence)))
    return Layout(tokens, places)


def prefix_tree(sequences: Sequence[list[int]]) -> Layout:
    """Lists the nodes of the sequences' prefix tree depth first, so that each subtree is one range of indices."""
    tokens: list[int] = []
    positions: list[int] = []
    subtree_ends = np.zeros(sum(map(len, sequences)), np.int64)
    path = np.zeros(0, np.int64)
    places = [path] * len(sequences)
    previous: list[int] = []
    # In sorted order, a sequence shares its longest prefix with the one just before it.
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        shared = _common_length(previous, sequence)
        new_nodes = len(tokens) + np.arange(len(sequence) - shared)
        path = np.concatenate([path[:shared], new_nodes])
        tokens += sequence[shared:]
        positions += range(shared, len(sequence))
        subtree_ends[path] = len(tokens)
        places[index] = path
        previous = sequence
    return Layout(np.array([tokens], np.int64), places, np.array(positions, np.int64), subtree_ends[: len(tokens)])


def _common_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
