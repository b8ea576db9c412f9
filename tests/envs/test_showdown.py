"""Battles on the real simulator."""

import os
import random
import signal
import subprocess
from contextlib import closing

import gin
import numpy as np
import pytest
from toy_battles import hold_simulator, team, team_folder

from ginrl.data import UserError
from ginrl.data.pokemon import Vocabulary
from ginrl.envs import Episode, Scenario
from ginrl.envs.pokemon import ShowdownTask, install, simulator
from ginrl.envs.pokemon.task import wilson_interval
from ginrl.envs.pokemon.teams import load_teams

TAUROS, SNORLAX = ("Tauros", "Hyper Beam", "Body Slam"), ("Snorlax", "Reflect")
EVS = "EVs: 252 HP / 4 Def"


@pytest.fixture(scope="module", autouse=True)
def node():
    yield hold_simulator()


def duel(tmp_path, battle_format, own, other, opponent="max_base_power", **settings):
    folders = [team_folder(tmp_path / f"{len(list(tmp_path.iterdir()))}", *members) for members in (own, other)]
    return ShowdownTask(battle_format, *folders, eval_opponents=[opponent], **settings).make("dev")


def text(observation):
    names = list(Vocabulary().ids)
    return [names[token] if token >= 0 else "?" for token in observation["text_tokens"]]


def legal(observation):
    return np.flatnonzero(~observation["illegal_actions"]).tolist()


def play(env, seed, between=lambda step: None):
    """The last legal action on every fifth step and otherwise the first. Returns all that the agent was given."""
    observation, info = env.reset(seed=seed)
    given = []
    while "won" not in info:
        between(len(given))
        observation, reward, _, _, info = env.step(legal(observation)[-(len(given) % 5 == 4)])
        assert observation in env.observation_space
        given.append([reward, *(part.tolist() for part in observation.values())])
    return given


@pytest.mark.parametrize("gen", [1, 2, 3, 4])
def test_random_battles_end_legally_and_show_only_what_is_public(gen):
    from benchmarks.pokemon import soak

    counts = soak(ShowdownTask(f"gen{gen}randombattle", max_episode_steps=10_000, observation="matchups"), range(3))
    assert counts["battles"] == 3 and counts["steps"] > 30
    assert not any(counts[fault] for fault in ("unfinished", "illegal choices", "leaks", "unknown words"))


def test_the_audit_finds_a_leak():
    from benchmarks.pokemon import Spectator

    with closing(ShowdownTask("gen3randombattle").make("dev")) as env:
        observation, _ = env.reset(seed=0)
        spectator, words, numbers = Spectator(env.battles.match), text(observation), observation["numbers"]
        assert spectator.leaks(words, numbers) == []
        words[73], numbers[33] = "thickclub", 0.999
        assert [leak.split()[0] for leak in spectator.leaks(words, numbers)] == ["item", "health"]


def test_the_opponents_secrets_change_nothing(tmp_path):
    own, seen = [("Blissey @ Leftovers", "Ability: Natural Cure", EVS, "Soft-Boiled")], []
    for item, ability, spare, teammate in [
        ("Lum Berry", "Immunity", "Rest", ("Starmie", "Ability: Illuminate", EVS, "Surf")),
        ("Shell Bell", "Thick Fat", "Curse", ("Gengar", "Ability: Levitate", EVS, "Toxic")),
    ]:
        other = [(f"Snorlax @ {item}", f"Ability: {ability}", EVS, "Amnesia", spare), teammate]
        env = duel(tmp_path, "gen3ou", own, other, observation="matchups")
        seen.append([env.reset(seed=1)[0], env.step(0)[0]])
    assert all((a[key] == b[key]).all() for a, b in zip(*seen, strict=True) for key in a)
    assert text(seen[0][1])[72:75] + text(seen[0][1])[86:] == ["snorlax", "unknownitem", "unknownability", "amnesia"]


def test_a_battle_reads_like_the_replays(tmp_path):
    env = duel(tmp_path, "gen1ou", [("Chansey", "Thunder Wave", "Light Screen"), TAUROS], [SNORLAX])
    assert legal(env.reset(seed=0)[0]) == [0, 1, 4]
    assert text(env.step(0)[0])[8] == "lightscreen"
    observation, reward, *_ = env.step(1)
    assert " ".join(text(observation)[72:79]) == "snorlax unknownitem noability normal notype reflect par"
    assert reward == 0.5
    assert text(env.step(4)[0])[84] == "nomove"
    observation = env.step(4)[0]
    assert " ".join(text(observation)[3:10]) == "chansey noitem noability normal notype noeffect nostatus"
    assert text(observation)[84] == "thunderwave"  # which outlives the switch


def test_recharging_and_sleep_leave_the_choices_that_the_simulator_does(tmp_path):
    env = duel(tmp_path, "gen1ou", [TAUROS, SNORLAX], [SNORLAX])
    env.reset(seed=0)
    observation, reward, *_ = env.step(1)
    assert reward > 0 and legal(observation) == [0]
    env = duel(tmp_path, "gen1ou", [("Snorlax", "Reflect", "Amnesia"), TAUROS], [("Parasect", "Spore")])
    env.reset(seed=0)
    observation = env.step(0)[0]
    assert text(observation)[9] == "slp" and legal(observation) == [0, 1, 4]
    env.step(1)
    assert env.battles.match.illegal == [0, 0]


def test_a_hidden_trap_asks_again(tmp_path):
    own = [("Skarmory", "Ability: Keen Eye", EVS, "Spikes"), ("Starmie", "Ability: Illuminate", EVS, "Surf")]
    env = duel(tmp_path, "gen3ou", own, [("Magneton", "Ability: Magnet Pull", EVS, "Thunder Wave")])
    assert legal(env.reset(seed=0)[0]) == [0, 4]
    observation, reward, *_ = env.step(4)
    assert (legal(observation), reward, text(observation)[86]) == ([0], 0, "nomove")
    assert text(env.step(0)[0])[82:] == ["spikes", "<player_prev>", "spikes", "<opp_prev>", "thunderwave"]


@pytest.mark.parametrize("foe", [("Ekans", "Wrap"), ("Oddish", "Petal Dance"), ("Clefairy", "Metronome")])
def test_moves_that_are_not_chosen_anew_pass_without_a_warning(tmp_path, caplog, foe):
    env = duel(tmp_path, "gen1ou", [("Chansey", "Soft-Boiled")], [foe])
    env.reset(seed=0)
    for _ in range(5):
        observation = env.step(0)[0]
    assert text(observation)[86] != "nomove" and not caplog.records


def test_endings(tmp_path):
    env = duel(tmp_path, "gen1ou", [("Electrode", "Explosion")], [("Abra", "Reflect")])
    env.reset(seed=0)
    _, _, terminated, truncated, info = env.step(0)
    assert (terminated, truncated, info["won"], info["lost"]) == (True, False, False, False)

    gin.bind_parameter("BattleReward.win", 10.0)
    env = duel(tmp_path, "gen1ou", [("Tauros", "Earthquake")], [("Diglett", "Level: 15", "Growl")])
    env.reset(seed=0)
    _, reward, terminated, _, info = env.step(0)
    assert (reward, terminated, info["won"]) == (12.5, True, True)

    env = duel(tmp_path, "gen1ou", [SNORLAX], [SNORLAX], max_episode_steps=2, mask_actions=False)
    assert legal(env.reset(seed=0)[0]) == list(range(9))
    assert env.step(8)[2:4] == (False, False)
    info = {"won": False, "lost": False, "illegal_choices": 1, "sleep_chances": 0, "sleep_moves": 0}
    assert env.step(0)[2:] == (False, True, info)


def test_a_script_reports_the_actions_that_repeat_its_battle():
    task = ShowdownTask(eval_opponents=["max_base_power"])
    scripted, plain = task.make("dev", "heuristic"), task.make("dev")
    scripted.reset(seed=3), plain.reset(seed=3)
    steps, info = 0, {}
    while "won" not in info:
        observation, reward, _, _, info = scripted.step(0)
        again, same_reward, *_ = plain.step(info["scripted_action"])
        assert reward == same_reward and all((observation[key] == again[key]).all() for key in again)
        steps += 1
    assert steps > 5 and info["illegal_choices"] == 0


def test_a_seed_fixes_the_battle_and_leaves_the_global_generator_alone():
    env, before = ShowdownTask(eval_opponents=["random"]).make("dev"), random.getstate()
    first = play(env, 5)
    assert random.getstate() == before
    assert play(env, 5, lambda step: random.random()) == first != play(env, 6)


def test_no_battle_is_lost_when_the_simulator_dies_or_hangs(node, caplog):
    task = ShowdownTask()
    env, bystander = task.make("dev"), task.make("dev")
    expected = play(env, 2)
    bystander.reset(seed=2)
    assert play(env, 2, lambda step: step == 6 and os.kill(node.pid, signal.SIGKILL)) == expected
    assert len(caplog.messages) == 1 and "died (exit code -9) and was restarted" in caplog.text
    assert bystander.step(0)[1] == expected[0][0]

    os.kill(node.pid, signal.SIGSTOP)
    node._node.timeout = 0.2
    assert bystander.step(0)[1] == expected[1][0]
    assert "no answer for 0.2 s" in caplog.messages[1]


def test_a_simulator_that_cannot_start(tmp_path, monkeypatch):
    monkeypatch.setenv("GINRL_SHOWDOWN", str(tmp_path))
    with pytest.raises(UserError, match="is not installed in .* Run: ginrl install showdown"):
        ShowdownTask().spaces()
    hollow = tmp_path / f"showdown-{install.VERSION}/node_modules/pokemon-showdown"
    hollow.mkdir(parents=True)
    (hollow / "package.json").write_text(f'{{"version": "{install.VERSION}"}}')
    with pytest.raises(UserError, match="died twice in a row .*Cannot find module"):
        simulator.Simulator().call("format", format="gen1ou")
    monkeypatch.setenv("PATH", str(tmp_path))
    for action in (ShowdownTask().spaces, install.install):
        with pytest.raises(UserError, match="need Node.js, and there is no `node` on PATH"):
            action()


def test_the_vocabulary_has_the_simulators_items():
    script = """const { Dex } = require(process.argv[1] + "/dist/sim/dex");
        for (const gen of [2, 3, 4]) for (const item of Dex.forGen(gen).items.all())
            if (item.gen <= gen && !item.isNonstandard) console.log(item.id);"""
    items = subprocess.check_output(["node", "-e", script, install.package()], text=True).split()
    assert "leftovers" in items and set(items) <= Vocabulary().ids.keys()


def test_real_teams(shared, caplog):
    folder = str(shared / "data/pokemon/teams")
    assert [len(load_teams(folder, f"gen{gen}ou")) for gen in (1, 2, 3, 4)] == [128, 18, 20, 13]
    assert len(caplog.messages) == 1 and "team_0.gen4ou_team: Spore is banned" in caplog.text


def test_teams_as_people_save_them(tmp_path, caplog):
    plain = team(TAUROS, SNORLAX)
    [expected] = load_teams(team_folder(tmp_path / "plain", TAUROS, SNORLAX), "gen1ou")
    files = {
        "windows.TXT": "\ufeff" + plain.replace("\n", "  \r\n") + "\r\n\r\n",
        "backup.txt": f"=== [gen1ou] A ===\n\n{plain}\n\n=== [gen9ou] B ===\n\nMew\n\n=== [gen1ou] C ===\n{plain}",
        "named.gen1ou_team": plain.replace("Tauros", "Zoë|]>eval 1\u2028|win|p1 (Tauros)"),
        "web.txt": plain.replace(" ", "\xa0").replace("-", "\u2013"),
        "packed.txt": expected + "\n",
        "other.gen2ou_team": "Lugia",
    }
    (tmp_path / "saved").mkdir()
    for name, content in files.items():
        (tmp_path / "saved" / name).write_bytes(content.encode())
    assert load_teams(str(tmp_path / "saved"), "gen1ou") == [expected] * 6
    assert not caplog.messages


@pytest.mark.parametrize(
    "content, cause",
    [
        (team(("Mewtwo", "Psychic")).encode(), "Mewtwo is tagged Uber"),
        (team(("Tauros", "Spore")).encode(), "can't learn Spore"),
        (b"", "holds no Pok"),
        (team((*TAUROS, "EVs: 252 Atack")).encode(), "cannot read the line 'EVs: 252 Atack'"),
        (b"Tauros\n- Hyper Beam\nBody Slam", "cannot read the line 'Body Slam'"),
        (team(TAUROS).encode("utf-16"), "cannot be read as UTF-8"),
        (b"Mew\n" * 6000, "past the limit of 20,000 characters"),
        (b" " * (2**22 + 1), "past the limit of 4 MB"),
    ],
    ids=range(8),
)
def test_an_illegal_team_is_named_and_harms_no_other(content, cause, tmp_path, caplog):
    (tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(UserError, match=f"(?s)No team .* is legal in gen1ou.*bad.txt: .*{cause}"):
        load_teams(str(tmp_path), "gen1ou")
    (tmp_path / "good.txt").write_text(team(TAUROS))
    assert len(load_teams(str(tmp_path), "gen1ou")) == len(caplog.messages) == 1 and cause in caplog.text


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"battle_format": "gen9ou"}, "not a singles format of generations 1 to 4"),
        ({"battle_format": "gen1oops"}, "not a singles format"),
        ({"battle_format": "gen4doublesou"}, "not a singles format"),
        ({"battle_format": "gen1customgame"}, "not a singles format"),
        ({"battle_format": "gen1ou"}, "gen1ou needs teams"),
        ({"battle_format": "gen1ou", "teams": "/no/such/folder"}, "no folder of teams"),
        ({"teams": "."}, "deals its own teams"),
        ({"eval_opponents": ["heuristics"]}, "no opponent 'heuristics'"),
        ({"observation": "detailed"}, "Choose 'metamon' or 'matchups'"),
        ({"saved_runs": {"earlier": "."}}, "Nobody plays the saved run"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(UserError, match=cause):
        ShowdownTask(**settings).spaces()


def test_win_rates_are_per_opponent():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    episodes = [Episode(Scenario(seed), info={"won": seed % 3 == 0 or seed == 1}) for seed in range(12)]
    figures = ShowdownTask().summary(episodes)
    assert [figures[f"{name}_win_rate"] for name in ("random", "max_base_power", "heuristic")] == [1, 0.25, 0]
    assert (figures["random_battles"], figures["random_win_low"]) == (4, wilson_interval(4, 4)[0])


def test_two_agents_each_hear_their_own_side():
    task = ShowdownTask(saved_runs={"earlier": "unread"}, eval_opponents=["earlier"])
    env, asked, ended = task.make("dev"), set(), {}
    observations, infos = env.reset(seed=0)
    assert text(observations["player"])[3] == text(observations["earlier"])[72]
    while not any(ended.values()):
        asked.add(tuple(observations))
        observations, rewards, ended, _, infos = env.step({name: legal(seen)[0] for name, seen in observations.items()})
    assert asked == {("player", "earlier"), ("player",), ("earlier",)}  # a forced switch is one side's alone
    assert infos["player"]["won"] == infos["earlier"]["lost"] != infos["earlier"]["won"]
    assert rewards["player"] * rewards["earlier"] < -90 * 90
