"""A language model's losses for GiGPO and for cloning, and their sensitivity to the channel noise."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..learner import Loss, Optim
from .gigpo import GiGPO, entropy, kl_estimate
from .network import Network, Predictions
from .rows import Row, micro_batches, proportional_rows

Sums = dict[str, Tensor]  # metrics, each summed over the response tokens


@dataclass(frozen=True)
class Losses:
    """Runs the network over rows. A loss is a sum over their response tokens, with the count of those."""

    network: Network
    algorithm: GiGPO
    temperature: float
    micro_batch_size: int
    autocast: Callable[[], AbstractContextManager[Any]]

    def _tensor(self, values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.as_tensor(values, dtype=dtype, device=self.network.device)

    def _per_token(self, rows: Sequence[Row], values: Sequence[float]) -> Tensor:
        """Repeats each row's value for every token of its response. (R,) -> (K,)"""
        return self._tensor(np.repeat(values, [len(row.response) for row in rows]))

    def predict(self, rows: Sequence[Row], temperature: float, separate: bool = False) -> Predictions:
        """Runs the network. What the rows have in common is read once, unless they are to be `separate`."""
        with self.autocast():
            return self.network([row.prompt for row in rows], [row.response for row in rows], temperature, separate)

    def _surrogate(self, rows: Sequence[Row], log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each token's clipped loss, and the log of its probability now over that when it was sampled."""
        old_log_probs = self._tensor(np.concatenate([row.log_probs for row in rows]))
        advantages = self._per_token(rows, [row.advantage for row in rows])
        log_ratio = log_probs - old_log_probs
        return self.algorithm.surrogate(log_ratio, advantages), log_ratio

    def cloning(self, rows: Sequence[Row]) -> tuple[Loss, Sums]:
        """The negative log-likelihood of the responses."""
        distributions, index, log_probs = self.predict(rows, 1.0)
        is_likeliest = log_probs == distributions.detach().amax(1)[index]
        sums = {"action_nll": -log_probs.detach().sum(), "token_accuracy": is_likeliest.sum()}
        return Loss(-log_probs.sum(), len(log_probs)), sums

    def rows_with_gradient(self, rows: list[Row]) -> list[Row]:
        """Leaves out the rows whose GiGPO loss is 0 whatever the weights."""
        if self.algorithm.entropy_coeff or self.algorithm.kl_coeff:
            return rows
        # Adam steps by its momentum on a gradient of zeros, but not where there is no gradient. So one row stays.
        return [row for row in rows if row.advantage] or rows[:1]

    def gigpo(self, rows: Sequence[Row]) -> tuple[Loss, Sums]:
        """The clipped loss, less the entropy bonus, plus the penalty on the KL divergence from the base model."""
        algorithm = self.algorithm
        reference_log_probs = None
        if algorithm.kl_coeff:
            with self.network.reference():
                reference_log_probs = self.predict(rows, self.temperature).log_probs

        distributions, index, log_probs = self.predict(rows, self.temperature)
        surrogate, log_ratio = self._surrogate(rows, log_probs)
        ratio = log_ratio.detach().exp()
        entropies = entropy(distributions if algorithm.entropy_coeff else distributions.detach())
        terms = {
            "policy_loss": surrogate,
            "entropy": entropies.index_select(0, index),
            "ratio_error": (ratio - 1).abs(),
            "clip_fraction": (ratio < 1 - algorithm.clip_low) | (ratio > 1 + algorithm.clip_high),
        }
        total = surrogate - algorithm.entropy_coeff * terms["entropy"]
        if reference_log_probs is not None:
            terms["kl"] = kl_estimate(log_probs, reference_log_probs)
            total = total + algorithm.kl_coeff * terms["kl"]
        return Loss(total.sum(), len(log_probs)), {name: term.detach().sum() for name, term in terms.items()}

    def sensitivity(self, rows: Sequence[Row], gains: Tensor, optim: Optim) -> tuple[Tensor, Tensor]:
        """Returns the two statistics that `ChannelNoise.update` needs, over the rows of all ranks.

        The first is each channel's sensitivity (L, F): the mean over rows of the squared gradient of the row's loss by
        that channel's gain. The second is the squared norm of the mean gradient by the weights. A row's loss is here
        the mean clipped loss of its tokens. No weight changes.
        """
        squared_gradients = torch.zeros_like(gains)

        def losses() -> Iterator[Loss]:
            active = _active(rows)
            groups = proportional_rows(active)
            for start in range(0, len(groups), self.micro_batch_size):
                batch = groups[start : start + self.micro_batch_size]
                # One row with the sum of a group's advantages has the sum of their gradients.
                merged = [group[0]._replace(advantage=sum(row.advantage for row in group)) for group in batch]
                # Each row gets its own copy of the gains, so one backward pass gives every row's gradient.
                row_gains = [layer.expand(len(merged), 1, -1).clone().requires_grad_() for layer in gains]
                with self.network.perturbed(row_gains):
                    total = self._sum_of_row_means(merged, separate=True)
                    loss_scale: list[Tensor] = []  # receives the factor that the optimiser multiplies the loss by
                    total.register_hook(loss_scale.append)
                    yield Loss(total, sum(map(len, batch)))  # the optimiser runs the backward pass before this returns
                gradients = torch.stack([torch.zeros_like(g) if g.grad is None else g.grad for g in row_gains])
                shares = self._tensor([_squared_shares(group) for group in batch])
                squared_gradients.add_(((gradients / loss_scale[0]).square() * shares[:, None, None]).sum((1, 2)))
            yield Loss(gains.new_zeros((), requires_grad=True), len(rows) - len(active))  # these count in the mean

        squared_norm = self._squared_norm(losses(), optim)
        return optim.sum(squared_gradients) / optim.sum(self._tensor(len(rows))), squared_norm

    def squared_gradient_norm(self, rows: Sequence[Row], gains: Tensor, optim: Optim) -> Tensor:
        """Returns the second statistic of `sensitivity` alone. That is faster, since rows can share their tokens."""

        def losses() -> Iterator[Loss]:
            active = _active(rows)
            for batch in micro_batches(active, self.micro_batch_size):
                yield Loss(self._sum_of_row_means(batch), len(batch))
            yield Loss(gains.new_zeros(()), len(rows) - len(active))

        with self.network.perturbed(gains):
            return self._squared_norm(losses(), optim)

    def _sum_of_row_means(self, rows: Sequence[Row], separate: bool = False) -> Tensor:
        """Sums, over the rows, the mean clipped loss of each one's tokens."""
        surrogate, _ = self._surrogate(rows, self.predict(rows, self.temperature, separate).log_probs)
        return (surrogate / self._per_token(rows, [len(row.response) for row in rows])).sum()

    def _squared_norm(self, losses: Iterator[Loss], optim: Optim) -> Tensor:
        """Returns the squared norm of the mean loss's gradient by the weights, and leaves no gradient behind."""
        optim.gradient(losses)
        gradients = [parameter.grad for parameter in self.network.parameters() if parameter.grad is not None]
        squared_norm = self._tensor(torch.nn.utils.get_total_norm(gradients).square())
        self.network.zero_grad()
        return squared_norm


def _active(rows: Sequence[Row]) -> list[Row]:
    """Leaves out the rows with no advantage or no response. Their clipped loss is 0 whatever the weights."""
    return [row for row in rows if row.advantage and row.response]


def _squared_shares(group: Sequence[Row]) -> float:
    """Returns the sum of the squared gradients of proportional rows, divided by the square of their sum."""
    total = sum(row.advantage for row in group)
    return sum((row.advantage / total) ** 2 for row in group)
