"""The match-up observation, the zero-sum reward and the three-rule script, on the real simulator."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from toy_battles import hold_simulator, team_folder

from ginrl.data.pokemon import ZeroSumReward
from ginrl.data.pokemon.damage import damage, fighter
from ginrl.data.pokemon.matchups import matchups
from ginrl.data.pokemon.state import NO_MOVE
from ginrl.data.pokemon.tables import move_facts, type_multiplier
from ginrl.envs import Episode, Scenario
from ginrl.envs.pokemon import ShowdownTask
from ginrl.envs.wrappers import SCRIPTED_ACTION

MEAN_DAMAGE, KNOCKOUT, MULTIPLIER, POWER, SLEEP, FREEZE = 1, 3, 4, 5, 11, 12  # columns of a move's row
CHANSEY = ("Chansey", "Reflect")
IDLE = ("Snorlax", "Harden")


@pytest.fixture(scope="module", autouse=True)
def node():
    yield hold_simulator()


def duel(tmp_path, own, other, opponent="max_base_power", battle_format="gen1ou"):
    folders = [team_folder(tmp_path / f"{len(list(tmp_path.iterdir()))}", *members) for members in (own, other)]
    settings = {"eval_opponents": [opponent], "observation": "matchups", "reward_type": ZeroSumReward}
    return ShowdownTask(battle_format, *folders, **settings).make("dev")


def test_the_tables_follow_the_generation():
    assert [type_multiplier(gen, "ghost", ("psychic",)) for gen in (1, 2)] == [0, 2]
    assert type_multiplier(1, "ice", ("dragon", "flying")) == 4
    assert [move_facts(gen, "hyperbeam").special for gen in (1, 3, 4)] == [False, False, True]
    assert (move_facts(1, "bodyslam").status, move_facts(1, "bodyslam").status_chance) == ("par", 0.3)


@pytest.mark.parametrize(
    "attacker, defender",
    [
        (("Tauros", "Body Slam"), ("Rhydon", "Leer")),
        (("Jolteon", "Thunderbolt"), ("Slowbro", "Growl")),
        (("Persian", "Slash"), ("Snorlax", "Amnesia")),
        (("Alakazam", "Seismic Toss"), ("Gengar", "Mimic")),
    ],
)
def test_the_estimate_bounds_the_simulators_damage(tmp_path, attacker, defender):
    env = duel(tmp_path, [attacker], [defender])
    hits = 0
    for seed in range(6):
        env.reset(seed=seed)
        match = env.battles.match
        state = match.state(0)
        own = state.player_active_pokemon
        hit = damage(move_facts(1, own.moves[0].name), fighter(1, own), fighter(1, state.opponent_active_pokemon))
        env.step(0)
        highest = hit.critical if any(line.startswith("|-crit|") for line in match.spectate()) else hit.usual
        if dealt := 1 - match.state(1).player_active_pokemon.hp_pct:
            hits += 1
            assert min(hit.lowest_roll * highest, 1) - 0.015 <= dealt <= highest + 0.015
    assert hits >= 4


def test_rows_follow_the_actions_and_the_match_up(tmp_path):
    own = [("Jolteon", "Thunderbolt", "Double Kick"), ("Starmie", "Surf"), CHANSEY]
    observation, _ = duel(tmp_path, own, [("Rhydon", "Leer")]).reset(seed=0)
    kick, thunderbolt, *absent = observation["move_features"]
    assert (kick[MULTIPLIER], thunderbolt[MULTIPLIER], thunderbolt[MEAN_DAMAGE]) == (1, 0, 0)
    assert kick[MEAN_DAMAGE] > 0 and not np.any(absent)
    _, chansey, starmie, *absent = observation["team_features"]
    assert (chansey[-3], starmie[-3]) == (0, 1) and not np.any(absent)  # the chance of a knockout


def test_sleep_flags_and_counts_follow_sleep_clause(tmp_path):
    env = duel(tmp_path, [("Parasect", "Spore", "Slash")], [IDLE, CHANSEY], "random")
    seen, expected = set(), Counter()
    observation, info = env.reset(seed=0)
    while "won" not in info:
        opponent = env.battles.match.state(1)
        asleep = [p.status == "SLP" for p in (opponent.player_active_pokemon, *opponent.available_switches)]
        assert observation["move_features"][1, SLEEP] == (not any(asleep))
        seen.add(tuple(asleep))
        action = int(env.battles._decisions % 3 == 1)
        expected.update(sleep_chances=not any(asleep), sleep_moves=action and not any(asleep))
        observation, _, _, _, info = env.step(action)
    assert {(False, False), (True, False), (False, True)} <= seen
    assert {name: info[name] for name in expected} == expected

    episodes = [Episode(Scenario(0), info={"sleep_chances": n, "sleep_moves": 1}) for n in (1, 7)]
    assert ShowdownTask().summary(episodes)["sleep_move_rate"] == 0.25


def test_a_recharging_opponent_is_flagged_for_one_turn(tmp_path):
    env = duel(tmp_path, [("Rhydon", "Leer")], [("Chansey", "Hyper Beam")])
    env.reset(seed=0)
    match, flags = env.battles.match, []
    for _ in range(6):
        env.step(0)
        flags.append(match.state(0).opponent_condition.recharging)
        assert flags[-1] == (not match.state(1).can_pick_move)
    assert True in flags and False in flags and match.state(0).opponent_moves == ("hyperbeam",)


@pytest.mark.parametrize("own", [("Parasect", "Spore"), ("Arbok", "Wrap")])
def test_a_cancelled_recharge_is_not_flagged(tmp_path, own):
    env = duel(tmp_path, [own], [("Alakazam", "Hyper Beam")])
    cancelled = 0
    for seed in range(3):
        env.reset(seed=seed)
        match = env.battles.match
        env.step(0)
        cancelled += any(line.startswith("|-mustrecharge|") for line in match.spectate())
        assert match.seats[1].request["active"][0]["moves"][0]["id"] != "recharge"
        assert not match.state(0).opponent_condition.recharging
    assert cancelled


@pytest.mark.parametrize(
    "battle_format, status, column, protected",
    [
        ("gen1randombattle", "slp|[from] move: Spore", SLEEP, True),
        ("gen1randombattle", "slp|[from] move: Rest", SLEEP, False),
        ("gen1randombattle", "frz", FREEZE, True),
        ("gen4randombattle", "frz", FREEZE, False),
    ],
)
def test_a_clause_protects_where_the_format_has_it(battle_format, status, column, protected):
    with closing(ShowdownTask(battle_format).make("dev")) as env:
        env.reset(seed=0)
        seat = env.battles.match.seats[0]
        victim = next(iter(seat.battle.opponent_team)).replace("p2", "p2a")
        seat.receive([f"|-status|{victim}|{status}", "|switch|p2a: Rattata|Rattata|100/100"])
        state = seat.state()
    state.player_active_pokemon.moves = [replace(NO_MOVE, name={SLEEP: "spore", FREEZE: "icebeam"}[column])]
    assert (matchups(state)["move_features"][0, column] == 0) == protected


@pytest.mark.parametrize("gen", [2, 3, 4])
def test_a_move_whose_power_varies_counts_as_an_attack(tmp_path, gen):
    own = ("Jolteon", "Ability: Volt Absorb", "EVs: 252 Spe", "Hidden Power [Ice]", "Return")
    other = ("Dragonite", "Ability: Inner Focus", "EVs: 252 HP", "Hidden Power [Ground]")
    own, other = ([line for line in lines if gen > 2 or ":" not in line] for lines in (own, other))
    env = duel(tmp_path, [own], [other], battle_format=f"gen{gen}ou")
    hidden_power, plain_return, *_ = env.reset(seed=0)[0]["move_features"]
    assert (hidden_power[MULTIPLIER], hidden_power[POWER], plain_return[POWER]) == pytest.approx((2, 0.7, 1.02))
    env.step(0)
    assert env.battles.match.state(0).opponent_moves == ("hiddenpower",)  # its type stays hidden
    assert type_multiplier(gen, move_facts(gen, "hiddenpower").kind, ("ghost",)) == 1


def test_the_audit_finds_a_leak_of_unseen_moves_or_exact_health():
    from benchmarks.pokemon import Spectator

    with closing(ShowdownTask(observation="matchups").make("dev")) as env:
        observation, _ = env.reset(seed=0)
        match = env.battles.match
        spectator = Spectator(match)
        spectator.watch()
        assert spectator.matchup_leaks(observation) == []
        state = match.state(0)
        state.opponent_moves = tuple(move.name for move in match.state(1).player_active_pokemon.moves)
        assert "team_features" in spectator.matchup_leaks(matchups(state))
        state.opponent_moves = ()
        state.opponent_active_pokemon.hp_pct = 0.999
        assert "battle_features" in spectator.matchup_leaks(matchups(state))


def test_a_knockout_is_paid_in_full(tmp_path):
    env = duel(tmp_path, [("Tauros", "Earthquake")], [("Diglett", "Level: 15", "Growl"), ("Abra", "Level: 9", "Flash")])
    env.reset(seed=0)
    assert [env.step(0)[1] for _ in range(2)] == [1.5, 2.5]


@pytest.mark.parametrize("gen", [1, 3])
def test_the_two_sides_returns_cancel(gen):
    opponent = {"saved_runs": {"other": "unread"}, "eval_opponents": ["other"]}
    env = ShowdownTask(f"gen{gen}randombattle", reward_type=ZeroSumReward, **opponent).make("dev")
    observations, _ = env.reset(seed=0)
    returns, ended = Counter(), {}
    while not any(ended.values()):
        actions = {name: np.flatnonzero(~seen["illegal_actions"])[0] for name, seen in observations.items()}
        observations, rewards, ended, _, infos = env.step(actions)
        returns.update(rewards)
        if len(rewards) == 2:
            assert returns["player"] == pytest.approx(-returns["other"])
    assert (returns["player"] > 1.5) == infos["player"]["won"]


@pytest.mark.parametrize(
    "target, scripted, heuristic, three_rules",
    [
        (CHANSEY, ("Parasect", "Spore", "Slash"), "slash", "spore"),
        (CHANSEY, ("Electrode", "Explosion", "Thunderbolt"), "explosion", "thunderbolt"),
        (IDLE, ("Tauros", "Hyper Beam", "Body Slam"), "hyperbeam", "bodyslam"),
        (("Abra", "Reflect"), ("Tauros", "Hyper Beam", "Body Slam"), "hyperbeam", "hyperbeam"),
    ],
)
def test_where_the_three_rules_depart_from_the_heuristic(tmp_path, target, scripted, heuristic, three_rules):
    env = duel(tmp_path, [target], [scripted], "three_rules")
    env.reset(seed=0)
    match = env.battles.match
    moves = sorted(move.name for move in match.state(1).player_active_pokemon.moves)
    assert [moves[match.scripted(1, script)] for script in ("heuristic", "three_rules")] == [heuristic, three_rules]


def test_varied_play_takes_the_same_turn_in_several_ways_and_repeats_with_its_seed(tmp_path):
    env = duel(tmp_path, [("Venusaur", "Razor Leaf", "Sleep Powder", "Growth")], [("Snorlax", "Rest")])
    env.battles.script = "varied"

    def first_action(seed):
        env.reset(seed=seed)
        return int(env.step(0)[-1][SCRIPTED_ACTION])

    actions = [first_action(seed) for seed in range(150)]
    # Growth is only ever a random choice (1/5 x 1/3), and Sleep Powder that or the choice of three_rules (4/5 x 1/3).
    assert np.bincount(actions) / 150 == pytest.approx([1 / 15, 9 / 15, 5 / 15], abs=0.1) and 0 in actions
    assert actions[:20] == [first_action(seed) for seed in range(20)]
