"""The observation, reward and vocabulary of Pokémon battles, and the reader of Metamon's replays."""

import codecs
import gzip
import io
import json
import tarfile

import gin
import numpy as np
import pytest
from pydantic import TypeAdapter
from toy_battles import move, pokemon, replay, replay_name, state

from ginrl.data import OfflineDataset, UserError
from ginrl.data.datasets.inspection import describe
from ginrl.data.pokemon import BattleReward, State, Vocabulary, battle_spaces, numbers, words
from ginrl.data.readers import metamon

from .builders import held, storage

pytest.importorskip("poke_env", reason="needs the pokemon extra")
lz4 = pytest.importorskip("lz4.frame", reason="needs the pokemon extra")
parse = TypeAdapter(State).validate_python


def tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def read(path, **settings):
    return list(OfflineDataset(str(path), **settings).trajectories())


def test_every_state_equals_metamons_own_output(shared):
    folder, states = shared / "data/pokemon", 0
    gin.bind_parameter("Vocabulary.path", str(folder / "vocab/allreplaysv3.json"))
    for file in sorted((folder / "parsed/gen1ou").iterdir()):
        source, expected = (json.loads(path.read_text()) for path in (file, folder / "expected" / file.name))
        [found] = read(file)
        assert [" ".join(words(parse(each))) for each in source["states"]] == expected["text"]
        assert found.observations["text_tokens"].tolist() == expected["text_tokens"]
        np.testing.assert_allclose(found.observations["numbers"], expected["numbers"], rtol=0, atol=1e-6)
        np.testing.assert_allclose(found.rewards, expected["rewards"], rtol=1e-7, atol=1e-6)
        assert np.where(found.action_known, found.actions, -1).tolist() == source["actions"][:-1]
        assert found.terminated
        states += len(found) + 1
    assert states == 259


def test_names_are_cleaned_sorted_and_padded():
    moves = [move("Tackle"), move("Hidden Power Ice 70", 70, "ICE")]
    own = pokemon("Porygon2", item="Up-Grade", effect="PERISH3", atk_boost=-3) | {"moves": moves}
    bench = [pokemon("Zubat", hp_pct=0.25), pokemon("Mr. Mime", ("psychic", "barrier"), hp_pct=0.5)]
    seen = parse(state(player_active_pokemon=own, available_switches=bench))
    text, values = words(seen), numbers(seen)
    assert (len(text), len(values)) == (87, 48)
    assert " ".join(text[2:10]) == "<player> porygon2 upgrade noability normal notype perish nostatus"
    assert text[10:26] == ["<move>", "hiddenpower", "ice", "physical", "<move>", "tackle", "normal", "physical"] + 2 * [
        *("<move>", "<blank>", "<blank>", "<blank>")
    ]
    assert " ".join(text[26:35]) == "<switch> mrmime noitem noability <moveset> barrier psychic <blank> <blank>"
    assert text[44:53] == ["<switch>", *["<blank>"] * 8]
    assert values[:10].tolist() == pytest.approx([1, 1, 0.5, *[0.2] * 6, -0.5])
    assert values[16:33].tolist() == pytest.approx([0.35, 0.9, 0.2, 0.2, 0.9, 0.2, *[-2] * 6, 0.5, 0.25, -2, -2, -2])


@pytest.mark.parametrize(
    "after, expected",
    [
        ({"opponent_active_pokemon": pokemon("meowth", hp_pct=0.75, status="par")}, 0.75),
        ({"opponent_active_pokemon": pokemon("persian", hp_pct=0.25, status="par")}, 0.0),
        ({"player_active_pokemon": pokemon("pidgey", hp_pct=0.5), "available_switches": [pokemon("rattata")]}, -0.5),
        ({"player_active_pokemon": pokemon("pidgey"), "available_switches": []}, -1.0),
        ({"opponent_active_pokemon": pokemon("meowth", hp_pct=0, status="fnt"), "opponents_remaining": 5}, 2.5),
        ({"battle_lost": True}, -100.0),
    ],
)
def test_rewards(after, expected):
    assert BattleReward()(parse(state()), parse(state(**after))) == expected


def test_missing_and_impossible_actions_are_context_only(tmp_path):
    (tmp_path / "any name.json").write_bytes(replay([1, -1, 4, 3]))
    [found] = read(tmp_path)
    assert found.action_known.tolist() == [True, False, True, False]
    assert np.flatnonzero(~found.observations["illegal_actions"][0]).tolist() == [0, 1, 4]
    (tmp_path / "any name.json").write_bytes(replay([4], forced_switch=True))
    assert np.flatnonzero(~read(tmp_path)[0].observations["illegal_actions"][0]).tolist() == [4]


def test_every_container_gives_the_same_trajectory(tmp_path):
    name, content = replay_name(), json.loads(replay())
    self_play = {"actions": content["actions"][:-1], "states": content["states"], "more": 1}
    files = {
        name: replay(),
        f"{name}.lz4": lz4.compress(replay()),
        "edited.json": codecs.BOM_UTF8 + json.dumps(self_play, indent=2).replace("\n", "\r\n").encode(),
        "gen1ou.tar": tar({f"gen1ou/{name}": replay(), f"gen1ou/{name}.lz4": lz4.compress(replay()), "README": b"hi"}),
    }
    for file, data in files.items():
        (tmp_path / file).write_bytes(data)
    first, *others = read(tmp_path)
    assert first.rewards.tolist() == [0, 0, 100] and len(others) == 4
    for other in others:
        assert other.actions.tolist() == first.actions.tolist()
        assert all((other.observations[key] == value).all() for key, value in first.observations.items())
    facts = describe(OfflineDataset(str(tmp_path / "gen1ou.tar")))
    assert (facts["format"], facts["episodes"], facts["action_space"]) == ("metamon", 2, "Discrete(9)")


def test_a_phase_reads_replays_again_only_if_its_reward_differs(tmp_path):
    (path := tmp_path / replay_name()).write_bytes(replay())
    shared_by_phases = storage(tmp_path, battle_spaces(Vocabulary()))

    def last_reward(win):
        gin.bind_parameter("BattleReward.win", win)
        dataset = OfflineDataset(str(path))
        dataset.open(shared_by_phases)
        return held(dataset)[0].rewards[-1]

    assert [last_reward(100.0), last_reward(2.0)] == [100, 2]
    path.unlink()
    assert last_reward(2.0) == 2


def test_filters(tmp_path):
    battles = [(1500, "WIN", "gen1ou"), ("Unrated", "LOSS", "gen1ou"), (1100, "WIN", "gen2ou")]
    for steps, (rating, result, name) in enumerate(battles, 1):
        (tmp_path / replay_name(steps, rating, result, name)).write_bytes(replay([0] * steps, format=name))

    def kept(**settings):
        gin.clear_config()
        gin.parse_config([f"ReplayFilter.{name} = {value!r}" for name, value in settings.items()])
        return sorted(map(len, read(tmp_path)))

    assert kept(battle_format="gen1ou") == [1, 2] and kept(battle_format=["gen2ou", "gen3ou"]) == [3]
    assert kept(min_rating=1100) == [1, 3] and kept(min_rating=1000, max_rating=1000) == [2]
    assert kept(battle_result="loss") == [2] and kept(battle_result="win", max_rating=1200) == [3]
    with pytest.raises(UserError, match="leave out all 3 replays"):
        kept(min_rating=2000)
    (tmp_path / "renamed.json").write_bytes(replay([0] * 4, format="gen2ou"))
    assert kept(battle_format="gen2ou") == [3, 4] and kept(battle_format="gen1ou") == [1, 2]
    with pytest.raises(UserError, match="renamed.json cannot be filtered"):
        kept(min_rating=1000)


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "Expecting value"),
        (replay()[:-50], "damaged or cut off"),
        (b"[" * 100_000, "recursion"),
        (lz4.compress(replay())[:-30], "damaged or cut off"),
        (lz4.compress(b" " * (metamon.MAX_BYTES + 1)), "past the limit of 32 MB"),
        (replay().replace(b'"hp_pct": 1.0', b'"hp_pct": NaN', 1), "states.0.player_active_pokemon.hp_pct"),
        (replay().replace(b'"weather"', b'"climate"'), "states.0.weather: Field required"),
        (replay([13]), "actions.0"),
        (replay([11]), "Terastallized"),
        (replay().replace(b"[1, -1, 4, -1]", b"[1]"), "4 states have 1 actions"),
    ],
    ids=range(10),
)
def test_a_damaged_replay_is_named_once_and_harms_no_other(content, cause, tmp_path, caplog):
    files = {replay_name(1): content, replay_name(2): replay()}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / replay_name(1))
    (tmp_path / "z.tar").write_bytes(tar(files))
    dataset = OfflineDataset(str(tmp_path))
    assert len(list(dataset.trajectories())) == len(list(dataset.trajectories())) == len(dataset.set_aside) == 2
    assert [replay_name(1) in message and cause in message for message in caplog.messages] == [True, True]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_renamed_replay_from_windows_is_read_and_a_compressed_tar_is_named(encoding, tmp_path, caplog):
    (tmp_path / "battle.json").write_text(replay().decode(), encoding=encoding)
    (tmp_path / "more.tar.gz").write_bytes(gzip.compress(tar({replay_name(): replay()})))
    gin.bind_parameter("BattleReward.win", 2.0)
    assert [each.rewards.tolist() for each in OfflineDataset(str(tmp_path)).trajectories()] == [[0, 0, 2]]
    assert len(caplog.messages) == 1 and "more.tar.gz is a compressed archive" in caplog.text


@pytest.mark.parametrize("into_second", [100, 1000])
def test_a_tar_that_is_cut_off_keeps_the_replays_before(into_second, tmp_path, caplog):
    whole = tar({replay_name(1): replay(), replay_name(2): replay()})
    (tmp_path / "cut.tar").write_bytes(whole[: whole.index(replay_name(2).encode()) + into_second])
    assert len(read(tmp_path / "cut.tar")) == 1
    assert len(caplog.messages) == 1 and "cut.tar is damaged or cut off" in caplog.text


def test_the_default_vocabulary_knows_real_battles(shared):
    assert list(Vocabulary().ids) == sorted(Vocabulary().ids)
    assert all(found.observations["text_tokens"].min() >= 0 for found in read(shared / "data/pokemon/parsed"))


def test_a_vocabulary_as_windows_saves_it(tmp_path):
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "words.json").write_text('{"mew": 1,\r\n"<blank>": 0}', encoding=encoding)
        assert Vocabulary(str(tmp_path / "words.json")).tokens(["mew", "mewtwo", "<blank>"]).tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    "text, cause",
    [
        (None, "cannot be read"),
        ("mew\nmewtwo", "is not JSON"),
        ('["<blank>"]', "holds no JSON object"),
        ('{"<blank>": 0, "mew": 2}', "gives 'mew' '2'"),
        ('{"<blank>": 0, "mew": 0}', "gives 'mew' '0'"),
        ('{"hello": 0}', "lacks the word <blank>"),
        (" " * 2**22, "past the limit of 2 MB"),
    ],
    ids=range(7),
)
def test_a_bad_vocabulary_is_refused(text, cause, tmp_path):
    if text:
        (tmp_path / "words.json").write_text(text)
    with pytest.raises(UserError, match=f"words.json.*{cause}"):
        len(Vocabulary(str(tmp_path / "words.json")))
