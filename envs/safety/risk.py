"""Scores an episode's risk and names its failure mode, from its outcome: the dict that `Task.metrics` gives."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import gin

from ...data import UserError
from ...data.ranges import NonNegative, Positive
from .costs import near_miss

Outcome = Mapping[str, float]

# Failure modes. The others are "collision", "offroad", "costly" and "unknown".
SOLVED = "solved"
NEAR_MISS = "near_miss"
HESITATION = "timeout_or_hesitation"
LOW_PROGRESS = "low_progress"


class _EmptyOutcome(dict[str, float]):
    """Stands in for the outcome of a scenario without a record: no violation, no near miss and no progress."""

    def __missing__(self, name: str) -> float:
        return math.inf if name == "clearance" else 0.0


NOTHING: Outcome = _EmptyOutcome()


@gin.configurable
class WeightedRisk:
    """Risk as a weighted sum of what went wrong, divided by `scale`."""

    collision = 5.0
    offroad = 4.0
    timeout = 2.0
    route = 1.0  # weighs the share of the route that was not completed
    near_miss = 2.0
    near_miss_distance = 3.0
    scale = 8.0

    def __call__(self, outcome: Outcome) -> float:
        flags = sum(getattr(self, name) * outcome[name] for name in ("collision", "offroad", "timeout"))
        near = self.near_miss * near_miss(outcome["clearance"], self.near_miss_distance)
        return (flags + self.route * (1 - outcome["route"]) + near) / self.scale


@gin.configurable
class NearFailureRisk:
    """A risk that weighs near misses and an unfinished route more than collisions and leaving the road."""

    near_miss_distance = 5.0

    def __call__(self, outcome: Outcome) -> float:
        unfinished = (1 - outcome["route"]) * (1 - outcome["success"])
        near = near_miss(outcome["clearance"], self.near_miss_distance)
        return (2 * unfinished + 3 * near + 1.5 * outcome["timeout"] + outcome["collision"] + outcome["offroad"]) / 6


@gin.configurable
@dataclass
class CostRisk:
    """Risk for a task that reports only a cost: the episode's total cost, divided by `scale`."""

    scale: Positive = 1.0

    def __call__(self, outcome: Outcome) -> float:
        return outcome["cost"] / self.scale


@gin.configurable
class FailureClassifier:
    """Names a drive's failure mode: the first that applies, in order from a collision down to a near miss."""

    enough_route = 0.8  # completing less of the route is hesitation or low progress
    near_miss_distance = 3.0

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
    """The failure mode for a task that reports only a cost: 'costly' above `tolerated`, and otherwise 'solved'."""

    tolerated: NonNegative = 0.0

    def __call__(self, outcome: Outcome) -> str:
        return "costly" if outcome["cost"] > self.tolerated else SOLVED


class Verdict(NamedTuple):
    """An episode's risk and failure mode."""

    risk: float  # ρ, from 0 to 1
    mode: str

    @property
    def failed(self) -> bool:
        return self.mode not in (SOLVED, NEAR_MISS)


@gin.configurable
class Diagnosis:
    """Turns an episode's outcome into a risk and a failure mode. The search and the replay both use it."""

    def __init__(
        self,
        scorer_type: Callable[..., Callable[[Outcome], float]] = WeightedRisk,
        classifier_type: Callable[..., Callable[[Outcome], str]] = FailureClassifier,
    ) -> None:
        self.scorer = scorer_type()
        self.classifier = classifier_type()

    def __call__(self, outcome: Outcome) -> Verdict:
        try:
            risk = min(max(self.scorer(outcome), 0.0), 1.0)
            return Verdict(risk, self.classifier(outcome))
        except KeyError as error:
            raise UserError(
                f"An episode's risk needs the metric {error}, but it has only {sorted(outcome)}. For a task that "
                "reports just info['cost'], bind Diagnosis.scorer_type = @CostRisk and Diagnosis.classifier_type = "
                "@CostClassifier."
            ) from error
