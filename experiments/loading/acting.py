"""Loads a trained policy for use in the user's own loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gin
import numpy as np
import torch
from gymnasium.spaces import Dict, Space, Tuple
from numpy.typing import ArrayLike

from ...agent.learner import Learner, Policy
from ...data import Spaces, Timesteps, UserError
from ..experiment import Experiment
from ..storage.folder import RunFolder
from ..storage.weights import load_weights
from .request import ConfigRequest, PathLike

# Bindings that follow a run's config, so that building its learner needs neither its environment, its data nor a GPU.
ACTING_ONLY = (
    "Experiment.task = None",
    "GymTask.env_id = None",
    "Experiment.dataset = @ginrl.data.datasets.offline.OfflineDataset()",  # a user's own might read at once
    "ginrl.encoders.attention.FlashAttention.backend = 'auto'",  # the run may have asked for a GPU's
)


class Episodes:
    """Episodes that one policy plays side by side, with each one's step index and previous action."""

    def __init__(self, policy: Policy, spaces: Spaces, count: int) -> None:
        self.policy = policy
        self.spaces = spaces
        self.count = count
        self._slots = np.arange(count)
        self._time = np.zeros(count, np.int64)
        self._rl2 = np.zeros((count, spaces.rl2_width), np.float32)  # the previous reward and action

    def act(
        self, observations: dict[str, np.ndarray], rewards: Any, first: Any, greedy: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the actions in the environment's units, and the probabilities. Bad input changes nothing."""
        time = np.where(first, 0, self._time)
        rl2 = self._rl2.copy()
        rl2[:, 0] = rewards
        for values in [rl2] if self.spaces.text else [rl2, *observations.values()]:
            if not np.isfinite(values).all():
                row = np.argwhere(~np.isfinite(values))[0, 0]
                which = f" of row {row}" if self.count > 1 else ""
                raise UserError(f"The observation or reward at step {time[row]}{which} is NaN or infinite.")
        rl2[time == 0] = 0
        decision = self.policy.act(self._slots, Timesteps.of(observations, rl2, time), greedy)

        codec = self.spaces.actions
        actions = codec.decode(decision.actions)
        self._rl2[:, 1:] = codec.encode(actions)
        self._time = time + 1
        return actions, decision.probabilities


class TrainedPolicy:
    """Plays one episode at a time with `act`, or many at once with `act_batch`, and remembers them."""

    def __init__(self, policy: Policy, spaces: Spaces, batch_policy: Callable[[int], Policy] | None = None) -> None:
        """`policy` has one slot. `batch_policy` makes one with a given number of slots, for `act_batch`."""
        self._single = Episodes(policy, spaces, 1)
        self._batch_policy = batch_policy
        self._spaces = spaces
        self.observation_space = spaces.observation_space
        self.action_space = spaces.action_space
        self.reset()

    def reset(self) -> None:
        """Forgets the episode of `act`, and those of `act_batch`."""
        self._first = True
        self._batch: Episodes | None = None
        self.probabilities: np.ndarray | None = None  # of each choice or bit at the last step; None for a Box

    def act(self, observation: Any, reward: float = 0.0, greedy: bool = False) -> Any:
        """Takes the environment's observation and its reward for the previous action, and returns the next action."""
        observations = {key: value[None] for key, value in self._spaces.flatten(observation).items()}
        actions, probabilities = self._single.act(observations, reward, self._first, greedy)
        self._first = False
        self.probabilities = None if probabilities is None else probabilities[0]
        return actions[0].item() if self._spaces.actions.kind == "discrete" else actions[0]

    def act_batch(self, observations: Any, rewards: ArrayLike, first: ArrayLike, greedy: bool = False) -> np.ndarray:
        """`act` for B episodes at once. Returns their actions, (B, ...).

        observations: a list of B observations, or a batch as a gymnasium vector environment gives it; rewards: (B,);
        first: (B,), True where the observation is the first of an episode, which resets that row's memory.
        """
        rows = [self._spaces.flatten(row) for row in _unbatch(self.observation_space, observations)]
        if not rows:
            raise UserError("act_batch needs at least one observation.")
        rewards = _one_for_each(len(rows), "rewards", rewards)
        first = _one_for_each(len(rows), "first", first).astype(bool)
        batch = self._batch
        if batch is None or batch.count != len(rows):
            if batch is not None and not first.all():
                raise UserError(
                    f"act_batch is playing {batch.count} episodes, but got {len(rows)} observations. A row keeps its "
                    "place, so their number can change only after reset(), or when `first` is True for all."
                )
            if self._batch_policy is None:
                raise UserError("This policy plays one episode at a time. One from load_policy has act_batch.")
            batch = Episodes(self._batch_policy(len(rows)), self._spaces, len(rows))
        stacked = {key: np.array([row[key] for row in rows], rows[0][key].dtype) for key in rows[0]}
        actions, self.probabilities = batch.act(stacked, rewards, first, greedy)
        self._batch = batch
        return actions


def _unbatch(space: Space, batch: Any) -> list[Any]:
    """The single observations in a list of them, or in a vector environment's batch, which nests as its space does."""
    try:
        if isinstance(space, Dict) and isinstance(batch, Mapping):
            parts = [_unbatch(part, batch[name]) for name, part in space.spaces.items()]
            return [dict(zip(space.spaces, row, strict=True)) for row in zip(*parts, strict=True)]
        if isinstance(space, Tuple) and isinstance(batch, tuple):
            parts = [_unbatch(part, values) for part, values in zip(space.spaces, batch, strict=True)]
            return list(zip(*parts, strict=True))
        return list(batch)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"act_batch needs a batch of observations of {space}, with as many of each part: {error!r}"
        ) from error


def _one_for_each(count: int, name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (count,) or array.dtype.kind not in "biuf":
        raise UserError(
            f"act_batch got {count} observations, so `{name}` must be numbers of shape ({count},), not {array.dtype} "
            f"of shape {array.shape}."
        )
    return array


class Stored(NamedTuple):
    learner: Learner
    spaces: Spaces
    experiment: Experiment
    checkpoint: str  # its path within the run


@contextmanager
def stored_learner(run: PathLike, checkpoint: str | None = None, bindings: Sequence[str] = ()) -> Iterator[Stored]:
    """Builds a run's learner on the CPU with a checkpoint's weights, and keeps the run's config in force."""
    folder = RunFolder(run)
    phase, stored = folder.find(checkpoint)
    config = ConfigRequest(bindings=[*ACTING_ONLY, *bindings], only_acting=True).load(folder)
    spaces = Spaces.from_json(stored.state["spaces"])
    with config.active(), gin.config_scope([phase]), torch.random.fork_rng(devices=[]):
        experiment = Experiment()
        learner = experiment.make_learner(spaces)
        load_weights(learner, stored.weights(), str(stored.path))
        yield Stored(learner, spaces, experiment, str(stored.path.relative_to(folder.path)))


def load_learner(run: PathLike, checkpoint: str | None = None) -> tuple[Learner, Spaces]:
    with stored_learner(run, checkpoint) as stored:
        return stored.learner, stored.spaces


def load_policy(run: PathLike, checkpoint: str | None = None, seed: int | None = None) -> TrainedPolicy:
    """Loads a run's selected checkpoint, or another, on the CPU. Needs neither its environment nor its data.

    `seed` fixes the sampled actions. A run's config.gin is code: load only runs that you trust.
    """
    learner, spaces = load_learner(run, checkpoint)
    seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
    batch_seeds = np.random.default_rng(seed % 2**64)  # so that a new batch does not repeat the last one's samples

    def batch_policy(slots: int) -> Policy:
        return learner.policy(False, slots, int(batch_seeds.integers(2**63)))

    return TrainedPolicy(learner.policy(explore=False, seed=seed), spaces, batch_policy)
