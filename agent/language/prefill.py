"""Reads the prompts of a batch of replies, a chunk at a time, into one key-value cache."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .network import Network


class Prefilled(NamedTuple):
    """R prompts, padded on the left to T tokens, so that all replies start in one column."""

    logits: Tensor  # (R, V): of each reply's first token
    cache: Any  # a Cache of transformers
    mask: Tensor  # (R, T) bool: False on the padding


def prefill(network: Network, prompts: Sequence[list[int]], chunk_tokens: int | None) -> Prefilled:
    """Reads about `chunk_tokens` tokens in one forward pass, or with None all of them.

    Prompts that are sorted by their length need the least padding.
    """
    lengths = np.array([len(prompt) for prompt in prompts])
    is_token = np.arange(lengths.max()) >= (lengths.max() - lengths)[:, None]
    read = _read_whole_prompts if network.plain_attention else _read_columns
    logits, cache = read(network, prompts, is_token, chunk_tokens or is_token.size)
    return Prefilled(logits, cache, torch.from_numpy(is_token).to(network.device))


def _read_whole_prompts(
    network: Network, prompts: Sequence[list[int]], is_token: np.ndarray, chunk_tokens: int
) -> tuple[Tensor, Any]:
    """Reads a few prompts at a time in their cheapest layout, and gathers each prompt's keys and values from that."""
    logits = []
    caches = []
    places = []  # of each prompt's tokens, among those of all chunks
    tokens_read = 0
    for chunk in _chunks(prompts, chunk_tokens):
        layout = network.arrange(chunk)
        last_tokens = np.array([own[-1] for own in layout.places])
        output, rows = network.read(layout, last_tokens, use_cache=True)
        logits.append(output.logits[rows])
        caches.append(output.cache)
        places += [tokens_read + own for own in layout.places]
        tokens_read += layout.tokens.size

    sources = np.zeros(is_token.shape, np.int64)  # the padding copies any token, since it is masked
    sources[is_token] = np.concatenate(places)
    index = torch.from_numpy(sources).to(network.device)
    for layers in zip(*(cache.layers for cache in caches), strict=True):
        keys = _gather([layer.keys for layer in layers], index)
        values = _gather([layer.values for layer in layers], index)
        for layer in layers[1:]:
            layer.reset()  # frees its memory before the next layer is joined
        layers[0].keys = keys
        layers[0].values = values
    return torch.cat(logits), caches[0]


def _chunks(prompts: Sequence[list[int]], chunk_tokens: int) -> Iterator[list[list[int]]]:
    """Divides the prompts into runs of at most `chunk_tokens` tokens with their padding. A longer one is read alone."""
    chunk: list[list[int]] = []
    for prompt in prompts:
        if chunk and (len(chunk) + 1) * max(map(len, [*chunk, prompt])) > chunk_tokens:
            yield chunk
            chunk = []
        chunk.append(prompt)
    yield chunk


def _gather(chunks: list[Tensor], index: Tensor) -> Tensor:
    """Picks the tokens `index` (R, T) from chunks of shape (rows, heads, tokens, width). -> (R, heads, T, width)"""
    by_token = torch.cat([chunk.transpose(1, 2).flatten(0, 1) for chunk in chunks])
    return by_token[index].transpose(1, 2)


def _read_columns(
    network: Network, prompts: Sequence[list[int]], is_token: np.ndarray, chunk_tokens: int
) -> tuple[Tensor, Any]:
    """Reads a few tokens of every prompt at a time. The model fills its own cache, so that may be of any kind."""
    padded = np.zeros(is_token.shape, np.int64)
    padded[is_token] = np.concatenate(prompts)
    tokens = torch.from_numpy(padded).to(network.device)
    mask = torch.from_numpy(is_token).to(network.device)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    width = max(chunk_tokens // len(prompts), 1)
    output: Any = None
    for start in range(0, tokens.shape[1], width):
        stop = start + width
        output = network.model(
            input_ids=tokens[:, start:stop],
            attention_mask=mask[:, :stop].long(),
            position_ids=positions[:, start:stop],
            cache=output.cache if start else None,
            use_cache=True,
            logits_to_keep=1,
        )
    return output.logits[:, -1], output.cache
