"""Stop criteria: thresholds on the metrics that a phase logs."""

import math
import re
from collections.abc import Collection, Iterable, Mapping

from ...data import UserError
from ..config.statements import suggest

COUNTERS = ("epoch", "env_steps", "updates")
EPISODE_GROUPS = ("dev", "train", "recent")  # all hold the task's metrics
GROUPS = (*EPISODE_GROUPS, "critic", "learn", "data", "scenarios", "seconds")
AVERAGED = re.compile(r"(^|/)(episodes$|mean_|std_)")  # one of several tasks has its name and a slash before these


class Criteria:
    """Met when any metric is at or above its threshold in `at_least`, or at or below it in `at_most`."""

    def __init__(self, at_least: Mapping[str, float], at_most: Mapping[str, float]) -> None:
        self.at_least = at_least
        self.at_most = at_most
        self._unseen = dict.fromkeys([*at_least, *at_most])  # the names that are not yet known to be metrics
        for name in self._unseen:
            if name not in COUNTERS and ("/" not in name or name.partition("/")[0] not in GROUPS):
                usual = [f"{group}/mean_{what}" for group in EPISODE_GROUPS for what in ("return", "length")]
                raise self._unknown(name, [*COUNTERS, *usual], f", or another name under {', '.join(GROUPS)}")

    @property
    def need_evaluation(self) -> bool:
        """Whether any criterion is on a metric that an evaluation logs."""
        return any(name.startswith(("dev/", "critic/", "seconds/")) for name in (*self.at_least, *self.at_most))

    def check_names(self, logged: Collection[str], has_task: bool) -> None:
        """Refuses a misspelt name as soon as its group has been logged."""
        for group in GROUPS:
            # Training episodes have the same metrics as dev episodes, which are logged before any training.
            source = "dev" if group in EPISODE_GROUPS and has_task else group
            names = [name.partition("/")[2] for name in logged if name.startswith((f"{source}/", f"{group}/"))]
            if source != group:  # but not the task's summary figures, such as an interval
                names = [name for name in names if AVERAGED.search(name)]
            if set(names) - {"episodes", "evaluate"}:  # these two are logged before the rest of their groups
                self._check_group(group, names)

    def _check_group(self, group: str, names: Iterable[str]) -> None:
        """Refuses a criterion in that group which is not among its names."""
        known = [f"{group}/{name}" for name in names]
        for name in [name for name in self._unseen if name.startswith(f"{group}/")]:
            if name not in known:
                raise self._unknown(name, known)
            del self._unseen[name]

    def met(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """The metrics that meet their criterion."""
        high = {name: metrics[name] for name, at in self.at_least.items() if name in metrics and metrics[name] >= at}
        low = {name: metrics[name] for name, at in self.at_most.items() if name in metrics and metrics[name] <= at}
        return high | low

    def epochs_left(self, epoch: int, env_steps: float, epoch_steps: float) -> float:
        """Until a criterion on the epochs or the environment steps is met. Infinite if there is none."""
        steps_left = self.at_least.get("env_steps", math.inf) - env_steps
        by_steps = math.ceil(steps_left / epoch_steps) if epoch_steps and steps_left < math.inf else math.inf
        return max(min(self.at_least.get("epoch", math.inf) - epoch, by_steps), 1)

    def _unknown(self, name: str, known: list[str], others: str = "") -> UserError:
        setting = "stop" if name in self.at_least else "stop_below"
        choices = f"Use one of {', '.join(known)}{others}." if known else "This phase logs nothing in that group."
        return UserError(f"Experiment.{setting} names '{name}', which is no metric.{suggest(name, known)} {choices}")
