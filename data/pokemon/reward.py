"""Metamon's shaped reward: health, status conditions, knockouts and the result."""

from dataclasses import dataclass

import gin

from ..ranges import NonNegative
from .state import Pokemon, State, plain_word


@gin.configurable
@dataclass
class BattleReward:
    """One setting for replays and battles, since one critic learns from both."""

    win: NonNegative = 100.0

    def __call__(self, before: State, after: State) -> float:
        own, opponent = after.player_active_pokemon, after.opponent_active_pokemon
        shaping = _gain(own, [before.player_active_pokemon, *before.available_switches])
        shaping -= _gain(opponent, [before.opponent_active_pokemon])
        shaping += after.opponents_remaining < before.opponents_remaining
        shaping -= len(after.available_switches) < len(before.available_switches)  # once the replacement has entered
        return shaping + self.win * (after.battle_won - after.battle_lost)


def _gain(now: Pokemon, earlier: list[Pokemon]) -> float:
    """How much better off it is than its namesake among `earlier`; nothing if it has none."""
    then = next((pokemon for pokemon in earlier if pokemon.name == now.name), now)
    afflicted = plain_word(then.status) == "nostatus" != plain_word(now.status)
    return now.hp_pct - then.hp_pct - 0.5 * afflicted
