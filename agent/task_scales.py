"""Brings the rewards of several tasks to one scale, so that no task's losses drown the others'."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..data import Trajectory, Window
from ..data.datasets.task_labels import tasks_in, trajectories_in
from .learner import Setup


class TaskScales:
    """Learning divides a task's rewards by the largest discounted sum of them so far, in absolute value.

    Each task's values are then about 1 at most, be its rewards dense or sparse. With one task it does nothing.
    """

    def __init__(self, setup: Setup, gamma: float) -> None:
        self._setup = setup
        self._gamma = gamma
        self._largest: dict[str, float] | None = None  # by task; None until the stored data has been looked at
        self._unfinished: dict[tuple[int | None, int], float] = {}  # the sums so far, by episode and next step

    @property
    def active(self) -> bool:
        """Whether there are several tasks. Ask only once the dataset is open."""
        return bool(self._scales())

    def observe(self, fresh: Iterable[Trajectory]) -> None:
        """Takes new experience, in which a long episode may come in pieces."""
        if self.active:
            self._add(fresh, self._scales())

    def factors(self, windows: Sequence[Window]) -> np.ndarray:
        """What each window's rewards are multiplied by (B,).

        A task that has paid nothing yet can still have rewards in a relabelled window. Their largest is its scale.
        """
        scales = self._scales()
        divisors = [scales.get(t.task or "") or float(np.abs(t.rewards).max(initial=0)) or 1.0 for t, *_ in windows]
        return np.array([1 / divisor for divisor in divisors], np.float32)

    def metrics(self) -> dict[str, float]:
        return {f"{task}/reward_scale": scale for task, scale in self._scales().items() if task}

    def state(self) -> dict[str, Any]:
        """Entries for the learner's `progress`. Unfinished episodes are left out, since a resume starts new ones."""
        return {"task_scales": dict(self._largest)} if self._largest else {}

    def resume(self, progress: dict[str, Any]) -> None:
        stored = progress.get("task_scales")
        self._largest = None if stored is None else dict(stored)

    def _scales(self) -> dict[str, float]:
        if self._largest is None:
            dataset = self._setup.dataset
            tasks = self._setup.tasks
            if tasks is None:  # there is no environment, so the data decides
                tasks = sorted(task or "" for task in tasks_in(dataset._blocks()))
            self._largest = {}
            if len(tasks) > 1:
                self._largest = dict.fromkeys(tasks, 0.0)
                self._add(trajectories_in(dataset._blocks()), self._largest)
                self._unfinished = {}
        return self._largest

    def _add(self, trajectories: Iterable[Trajectory], largest: dict[str, float]) -> None:
        for t in trajectories:
            before = self._unfinished.pop((t.episode, t.first_step), 0.0)
            rewards = (t.rewards - t.penalties()).tolist()
            sums = list(accumulate(rewards, lambda total, reward: self._gamma * total + reward, initial=before))
            task = t.task or ""
            largest[task] = max(largest.get(task, 0.0), max(sums), -min(sums))
            if not (t.terminated or t.truncated):
                self._unfinished[t.episode, t.first_step + len(t)] = sums[-1]
