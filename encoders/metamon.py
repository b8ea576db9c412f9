"""Metamon's turn encoder (Grigsby et al., arXiv 2504.04395): a transformer over one turn's words and numbers."""

from typing import Literal

import gin
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data import Spaces, UserError
from ..data.pokemon.observation import NUMBERS, TOKENS, vocabulary_size
from ..data.pokemon.vocabulary import UNKNOWN
from ..data.ranges import BelowOne, PositiveInt
from .attention import fused_attention
from .layers import make_dropout
from .tstep import TstepEncoder

MASKED_SHARE = 0.8  # the share of turns in which the augmentation hides words
MOST_MASKED = 0.33  # the highest rate at which such a turn's words are hidden


def turn_layout(spaces: Spaces, encoder: nn.Module) -> tuple[int, int, int]:
    """Returns the vocabulary's size, and how many words and numbers a turn has. Refuses a task that is not Pokémon."""
    if (size := vocabulary_size(spaces)) and len(spaces.shapes.get(NUMBERS, ())) == 1:
        return size, spaces.shapes[TOKENS][0], spaces.shapes[NUMBERS][0]
    raise UserError(
        f"{type(encoder).__name__} reads Pokémon battles, with '{TOKENS}' from -1 and '{NUMBERS}', but this task has "
        f"{spaces.observation_space}. Bind another Experiment.tstep_encoder_type, such as @FFTstepEncoder."
    )


def symlog(x: Tensor) -> Tensor:
    """A logarithm for both signs, which is close to x near zero."""
    return x.sign() * x.abs().log1p()


# The parts keep Metamon's gin names. Their sizes come from MetamonTstepEncoder, so a binding could not change them.
@gin.configurable(denylist=["n_known", "d_model"])  # pyright: ignore[reportCallIssue]
class TokenEmbedding(nn.Module):
    """Embeds a turn's words. All words outside the vocabulary share the table's first row."""

    def __init__(self, n_known: int, d_model: int) -> None:
        super().__init__()
        self.table = nn.Embedding(n_known + 1, d_model)

    def forward(self, tokens: Tensor) -> Tensor:
        """(N, words) -> (N, words, D)"""
        return self.table(tokens - UNKNOWN)


@gin.configurable(denylist=["d_model", "d_numbers"])  # pyright: ignore[reportCallIssue]
class MultiModalEmbedding(nn.Module):
    """Joins a turn's words and numbers into one sequence, in which the numbers take `numerical_tokens` positions."""

    def __init__(self, d_model: int, d_numbers: int, numerical_tokens: PositiveInt = 6, dropout: BelowOne = 0.05):
        super().__init__()
        self.numerical_tokens = numerical_tokens
        self.dropout = make_dropout(dropout)
        self.words = nn.Linear(d_model, d_model)
        self.numbers = nn.Linear(d_numbers, numerical_tokens * d_model)

    def forward(self, words: Tensor, numbers: Tensor) -> Tensor:
        """(N, words, D) and (N, d_numbers) -> (N, words + numerical_tokens, D)"""
        number_tokens = self.numbers(numbers).unflatten(1, (self.numerical_tokens, -1))
        return F.leaky_relu(self.dropout(torch.cat([self.words(words), number_tokens], 1)))


class Block(nn.Module):
    """A pre-norm transformer block. Its attention is not causal: every position sees the whole turn."""

    def __init__(self, d_model: int, n_heads: int, dropout: float) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.attention_dropout = dropout
        self.dropout = make_dropout(dropout)
        self.norm1 = nn.LayerNorm(d_model)
        self.norm2 = nn.LayerNorm(d_model)
        self.query = nn.Linear(d_model, d_model)
        self.key_value = nn.Linear(d_model, 2 * d_model)
        self.out = nn.Linear(d_model, d_model)
        self.ff1 = nn.Linear(d_model, 4 * d_model)
        self.ff2 = nn.Linear(4 * d_model, d_model)

    def forward(self, x: Tensor, kept: int) -> Tensor:
        """(N, positions, D) -> the outputs (N, kept, D) of the last `kept` positions."""
        normed = self.norm1(x)
        query = self.query(normed[:, -kept:]).unflatten(2, (self.n_heads, -1)).transpose(1, 2)
        key, value = self.key_value(normed).unflatten(2, (2, self.n_heads, -1)).permute(2, 0, 3, 1, 4)
        heads = fused_attention(query, key, value, dropout=self.attention_dropout if self.training else 0.0)
        x = x[:, -kept:] + self.dropout(self.out(heads.transpose(1, 2).flatten(2)))
        hidden = self.dropout(F.leaky_relu(self.ff1(self.norm2(x))))
        return x + self.dropout(self.ff2(hidden))


@gin.configurable(denylist=["length", "d_model", "n_layers", "n_heads", "scratch_tokens", "dropout"])  # pyright: ignore[reportCallIssue]
class TimestepTransformer(nn.Module):
    """A transformer over one turn. It appends `scratch_tokens` blank positions, whose outputs summarise the turn."""

    positions: Tensor  # a sinusoidal encoding of the position within the turn

    def __init__(self, length: int, d_model: int, n_layers: int, n_heads: int, scratch_tokens: int, dropout: float):
        super().__init__()
        self.scratch_tokens = scratch_tokens
        angles = torch.arange(length + scratch_tokens)[:, None] / 10000 ** (torch.arange(0, d_model, 2) / d_model)
        positions = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :d_model]
        self.register_buffer("positions", positions, persistent=False)
        self.blocks = nn.ModuleList(Block(d_model, n_heads, dropout) for _ in range(n_layers))
        self.norm = nn.LayerNorm(d_model)

    def forward(self, x: Tensor) -> Tensor:
        """(N, length, D) -> (N, scratch_tokens * D)"""
        x = F.pad(x, (0, 0, 0, self.scratch_tokens)) + self.positions
        for block in self.blocks:
            # Nothing reads the last block's other outputs, so they are not computed.
            x = block(x, self.scratch_tokens if block is self.blocks[-1] else x.shape[1])
        return self.norm(x).flatten(1)


@gin.configurable(denylist=["n_known", "n_words", "d_numbers", "d_model", "n_layers", "n_heads", "scratch_tokens"])  # pyright: ignore[reportCallIssue]
class TransformerTurnEmbedding(nn.Module):
    """Embeds a turn's words and numbers, and summarises them with a transformer whose blocks use `dropout`."""

    def __init__(
        self,
        n_known: int,
        n_words: int,
        d_numbers: int,
        d_model: int,
        n_layers: int,
        n_heads: int,
        scratch_tokens: int,
        dropout: BelowOne = 0.05,
    ) -> None:
        super().__init__()
        self.tokens = TokenEmbedding(n_known, d_model)
        self.fuse = MultiModalEmbedding(d_model, d_numbers)
        length = n_words + self.fuse.numerical_tokens
        self.transformer = TimestepTransformer(length, d_model, n_layers, n_heads, scratch_tokens, dropout)

    def forward(self, tokens: Tensor, numbers: Tensor) -> Tensor:
        """(N, n_words) and (N, d_numbers) -> (N, scratch_tokens * d_model)"""
        return self.transformer(self.fuse(self.tokens(tokens), numbers))


@gin.configurable
class MetamonTstepEncoder(TstepEncoder):
    """Encodes a Pokémon battle's turn with Metamon's transformer. The previous reward and action become
    `extra_emb_dim` more numbers of the turn. `token_mask_aug` hides random words in training."""

    def __init__(
        self,
        spaces: Spaces,
        extra_emb_dim: PositiveInt = 18,  # the width of the embedding of the previous reward and action
        d_model: PositiveInt = 100,
        n_layers: PositiveInt = 3,
        n_heads: PositiveInt = 5,
        scratch_tokens: PositiveInt = 4,  # the output has scratch_tokens * d_model features
        token_mask_aug: bool = False,  # replace random words of the training data with the unknown word
        missing_action: Literal[8] | None = 8,  # stands for a previous action that a replay lacks; None gives zeros
    ) -> None:
        super().__init__()
        if d_model % n_heads:
            raise UserError(f"MetamonTstepEncoder.d_model = {d_model} must be a multiple of n_heads = {n_heads}.")
        n_known, n_words, n_numbers = turn_layout(spaces, self)
        self.d_output = scratch_tokens * d_model
        self.token_mask_aug = token_mask_aug
        self.missing_action = missing_action
        self.extra = nn.Linear(spaces.rl2_width, extra_emb_dim)
        self.turn = TransformerTurnEmbedding(
            n_known, n_words, n_numbers + extra_emb_dim, d_model, n_layers, n_heads, scratch_tokens
        )

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        tokens = observations[TOKENS]
        if self.training and self.token_mask_aug:
            tokens = mask_words(tokens)
        previous_step = F.leaky_relu(self.extra(symlog(rl2)))
        return self.turn(tokens, torch.cat([observations[NUMBERS], previous_step], 1))


def mask_words(tokens: Tensor) -> Tensor:
    """Replaces random entries of tokens (N, words) with the unknown word.

    Each turn draws its own rate, since a timestep encoder does not know where sequences end.
    """
    turn_draw, rate_draw = torch.rand(2, len(tokens), 1, device=tokens.device)
    rate = (turn_draw < MASKED_SHARE) * rate_draw * MOST_MASKED
    hidden = torch.rand(tokens.shape, device=tokens.device) < rate
    return tokens.masked_fill(hidden, UNKNOWN)
