"""FASB: failure-aware, safety-budgeted fine-tuning, for any learner and any task that reports a cost."""

from .budgets import AdaptiveBudget, FixedBudget, Penalty
from .buffer import FailureBuffer
from .costs import Events, StepCost
from .replay import FailureReplay, FailureSampler
from .risk import CostClassifier, CostRisk, Diagnosis, FailureClassifier, NearFailureRisk, WeightedRisk
from .search import FailureSearch

__all__ = [
    "AdaptiveBudget",
    "CostClassifier",
    "CostRisk",
    "Diagnosis",
    "Events",
    "FailureBuffer",
    "FailureClassifier",
    "FailureReplay",
    "FailureSampler",
    "FailureSearch",
    "FixedBudget",
    "NearFailureRisk",
    "Penalty",
    "StepCost",
    "WeightedRisk",
]
