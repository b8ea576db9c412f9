"""Made-up replays and teams, and what a test needs to play on the real simulator."""

import json

import pytest

from ginrl.data import UserError
from ginrl.envs.pokemon.install import package, program
from ginrl.envs.pokemon.simulator import Simulator

STATS = ("atk", "spa", "def", "spd", "spe")


def hold_simulator():
    """For a module's fixture: while it is held, all of the module's battles share one Node process."""
    pytest.importorskip("poke_env", reason="needs the pokemon extra")
    try:
        program("node"), package()
    except UserError as error:
        pytest.skip(str(error))
    return Simulator.shared()


def move(name, power=40, kind="NORMAL"):
    return {
        "name": name,
        "move_type": kind,
        "category": "PHYSICAL",
        "base_power": power,
        "accuracy": 0.9,
        "priority": 1,
    }


def pokemon(name, moves=("tackle",), **changes):
    facts = {
        "hp_pct": 1.0,
        "types": "normal",
        "item": "noitem",
        "ability": "noability",
        "lvl": 50,
        "status": "nostatus",
    }
    facts |= {f"{stat}_boost": 0 for stat in (*STATS, "accuracy", "evasion")}
    facts |= {f"base_{stat}": 51 for stat in (*STATS, "hp")}
    return facts | {"name": name, "effect": "noeffect", "moves": [move(each) for each in moves]} | changes


def state(**changes):
    facts = {"format": "gen1ou", "opponents_remaining": 6, "weather": "noweather"}
    facts |= {"player_conditions": "noconditions", "opponent_conditions": "noconditions"}
    facts |= {"player_prev_move": move("nomove"), "opponent_prev_move": move("nomove")}
    facts |= {"forced_switch": False, "battle_won": False, "battle_lost": False}
    facts |= {
        "player_active_pokemon": pokemon("rattata", ("tackle", "bite")),
        "available_switches": [pokemon("pidgey")],
    }
    return facts | {"opponent_active_pokemon": pokemon("meowth")} | changes


def replay(actions=(1, -1, 4), **changes):
    """A won battle, as bytes."""
    states = [state(**changes) for _ in actions] + [state(**changes, battle_won=True)]
    return json.dumps({"states": states, "actions": [*actions, -1]}).encode()


def replay_name(number=1, rating=1200, result="WIN", battle_format="gen1ou"):
    return f"{battle_format}-{number}_{rating}_ash_k_vs_gary_01-02-2025_{result}.json"


def team(*members):
    """Export text. Each member is its first line, then further lines or moves."""
    sets = ([first, *(line if ":" in line else f"- {line}" for line in rest)] for first, *rest in members)
    return "\n\n".join("\n".join(lines) for lines in sets) + "\n"


def team_folder(folder, *members):
    folder.mkdir()
    (folder / "team.txt").write_text(team(*members), encoding="utf-8")
    return str(folder)
