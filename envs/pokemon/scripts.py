"""The scripted players, with their choices as our actions: poke-env's three, and one that improves on its heuristic.

Only poke-env's static methods are called, since building a Player would open a websocket.
"""

import random
from collections.abc import Callable
from typing import Any

from poke_env import battle as poke
from poke_env.player import MaxBasePowerPlayer, Player, SimpleHeuristicsPlayer

from ...data.pokemon.actions import bench_slots, move_slots
from ...data.pokemon.live_state import LiveState
from ...data.pokemon.state import MOVES, move_word
from .three_rules import three_rules

PLAYERS: dict[str, Callable[[poke.Battle, LiveState], Any]] = {
    "random": lambda battle, state: Player.choose_random_singles_move(battle).order,
    "max_base_power": lambda battle, state: MaxBasePowerPlayer.choose_singles_move(battle).order,  # pyright: ignore[reportAttributeAccessIssue]
    "heuristic": lambda battle, state: SimpleHeuristicsPlayer.choose_singles_move(battle)[0].order,
    "three_rules": three_rules,
}


def scripted_action(script: str, battle: poke.Battle, state: LiveState, seed: int) -> int:
    """The script's action. Scripts draw from Python's global generator, which is seeded here and then restored."""
    saved_state = random.getstate()
    random.seed(seed)
    try:
        order = PLAYERS[script](battle, state)
    finally:
        random.setstate(saved_state)
    if isinstance(order, poke.Pokemon):
        return MOVES + [pokemon.name for pokemon in bench_slots(state)].index(order.species)
    slots = [move_word(move.name) for move in move_slots(state.player_active_pokemon)]
    name = move_word(order.id) if isinstance(order, poke.Move) else None
    return slots.index(name) if name in slots else 0
