"""Holds an imported checkpoint to numbers that Metamon's own code computed, with random weights."""

import json

import numpy as np
import pytest
import torch
from toy_battles import hold_simulator
from toy_runs import differing, flags, stored, tensors

from ginrl.data import Batch, Timesteps, UserError, Window
from ginrl.experiments.commands.amago import import_policy
from ginrl.experiments.loading.acting import load_learner
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.storage import upgrade

pytest.importorskip("poke_env", reason="needs the pokemon extra")
FEW = ["Experiment.env_mode = 'sync'", "Experiment.dev_episodes = 1", "Experiment.eval_actors = 5"]
STEPS = 40


def import_fixture(shared, folder, *bindings):
    fixture = shared / "data/metamon_policy"
    configs = ["pokemon_small_rl", "tasks/pokemon.gin", shared / "reference/metamon_operative.gin"]
    import_policy(fixture / "policy.pt", ConfigRequest([*configs, fixture / "model.gin"], [*FEW, *bindings]), folder)


@pytest.fixture(scope="module")
def imported(shared, tmp_path_factory):
    held, folder = hold_simulator(), tmp_path_factory.mktemp("metamon") / "run"
    import_fixture(shared, folder, f"Vocabulary.path = '{shared}/data/pokemon/vocab/allreplaysv3.json'")
    yield folder
    del held


@pytest.fixture(scope="module")
def expected(shared):
    with np.load(shared / "data/metamon_policy/expected.npz") as file:
        return dict(file)


def test_it_acts_step_by_step_as_metamon_does(imported, expected):
    learner, spaces = load_learner(imported)
    policy = learner.policy(False, 2)
    for step in range(STEPS):
        observations = {key: expected[key][:, step].astype(spaces.dtypes[key]) for key in ("text_tokens", "numbers")}
        steps = Timesteps.of(observations, expected["rl2s"][:, step], np.full(2, step))
        found = policy.act(np.arange(2), steps, True).probabilities
        np.testing.assert_allclose(found, expected["acting_probs"][:, step], rtol=0, atol=1e-4)


@pytest.mark.parametrize("replay, missing", [(0, []), (1, [17, 22, 28, 38])])
def test_it_learns_from_a_replay_as_metamon_reads_it(shared, imported, expected, replay, missing, ginrl, tmp_path):
    file = shared / "data/pokemon/parsed/gen1ou" / expected["replays"][replay]
    ginrl("data", "convert", file, tmp_path / "out", "-b", f"Vocabulary.path = '{imported}/vocabulary.json'")
    [battle] = stored(tmp_path / "out")
    assert [
        step for step in range(STEPS) if battle.action_known is not None and not battle.action_known[step]
    ] == missing
    agent, spaces = load_learner(imported)
    batch = Batch.pack([Window(battle, 0, STEPS - 1)], spaces).map(torch.from_numpy)

    def error():
        with torch.no_grad():
            found = agent.eval().actor(agent.encode(batch, batch.lengths)).probabilities
        return np.abs(found.numpy() - expected["eval_probs"][replay]).max()

    assert error() < 1e-4
    with torch.no_grad():
        states = agent.critics.prepare(agent.encode(batch, batch.lengths)[batch.rows])
        raw = agent.critics.raw(agent.critics(states, batch.actions[:, None]))
        values = agent.value_norm.to_returns(agent.value_norm(raw)).transpose(0, 1)
    taken = np.einsum("scga,sa->scg", expected["eval_q"][replay, :-1], batch.actions.numpy())
    np.testing.assert_allclose(values.reshape(taken.shape)[batch.known], taken[batch.known], rtol=1e-4, atol=1e-2)

    agent.tstep_encoder.missing_action = None
    assert (error() > 0.01) == bool(missing)


def test_an_earlier_release_s_run_still_sees_zeros_for_a_missing_action():
    record = {"format": 1, "settings": {"MetamonTstepEncoder.d_model": 60}, "resumes": []}
    assert upgrade.record(record)["settings"]["MetamonTstepEncoder.missing_action"] is None


def test_it_plays_ten_legal_battles(imported, ginrl):
    result = json.loads(ginrl("evaluate", imported, "--episodes", 10, "--json").out)
    assert sum(count for name, count in result.items() if name.endswith("_battles")) == 10
    assert result["mean_illegal_choices"] == 0 and result["mean_length"] > 5


def test_it_fine_tunes_against_itself(imported, ginrl, tmp_path):
    rival = [f"ShowdownTask.saved_runs = {{'metamon': '{imported}'}}", "ShowdownTask.max_episode_steps = 6"]
    rival += [f"ShowdownTask.{split}_opponents = ['metamon']" for split in ("train", "eval")]
    brief = "Experiment:\n epochs = 1\n train_timesteps_per_epoch = 8\n train_batches_per_epoch = 2\n"
    brief += " parallel_actors = 1\n score_heldout = False"
    ginrl("train", imported / "config.gin", "--init", imported, "--dir", tmp_path / "run", *flags(*rival, brief))
    first, last = (tensors(tmp_path / "run", epoch, "pretrain") for epoch in (0, 1))
    assert not differing(first, tensors(imported, 0, "pretrain"))
    assert {"tstep_encoder.turn.tokens.table.weight", "actor.mlp.output.weight"} <= differing(first, last)
    assert json.loads((tmp_path / "run/summary.json").read_text())["phases"]["pretrain"]["dev"]["metamon_battles"] == 1

    refusal = ginrl("check", "online", "tasks/pokemon.gin", *flags(*rival), status=2).err
    assert "numbers its 1,407 words differently" in refusal


def test_another_vocabulary_is_refused(shared, imported, tmp_path):
    with pytest.raises(UserError, match="knows 1,407 words.*allreplaysv3.json"):
        import_fixture(shared, tmp_path / "run")
    assert not (tmp_path / "run").exists()
