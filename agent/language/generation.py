"""Samples a language model's replies in batches, and keeps the log-probability of each sampled token.

transformers' own `generate` is not used. To give these probabilities it would keep every step's full logits. It would
also run finished rows until the last one ends, and apply the penalties and cut-offs of the model's own config.

Replies to one prompt that have the same tokens so far form a branch. The model runs once for each of the B branches,
and each reply draws its own token from its branch's distribution.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data import UserError
from .network import Network
from .prefill import prefill


class Replies(NamedTuple):
    tokens: np.ndarray  # (R, max_tokens), with zeros after each reply's end
    log_probs: np.ndarray  # (R, max_tokens): of those tokens, at the temperature that they were sampled at
    lengths: np.ndarray  # (R,): the tokens in each reply, its stop token included


@torch.inference_mode()
def generate(
    network: Network,
    prompts: Sequence[list[int]],
    stops: Sequence[int],
    max_tokens: int,
    temperature: float,
    generator: torch.Generator | None,
    batch_size: int | None,
    prefill_tokens: int | None = None,
    is_complete: Callable[[np.ndarray], bool] | None = None,
) -> Replies:
    """Continues each prompt until a token of `stops`, until its reply `is_complete`, or for `max_tokens`.

    Without a generator it is greedy. Without a `batch_size`, all replies are sampled at once.
    """
    shape = (len(prompts), max_tokens)
    replies = Replies(np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(len(prompts), np.int32))
    # Sorted, so that a batch needs little padding and equal prompts land in the same one.
    order = np.array(sorted(range(len(prompts)), key=lambda row: (len(prompts[row]), prompts[row])))
    batch_size = batch_size or len(order)
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]  # shrinks as replies end
        branch_of: dict[tuple[int, ...], int] = {}
        branches = np.array([branch_of.setdefault(tuple(prompts[row]), len(branch_of)) for row in rows])
        logits, cache, mask = prefill(network, [list(prompt) for prompt in branch_of], prefill_tokens)
        for step in range(max_tokens):
            tokens, log_probs = _next_tokens(logits, branches, temperature, generator)
            replies.tokens[rows, step] = tokens
            replies.log_probs[rows, step] = log_probs
            replies.lengths[rows] += 1

            unfinished = ~np.isin(tokens, stops)
            if is_complete:
                unfinished &= [not is_complete(reply) for reply in replies.tokens[rows, : step + 1]]
            if not unfinished.any() or step + 1 == max_tokens:
                break
            rows = rows[unfinished]

            # Each different pair of a branch and its next token is a branch from now on.
            vocabulary = logits.shape[1]
            pairs, branches = np.unique((branches * vocabulary + tokens)[unfinished], return_inverse=True)
            parents, next_tokens = np.divmod(pairs, vocabulary)
            logits, mask = _decode(network, cache, mask, parents, next_tokens)
    return replies


def _send(values: np.ndarray, device: torch.device) -> Tensor:
    """Copies an array to the device without waiting for it."""
    return torch.from_numpy(values).to(device, non_blocking=True)


def _next_tokens(
    logits: Tensor, branches: np.ndarray, temperature: float, generator: torch.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """Chooses a token for each reply from the logits (B, V) of its branch (R,).

    Returns the tokens and their log-probabilities, both (R,). Fetching them is a step's only wait for the device.
    """
    index = _send(branches, logits.device)
    log_probs = (logits.float() / temperature).log_softmax(-1)
    if generator is None:
        tokens = log_probs.argmax(-1)[index]
    else:
        # The largest p / E, with E exponential, is a sample from p. torch.multinomial would abort the device on a NaN.
        probabilities = log_probs.exp()[index]
        tokens = (probabilities / torch.empty_like(probabilities).exponential_(generator=generator)).argmax(-1)
    # One array holds both. float32 is exact for a vocabulary of up to 16 million tokens.
    chosen, chosen_log_probs = torch.stack([tokens.float(), log_probs[index, tokens]]).cpu().numpy()
    if np.isnan(chosen_log_probs).any():
        raise UserError("The language model's output is NaN. Lower the learning rate, or avoid float16.")
    return chosen.astype(np.int64), chosen_log_probs


def _decode(
    network: Network, cache: Any, mask: Tensor, parents: np.ndarray, tokens: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Makes B branches, each from a row of the cache, `parents` (B,), and one more token (B,).

    Returns their logits (B, V) and their mask. The cache changes in place, and loses the rows that are no parent.
    """
    if not np.array_equal(parents, np.arange(len(mask))):
        kept = _send(parents, network.device)
        cache.reorder_cache(kept)
        mask = mask[kept]
    positions = mask.sum(1, keepdim=True)
    mask = torch.nn.functional.pad(mask, (0, 1), value=True)
    output = network.model(
        input_ids=_send(tokens[:, None], network.device),
        # transformers uses a mask of four dimensions as it is. It waits for the device to inspect one of two.
        attention_mask=mask[:, None, None] if network.plain_attention else mask.long(),
        position_ids=positions,
        cache=cache,
        use_cache=True,
    )
    return output.logits[:, -1], mask
