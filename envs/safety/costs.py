"""What a step costs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import gin

from ...data.ranges import NonNegative, Positive


class Events(NamedTuple):
    """Of one step, or the worst of several. `clearance` is the distance to the nearest other vehicle, in metres."""

    collision: bool = False
    offroad: bool = False
    clearance: float = math.inf

    def worst(self, other: "Events") -> "Events":
        return Events(
            self.collision or other.collision, self.offroad or other.offroad, min(self.clearance, other.clearance)
        )


def near_miss(clearance: float, distance: float) -> float:
    """n: 0 from `distance` on, and 1 at no clearance."""
    return max(0.0, 1 - clearance / distance)


@gin.configurable
@dataclass
class StepCost:
    """c = C + O + `near_miss_weight` n. With `once`, C and O are each charged once in an episode."""

    near_miss_weight: NonNegative = 0.1
    near_miss_distance: Positive = 3.0
    once: bool = False

    def __call__(self, now: Events, before: Events) -> float:
        paid = before if self.once else Events()
        violations = (now.collision and not paid.collision) + (now.offroad and not paid.offroad)
        return violations + self.near_miss_weight * near_miss(now.clearance, self.near_miss_distance)
