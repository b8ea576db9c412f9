"""From an episode's outcome, which is its `Task.metrics`, to its risk and its kind of failure."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import gin

from ...data import UserError
from ...data.ranges import Fraction, NonNegative, Positive
from .costs import near_miss

Outcome = Mapping[str, float]
SOLVED, NEAR_MISS, HESITATION, LOW_PROGRESS = "solved", "near_miss", "timeout_or_hesitation", "low_progress"


class _Nothing(dict[str, float]):
    """The outcome of a scenario without a record: nothing happened, not even progress."""

    def __missing__(self, name: str) -> float:
        return math.inf if name == "clearance" else 0.0


NOTHING: Outcome = _Nothing()


@gin.configurable
@dataclass
class WeightedRisk:
    """The weighted sum of what went wrong, over `scale`."""

    collision: NonNegative = 5.0
    offroad: NonNegative = 4.0
    timeout: NonNegative = 2.0
    route: NonNegative = 1.0
    near_miss: NonNegative = 2.0
    near_miss_distance: Positive = 3.0
    scale: Positive = 8.0

    def __call__(self, outcome: Outcome) -> float:
        flags = sum(getattr(self, name) * outcome[name] for name in ("collision", "offroad", "timeout"))
        near = self.near_miss * near_miss(outcome["clearance"], self.near_miss_distance)
        return (flags + self.route * (1 - outcome["route"]) + near) / self.scale


@gin.configurable
@dataclass
class NearFailureRisk:
    """Weighs what nearly went wrong above what did."""

    near_miss_distance: Positive = 5.0

    def __call__(self, outcome: Outcome) -> float:
        unfinished = (1 - outcome["route"]) * (1 - outcome["success"])
        near = near_miss(outcome["clearance"], self.near_miss_distance)
        return (2 * unfinished + 3 * near + 1.5 * outcome["timeout"] + outcome["collision"] + outcome["offroad"]) / 6


@gin.configurable
@dataclass
class CostRisk:
    """For a task that reports only a cost: the episode's, over `scale`."""

    scale: Positive = 1.0

    def __call__(self, outcome: Outcome) -> float:
        return outcome["cost"] / self.scale


@gin.configurable
@dataclass
class FailureClassifier:
    """Names how a drive went: the first mode that fits, from a collision down to a near miss."""

    enough_route: Fraction = 0.8
    near_miss_distance: Positive = 3.0

    def __call__(self, outcome: Outcome) -> str:
        short = outcome["route"] < self.enough_route
        modes = {
            "collision": outcome["collision"],
            "offroad": outcome["offroad"],
            HESITATION: outcome["timeout"] and short,
            LOW_PROGRESS: short,
            NEAR_MISS: outcome["clearance"] < self.near_miss_distance,
            SOLVED: outcome["success"],
        }
        return next((mode for mode, holds in modes.items() if holds), "unknown")


@gin.configurable
@dataclass
class CostClassifier:
    """For a task that reports only a cost."""

    tolerated: NonNegative = 0.0

    def __call__(self, outcome: Outcome) -> str:
        return "costly" if outcome["cost"] > self.tolerated else SOLVED


class Verdict(NamedTuple):
    risk: float  # ρ, from 0 to 1
    mode: str

    @property
    def failed(self) -> bool:
        return self.mode not in (SOLVED, NEAR_MISS)


@gin.configurable
class Diagnosis:
    """The scorer and the classifier that the search and the replay share."""

    def __init__(
        self,
        scorer_type: Callable[..., Callable[[Outcome], float]] = WeightedRisk,
        classifier_type: Callable[..., Callable[[Outcome], str]] = FailureClassifier,
    ) -> None:
        self.scorer, self.classifier = scorer_type(), classifier_type()

    def __call__(self, outcome: Outcome) -> Verdict:
        try:
            return Verdict(min(max(self.scorer(outcome), 0.0), 1.0), self.classifier(outcome))
        except KeyError as error:
            raise UserError(
                f"An episode's risk needs the metric {error}, but it has only {sorted(outcome)}. For a task that "
                "reports just info['cost'], bind Diagnosis.scorer_type = @CostRisk and Diagnosis.classifier_type = "
                "@CostClassifier."
            ) from error
