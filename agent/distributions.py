"""The distributions over encoded actions that all learners use.

The off-policy agent has one for each row and discount: parameters are (N, G, ...), and actions (N, G, A). PPO uses the
subclasses of `ExactDistribution`, which have no dimension G.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from ..data import UserError

FORBIDDEN = -1e9  # the logit of an illegal action in an ExactCategorical; finite, so that 0 * log 0 is 0
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(ABC):
    """What an actor returns. `sample` and `mode` are required."""

    probabilities: Tensor | None = None  # (N, G, A), for choices and bits

    @abstractmethod
    def sample(self, generator: Generator | None = None) -> Tensor:
        """Random actions (N, G, A). They carry a gradient to the parameters, if the distribution allows it."""

    @abstractmethod
    def mode(self) -> Tensor:
        """The greedy actions (N, G, A)."""

    def from_noise(self, noise: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        """K actions (N, K, A) under one discount, as a function of normal noise (N, K, A + 1). Selection needs it.

        With a `spread` (K, 1) of 1 they are samples, and with 0 a mode. The last column picks a mixture's component.
        """
        raise UserError(
            f"{type(self).__name__} has no `from_noise`, which SelectionObjective proposes actions with. Write one, or "
            "add learners/actor_critic.gin after your config."
        )

    def log_prob(self, actions: Tensor) -> Tensor:
        """The log-probability (N, G) of actions (N, 1 or G, A). The default cloning loss needs it."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """The entropy (N, G), or an estimate of it from one sample. The entropy bonus needs it."""
        return -self.log_prob(self.sample())


def drawn_by(generator: Generator | None) -> dict[str, Any]:
    """torch.compile cannot trace a `generator` argument, so it is left out when there is none."""
    return {} if generator is None else {"generator": generator}


def _uniform(like: Tensor, generator: Generator | None) -> Tensor:
    return torch.rand(like.shape, device=like.device, **drawn_by(generator))


def choose(probabilities: Tensor, generator: Generator | None) -> Tensor:
    """Random scores whose argmax is a sample: each probability over an exponential variable. A 0 never wins."""
    return probabilities.detach() / -_uniform(probabilities, generator).clamp(min=1e-30).log()


def _to_uniform(normal: Tensor) -> Tensor:
    return (0.5 + 0.5 * torch.erf(normal / 2**0.5)).clamp(1e-7, 1 - 1e-7)


def _to_gumbel(normal: Tensor) -> Tensor:
    return -(-_to_uniform(normal).log()).log()


def _straight_through(sample: Tensor, probabilities: Tensor) -> Tensor:
    """The sample's value, with the probabilities' gradient."""
    return sample + (probabilities - probabilities.detach()) if probabilities.requires_grad else sample


class _LowerBound(torch.autograd.Function):
    """max(x, bound). Under the bound, a gradient that would raise x still passes, so x can always come back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bound: float) -> Tensor:
        ctx.save_for_backward(x >= bound)
        return x.clamp(min=bound)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # pyright: ignore[reportIncompatibleMethodOverride]
        (above,) = ctx.saved_tensors
        return gradient * (above | (gradient < 0)), None


class Categorical(Distribution):
    """One choice for each of `sizes`. Probabilities are bounded, then illegal ones set to 0, then renormalised.

    A probability at the floor still gets the gradient that would raise it.
    """

    def __init__(self, logits: Tensor, sizes: list[int], floor: float, ceiling: float, illegal: Tensor | None) -> None:
        """logits: (N, G, A); illegal: (N, A)"""
        self.sizes = sizes
        masks = [None] * len(sizes) if illegal is None else _split(illegal[:, None], sizes)
        parts = []
        for part, mask in zip(_split(logits, sizes), masks, strict=True):
            if mask is not None:
                mask = mask & ~mask.all(-1, keepdim=True)  # a mask that forbids everything is ignored
                # Masked before the softmax too, or an illegal favourite would flatten the legal ones to the floor.
                part = part.masked_fill(mask, -torch.inf)
            bounded: Any = _LowerBound.apply(part.log_softmax(-1), math.log(floor) if floor else -math.inf)
            part = bounded.exp() if ceiling == 1 else bounded.exp().clamp(max=ceiling)
            if mask is not None:
                part = part.masked_fill(mask, 0)
            parts.append(part / part.sum(-1, keepdim=True))
        self.probabilities = self._p = _join(parts)

    def sample(self, generator: Generator | None = None) -> Tensor:
        return _straight_through(_one_hot_argmax(choose(self._p, generator), self.sizes), self._p)

    def mode(self) -> Tensor:
        return _one_hot_argmax(self._p.detach(), self.sizes)

    def from_noise(self, noise: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        return _one_hot_argmax(self._p.detach().log() + spread * _to_gumbel(noise[..., :-1]), self.sizes)

    def log_prob(self, actions: Tensor) -> Tensor:
        # Offline masks are approximate: a stored action that the mask forbids gives a finite loss and no gradient.
        return (actions * self._p.clamp(min=1e-8).log()).sum(-1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self._p)


class Bernoulli(Distribution):
    """Independent bits."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        self.probabilities = self._p = logits.sigmoid()

    def sample(self, generator: Generator | None = None) -> Tensor:
        return _straight_through((_uniform(self._p, generator) < self._p).float(), self._p)

    def mode(self) -> Tensor:
        return (self.logits > 0).float()

    def from_noise(self, noise: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        return (self.logits + spread * _to_uniform(noise[..., :-1]).logit() > 0).float()

    def log_prob(self, actions: Tensor) -> Tensor:
        return (actions * self.logits - F.softplus(self.logits)).sum(-1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self._p)


class TanhNormal(Distribution):
    """Independent normal variables, squashed into [-1, 1] by tanh."""

    def __init__(self, loc: Tensor, log_std: Tensor) -> None:
        self.loc = loc
        self.log_std = log_std

    @classmethod
    def bounded(cls, output: Tensor, low: float, high: float) -> "TanhNormal":
        """From a network's output (..., 2A): the means, then numbers that are squashed into the log-std's range."""
        loc, raw = output.float().chunk(2, -1)
        return cls(loc, low + (high - low) * (raw.tanh() + 1) / 2)

    def from_noise(self, noise: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        return (self.loc + self.log_std.exp() * spread * noise[..., :-1]).tanh()

    def _unsquashed(self, generator: Generator | None) -> Tensor:
        noise = torch.randn(self.loc.shape, device=self.loc.device, **drawn_by(generator))
        return self.loc + self.log_std.exp() * noise

    def sample(self, generator: Generator | None = None) -> Tensor:
        return self._unsquashed(generator).tanh()

    def entropy(self) -> Tensor:
        """The normal's exact entropy, plus the log of tanh's slope at one sample."""
        size = self._unsquashed(None).abs()
        log_slope = 2 * (math.log(2) - size - torch.log1p((-2 * size).exp()))
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e) + log_slope).sum(-1)

    def mode(self) -> Tensor:
        return self.loc.tanh()

    def log_prob(self, actions: Tensor) -> Tensor:
        actions = actions.clamp(-0.99, 0.99)  # the bounds themselves have no finite density
        z = (actions.atanh() - self.loc) * (-self.log_std).exp()
        return (-0.5 * z.square() - self.log_std - 0.5 * math.log(2 * math.pi) - torch.log1p(-actions.square())).sum(-1)


class TanhMixture(Distribution):
    """A mixture of K `TanhNormal`s. The parameters of `modes` are (N, G, K, A), and `logits` is (N, G, K)."""

    def __init__(self, modes: TanhNormal, logits: Tensor) -> None:
        self.modes = modes
        self.log_weights = logits.log_softmax(-1)

    def _best(self, actions: Tensor, scores: Tensor) -> Tensor:
        return actions.detach().take_along_dim(scores.argmax(-1)[..., None, None], -2)[..., 0, :]

    def sample(self, generator: Generator | None = None) -> Tensor:
        return self._best(self.modes.sample(generator), choose(self.log_weights.exp(), generator))

    def from_noise(self, noise: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        """Draws the component at any spread. The heaviest alone may be a pause, which a policy would never leave."""
        edges = self.log_weights.exp().cumsum(-1)[..., :-1]
        passed = (_to_uniform(noise[..., -1:]) > edges).sum(-1, keepdim=True)
        chosen = (passed == torch.arange(edges.shape[-1] + 1, device=noise.device))[..., None]
        component = TanhNormal((self.modes.loc * chosen).sum(-2), (self.modes.log_std * chosen).sum(-2))
        return component.from_noise(noise, spread)

    def mode(self) -> Tensor:
        """The centre of the heaviest component."""
        return self._best(self.modes.mode(), self.log_weights)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._joint(self.modes, actions).logsumexp(-1)

    def blurred_log_prob(self, actions: Tensor, resolution: float) -> Tensor:
        """`log_prob`, with the gradient of an EM step that shares each action out among the components as if none had
        a deviation under `resolution`. Components that lie closer than that learn alike, as one normal would."""
        wide = TanhNormal(self.modes.loc, self.modes.log_std.clamp(min=math.log(resolution)))
        joint = self._joint(self.modes, actions)
        expected = (self._joint(wide, actions).detach().softmax(-1) * joint).sum(-1)
        return joint.detach().logsumexp(-1) + (expected - expected.detach())

    def _joint(self, modes: TanhNormal, actions: Tensor) -> Tensor:
        """The log-probability (N, G, K) of each component together with the action."""
        return self.log_weights + modes.log_prob(actions[..., None, :])


def categorical_entropy(log_probs: Tensor) -> Tensor:
    """The entropy (...) of the log-probabilities (..., A). An entry of -inf counts as 0, and not as NaN."""
    return -(log_probs.exp() * log_probs.clamp(min=torch.finfo(log_probs.dtype).min)).sum(-1)


class ExactDistribution(Distribution):
    """A distribution whose log-probability, entropy and KL divergence are exact, as on-policy learning needs.

    Nothing is clamped or squashed. There is one policy for each row, so the dimension G is absent.
    """

    @property
    @abstractmethod
    def parameters(self) -> Tensor:
        """(N, P): the numbers that define each row's distribution."""

    @abstractmethod
    def kl_from(self, old: Tensor) -> Tensor:
        """KL(old ‖ this) of each row (N,), from the old distribution's `parameters`."""


class ExactCategorical(ExactDistribution):
    """One choice for each of `sizes`. Its `parameters` are the log-probabilities (N, A)."""

    def __init__(self, log_probs: Tensor, sizes: list[int]) -> None:
        self.log_probs = log_probs
        self.sizes = sizes

    @classmethod
    def from_logits(cls, logits: Tensor, sizes: list[int], illegal: Tensor | None) -> "ExactCategorical":
        """logits, illegal: (N, A). A mask that forbids every value of a choice is ignored."""
        masks = [None] * len(sizes) if illegal is None else _split(illegal, sizes)
        parts = []
        for part, mask in zip(_split(logits, sizes), masks, strict=True):
            if mask is not None:
                part = part.masked_fill(mask & ~mask.all(-1, keepdim=True), FORBIDDEN)
            parts.append(part.log_softmax(-1))
        return cls(_join(parts), sizes)

    @property
    def parameters(self) -> Tensor:
        return self.log_probs

    @cached_property
    def probabilities(self) -> Tensor:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.log_probs.exp()

    def sample(self, generator: Generator | None = None) -> Tensor:
        return _one_hot_argmax(choose(self.probabilities, generator), self.sizes)

    def mode(self) -> Tensor:
        return _one_hot_argmax(self.log_probs.detach(), self.sizes)

    def log_prob(self, actions: Tensor) -> Tensor:
        return (actions * self.log_probs).sum(-1)

    def entropy(self) -> Tensor:
        return categorical_entropy(self.log_probs)

    def kl_from(self, old: Tensor) -> Tensor:
        return (old.exp() * (old - self.log_probs)).sum(-1)


class ExactBernoulli(ExactCategorical):
    """Independent bits, each a choice of two. Its `parameters` are the log-probabilities of 1, and then those of 0."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__(F.logsigmoid(torch.cat([logits, -logits], -1)), sizes=[])
        self.logits = logits

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.sigmoid()

    def sample(self, generator: Generator | None = None) -> Tensor:
        return torch.bernoulli(self.probabilities.detach(), generator=generator)

    def mode(self) -> Tensor:
        return (self.logits > 0).float()

    def log_prob(self, actions: Tensor) -> Tensor:
        return super().log_prob(torch.cat([actions, 1 - actions], -1))


class Normal(ExactDistribution):
    """Independent normal variables, without bounds. Its `parameters` are the means, then the log-stds."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        """mean: (N, A); log_std: (N, A), or (A,) for all rows alike."""
        self.mean = mean
        self.log_std = log_std

    @property
    def parameters(self) -> Tensor:
        return torch.cat([self.mean, self.log_std.expand_as(self.mean)], -1)

    def sample(self, generator: Generator | None = None) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator, device=self.mean.device)
        return self.mean + self.log_std.exp() * noise

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        squares = ((actions - self.mean) / self.log_std.exp()).square().sum(-1)
        return -0.5 * squares - (self.log_std + HALF_LOG_2PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_2PI)).sum(-1).expand(len(self.mean))

    def kl_from(self, old: Tensor) -> Tensor:
        old_mean, old_log_std = old.chunk(2, -1)
        spread = ((2 * old_log_std).exp() + (old_mean - self.mean).square()) / (2 * self.log_std).exp()
        return (self.log_std - old_log_std + 0.5 * (spread - 1)).sum(-1)


def _split(x: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    """The columns of each choice. A single choice costs no call."""
    return x.split(sizes, -1) if len(sizes) > 1 else (x,)


def _join(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def _one_hot_argmax(scores: Tensor, sizes: list[int]) -> Tensor:
    """Encodes the best-scoring value of each choice as a one-hot vector."""
    parts = _split(scores, sizes)
    return _join([torch.zeros_like(part).scatter_(-1, part.argmax(-1, keepdim=True), 1.0) for part in parts])
