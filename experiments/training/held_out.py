"""Scores and selects checkpoints without an environment, on held-out episodes of the data."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ...agent.learner import Learner
from ...data import Dataset, Sampling, Spaces
from ...data.dataset import Split
from ..rollout.replaying import replay

DRAWS = 200  # of episodes, so that a small split is replayed whole


@dataclass
class HeldOut:
    """Stands in for a Task's `score` and `challenge`."""

    learner: Learner
    dataset: Dataset
    spaces: Spaces
    errors: list[float] = field(default_factory=list)  # of each episode, when last measured

    def measure(self, split: Split) -> dict[str, float]:
        """The learner's losses, and the mean squared difference between its greedy actions and the logged ones."""
        losses = self.learner.validate(split)
        drawn = [] if self.spaces.text else self.dataset.sample(np.random.default_rng(0), DRAWS, Sampling(2**31), split)
        distinct = {(t.actions.tobytes(), t.rewards.tobytes()): [t] for t, _, _ in drawn if t.first_step == 0}
        self.errors = []
        if distinct:
            logs = replay(partial(self.learner.policy, False), list(distinct.values()), self.spaces, 1, greedy=True)
            errors = np.square(logs.plans[:, 0] - logs.actions).mean(1)
            by_episode = np.split(np.stack([errors, logs.known], 1), np.flatnonzero(logs.time == 0)[1:])
            self.errors = [float(np.average(each[:, 0], weights=each[:, 1])) for each in by_episode if each[:, 1].any()]
        return losses | ({"action_error": float(np.mean(self.errors))} if self.errors else {})

    def score(self, metrics: dict[str, float]) -> tuple[float, ...]:
        """Without a cloning loss, no checkpoint counts as overfitted."""
        return metrics.get("action_nll", 0.0), *self.errors

    def challenge(self, score: list[float], best: list[float]) -> tuple[bool, list[float]]:
        """A later checkpoint wins unless it has overfitted.

        Then its cloning loss is above the lowest so far, and its action error above the lowest by a standard error of
        the episodes' differences. A policy that improves on its data raises only the second.
        """
        if len(score) != len(best) or len(score) < 3:  # other episodes than before, or too few to tell anything apart
            return True, score
        rise = np.subtract(score[1:], best[1:])
        overfits = score[0] > best[0] and rise.mean() > rise.std(ddof=1) / len(rise) ** 0.5
        return not overfits, [min(score[0], best[0]), *(best if rise.mean() > 0 else score)[1:]]
