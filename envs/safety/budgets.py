"""An episode's budget d, a mean cost per step, and the weight λ of its costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import gin

from ...data import UserError
from ...data.ranges import NonNegative, Positive
from .risk import HESITATION, LOW_PROGRESS, Verdict

MULTIPLIERS = {"collision": 1.2, "offroad": 1.1, HESITATION: 0.7, LOW_PROGRESS: 0.6}


def _require_order(part: str, minimum: float, maximum: float) -> None:
    if minimum > maximum:
        raise UserError(f"{part}.minimum = {minimum} is above {part}.maximum = {maximum}.")


@gin.configurable
@dataclass
class AdaptiveBudget:
    """Tighter for a riskier scenario, but `timeout` where the policy was too timid."""

    minimum: NonNegative = 0.1
    maximum: NonNegative = 0.3
    timeout: NonNegative = 0.3

    def __post_init__(self) -> None:
        _require_order("AdaptiveBudget", self.minimum, self.maximum)

    def __call__(self, verdict: Verdict) -> float:
        if verdict.mode in (HESITATION, LOW_PROGRESS):
            return min(max(self.timeout, self.minimum), self.maximum)
        return self.maximum - verdict.risk * (self.maximum - self.minimum)


@gin.configurable
@dataclass
class FixedBudget:
    """The same allowance of cost per step for every scenario."""

    value: NonNegative = 0.05

    def __call__(self, verdict: Verdict) -> float:
        return self.value


@gin.configurable
@dataclass
class Penalty:
    """λ = m (`minimum` + ρ (`maximum` - `minimum`)), with m by the failure's mode. The budget plays no part in that.

    'feedback' adds an offset u that follows the costs' excess over their budgets, and keeps the sum within 0 and `cap`.
    """

    mode: Literal["fixed", "feedback"] = "fixed"
    minimum: NonNegative = 0.0
    maximum: NonNegative = 0.25
    multipliers: dict[str, NonNegative] | None = None  # None: MULTIPLIERS. A mode that is not listed has 1.
    rate: Positive = 0.05
    cap: Positive = 1.0

    def __post_init__(self) -> None:
        _require_order("Penalty", self.minimum, self.maximum)

    def _base(self, verdict: Verdict) -> float:
        multiplier = (MULTIPLIERS if self.multipliers is None else self.multipliers).get(verdict.mode, 1.0)
        return multiplier * (self.minimum + verdict.risk * (self.maximum - self.minimum))

    def __call__(self, verdict: Verdict, offset: float = 0.0) -> float:
        return self._base(verdict) if self.mode == "fixed" else min(max(self._base(verdict) + offset, 0.0), self.cap)

    def moved(self, offset: float, excess: float, verdicts: Sequence[Verdict]) -> float:
        """The next u. It stops where the clip would hide it for all the `verdicts` in play, so it never winds up."""
        if self.mode == "fixed":
            return offset
        bases = [self._base(verdict) for verdict in verdicts]
        return min(max(offset + self.rate * excess, -max(bases)), self.cap - min(bases))
