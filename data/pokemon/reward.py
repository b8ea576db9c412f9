"""Two shaped rewards: Metamon's, and a zero-sum one for live battles."""

import math
from dataclasses import dataclass

import gin

from ..ranges import NonNegative
from .live_state import LiveState
from .state import Pokemon, State, plain_word


@gin.configurable
@dataclass
class BattleReward:
    """Metamon's reward for one decision. Replays and battles share it, since one critic learns from both."""

    win: NonNegative = 100.0

    def __call__(self, before: State, after: State) -> float:
        shaping = _gain(after.player_active_pokemon, [before.player_active_pokemon, *before.available_switches])
        shaping -= _gain(after.opponent_active_pokemon, [before.opponent_active_pokemon])
        shaping += after.opponents_remaining < before.opponents_remaining
        # An own knockout shows once its replacement has left the bench.
        shaping -= len(after.available_switches) < len(before.available_switches)
        return shaping + self.win * (after.battle_won - after.battle_lost)


def _gain(now: Pokemon, earlier: list[Pokemon]) -> float:
    """A Pokémon's change in health, less 0.5 for a new status condition. It is 0 if `earlier` does not hold it."""
    then = next((pokemon for pokemon in earlier if pokemon.name == now.name), now)
    got_status = plain_word(then.status) == "nostatus" and plain_word(now.status) != "nostatus"
    return now.hp_pct - then.hp_pct - 0.5 * got_status


@gin.configurable
@dataclass
class ZeroSumReward:
    """The change in the player's lead in team health and in living Pokémon, and the result. The sides' sum to 0.

    knockout  what a living Pokémon is worth, where its full health is worth 1
    win       the reward for a win, and the penalty for a loss
    """

    knockout: NonNegative = 0.5
    win: NonNegative = 1.0

    def __call__(self, before: LiveState, after: LiveState) -> float:
        return self._lead(after) - self._lead(before) + self.win * (after.battle_won - after.battle_lost)

    def _lead(self, state: LiveState) -> float:
        team = [state.player_active_pokemon, *state.available_switches]
        health = [_as_shown(pokemon.hp_pct) for pokemon in team if pokemon.hp_pct > 0]
        return sum(health) - state.opponent_team_health + self.knockout * (len(health) - state.opponents_remaining)


def _as_shown(health: float) -> float:
    """A share of health as the opponent is told it: rounded up to a whole percent, but 99% unless it is full."""
    return 1.0 if health == 1 else min(math.ceil(100 * health - 1e-9), 99) / 100
