"""The seams between an Experiment and what learns: Learner, Policy and Optim."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ..data import Dataset, Sampling, Spaces, Timesteps, Trajectory, Window
from ..data.dataset import Split
from ..encoders import TrajEncoder, TstepEncoder

VALIDATION_BATCHES = 20  # that score a learner on held-out data
COMPILE_FROM = 8000  # updates in a phase, from which compiling gains more time than it takes

Metrics = dict[str, Tensor | float]  # tensors stay on their device until they are logged


class Loss(NamedTuple):
    """A sum over `count` steps, so that a mean over micro-batches and ranks weighs every step alike."""

    total: Tensor
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]


@dataclass
class Decision:
    actions: np.ndarray  # (S, A), encoded
    probabilities: np.ndarray | None = None  # (S, A) for choices and bits, before exploration
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # name -> (S, ...), stored with each step


class Forecast(NamedTuple):
    """What a critic expects: returns (S,) in the environment's units, under that discount."""

    values: np.ndarray
    discount: float


class Policy(Protocol):
    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        """Actions for all live slots (S,), ascending. A slot's memory is reset where `steps.time` is 0."""
        ...


Update = Callable[[Sequence[tuple[Any, int]]], Metrics]  # takes micro-batches, each with its number of steps


class Optim(Protocol):
    updates: int
    rank: int
    ranks: int

    def step(self, losses: Iterable[Loss]) -> Metrics:
        """One update on the mean loss. Each loss is differentiated before the next is asked for."""
        ...

    def update(
        self, loss: Callable[[Any], tuple[Tensor, dict[str, Tensor]]], then: Callable[[], None], compile: bool
    ) -> Update:
        """A function that makes one update, and calls `then`. `loss` gives a batch's mean loss and its terms.

        With `compile` all of that is one graph, so the batches must have one shape.
        """
        ...

    def gradient(self, losses: Iterable[Loss]) -> None:
        """Leaves the mean loss's gradient in each parameter's `grad`, and takes no step."""
        ...

    def sum(self, local: Tensor) -> Tensor:
        """The sum over ranks."""
        ...

    def reset_time(self) -> None:
        """Restarts Adam's step count and keeps its moments."""
        ...


@dataclass(frozen=True)
class Setup:
    """What an Experiment tells its learner."""

    spaces: Spaces
    dataset: Dataset
    tstep_encoder_type: Callable[..., TstepEncoder]
    traj_encoder_type: Callable[..., TrajEncoder]
    sampling: Sampling
    batch_size: int = 24
    batches_per_update: int = 1
    updates_per_epoch: int = 1000
    epochs: int = 0  # about how many the phase has
    start_learning_at_epoch: int = 0
    critic_loss_weight: float = 10.0
    local_time_optimizer: bool = False
    collects: bool = True  # whether the learner's own experience is to be expected
    group_size: int = 1  # whole episodes of each scenario in an epoch
    seed: int = 0  # the run's, for chance that all ranks must share
    device: torch.device = torch.device("cpu")
    autocast: Callable[[], AbstractContextManager[Any]] = nullcontext
    tasks: Sequence[str] | None = ()  # their names, in a run with several; None in a run without an environment


def set_training(*parts: nn.Module) -> None:
    """Training mode, but for a part that is frozen whole, which keeps its running statistics too."""
    for part in parts:
        frozen = [not parameter.requires_grad for parameter in part.parameters()]
        part.train(not (frozen and all(frozen)))
        for layer in part.modules():
            # cuDNN has a backward pass in training mode only, and an encoder before this one may need it.
            if isinstance(layer, nn.RNNBase) and not layer.dropout:
                layer.train()


class Learner(nn.Module):
    """Built as `learner(setup)`. Its weights are its `state_dict`, and carry over between phases."""

    on_policy: bool = False  # True: `fresh` holds every step of the epoch, with the open episodes' as fragments
    # True: it learns while its policies play in other threads. So the exploring policy must act with a copy of the
    # weights, a second learner with the same `state_dict` must score alike, and `observe` must be written.
    overlaps: bool = False

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        """All randomness in an epoch comes from `rng` and torch's seed, which a resumed run sets to the same values."""
        raise NotImplementedError

    def policy(self, explore: bool, slots: int = 1, seed: int = 0) -> Policy:
        """A policy with the current weights. The exploring one keeps its memory from one epoch to the next."""
        raise NotImplementedError

    def learn(self, fresh: Sequence[Trajectory], optim: Optim) -> Iterator[Metrics]:
        """One epoch's learning. Yields after each update. Every rank gets every rank's `fresh`."""
        raise NotImplementedError

    def observe(self, fresh: Sequence[Trajectory]) -> None:
        """With `overlaps`, takes the experience that was collected during a `learn`, which got none."""
        raise NotImplementedError

    def check_settings(self) -> None:
        """Raises a UserError for a setting that would have no effect, or a wrong one. Called before a new run."""

    def rehearse(self, episode: Trajectory) -> Loss:
        """A loss on one made-up episode, to try the networks before any real work."""
        raise NotImplementedError

    def largest_batch(self, episode_steps: int, epoch_steps: int) -> tuple[int, int] | None:
        """The windows, and the steps in each, of the largest batch. With None, `ginrl check` tries no such batch.

        An episode has at most `episode_steps`, and an epoch collects at most `epoch_steps`.
        """

    def rehearse_batch(self, windows: Sequence[Window]) -> Loss:
        """A loss on made-up windows, to try the batch that `largest_batch` describes."""
        raise NotImplementedError

    def validate(self, split: Split) -> dict[str, float]:
        """Losses on held-out data, for a run with no environment."""
        raise NotImplementedError

    def forecast(self, steps: Timesteps[np.ndarray]) -> Forecast | None:
        """For the first steps of episodes. None without a critic."""

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Stored weights, renamed or completed to suit this learner's settings."""
        return weights

    def export(self, folder: Path) -> None:
        """Writes the weights in the formats of other libraries, if there are any. `folder` does not exist yet."""

    def progress(self) -> dict[str, Any]:
        """Counters of this phase, as JSON, that a resumed run gives back to `resume`."""
        return {}

    def resume(self, progress: dict[str, Any]) -> None:
        pass
