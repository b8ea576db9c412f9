"""Estimates an attack's damage from what both players can see: species, level, boosts and status.

Stats are those that random battles deal. Items, abilities and weather are left out.
"""

from functools import lru_cache
from typing import NamedTuple

from .state import Pokemon, plain_word
from .tables import MoveFacts, type_multiplier

LOWEST_ROLL = 0.85  # an attack's damage is uniform between this share of its maximum and the maximum


class Stats(NamedTuple):
    attack: float
    defence: float
    special_attack: float
    special_defence: float
    speed: float


class Fighter(NamedTuple):
    """What damage depends on. It leaves the present health out, so that estimates can be kept from turn to turn."""

    gen: int
    types: tuple[str, ...]
    level: int
    hit_points: float
    base_speed: int
    plain: Stats
    modified: Stats  # by boosts, a burn, paralysis and screens


class Damage(NamedTuple):
    """The damage of the highest roll, as a share of the defender's full health."""

    usual: float = 0.0
    critical: float = 0.0
    critical_chance: float = 0.0
    lowest_roll: float = LOWEST_ROLL
    accuracy: float = 1.0

    def mean(self, health: float = float("inf")) -> float:
        """The mean damage, with misses. No hit counts for more than `health`."""
        roll = (1 + self.lowest_roll) / 2
        usual = min(roll * self.usual, health)
        critical = min(roll * self.critical, health)
        return self.accuracy * (usual + self.critical_chance * (critical - usual))

    def knockout_chance(self, health: float) -> float:
        usual = self._share_of_rolls_over(health, self.usual)
        critical = self._share_of_rolls_over(health, self.critical)
        return self.accuracy * (usual + self.critical_chance * (critical - usual))

    def _share_of_rolls_over(self, health: float, highest: float) -> float:
        if highest < health or not highest:
            return 0.0
        if highest * self.lowest_roll >= health:
            return 1.0
        return (highest - health) / (highest * (1 - self.lowest_roll))


def fighter(gen: int, pokemon: Pokemon, effects: frozenset[str] = frozenset()) -> Fighter:
    """`effects` are those on an active Pokémon and its side, such as 'reflect'."""
    p = pokemon
    base = (p.base_hp, p.base_atk, p.base_def, p.base_spa, p.base_spd, p.base_spe)
    boosts = (p.atk_boost, p.def_boost, p.spa_boost, p.spd_boost, p.spe_boost)
    return _fighter(gen, p.types, p.lvl, base, boosts, plain_word(p.status), effects)


@lru_cache(maxsize=4096)
def _fighter(
    gen: int,
    types: str,
    level: int,
    base: tuple[int, ...],
    boosts: tuple[int, ...],
    status: str,
    effects: frozenset[str],
) -> Fighter:
    training = 93 if gen <= 2 else 52  # the best genes, with all effort values or with 85 in each stat
    hit_points, *others = ((2 * stat + training) * level // 100 for stat in base)
    plain = Stats(*(stat + 5 for stat in others))
    factors = (
        0.5 if status == "brn" else 1,
        2 if "reflect" in effects else 1,
        1,
        2 if "lightscreen" in effects else 1,
        0.25 if status == "par" else 1,
    )
    stages = [(2 + max(boost, 0)) / (2 - min(boost, 0)) for boost in boosts]
    modified = Stats(*(stat * stage * factor for stat, stage, factor in zip(plain, stages, factors, strict=True)))
    return Fighter(
        gen, tuple(map(plain_word, types.split())), level, hit_points + level + 10, base[-1], plain, modified
    )


def damage(move: MoveFacts, attacker: Fighter, defender: Fighter) -> Damage:
    """What that move does when it hits."""
    gen = attacker.gen
    multiplier = type_multiplier(gen, move.kind, defender.types)
    if move.fixed_damage and (multiplier or move.ignores_immunity):
        points = move.fixed_damage if isinstance(move.fixed_damage, int) else attacker.level
        share = points / defender.hit_points
        return Damage(share, share, lowest_roll=1.0, accuracy=move.accuracy)
    if not (move.power and multiplier):
        return Damage()

    power = move.power * (2 if move.self_destructs else 1)  # an explosion halves the target's defence
    factor = multiplier * move.hits * (1.5 if move.kind in attacker.types else 1) / defender.hit_points

    def hit(level: int, own: Stats, other: Stats) -> float:
        ratio = own.special_attack / other.special_defence if move.special else own.attack / other.defence
        return factor * ((2 * level // 5 + 2) * power * ratio / 50 + 2)

    usual = hit(attacker.level, attacker.modified, defender.modified)
    if gen > 1:
        return Damage(usual, 2 * usual, 1 / 8 if move.high_critical_rate else 1 / 16, accuracy=move.accuracy)
    # In generation 1 a critical hit doubles the level and ignores all modifiers, and its chance grows with speed.
    critical = hit(2 * attacker.level, attacker.plain, defender.plain)
    chance = min(attacker.base_speed / 512 * (8 if move.high_critical_rate else 1), 255 / 256)
    return Damage(usual, critical, chance, accuracy=move.accuracy)
