"""Noise on the actions that collect training data."""

import gin
import numpy as np

from ...data import Timesteps
from ...data.actions import ActionCodec
from ...data.ranges import Fraction, PositiveInt


def _anneal(start: float, end: float, done: float | np.ndarray) -> np.ndarray:
    return start + (end - start) * np.minimum(done, 1.0)


@gin.configurable
class EpsilonGreedy:
    """With probability ε a random legal action; for a Box, Gaussian noise of deviation ε.

    ε falls linearly in each environment's steps. `randomize_eps` scales it by a uniform draw per episode.
    """

    def __init__(
        self,
        eps_start: Fraction = 1.0,
        eps_end: Fraction = 0.05,
        steps_anneal: PositiveInt = 1_000_000,
        randomize_eps: bool = True,
    ) -> None:
        self.eps_start = eps_start
        self.eps_end = eps_end
        self.steps_anneal = steps_anneal
        self.randomize_eps = randomize_eps

    def epsilon(self, steps: int, time: np.ndarray) -> np.ndarray:
        """ε (S,) after that many steps in each environment, at those step indices (S,) of the episodes."""
        return np.full(len(time), _anneal(self.eps_start, self.eps_end, steps / self.steps_anneal))


@gin.configurable
class BilevelEpsilonGreedy(EpsilonGreedy):
    """ε also falls within an episode, over `rollout_horizon` steps: explore first, then use what was found.

    The names are eps_<of training>_<of the episode>.
    """

    def __init__(
        self,
        rollout_horizon: PositiveInt = gin.REQUIRED,  # pyright: ignore[reportArgumentType]
        eps_start_start: Fraction = 1.0,
        eps_start_end: Fraction = 0.05,
        eps_end_start: Fraction = 0.8,
        eps_end_end: Fraction = 0.01,
        steps_anneal: PositiveInt = 1_000_000,
        randomize_eps: bool = True,
    ) -> None:
        self.rollout_horizon = rollout_horizon
        self.steps_anneal = steps_anneal
        self.randomize_eps = randomize_eps
        self.first = (eps_start_start, eps_end_start)  # at an episode's first step, early and late in training
        self.last = (eps_start_end, eps_end_end)  # at its horizon

    def epsilon(self, steps: int, time: np.ndarray) -> np.ndarray:
        first, last = (float(_anneal(*ends, steps / self.steps_anneal)) for ends in (self.first, self.last))
        return _anneal(first, last, time / self.rollout_horizon)


class Explorer:
    """Adds a schedule's noise to the actions of a fixed set of slots. With no schedule it adds none.

    `least` is an ε that the schedule cannot go under.
    """

    def __init__(self, schedule: EpsilonGreedy | None, actions: ActionCodec, least: float = 0.0) -> None:
        self.least = least
        self.schedule = schedule
        self.codec = actions
        self.steps = 0
        self.uniform = False  # True: every action is replaced by a uniform random one
        self.rng = np.random.default_rng(0)
        self._episode_scales: dict[int, float] = {}

    def __call__(self, slots: np.ndarray, steps: Timesteps[np.ndarray], actions: np.ndarray) -> np.ndarray:
        """The encoded actions (S, A), with noise."""
        epsilon = np.zeros(len(slots)) if self.schedule is None else self._epsilon(self.schedule, slots, steps.time)
        actions = self._add_noise(np.maximum(epsilon, self.least), steps, actions)
        return self.codec.random(self.rng, len(actions), steps.illegal) if self.uniform else actions

    def _epsilon(self, schedule: EpsilonGreedy, slots: np.ndarray, time: np.ndarray) -> np.ndarray:
        epsilon = schedule.epsilon(self.steps, time)
        self.steps += 1
        if not schedule.randomize_eps:
            return epsilon
        self._episode_scales.update((slot, self.rng.random()) for slot in slots[time == 0].tolist())
        return epsilon * [self._episode_scales[slot] for slot in slots.tolist()]

    def _add_noise(self, epsilon: np.ndarray, steps: Timesteps[np.ndarray], actions: np.ndarray) -> np.ndarray:
        if self.codec.kind == "continuous":
            return np.clip(actions + epsilon[:, None] * self.rng.normal(size=actions.shape), -1, 1, dtype=np.float32)
        replaced = self.rng.random(len(actions)) < epsilon
        if not replaced.any():
            return actions
        return np.where(replaced[:, None], self.codec.random(self.rng, len(actions), steps.illegal), actions)
