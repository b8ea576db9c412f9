"""Distributions over encoded actions, one per row and discount: parameters are (N, G, ...), actions (N, G, A)."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Generator, Tensor


class Distribution(ABC):
    probabilities: Tensor | None = None  # (N, G, A), for choices and bits

    @abstractmethod
    def sample(self, generator: Generator | None = None) -> Tensor:
        """Carries a gradient to the parameters where the distribution has a way to."""

    @abstractmethod
    def mode(self) -> Tensor: ...

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """actions: (N, 1 or G, A) -> (N, G)"""


def _uniform(like: Tensor, generator: Generator | None) -> Tensor:
    return torch.rand(like.shape, generator=generator, device=like.device)


def choose(probabilities: Tensor, generator: Generator | None) -> Tensor:
    """Scores whose argmax is a draw: a race of exponential clocks, which an entry of probability 0 never wins."""
    return probabilities.detach() / -_uniform(probabilities, generator).clamp(min=1e-30).log()


def _straight_through(sample: Tensor, probabilities: Tensor) -> Tensor:
    """The sample's value, with the probabilities' gradient."""
    return sample + (probabilities - probabilities.detach()) if probabilities.requires_grad else sample


class Categorical(Distribution):
    """One choice for each of `sizes`. Probabilities are clamped, then illegal ones set to 0, then renormalised."""

    def __init__(self, logits: Tensor, sizes: list[int], floor: float, ceiling: float, illegal: Tensor | None) -> None:
        """logits: (N, G, A); illegal: (N, A)"""
        self.sizes = sizes
        masks = [None] * len(sizes) if illegal is None else illegal[:, None].split(sizes, -1)
        parts = []
        for part, mask in zip(logits.split(sizes, -1), masks, strict=True):
            if mask is None:
                part = part.softmax(-1).clamp(floor, ceiling)
            else:
                mask = mask & ~mask.all(-1, keepdim=True)
                # Masked before the softmax too, or an illegal favourite would flatten the legal ones to the floor.
                part = part.masked_fill(mask, -torch.inf).softmax(-1).clamp(floor, ceiling).masked_fill(mask, 0)
            parts.append(part / part.sum(-1, keepdim=True))
        self.probabilities = self._p = torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def _best(self, scores: Tensor) -> Tensor:
        parts = scores.split(self.sizes, -1)
        return torch.cat([torch.zeros_like(p).scatter_(-1, p.argmax(-1, keepdim=True), 1.0) for p in parts], -1)

    def sample(self, generator: Generator | None = None) -> Tensor:
        return _straight_through(self._best(choose(self._p, generator)), self._p)

    def mode(self) -> Tensor:
        return self._best(self._p.detach())

    def log_prob(self, actions: Tensor) -> Tensor:
        # Offline masks are approximate: a stored action that the mask forbids gives a finite loss and no gradient.
        return (actions * self._p.clamp(min=1e-8).log()).sum(-1)


class Bernoulli(Distribution):
    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        self.probabilities = self._p = logits.sigmoid()

    def sample(self, generator: Generator | None = None) -> Tensor:
        return _straight_through((_uniform(self._p, generator) < self._p).float(), self._p)

    def mode(self) -> Tensor:
        return (self.logits > 0).float()

    def log_prob(self, actions: Tensor) -> Tensor:
        return (actions * self.logits - F.softplus(self.logits)).sum(-1)


class TanhNormal(Distribution):
    def __init__(self, loc: Tensor, log_std: Tensor) -> None:
        self.loc, self.log_std = loc, log_std

    def sample(self, generator: Generator | None = None) -> Tensor:
        noise = torch.randn(self.loc.shape, generator=generator, device=self.loc.device)
        return (self.loc + self.log_std.exp() * noise).tanh()

    def mode(self) -> Tensor:
        return self.loc.tanh()

    def log_prob(self, actions: Tensor) -> Tensor:
        actions = actions.clamp(-0.99, 0.99)  # the bounds themselves have no finite density
        z = (actions.atanh() - self.loc) * (-self.log_std).exp()
        return (-0.5 * z.square() - self.log_std - 0.5 * math.log(2 * math.pi) - torch.log1p(-actions.square())).sum(-1)


class TanhMixture(Distribution):
    """Modes are the last dimension but one of `modes`, and the last of `logits`."""

    def __init__(self, modes: TanhNormal, logits: Tensor) -> None:
        self.modes, self.log_weights = modes, logits.log_softmax(-1)

    def _best(self, actions: Tensor, scores: Tensor) -> Tensor:
        return actions.detach().take_along_dim(scores.argmax(-1)[..., None, None], -2)[..., 0, :]

    def sample(self, generator: Generator | None = None) -> Tensor:
        return self._best(self.modes.sample(generator), choose(self.log_weights.exp(), generator))

    def mode(self) -> Tensor:
        """The centre of the heaviest component."""
        return self._best(self.modes.mode(), self.log_weights)

    def log_prob(self, actions: Tensor) -> Tensor:
        return (self.log_weights + self.modes.log_prob(actions[..., None, :])).logsumexp(-1)
