"""poke-env's three scripted players, choosing among our actions. No Player is built: that would open a websocket."""

import random
from collections.abc import Callable
from typing import Any

from poke_env import battle as poke
from poke_env.player import MaxBasePowerPlayer, Player, SimpleHeuristicsPlayer

from ...data.pokemon.actions import bench_slots, move_slots
from ...data.pokemon.state import MOVES, State, move_word

PLAYERS: dict[str, Callable[[poke.Battle], Any]] = {
    "random": Player.choose_random_singles_move,
    "max_base_power": MaxBasePowerPlayer.choose_singles_move,
    "heuristic": lambda battle: SimpleHeuristicsPlayer.choose_singles_move(battle)[0],
}


def scripted_action(script: str, battle: poke.Battle, state: State, seed: int) -> int:
    """They draw from the global generator, which is lent to them so that battles do not affect each other."""
    outside = random.getstate()
    random.seed(seed)
    try:
        order = PLAYERS[script](battle).order
    finally:
        random.setstate(outside)
    if isinstance(order, poke.Pokemon):
        return MOVES + [pokemon.name for pokemon in bench_slots(state)].index(order.species)
    slots = [move.name for move in move_slots(state.player_active_pokemon)]
    name = move_word(order.id) if isinstance(order, poke.Move) else None
    return slots.index(name) if name in slots else 0
