"""What the replay reader and the battle environment share, after Metamon (Grigsby et al., arXiv 2504.04395)."""

from .observation import battle_spaces, numbers, observe, words
from .replays import ReplayFilter
from .reward import BattleReward, ZeroSumReward
from .state import Move, Pokemon, State
from .vocabulary import Vocabulary

__all__ = [
    "BattleReward",
    "Move",
    "Pokemon",
    "ReplayFilter",
    "State",
    "Vocabulary",
    "ZeroSumReward",
    "battle_spaces",
    "numbers",
    "observe",
    "words",
]
