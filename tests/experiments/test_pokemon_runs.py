"""Whole runs on Pokémon replays and battles."""

import json
import shutil

import pytest
from toy_battles import hold_simulator, replay, replay_name, team_folder
from toy_runs import differing, flags, stored, tensors

from ginrl.data.pokemon import Vocabulary
from ginrl.experiments import config, load_policy
from ginrl.experiments.loading.request import ConfigRequest

pytest.importorskip("poke_env", reason="needs the pokemon extra")
SHORT = ["Experiment.epochs = 1", "Experiment.train_batches_per_epoch = 2", "Experiment.batch_size = 1"]
SHORT += ["Experiment.max_seq_len = 2", "Experiment.score_heldout = False"]
ON_REPLAYS = [*SHORT, "Experiment.tstep_encoder_type = @SlotTstepEncoder"]


def values(*configs):
    return ConfigRequest(configs).load().flat()


def test_the_reference_file_trains_on_real_replays(shared, ginrl, tmp_path):
    reference, data = shared / "reference/metamon_operative.gin", shared / "data/pokemon/parsed"
    done = ginrl("train", "pokemon_small_rl", reference, "--data", data, "--dir", tmp_path, *flags(*SHORT))
    assert "Warning" not in done.err
    changed = differing(tensors(tmp_path, 0, "pretrain"), tensors(tmp_path, 1, "pretrain"))
    assert {"tstep_encoder.turn.tokens.table.weight", "actor.mlp.output.weight"} <= changed
    lines = [line for line in reference.read_text().splitlines() if line and not line.startswith("#")]
    lines.remove("TformerTrajEncoder.causal = True")  # which is checked and dropped, since nothing else can run
    assert len(lines) > 60 and set(lines) <= set((tmp_path / "config.gin").read_text().splitlines())
    assert values(shared / "reference/metamon_pasted.txt") == values(reference)


def test_our_own_file_has_the_reference_values(shared, ginrl, tmp_path):
    ours = ginrl("check", "pokemon_small_rl", "--data", shared / "data/pokemon/parsed").out
    (tmp_path / "ours.gin").write_text(ours)
    # The precision is bf16 on a processor that has it, and the reference's float32 elsewhere.
    expected = values(shared / "reference/metamon_operative.gin") | {"Experiment.mixed_precision": "auto"}
    assert expected.items() <= config.load([tmp_path / "ours.gin"]).flat().items()


def test_the_reference_file_trains_cartpole_with_one_warning(shared, ginrl, tmp_path):
    few = ["Experiment.parallel_actors = 1", "Experiment.train_timesteps_per_epoch = 40", "Experiment.dev_episodes = 1"]
    arguments = ["--env", "CartPole-v1", "--dir", tmp_path, *flags(*SHORT, *few)]
    done = ginrl("train", shared / "reference/metamon_operative.gin", *arguments)
    [warning] = [line for line in (tmp_path / "log.txt").read_text().splitlines() if "WARNING" in line]
    assert "MetamonTstepEncoder.d_model" in warning and "TransformerTurnEmbedding.dropout" in warning
    assert json.loads((tmp_path / "summary.json").read_text())["phases"]["train"]["updates"] == 2, done.err
    assert not (tmp_path / "vocabulary.json").exists()


def test_a_run_keeps_its_vocabulary_and_refuses_another(ginrl, tmp_path):
    data, run, moved = tmp_path / "data", tmp_path / "run", tmp_path / "moved"
    data.mkdir()
    for number in range(3):
        (data / replay_name(number)).write_bytes(replay())
    (tmp_path / "ours.json").write_text('{"<blank>": 0, "rattata": 1}')
    (tmp_path / "other.json").write_text('{"<blank>": 1, "rattata": 0}')
    ours, other = (f"Vocabulary.path = '{tmp_path / name}'" for name in ("ours.json", "other.json"))
    ginrl("data", "convert", data, tmp_path / "converted", "-b", ours)
    ginrl("train", "offline", "--data", data, "--dir", run, *flags(*ON_REPLAYS, ours))
    (tmp_path / "ours.json").unlink()
    shutil.move(run, moved)

    ginrl("train", "--dir", moved, "-b", "Experiment.epochs = 2")
    assert Vocabulary(str(moved / "vocabulary.json")).ids == {"<blank>": 0, "rattata": 1}
    assert load_policy(moved).observation_space["text_tokens"].high.max() == 1
    for arguments in (
        ["--dir", moved],
        ["offline", "--data", data, "--init", moved, "--dir", run, *flags(*ON_REPLAYS)],
    ):
        assert "numbers its 2 words differently" in ginrl("train", *arguments, "-b", other, status=2).err
    for bindings in (ON_REPLAYS, [*ON_REPLAYS, other]):
        refusal = ginrl("check", "offline", "--data", tmp_path / "converted", *flags(*bindings), status=2).err
        assert "written with another vocabulary (2 words)" in refusal


def test_teams_may_move_but_not_change_and_a_rate_that_training_lacks_cannot_stop_it(ginrl, tmp_path):
    held, run = hold_simulator(), tmp_path / "run"
    tiny = [
        *ON_REPLAYS,
        "ShowdownTask.battle_format = 'gen1ou'",
        "ShowdownTask.max_episode_steps = 2",
        "Experiment.dev_episodes = 3",
    ]
    tiny += ["Experiment.env_mode = 'sync'", "Experiment.eval_actors = 1", "Experiment.train_timesteps_per_epoch = 1"]

    def train(name, move, *bindings, status=0):
        teams = f"ShowdownTask.teams = {team_folder(tmp_path / name, ('Tauros', move))!r}"
        return ginrl(
            "train", "online", "tasks/pokemon.gin", "--dir", run, *flags(*tiny, teams, *bindings), status=status
        )

    assert "no metric" in train("a", "Stomp", "Experiment.stop = {'train/random_win_rate': 1}", status=2).err
    train("b", "Stomp")
    train("moved", "Stomp", "Experiment.epochs = 2")
    assert "with other content" in train("changed", "Body Slam", "Experiment.epochs = 3", status=2).err and held


def test_pokemon_cpu_runs_its_phases_and_then_plays_itself(ginrl, tmp_path):
    held = hold_simulator()
    tiny = [*SHORT, "Experiment.parallel_actors = 2", "Experiment.eval_actors = 2", "Experiment.dev_episodes = 3"]
    tiny += [
        "ShowdownTask.max_episode_steps = 8",
        "Experiment.env_mode = 'sync'",
        "Experiment.train_timesteps_per_epoch = 8",
    ]
    tiny += ["demonstrate/Experiment.train_batches_per_epoch = 0", "pretrain/Experiment.train_timesteps_per_epoch = 0"]
    ginrl("train", "pokemon_cpu", "--dir", tmp_path / "run", *flags(*tiny))
    phases = json.loads((tmp_path / "run/summary.json").read_text())["phases"]
    assert [(phase["env_steps"], phase["updates"]) for phase in phases.values()] == [(16, 0), (16, 2), (32, 4)]
    assert phases["finetune"]["dev"]["heuristic_battles"] == 3

    self_play = [
        f"ShowdownTask.saved_runs = {{'earlier': '{tmp_path / 'run'}'}}",
        "ShowdownTask.max_episode_steps = 200",
    ]
    self_play += ["ShowdownTask.train_opponents = ['earlier', 'random']", "ShowdownTask.eval_opponents = ['earlier']"]
    result = json.loads(ginrl("evaluate", tmp_path / "run", "--episodes", 2, "--json", *flags(*self_play)).out)
    assert result["earlier_battles"] == 2 and result["mean_illegal_choices"] == 0
    assert result["earlier_win_low"] <= result["earlier_win_rate"] == result["mean_won"] <= result["earlier_win_high"]

    in_workers = flags(*self_play, "Experiment.env_mode = 'async'")
    out = ginrl("collect", tmp_path / "run", "--episodes", 4, "--out", tmp_path / "out", "--json", *in_workers).out
    assert json.loads(out)["earlier_battles"] > 0 and held
    assert [(battle.agent, battle.terminated) for battle in stored(tmp_path / "out")] == [("player", True)] * 4
