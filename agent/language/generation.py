"""Samples replies in batches, with a key-value cache, and keeps the probabilities that they were drawn with."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ...data import UserError
from .network import Network


class Replies(NamedTuple):
    tokens: np.ndarray  # (R, max_tokens); a row's are its first `lengths`, the stop token included
    log_probs: np.ndarray  # (R, max_tokens)
    lengths: np.ndarray  # (R,)


@torch.inference_mode()
def generate(
    network: Network,
    prompts: Sequence[list[int]],
    stops: Sequence[int],
    max_tokens: int,
    temperature: float,
    generator: torch.Generator | None,
    batch_size: int,
) -> Replies:
    """Greedy without a generator. transformers' own `generate` would keep every step's full logits to give these
    probabilities, run ended rows to the last one's end, and add the model's own penalties and cut-offs."""
    shape = (len(prompts), max_tokens)
    replies = Replies(np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(len(prompts), np.int32))
    order = np.array(sorted(range(len(prompts)), key=lambda row: (len(prompts[row]), prompts[row])))
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        logits, cache, mask = _prefill(network, [prompts[row] for row in rows])
        for step in range(max_tokens):
            log_probs = (logits.float() / temperature).log_softmax(-1)
            if log_probs.isnan().any():
                raise UserError("The language model's output is NaN. Lower the learning rate, or avoid float16.")
            if generator is None:
                tokens = log_probs.argmax(-1, keepdim=True)
            else:
                tokens = torch.multinomial(log_probs.exp(), 1, generator=generator)
            replies.tokens[rows, step] = tokens[:, 0].cpu().numpy()
            replies.log_probs[rows, step] = log_probs.gather(1, tokens)[:, 0].cpu().numpy()
            replies.lengths[rows] += 1
            going = np.flatnonzero(~np.isin(replies.tokens[rows, step], stops))
            if not len(going) or step + 1 == max_tokens:
                break
            if len(going) < len(rows):
                kept = torch.from_numpy(going).to(network.device)
                cache.reorder_cache(kept)
                rows, tokens, mask = rows[going], tokens[kept], mask[kept]
            positions = mask.sum(1, keepdim=True)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            output = network.model(
                input_ids=tokens, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True
            )
            logits = output.logits[:, -1]
    return replies


def _prefill(network: Network, prompts: Sequence[list[int]]) -> tuple[torch.Tensor, Any, torch.Tensor]:
    """The next token's logits (R, V), the cache and the attention mask. A group's equal prompts are read once."""
    places: dict[tuple[int, ...], int] = {}
    copies = torch.tensor([places.setdefault(tuple(prompt), len(places)) for prompt in prompts], device=network.device)
    padded = np.zeros((2, len(places), max(map(len, places))), np.int64)
    for prompt, row in places.items():
        padded[0, row, -len(prompt) :], padded[1, row, -len(prompt) :] = prompt, 1
    tokens, mask = torch.from_numpy(padded).to(network.device)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    output = network.model(
        input_ids=tokens, attention_mask=mask, position_ids=positions, use_cache=True, logits_to_keep=1
    )
    output.cache.reorder_cache(copies)
    return output.logits[copies, -1], output.cache, mask[copies]
