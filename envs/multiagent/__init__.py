"""PettingZoo's parallel environments, and Knights Archers Zombies among them."""

from .kaz import KAZFaster, KAZHunter, KAZView
from .padding import PadAgents
from .task import PettingZooTask
from .wrappers import ShareRewards

__all__ = ["KAZFaster", "KAZHunter", "KAZView", "PadAgents", "PettingZooTask", "ShareRewards"]
