"""Tasks, their scenarios, and the workers that run their environments. Never imports torch."""

from . import driving, manipulation, pokemon, safety, webshop
from .adapter import EnvAdapter
from .cartpole import CartPoleDemonstrator
from .flat_actions import FlattenActions
from .grid_view import MiniGridView
from .gym_task import GymTask
from .memory import Attempts, Bandit, ThompsonSampling, TMaze, TMazeDemonstrator
from .multi_task import MultiTask
from .multiagent import PadAgents, PettingZooTask, ShareRewards
from .scenarios import Episode, Scenario, Scenarios
from .task import Task
from .wrappers import KeepObservations, MaskFromInfo, MaskFromMethod

__all__ = [
    "Attempts",
    "Bandit",
    "CartPoleDemonstrator",
    "EnvAdapter",
    "Episode",
    "FlattenActions",
    "GymTask",
    "KeepObservations",
    "MaskFromInfo",
    "MaskFromMethod",
    "MiniGridView",
    "MultiTask",
    "PadAgents",
    "PettingZooTask",
    "Scenario",
    "Scenarios",
    "ShareRewards",
    "TMaze",
    "TMazeDemonstrator",
    "Task",
    "ThompsonSampling",
    "driving",
    "manipulation",
    "pokemon",
    "safety",
    "webshop",
]
