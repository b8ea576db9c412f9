"""Keeps the agent from learning a missing reward as a zero."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Batch, UserError
from ...data.readers.validation import REWARD_MISSING


def split_missing(batch: Batch[Tensor]) -> tuple[Batch[Tensor], Callable[[Tensor, float], Tensor]]:
    """The batch with the steps that lack a reward as unknown ones, so that they count in no statistic of the critics.

    The second result, `where_rewarded(term, other)`, puts `other` in those steps' place in a term (M, G).
    """
    if REWARD_MISSING not in batch.extras:
        return batch, lambda term, other: term
    missing = batch.extras[REWARD_MISSING]
    return replace(batch, known=batch.known & ~missing), lambda term, other: torch.where(missing[:, None], other, term)


class MissingRewards:
    """Marks the steps of demonstrations that were recorded without rewards, once the agent is known to allow them."""

    def __init__(self, objectives: Sequence[nn.Module]) -> None:
        self._unfit = [type(each).__name__ for each in objectives if not getattr(each, "allows_missing_rewards", False)]
        self._met = False

    def check(self) -> None:
        """Call it on finding such data."""
        if self._unfit:
            raise UserError(
                f"{self._unfit[0]} needs rewards, but they are missing from the data. Name them with "
                "OfflineDataset.columns, or use the default Agent.objective_type, which clones such steps. An "
                "objective of your own may set `allows_missing_rewards = True`."
            )

    def mark(self, batch: Batch[np.ndarray]) -> Batch[np.ndarray]:
        """The batch with the extra as bools. From the first such batch on all have it, so that one graph serves all."""
        missing = batch.extras.get(REWARD_MISSING)
        if missing is None and not self._met:
            return batch
        self.check()
        self._met = True
        # Where only some windows have an extra, it is NaN in the others.
        flags = np.zeros_like(batch.known) if missing is None else missing == 1
        return replace(batch, extras=batch.extras | {REWARD_MISSING: flags})
