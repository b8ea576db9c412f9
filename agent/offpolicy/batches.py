"""From the dataset to the tensors that the loss takes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from ...data import Batch, Window
from ...data.dataset import Split
from ...encoders.packing import to_device
from ...encoders.vectors import VectorFeatures
from ..learner import Setup
from ..task_scales import TaskScales
from .changes import without_first_steps
from .chunks import with_lookahead
from .missing_rewards import MissingRewards

LONGEST_PADDED_WINDOW = 64  # past this, the padding of short episodes may cost more than a fixed shape gains
LONGEST_PADDED_ON_GPU = 128  # where a compiled update gains more, since an eager one mostly waits for Python


class Batches:
    """Short windows are padded to one shape, which is quicker to draw and can be compiled."""

    def __init__(
        self,
        setup: Setup,
        chunk_length: int,
        task_scales: TaskScales,
        missing_rewards: MissingRewards,
        features: VectorFeatures | None,
        compiles: bool,
    ) -> None:
        longest = LONGEST_PADDED_ON_GPU if compiles and setup.device.type == "cuda" else LONGEST_PADDED_WINDOW
        fixed_shape = setup.sampling.max_steps <= longest
        self.sampling = replace(with_lookahead(setup.sampling, chunk_length), fixed_shape=fixed_shape)
        self._setup = setup
        self._task_scales = task_scales
        self._missing_rewards = missing_rewards
        self._features = features

    def draw(self, rng: np.random.Generator, count: int, split: Split = "train") -> Iterator[Batch[Tensor]]:
        setup = self._setup
        batches = setup.dataset.batches(rng, count, setup.batch_size, self.sampling, setup.spaces, split)
        return map(partial(self._prepared, hide_first=self._shows_changes()), batches)

    def of(self, windows: Sequence[Window]) -> Batch[Tensor]:
        return self._prepared(Batch.pack(windows, self._setup.spaces), self._shows_changes())

    def _shows_changes(self) -> bool:
        return self._features is not None and bool(self._features.shows_changes)

    def _prepared(self, batch: Batch[np.ndarray], hide_first: bool) -> Batch[Tensor]:
        if self._task_scales.active:
            batch = replace(batch, rewards=self._task_scales.scaled(batch.rewards, batch.tasks, batch.lengths))
        batch = self._missing_rewards.mark(without_first_steps(batch) if hide_first else batch)
        return batch.map(partial(to_device, device=self._setup.device))
