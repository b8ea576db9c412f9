"""Brings the rewards of several tasks to one scale, so that no task's losses drown the others'."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..data import Trajectory
from ..data.datasets.task_labels import tasks_in, trajectories_in
from .learner import Setup

RECENT = 1000  # trajectories of each task
QUANTILE = 0.9  # high, so that rare successes set the scale, but an outlier does not


class TaskScales:
    """Learning divides a task's rewards by a high quantile of its recent peaks. A trajectory's peak is the largest
    discounted sum of its rewards, in absolute value, and counts unless it is 0.

    Each task's values are then about 1, be its rewards dense or sparse. With one task it does nothing.
    """

    def __init__(self, setup: Setup, gamma: float) -> None:
        self._setup = setup
        self._gamma = gamma
        self._peaks: dict[str, list[float]] | None = None  # by task; None until the stored data has been looked at
        self._scales: dict[str, float] = {}
        self._unfinished: dict[tuple[int | None, int], float] = {}  # the sums so far, by episode and next step

    @property
    def active(self) -> bool:
        """Whether there are several tasks. Ask only once the dataset is open."""
        if self._peaks is None:
            blocks = self._setup.dataset._blocks
            tasks = self._setup.tasks
            if tasks is None:  # there is no environment, so the data decides
                tasks = sorted(task or "" for task in tasks_in(blocks()))
            self._peaks = {task: [] for task in tasks if len(tasks) > 1}
            self.observe(trajectories_in(blocks()) if self._peaks else ())
            self._unfinished = {}
        return bool(self._peaks)

    def observe(self, fresh: Iterable[Trajectory]) -> None:
        """Takes new experience, in which a long episode may come in pieces."""
        if not (self.active and self._peaks):
            return
        for t in fresh:
            before = self._unfinished.pop((t.episode, t.first_step), 0.0)
            rewards = (t.rewards - t.penalties()).tolist()
            sums = list(accumulate(rewards, lambda total, reward: self._gamma * total + reward, initial=before))
            if peak := max(max(sums), -min(sums)):
                self._peaks.setdefault(t.task or "", []).append(peak)
            if not (t.terminated or t.truncated):
                self._unfinished[t.episode, t.first_step + len(t)] = sums[-1]
        self._keep(self._peaks)

    def _keep(self, peaks: dict[str, list[float]]) -> None:
        self._peaks = {task: own[-RECENT:] for task, own in peaks.items()}
        self._scales = {task: float(np.quantile(own or [0.0], QUANTILE)) for task, own in self._peaks.items()}

    def scaled(self, rewards: np.ndarray, tasks: Sequence[str | None], lengths: Sequence[int]) -> np.ndarray:
        """The rewards (M,) of windows of `lengths` rows, each divided by its task's scale.

        A task that has paid nothing yet can still have rewards in a relabelled window. Their largest is its scale.
        """
        steps = np.array(lengths) - 1
        largest = np.maximum.reduceat(np.abs(rewards), np.cumsum(steps) - steps).tolist()
        divisors = [self._scales.get(task or "") or own or 1.0 for task, own in zip(tasks, largest, strict=True)]
        return rewards / np.repeat(np.array(divisors, np.float32), steps)

    def metrics(self) -> dict[str, float]:
        return {f"{task}/reward_scale": scale for task, scale in self._scales.items() if task}

    def state(self) -> dict[str, Any]:
        """Entries for the learner's `progress`. Unfinished episodes are left out, since a resume starts new ones."""
        return {"task_peaks": {task: list(own) for task, own in self._peaks.items()}} if self._peaks else {}

    def resume(self, progress: dict[str, Any]) -> None:
        self._peaks = None
        if "task_peaks" in progress:
            self._keep(progress["task_peaks"])
