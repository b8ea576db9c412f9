"""PettingZoo's parallel environments, and Knights Archers Zombies among them."""

from .kaz import KAZHunter, KAZView, KAZWithoutDrawing
from .task import PettingZooTask

__all__ = ["KAZHunter", "KAZView", "KAZWithoutDrawing", "PettingZooTask"]
