"""PPO's distributions, with exact entropy and KL. Actions are (N, A), encoded; results are (N,)."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from ...data.actions import ActionCodec
from ...encoders.layers import Init, Linear, initialise
from ..distributions import choose

FORBIDDEN = -1e9  # a logit; finite, so that 0 x log 0 is 0
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Choices:
    """One choice for each of `sizes`. `parameters` are the log-probabilities."""

    def __init__(self, logits: Tensor, sizes: list[int], illegal: Tensor | None) -> None:
        self.sizes = sizes
        masks = [None] * len(sizes) if illegal is None else illegal.split(sizes, -1)
        parts = [
            (part if mask is None else part.masked_fill(mask & ~mask.all(-1, True), FORBIDDEN)).log_softmax(-1)
            for part, mask in zip(logits.split(sizes, -1) if len(sizes) > 1 else [logits], masks, strict=True)
        ]
        self.parameters = torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def probabilities(self) -> Tensor:
        return self.parameters.exp()

    def draw(self, greedy: bool, generator: Generator) -> Tensor:
        parts = (self.parameters if greedy else choose(self.probabilities(), generator)).split(self.sizes, -1)
        return torch.cat([torch.zeros_like(p).scatter_(-1, p.argmax(-1, keepdim=True), 1.0) for p in parts], -1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return (actions * self.parameters).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.parameters.exp() * self.parameters).sum(-1)

    def kl_from(self, old: Tensor) -> Tensor:
        """KL(old ‖ this), from the old one's `parameters`."""
        return (old.exp() * (old - self.parameters)).sum(-1)


class Bits(Choices):
    """Each bit is a choice of two: `parameters` hold the ones' log-probabilities, then the zeros'."""

    def __init__(self, logits: Tensor) -> None:
        self.logits, self.parameters = logits, F.logsigmoid(torch.cat([logits, -logits], -1))

    def probabilities(self) -> Tensor:
        return self.logits.sigmoid()

    def draw(self, greedy: bool, generator: Generator) -> Tensor:
        return (self.logits > 0).float() if greedy else torch.bernoulli(self.probabilities(), generator=generator)

    def log_prob(self, actions: Tensor) -> Tensor:
        return super().log_prob(torch.cat([actions, 1 - actions], -1))


class Gaussian:
    """Unbounded: an action is clipped only on its way to the environment. `parameters` are means, then log-stds."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        """mean: (N, A); log_std: (A,)"""
        self.mean, self.log_std = mean, log_std

    @property
    def parameters(self) -> Tensor:
        return torch.cat([self.mean, self.log_std.expand_as(self.mean)], -1)

    def probabilities(self) -> None:
        return None

    def draw(self, greedy: bool, generator: Generator) -> Tensor:
        if greedy:
            return self.mean
        return self.mean + self.log_std.exp() * torch.randn(
            self.mean.shape, generator=generator, device=self.mean.device
        )

    def log_prob(self, actions: Tensor) -> Tensor:
        squares = ((actions - self.mean) / self.log_std.exp()).square().sum(-1)
        return -0.5 * squares - (self.log_std + HALF_LOG_2PI).sum()

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_2PI)).sum().expand(len(self.mean))

    def kl_from(self, old: Tensor) -> Tensor:
        mean, log_std = old.chunk(2, -1)
        spread = ((2 * log_std).exp() + (mean - self.mean).square()) / (2 * self.log_std).exp()
        return (self.log_std - log_std + 0.5 * (spread - 1)).sum(-1)


class PolicyHead(nn.Module):
    """One linear layer, which starts near a uniform policy. A Box's log-std ignores the state."""

    def __init__(self, d_state: int, actions: ActionCodec, init: Init, log_std: float) -> None:
        super().__init__()
        self.kind, self.sizes = actions.kind, actions.sizes
        self.output = initialise(Linear(d_state, actions.width), init, 0.01)
        self.log_std = nn.Parameter(torch.full((actions.width,), log_std)) if self.kind == "continuous" else None

    def forward(self, state: Tensor, illegal: Tensor | None) -> Choices | Gaussian:
        """state: (N, D); illegal: (N, A)"""
        out = self.output(state).float()
        if self.log_std is not None:
            return Gaussian(out, self.log_std)
        return Bits(out) if self.kind == "multi_binary" else Choices(out, self.sizes, illegal)
