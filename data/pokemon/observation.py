"""A state as 87 words and 48 numbers. docs/pokemon.md has the layout."""

from collections.abc import Iterable

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from ..spaces import ILLEGAL, Spaces
from .actions import ACTIONS, bench_slots, illegal_mask, move_slots
from .state import BENCH, MOVES, Pokemon, State, move_word, name_word, plain_word
from .vocabulary import BLANK, UNKNOWN, Vocabulary

TOKENS, NUMBERS = "text_tokens", "numbers"
WORD_COUNT, NUMBER_COUNT = 87, 48
ABSENT = -2.0

# Where each thing's words stand, less the markers. A side has its active Pokémon, its condition and its previous move.
FIELD_WORDS = (0, 1, 80)
OWN_WORDS, OPPONENT_WORDS = (*range(3, 10), 81, 84), (*range(72, 79), 82, 86)
MOVE_WORDS = [(start + 1, start + 2, start + 3) for start in range(10, 26, 4)]
BENCH_WORDS = [(*range(start + 1, start + 4), *range(start + 5, start + 9)) for start in range(26, 71, 9)]


def battle_spaces(vocabulary: Vocabulary) -> Spaces:
    parts = {
        TOKENS: Box(UNKNOWN, len(vocabulary) - 1, (WORD_COUNT,), np.int32),
        NUMBERS: Box(-np.inf, np.inf, (NUMBER_COUNT,), np.float32),
        ILLEGAL: MultiBinary(ACTIONS),
    }
    return Spaces(Dict(parts), Discrete(ACTIONS))


def vocabulary_size(spaces: Spaces) -> int | None:
    """None unless the observations have tokens."""
    tokens = spaces.leaves.get(TOKENS)
    if isinstance(tokens, Box) and tokens.low.ndim == 1 and tokens.low.dtype.kind == "i" and tokens.low[0] == UNKNOWN:
        return int(tokens.high.max()) + 1
    return None


def observe(state: State, legal: Iterable[int], vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    return {TOKENS: vocabulary.tokens(words(state)), NUMBERS: numbers(state), ILLEGAL: illegal_mask(legal)}


def words(state: State) -> list[str]:
    own, moves, bench = state.player_active_pokemon, move_slots(state.player_active_pokemon), bench_slots(state)
    text = [f"<{name_word(state.format)}>", "<forcedswitch>" if state.forced_switch else "<anychoice>"]
    text += ["<player>", *_card(own)]
    for move in moves:
        text += ["<move>", move_word(move.name), plain_word(move.move_type), plain_word(move.category)]
    text += ["<move>", *[BLANK] * 3] * (MOVES - len(moves))
    for pokemon in bench:
        known = sorted(move_word(move.name) for move in pokemon.moves)
        text += ["<switch>", *_identity(pokemon), "<moveset>", *known, *[BLANK] * (MOVES - len(known))]
    text += ["<switch>", *[BLANK] * (4 + MOVES)] * (BENCH - len(bench))
    text += ["<opponent>", *_card(state.opponent_active_pokemon)]
    text += ["<conditions>", *map(plain_word, (state.weather, state.player_conditions, state.opponent_conditions))]
    text += ["<player_prev>", move_word(state.player_prev_move.name)]
    return [*text, "<opp_prev>", move_word(state.opponent_prev_move.name)]


def numbers(state: State) -> np.ndarray:
    moves, bench = move_slots(state.player_active_pokemon), bench_slots(state)
    values = [state.opponents_remaining / 6, *_stats(state.player_active_pokemon)]
    for move in moves:
        values += [move.base_power / 200, move.accuracy, move.priority / 5]
    values += [ABSENT] * 3 * (MOVES - len(moves))
    values += [pokemon.hp_pct for pokemon in bench] + [ABSENT] * (BENCH - len(bench))
    return np.array(values + _stats(state.opponent_active_pokemon), np.float32)


def _identity(pokemon: Pokemon) -> list[str]:
    return [name_word(pokemon.name), plain_word(pokemon.item), plain_word(pokemon.ability)]


def _card(pokemon: Pokemon) -> list[str]:
    types = sorted([*map(plain_word, pokemon.types.split()), "notype", "notype"][:2])
    return [*_identity(pokemon), *types, plain_word(pokemon.effect), plain_word(pokemon.status)]


def _stats(p: Pokemon) -> list[float]:
    base = (p.base_atk, p.base_spa, p.base_def, p.base_spd, p.base_spe, p.base_hp)
    boosts = (p.atk_boost, p.spa_boost, p.def_boost, p.spd_boost, p.spe_boost, p.accuracy_boost, p.evasion_boost)
    return [p.hp_pct, p.lvl / 100, *(stat / 255 for stat in base), *(boost / 6 for boost in boosts)]
