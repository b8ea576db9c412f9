"""What every player can look up: the moves and the type chart of a generation, from poke-env's tables."""

import json
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from ..errors import import_extra

TYPES = (
    *("normal", "fighting", "flying", "poison", "ground", "rock", "bug", "ghost", "steel"),  # physical until gen 4
    *("fire", "water", "grass", "electric", "psychic", "ice", "dragon", "dark"),
)
SPECIAL_TYPES = TYPES[TYPES.index("fire") :]
STATUSES = ("slp", "frz", "par", "brn", "psn")  # 'psn' stands for bad poison too
BOOSTED_STATS = ("atk", "def", "spa", "spe")
MULTIPLIERS = (1.0, 2.0, 0.5, 0.0)  # by Showdown's code for a type's damage taken
# The tables give no power where it varies. These are the usual values, or rough ones where weight or health decides.
VARYING_POWER = {
    "hiddenpower": 70,
    **dict.fromkeys(("return", "frustration"), 102),
    **dict.fromkeys(("magnitude", "crushgrip", "wringout"), 70),
    **dict.fromkeys(("lowkick", "grassknot", "gyroball", "punishment"), 60),
    **dict.fromkeys(("flail", "reversal", "present", "trumpcard"), 40),
}


@dataclass(frozen=True, eq=False)
class MoveFacts:
    """A move's entry in the tables. The defaults are those of a move that does nothing."""

    name: str
    kind: str = "notype"
    power: int = 0  # 0 if the damage is fixed, or if there is none
    special: bool = False
    accuracy: float = 1.0
    priority: int = 0
    hits: float = 1.0  # the mean number
    fixed_damage: int | str | None = None  # hit points, or 'level'
    high_critical_rate: bool = False
    ignores_immunity: bool = False
    status: str | None = None  # one of STATUSES
    status_chance: float = 0.0  # once the move has hit
    confusion_chance: float = 0.0
    own_boosts: tuple[float, ...] = (0.0,) * len(BOOSTED_STATS)  # stages
    opponent_drops: float = 0.0  # the mean number of stages, over all stats
    heals: bool = False
    drains: bool = False
    recoils: bool = False
    self_destructs: bool = False
    recharges: bool = False
    charges: bool = False
    traps: bool = False


@cache
def _table(path: str) -> dict[str, Any]:
    import_extra("poke_env.battle", "pokemon")
    return json.loads((resources.files("poke_env.data") / "static" / path).read_bytes())


@cache
def type_multiplier(gen: int, attack: str, defence: tuple[str, ...]) -> float:
    """The factor on the damage of an attack of that type, against a Pokémon of those types."""
    chart = _table(f"typechart/gen{gen}typechart.json")
    factor = 1.0
    for kind in defence:
        if kind in chart:  # a typeless Pokémon or attack is neutral
            factor *= MULTIPLIERS[chart[kind]["damageTaken"].get(attack.capitalize(), 0)]
    return factor


@cache
def move_facts(gen: int, name: str) -> MoveFacts:
    """The facts of the move with that id. Stand-ins such as Fight and Recharge do nothing."""
    entry = _table(f"moves/gen{gen}moves.json").get(name)
    if entry is None:
        return MoveFacts(name)
    kind = "notype" if name == "hiddenpower" else entry["type"].lower()  # only its owner is told the type
    flags = entry["flags"]
    # A status move has its effect for sure, and an attack with the chance of its secondary effect.
    effect = entry if entry["category"] == "Status" else entry.get("secondary") or {}
    chance = effect.get("chance", 100) / 100
    status = {"tox": "psn"}.get(effect.get("status", ""), effect.get("status"))
    boosts = effect.get("boosts") or {}
    on_self = entry["target"] == "self"
    hits = entry.get("multihit") or 1
    return MoveFacts(
        name=name,
        kind=kind,
        power=entry["basePower"] if entry["basePower"] > 1 else VARYING_POWER.get(name, 0),
        # The tables give generation 4's categories, but before it a move's type decided.
        special=kind in SPECIAL_TYPES if gen < 4 else entry["category"] == "Special",
        accuracy=1.0 if entry["accuracy"] is True else entry["accuracy"] / 100,
        priority=entry["priority"],
        hits=3.0 if isinstance(hits, list) else hits,
        fixed_damage=entry.get("damage"),
        high_critical_rate=entry.get("critRatio", 1) > 1,
        ignores_immunity=bool(entry.get("ignoreImmunity", entry["category"] == "Status")),
        status=status,
        status_chance=chance if status else 0.0,
        confusion_chance=chance if effect.get("volatileStatus") == "confusion" else 0.0,
        own_boosts=tuple(boosts.get(stat, 0) if on_self else 0 for stat in BOOSTED_STATS),
        opponent_drops=0.0 if on_self else -chance * sum(boosts.values()),
        heals=on_self and "heal" in flags,
        drains=bool(entry.get("drain")),
        recoils=bool(entry.get("recoil")),
        self_destructs=bool(entry.get("selfdestruct")),
        recharges="recharge" in flags,
        charges="charge" in flags,
        traps=entry.get("volatileStatus") == "partiallytrapped",
    )


def puts_to_sleep(gen: int, name: str) -> bool:
    """Whether that move's purpose is to put the opponent to sleep."""
    facts = move_facts(gen, name)
    return facts.status == "slp" and not facts.power
