"""How strongly the actor is held to the stored actions, as fine-tuning goes on."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import gin

from ....data import Trajectory
from ....data.ranges import Positive, PositiveInt, Rate


def _progress(total: float, start: float, mark: float) -> float:
    """How much of the way from `start` to `mark` an episode's return has come, from 0 to 1."""
    if total > mark:
        return 1.0
    return (total - start) / (mark - start) if total > start else 0.0


@gin.configurable
class CloningSchedule:
    """Lowers the cloning weight as the policy catches up with its data, and raises it again if the policy falls back.

    The weight is a share of `Agent.offline_coeff`. The share starts at 1, and moves towards the mean of what the last
    training episodes ask for. So a policy that is often better than its data, but often fails, is still held to it.

    share_at_start  what an episode asks for if its return is no higher than the phase's first episodes had
    share_at_data   what it asks for if it passes the offline data's mean return; in between the share is linear.
                    Without offline data, any gain over the first episodes counts as that.
    half_life       the number of updates in which the share covers half of the way to its goal
    episodes        how many training episodes are averaged
    ample_steps     Offline data of fewer steps multiplies both shares by this over its steps, up to a share of 1,
                    since the critics then know fewer actions. None never does.
    ended_early     What the last episodes ask for is multiplied by this if all of them terminated, by 1 if all reached
                    their time limit, and linearly in between, up to a share of 1. It steadies a policy that can fall.
    """

    def __init__(
        self,
        share_at_start: Rate = 0.7,
        share_at_data: Rate = 0.03,
        half_life: Positive = 1250,
        episodes: PositiveInt = 10,
        ample_steps: PositiveInt | None = None,
        ended_early: Positive = 1.0,
    ) -> None:
        self.share_at_start = share_at_start
        self.share_at_data = share_at_data
        self.half_life = half_life
        self.episodes = episodes
        self.ample_steps = ample_steps
        self.ended_early = ended_early
        self.share = 1.0
        self._goal = share_at_start
        self._agents: set[str | None] = set()
        self._first_returns: list[float] = []
        self._last_returns: deque[float] = deque(maxlen=episodes)
        self._last_terminated: deque[bool] = deque(maxlen=episodes)
        self._open: dict[tuple[int | None, str | None], float] = {}  # the returns so far of unfinished episodes

    def observe(self, fresh: Sequence[Trajectory], data_return: float | None, data_steps: float | None = None) -> None:
        """Takes an epoch's experience, where a long episode may come in pieces, and the data's mean return and size."""
        for piece in fresh:
            self._agents.add(piece.agent)
            key = (piece.episode, piece.agent)
            total = self._open.pop(key, 0.0) + float(piece.rewards.sum())
            if not (piece.terminated or piece.truncated):
                self._open[key] = total
                continue
            self._last_returns.append(total)
            self._last_terminated.append(bool(piece.terminated))
            if len(self._first_returns) < self.episodes:
                self._first_returns.append(total)
        scarcity = max(self.ample_steps / data_steps, 1.0) if self.ample_steps and data_steps else 1.0
        at_start = min(scarcity * self.share_at_start, 1.0)
        at_data = min(scarcity * self.share_at_data, 1.0)
        self._goal = at_start
        if self._last_returns:
            start = fmean(self._first_returns)
            # The data's return is a whole team's, and each return here is one member's.
            mark = start if data_return is None else data_return / max(len(self._agents), 1)
            progress = fmean(_progress(total, start, mark) for total in self._last_returns)
            caution = 1 + (self.ended_early - 1) * fmean(self._last_terminated)
            self._goal = min(caution * ((1 - progress) * at_start + progress * at_data), 1.0)

    def step(self) -> None:
        """Moves the share by one update."""
        self.share = self._goal + (self.share - self._goal) * 0.5 ** (1 / self.half_life)

    def state(self) -> dict[str, Any]:
        """JSON for a checkpoint. Unfinished episodes are left out, since a resumed run starts new ones."""
        return {
            "share": self.share,
            "first": list(self._first_returns),
            "last": list(self._last_returns),
            "terminated": list(self._last_terminated),
        }

    def resume(self, state: dict[str, Any]) -> None:
        self.share = state["share"]
        self._first_returns = list(state["first"])
        self._last_returns.extend(state["last"])
        self._last_terminated.extend(state.get("terminated", [False] * len(state["last"])))  # absent from older ones


class TaskCloningSchedules:
    """A schedule for each task, since the returns of several do not compare. The share is the mean of theirs."""

    def __init__(self, schedule_type: Callable[[], CloningSchedule], tasks: Sequence[str] | None) -> None:
        self._schedules = {task: schedule_type() for task in tasks or [None]}

    @property
    def share(self) -> float:
        """Leaves out a task that has ended no episode, such as one that is only scored."""
        played = [schedule for task, schedule in self._schedules.items() if task is None or schedule._last_returns]
        return fmean(schedule.share for schedule in played or self._schedules.values())

    def observe(self, fresh: Sequence[Trajectory], data_metrics: Mapping[str, float]) -> None:
        for task, schedule in self._schedules.items():
            own = [piece for piece in fresh if task in (None, piece.task)]
            data_return = data_metrics.get(f"{task}/offline_mean_return" if task else "offline_mean_return")
            schedule.observe(own, data_return, data_metrics.get("offline_steps"))

    def step(self) -> None:
        for schedule in self._schedules.values():
            schedule.step()

    def state(self) -> dict[str, Any]:
        if None in self._schedules:
            return self._schedules[None].state()
        return {str(task): schedule.state() for task, schedule in self._schedules.items()}

    def resume(self, state: dict[str, Any]) -> None:
        for task, schedule in self._schedules.items():
            schedule.resume(state if task is None else state[task])
