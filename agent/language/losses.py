"""The passes of a language model over rows: GiGPO's loss, cloning, and the sensitivity pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..learner import Loss, Optim
from .gigpo import GiGPO, entropy, kl_estimate
from .network import Network
from .rows import Row, micro_batches

Sums = dict[str, Tensor]  # over tokens, for the log


@dataclass(frozen=True)
class Losses:
    network: Network
    algorithm: GiGPO
    temperature: float
    micro_batch_size: int
    autocast: Callable[[], AbstractContextManager[Any]]

    def _tensor(self, values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.as_tensor(values, dtype=dtype, device=self.network.device)

    def _per_token(self, rows: Sequence[Row], values: Sequence[float]) -> Tensor:
        return self._tensor(np.repeat(values, [len(row.response) for row in rows]))

    def log_probs(self, rows: Sequence[Row], temperature: float) -> tuple[Tensor, Tensor]:
        """Of the responses' tokens (K,), and of all tokens in their places (K, V)."""
        with self.autocast():
            every = self.network([row.prompt for row in rows], [row.response for row in rows], temperature)
        tokens = self._tensor([token for row in rows for token in row.response], torch.int64)
        return every.gather(1, tokens[:, None])[:, 0], every

    def _surrogate(self, rows: Sequence[Row], log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and log ρ of each token."""
        log_ratio = log_probs - self._tensor(np.concatenate([row.log_probs for row in rows]))
        return self.algorithm.surrogate(log_ratio, self._per_token(rows, [row.advantage for row in rows])), log_ratio

    def cloning(self, rows: Sequence[Row]) -> tuple[Loss, Sums]:
        chosen, every = self.log_probs(rows, 1.0)
        sums = {"action_nll": -chosen.detach().sum(), "token_accuracy": (chosen == every.amax(1)).sum()}
        return Loss(-chosen.sum(), len(chosen)), sums

    def gigpo(self, rows: Sequence[Row]) -> tuple[Loss, Sums]:
        algorithm, reference = self.algorithm, None
        if algorithm.kl_coeff:
            with self.network.reference():
                reference = self.log_probs(rows, self.temperature)[0]
        chosen, every = self.log_probs(rows, self.temperature)
        surrogate, log_ratio = self._surrogate(rows, chosen)
        ratio = log_ratio.detach().exp()
        terms = {
            "policy_loss": surrogate,
            "entropy": entropy(every if algorithm.entropy_coeff else every.detach()),
            "ratio_error": (ratio - 1).abs(),
            "clip_fraction": (ratio < 1 - algorithm.clip_low) | (ratio > 1 + algorithm.clip_high),
        }
        total = surrogate - algorithm.entropy_coeff * terms["entropy"]
        if reference is not None:
            terms["kl"] = kl_estimate(chosen, reference)
            total = total + algorithm.kl_coeff * terms["kl"]
        return Loss(total.sum(), len(chosen)), {name: term.detach().sum() for name, term in terms.items()}

    def sensitivity(self, rows: Sequence[Row], gains: Tensor, optim: Optim) -> tuple[Tensor, Tensor]:
        """S (L, F) and G, over the rows of all ranks. Each row gets its own copy of the gains, so one backward pass
        gives every row's gradient."""
        squares = torch.zeros_like(gains)

        def losses() -> Iterator[Loss]:
            # The loss of a row with no advantage is 0 whatever the weights, so it only counts.
            moving = [row for row in rows if row.advantage and row.response]
            for batch in micro_batches(moving, self.micro_batch_size):
                copies = [layer.expand(len(batch), 1, -1).clone().requires_grad_() for layer in gains]
                with self.network.perturbed(copies):
                    surrogate, _ = self._surrogate(batch, self.log_probs(batch, self.temperature)[0])
                    total = (surrogate / self._per_token(batch, [len(row.response) for row in batch])).sum()
                    factors: list[Tensor] = []  # what the optimiser multiplies the loss by
                    total.register_hook(factors.append)
                    yield Loss(total, len(batch))
                gradients = torch.stack([torch.zeros_like(c) if c.grad is None else c.grad for c in copies])
                squares.add_((gradients / factors[0]).square().sum((1, 2)))
            yield Loss(gains.new_zeros((), requires_grad=True), len(rows) - len(moving))

        optim.gradient(losses())
        gradients = [parameter.grad for parameter in self.network.parameters() if parameter.grad is not None]
        squared_norm = torch.nn.utils.get_total_norm(gradients).square().to(gains)
        self.network.zero_grad()
        return optim.sum(squares) / optim.sum(self._tensor(len(rows))), squared_norm
