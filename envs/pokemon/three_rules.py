"""poke-env's heuristic with three rules added. It shows how much room there is above the heuristic."""

from typing import Any

from poke_env import battle as poke
from poke_env.player import SimpleHeuristicsPlayer

from ...data.pokemon.damage import damage, fighter
from ...data.pokemon.live_state import LiveState
from ...data.pokemon.tables import move_facts, puts_to_sleep

EXPLOSION_HEALTH = 0.35


def three_rules(battle: poke.Battle, state: LiveState) -> Any:
    """The move or the Pokémon to choose. It switches when the heuristic does, and otherwise:

    1. It puts the opponent to sleep if it has no status and Sleep Clause allows it.
    2. It explodes only at 35% health or less.
    3. It halves Hyper Beam's rating, unless a hit should knock the opponent out.
    """
    choice = SimpleHeuristicsPlayer.choose_singles_move(battle)[0].order
    if not isinstance(choice, poke.Move):
        return choice
    sleep_moves = [move for move in battle.available_moves if puts_to_sleep(state.gen, move.id)]
    if sleep_moves and state.opponent_can_fall_asleep:
        return max(sleep_moves, key=lambda move: move.accuracy)
    if _factor(choice, state) == 1:
        return choice
    return max(battle.available_moves, key=lambda move: _factor(move, state) * _rating(move, battle))


def _factor(move: poke.Move, state: LiveState) -> float:
    """What the second and third rules multiply a move's rating by."""
    own = state.player_active_pokemon
    opponent = state.opponent_active_pokemon
    facts = move_facts(state.gen, move.id)
    if facts.self_destructs and own.hp_pct > EXPLOSION_HEALTH:
        return -1.0
    if move.id == "hyperbeam":
        hit = damage(facts, fighter(state.gen, own), fighter(state.gen, opponent))
        middle_roll = hit.usual * (1 + hit.lowest_roll) / 2
        return 1.0 if middle_roll >= opponent.hp_pct else 0.5
    return 1.0


def _rating(move: poke.Move, battle: poke.Battle) -> float:
    """The heuristic's rating of a move. poke-env reports it only for the best one."""
    own = battle.active_pokemon
    opponent = battle.opponent_active_pokemon
    assert own and opponent
    attack, defence = ("atk", "def") if move.category is poke.MoveCategory.PHYSICAL else ("spa", "spd")
    stat = SimpleHeuristicsPlayer._stat_estimation
    power = move.base_power * move.expected_hits * (1.5 if move.type in own.types else 1)
    return power * move.accuracy * opponent.damage_multiplier(move) * stat(own, attack) / stat(opponent, defence)
