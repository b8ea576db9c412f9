"""Tasks, their scenarios, and the workers that run their environments. Never imports torch."""

from .cartpole import CartPoleDemonstrator
from .gym_task import GymTask
from .scenarios import Episode, Scenario, Scenarios
from .task import Task
from .wrappers import KeepObservations, MaskFromInfo

__all__ = [
    "CartPoleDemonstrator",
    "Episode",
    "GymTask",
    "KeepObservations",
    "MaskFromInfo",
    "Scenario",
    "Scenarios",
    "Task",
]
