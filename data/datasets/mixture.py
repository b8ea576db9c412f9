"""Several datasets behind one, each with its share of every batch."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gin
import numpy as np

from ..batch import Window
from ..dataset import Dataset, Sampling, Split, Storage
from ..errors import UserError
from ..ranges import Count, NonNegative
from ..spaces import Spaces
from ..storage.store import Block
from ..trajectory import Trajectory
from .offline import OfflineDataset
from .replay import ReplayBuffer
from .sampling import Draw, apportion
from .transforms import Transform, apply_transforms, check_transforms, open_transforms


def members_of(dataset: Dataset) -> list[Dataset]:
    """The datasets in a mixture, at any depth. Any other dataset is its own only member."""
    return list(dataset._members()) if isinstance(dataset, MixtureOfDatasets) else [dataset]


@gin.configurable
class MixtureOfDatasets(Dataset):
    """Several datasets, each with its share of every batch. An empty one's share goes to the others.

    datasets                  by default the offline data and the replay buffer
    sampling_weights          one per dataset; equal by default
    initial_sampling_weights  the weights at epoch 0; by default the final ones, with the replay buffer's faded in
    smooth_sudden_starts      epochs from the initial weights to the final ones
    transforms                functions that each drawn window passes through, after its own dataset's
    """

    def __init__(
        self,
        datasets: list[Dataset] | None = None,
        sampling_weights: list[NonNegative] | None = None,
        initial_sampling_weights: list[NonNegative] | None = None,
        smooth_sudden_starts: Count | None = None,
        transforms: Sequence[Transform] = (),
    ) -> None:
        self._window_transforms = transforms
        self.datasets: list[Dataset] = [OfflineDataset(), ReplayBuffer()] if datasets is None else list(datasets)
        if not self.datasets or not all(isinstance(dataset, Dataset) for dataset in self.datasets):
            raise UserError("MixtureOfDatasets.datasets must list built datasets, as in [@OfflineDataset()].")
        if sum(isinstance(dataset, ReplayBuffer) for dataset in self._members()) > 1:
            raise UserError("MixtureOfDatasets.datasets has several ReplayBuffers, but a run has one. Keep one.")
        if initial_sampling_weights is not None and smooth_sudden_starts is None:
            raise UserError(
                "MixtureOfDatasets.initial_sampling_weights has no effect alone. Set smooth_sudden_starts to the "
                "number of epochs that the ramp takes."
            )
        self._ramp_epochs = smooth_sudden_starts or 0
        equal = [1.0] * len(self.datasets)
        self._final = self._checked("sampling_weights", equal if sampling_weights is None else sampling_weights)
        if initial_sampling_weights is None:
            # The buffer starts small but not at zero, or a run with only a buffer would have nothing to draw at first.
            divisors = [self._ramp_epochs + 1 if isinstance(each, ReplayBuffer) else 1 for each in self.datasets]
            faded = self._final / divisors
            self._initial = faded / faded.sum()
        else:
            self._initial = self._checked("initial_sampling_weights", initial_sampling_weights)
        self.begin_epoch(0)

    def _members(self) -> Iterator[Dataset]:
        """The datasets, with those of nested mixtures in their place."""
        for dataset in self.datasets:
            yield from dataset._members() if isinstance(dataset, MixtureOfDatasets) else [dataset]

    def _checked(self, name: str, weights: Sequence[float]) -> np.ndarray:
        """The weights of the setting `name`, checked and scaled to sum to 1."""
        if len(weights) != len(self.datasets) or min(weights) < 0 or not 0 < sum(weights) < np.inf:
            raise UserError(
                f"MixtureOfDatasets.{name} is {weights}. Give one weight to each of the {len(self.datasets)} "
                "datasets, none negative and not all zero."
            )
        return np.array(weights) / sum(weights)

    def spaces(self) -> Spaces | None:
        return next(filter(None, (dataset.spaces() for dataset in self.datasets)), None)

    def _join_run(self, cache: dict[Any, Any], folder: Path) -> None:
        for dataset in self.datasets:
            dataset._join_run(cache, folder)

    def open(self, storage: Storage, state: dict[str, Any] | None = None) -> None:
        for dataset in self.datasets:
            dataset.open(storage, state)
        open_transforms(self._window_transforms, storage)
        check_transforms(self._window_transforms, self._blocks())

    def begin_epoch(self, epoch: int) -> None:
        progress = min(epoch / self._ramp_epochs, 1) if self._ramp_epochs else 1
        self.weights = (1 - progress) * self._initial + progress * self._final
        for dataset in self.datasets:
            dataset.begin_epoch(epoch)

    def steps(self, split: Split = "train") -> int:
        return sum(dataset.steps(split) for dataset, weight in zip(self.datasets, self.weights, strict=True) if weight)

    def sample(self, rng: np.random.Generator, count: int, sampling: Sampling, split: Split = "train") -> list[Window]:
        shares = zip(self.datasets, self._shares(rng, np.array([count]), split)[:, 0].tolist(), strict=True)
        windows = [window for dataset, n in shares if n for window in dataset.sample(rng, n, sampling, split)]
        return apply_transforms(windows, self._window_transforms, rng)

    def _draws_in_bulk(self) -> bool:
        own_sample = getattr(self.sample, "__func__", None) is MixtureOfDatasets.sample
        return own_sample and not self._window_transforms and all(each._draws_in_bulk() for each in self.datasets)

    def _draw(self, rng: np.random.Generator, counts: np.ndarray, sampling: Sampling, split: Split) -> Draw:
        shares = zip(self.datasets, self._shares(rng, counts, split), strict=True)
        return Draw.join([dataset._draw(rng, share, sampling, split) for dataset, share in shares if share.any()])

    def _shares(self, rng: np.random.Generator, counts: np.ndarray, split: Split) -> np.ndarray:
        """How many windows each dataset gives to each batch: (datasets, batches)."""
        sizes = [dataset.steps(split) for dataset in self.datasets]
        weights = self.weights * np.sign(sizes)
        if not weights.any():
            raise UserError(
                f"There is nothing to draw a '{split}' batch from: the datasets "
                f"{[type(dataset).__name__ for dataset in self.datasets]} hold {sizes} steps and have the weights "
                f"{self.weights.round(3).tolist()}. Set OfflineDataset.path (--data), collect before learning, or "
                "change MixtureOfDatasets.sampling_weights."
            )
        return apportion(rng, counts, weights)

    def _blocks(self) -> list[Block]:
        return [block for dataset in self.datasets for block in dataset._blocks()]

    def add(self, trajectories: Sequence[Trajectory], protected: bool = False) -> None:
        for dataset in self.datasets:
            dataset.add(trajectories, protected)
        check_transforms(self._window_transforms, [trajectories])

    def state(self) -> dict[str, Any]:
        return {key: value for dataset in self.datasets for key, value in dataset.state().items()}

    def commit(self) -> None:
        for dataset in self.datasets:
            dataset.commit()

    def metrics(self) -> dict[str, float]:
        """All the datasets' metrics. Where two use the same name, the later one's gets its position appended."""
        merged: dict[str, float] = {}
        for position, dataset in enumerate(self.datasets):
            for name, value in dataset.metrics().items():
                while name in merged:
                    name = f"{name}_{position}"
                merged[name] = value
        return merged

    def fingerprints(self) -> dict[str, str]:
        return {path: digest for dataset in self.datasets for path, digest in dataset.fingerprints().items()}
