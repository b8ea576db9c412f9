"""The match-up observation: numbers that describe each move, each own Pokémon and the battle as a whole.

All of it is computed from one player's LiveState and from public tables. docs/pokemon.md has the layout.
"""

from functools import lru_cache

import numpy as np
from gymnasium.spaces import Box, Dict

from ..spaces import Spaces
from .actions import bench_slots, move_slots
from .damage import Damage, Fighter, damage, fighter
from .live_state import Condition, LiveState
from .state import BENCH, MOVES, Pokemon, plain_word
from .tables import SPECIAL_TYPES, STATUSES, TYPES, MoveFacts, move_facts, type_multiplier

# The observation's keys. The first entry of a move's or a Pokémon's row is 1, and an absent one's row is all zeros.
MOVE_FEATURES = "move_features"  # a row for each of actions 0 to 3
TEAM_FEATURES = "team_features"  # a row for the active Pokémon, and then for each of actions 4 to 8
BATTLE_FEATURES = "battle_features"
SHAPES = {MOVE_FEATURES: (MOVES, 34), TEAM_FEATURES: (1 + BENCH, 45), BATTLE_FEATURES: (74,)}

EFFECTS = ("substitute", "reflect", "lightscreen", "confusion", "leechseed")
MOST_DAMAGE = 1.5  # shares of health; more makes no difference, and would dwarf the other features
ASSUMED_POWER = 90  # of the attacks that an opponent is assumed to have, one for each of its types
IMMUNE_TYPES = {"psn": ("poison", "steel"), "brn": ("fire",), "frz": ("ice",)}


def with_matchups(spaces: Spaces) -> Spaces:
    """Metamon's spaces, with the three keys of the match-up observation added."""
    added = {key: Box(-np.inf, np.inf, shape, np.float32) for key, shape in SHAPES.items()}
    return Spaces(Dict({**spaces.leaves, **added}), spaces.action_space)


def matchups(state: LiveState) -> dict[str, np.ndarray]:
    """The three arrays, with values of about [-1, 2]."""
    active = state.player_active_pokemon
    own = fighter(state.gen, active, state.player_condition.effects)
    opponent = fighter(state.gen, state.opponent_active_pokemon, state.opponent_condition.effects)
    features = {key: np.zeros(shape, np.float32) for key, shape in SHAPES.items()}

    for slot, move in enumerate(move_slots(active)):
        facts = move_facts(state.gen, move.name if state.can_pick_move else "fight")
        features[MOVE_FEATURES][slot] = _move_row(state, facts, own, opponent)
    features[TEAM_FEATURES][0] = _team_row(state, active, own, opponent)
    for slot, pokemon in enumerate(bench_slots(state), 1):
        features[TEAM_FEATURES][slot] = _team_row(state, pokemon, fighter(state.gen, pokemon), opponent)
    features[BATTLE_FEATURES][:] = _battle_row(state, opponent)
    return features


def _move_row(state: LiveState, move: MoveFacts, own: Fighter, opponent: Fighter) -> list[float]:
    health = state.opponent_active_pokemon.hp_pct
    hit = damage(move, own, opponent)
    multiplier = type_multiplier(state.gen, move.kind, opponent.types)
    lands = move.accuracy * bool(multiplier or move.ignores_immunity)
    status_chance = lands * move.status_chance * _takes_status(state, move, opponent)
    effects = state.player_condition.effects
    return [
        1.0,
        min(hit.mean(), MOST_DAMAGE),
        hit.mean(health),
        hit.knockout_chance(health),
        multiplier / 2 * bool(move.power),
        move.power / 100,
        move.accuracy,
        move.priority,
        bool(move.power) and move.kind in own.types,
        bool(move.power) and move.special,
        not (move.power or move.fixed_damage),
        *(status_chance * (move.status == status) for status in STATUSES),
        lands * move.confusion_chance * ("confusion" not in state.opponent_condition.effects),
        lands * move.opponent_drops / 2,
        *(stages / 2 for stages in move.own_boosts),
        move.heals * min(1 - state.player_active_pokemon.hp_pct, 1.0 if move.name == "rest" else 0.5),
        move.name == "rest",
        move.name == "substitute" and move.name not in effects,
        move.name in ("reflect", "lightscreen") and move.name not in effects,
        move.name == "counter",
        move.name == "superfang",
        move.drains,
        move.recoils,
        move.self_destructs,
        move.recharges,
        move.charges,
        move.traps,
    ]


def _takes_status(state: LiveState, move: MoveFacts, opponent: Fighter) -> bool:
    """Whether the status that the move inflicts could take hold now."""
    if move.status == "slp":
        return state.opponent_can_fall_asleep
    if not (move.status and state.opponent_can_take(move.status)):
        return False
    if state.gen == 1 and move.power and move.kind in opponent.types:  # as Body Slam cannot paralyse a Normal type
        return False
    return not any(kind in opponent.types for kind in IMMUNE_TYPES.get(move.status, ()))


def _team_row(state: LiveState, pokemon: Pokemon, own: Fighter, opponent: Fighter) -> list[float]:
    """An own Pokémon, and how it would fare against the active opponent."""
    moves = tuple(move.name for move in pokemon.moves)
    fixed, attack, seen_threat, assumed_threat = _matchup(own, moves, opponent, state.opponent_moves)
    opponent_health = state.opponent_active_pokemon.hp_pct
    return [
        1.0,
        *_description(pokemon, own),
        *fixed,
        attack.knockout_chance(opponent_health),
        seen_threat.knockout_chance(pokemon.hp_pct),
        assumed_threat.knockout_chance(pokemon.hp_pct),
    ]


@lru_cache(maxsize=4096)
def _matchup(
    own: Fighter, moves: tuple[str, ...], opponent: Fighter, opponent_moves: tuple[str, ...]
) -> tuple[tuple[float, ...], Damage, Damage, Damage]:
    """The features that do not depend on health. Then the own best attack, and the opponent's, seen and assumed."""
    gen = own.gen
    known = [move_facts(gen, name) for name in moves]
    attack = _strongest([move for move in known if not move.self_destructs], own, opponent)
    seen_threat = _strongest([move_facts(gen, name) for name in opponent_moves], opponent, own)
    assumed_threat = _strongest([_assumed_attack(gen, kind) for kind in opponent.types], opponent, own)
    features = (
        max(type_multiplier(gen, kind, opponent.types) for kind in own.types) / 2,
        max(type_multiplier(gen, kind, own.types) for kind in opponent.types) / 2,
        _sign(own.modified.speed - opponent.modified.speed),
        _sign(own.base_speed - opponent.base_speed),
        *(min(each.mean(), MOST_DAMAGE) for each in (attack, seen_threat, assumed_threat)),
        max((move.accuracy for move in known if move.status == "slp" and not move.power), default=0.0),
        any(move.self_destructs for move in known),
        any(move.heals for move in known),
        any(any(move.own_boosts) for move in known),
    )
    return features, attack, seen_threat, assumed_threat


def _strongest(moves: list[MoveFacts], attacker: Fighter, defender: Fighter) -> Damage:
    return max((damage(move, attacker, defender) for move in moves), key=Damage.mean, default=Damage())


@lru_cache
def _assumed_attack(gen: int, kind: str) -> MoveFacts:
    return MoveFacts("assumed", kind, ASSUMED_POWER, special=kind in SPECIAL_TYPES)


def _description(pokemon: Pokemon, stats: Fighter) -> list[float]:
    """Health, status, level, stats and types: 30 numbers."""
    return [pokemon.hp_pct, *_lasting_description(plain_word(pokemon.status), stats)]


@lru_cache(maxsize=4096)
def _lasting_description(status: str, stats: Fighter) -> tuple[float, ...]:
    status = "psn" if status == "tox" else status
    return (
        *(float(status == each) for each in STATUSES),
        stats.level / 100,
        *(stat / 200 - 1 for stat in (stats.hit_points, *stats.plain)),
        *(float(kind in stats.types) for kind in TYPES),
    )


def _battle_row(state: LiveState, opponent: Fighter) -> list[float]:
    own = state.player_active_pokemon
    bench = state.available_switches
    seen = [move_facts(state.gen, name) for name in state.opponent_moves]
    opponent_statuses = [plain_word(pokemon.status) for pokemon in state.opponent_bench]
    own_statuses = [plain_word(pokemon.status) for pokemon in bench]
    return [
        *_description(state.opponent_active_pokemon, opponent),
        *_condition(state.opponent_active_pokemon, state.opponent_condition),
        *_condition(own, state.player_condition),
        state.forced_switch,
        state.can_pick_move,
        len(seen) / MOVES,
        any(move.recharges for move in seen),
        (len(bench) + (own.hp_pct > 0)) / 3 - 1,
        (own.hp_pct + sum(pokemon.hp_pct for pokemon in bench)) / 3 - 1,
        state.opponents_remaining / 3 - 1,
        state.opponent_team_health / 3 - 1,
        state.opponents_unseen / 3 - 1,
        state.opponents_remaining == 1,
        not bench,
        state.opponent_can_fall_asleep,
        *(opponent_statuses.count(status) for status in ("slp", "frz", "par")),
        *(own_statuses.count(status) for status in ("slp", "frz", "par")),
    ]


def _condition(p: Pokemon, condition: Condition) -> list[float]:
    """An active Pokémon's boosts and passing effects: 13 numbers."""
    boosts = (p.atk_boost, p.def_boost, p.spa_boost, p.spd_boost, p.spe_boost, p.accuracy_boost)
    return [
        *(boost / 3 for boost in boosts),
        *(effect in condition.effects for effect in EFFECTS),
        condition.recharging,
        min(condition.turns_asleep, 7) / 4,
    ]


def _sign(x: float) -> float:
    return (x > 0) - (x < 0)
