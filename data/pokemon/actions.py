"""The nine actions: 0 to 3 are the active Pokémon's moves and 4 to 8 the bench, each sorted by name."""

from collections.abc import Iterable

import numpy as np

from .state import BENCH, MOVES, Move, Pokemon, State, move_word, name_word

ACTIONS = MOVES + BENCH
MISSING = -1  # in a replay: sleep, paralysis or fainting hid the choice


def move_slots(pokemon: Pokemon) -> list[Move]:
    return sorted(pokemon.moves, key=lambda move: move_word(move.name))


def bench_slots(state: State) -> list[Pokemon]:
    return sorted(state.available_switches, key=lambda pokemon: name_word(pokemon.name))


def possible_actions(state: State) -> list[int]:
    """As far as the state shows. Only the simulator knows about trapping and disabled moves."""
    moves = 0 if state.forced_switch else len(state.player_active_pokemon.moves)
    return [*range(moves), *range(MOVES, MOVES + len(state.available_switches))]


def illegal_mask(legal: Iterable[int]) -> np.ndarray:
    mask = np.ones(ACTIONS, bool)
    mask[list(legal)] = False
    return mask
