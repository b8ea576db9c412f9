"""The loop: its schedule, its selection, and what passes from phase to phase."""

import json
import math
import shutil
from importlib import metadata

import numpy as np
import pytest
from toy_runs import NO_ENVIRONMENT, PHASES, column, differing, epochs_kept, records, run, run_ppo, stored, tensors

from ginrl.data import UserError
from ginrl.experiments import load_policy, train
from ginrl.experiments.runtime.optim import Optim


def judged(*scores):
    return ["Experiment.task = @Judged()", f"Judged.scores = {scores}", f"Experiment.epochs = {len(scores) - 1}"]


def test_the_same_seed_gives_the_same_run_and_another_does_not(toy_run, tmp_path):
    run(tmp_path / "same", *PHASES)
    run(tmp_path / "other", *PHASES, "Run.seed = 1")
    assert records(tmp_path / "same") == records(toy_run) != records(tmp_path / "other")


def test_config_gin_repeats_the_run(toy_run, tmp_path):
    assert "Agent.tau = 0.003" in (toy_run / "config.gin").read_text()
    train(toy_run / "config.gin", dir=tmp_path)
    assert records(tmp_path) == records(toy_run)


def test_the_run_s_records(toy_run):
    phases = json.loads((toy_run / "summary.json").read_text())["phases"]
    assert [(name, p["env_steps"], p["updates"]) for name, p in phases.items()] == [("first", 40, 4), ("second", 80, 8)]
    heldout = records(toy_run, "heldout/mean_return")
    assert [(r["phase"], r["heldout/mean_return"]) for r in heldout] == [
        (name, phase["heldout"]["mean_return"]) for name, phase in phases.items()
    ]
    assert all({"phase", "epoch", "env_steps", "updates"} < record.keys() for record in records(toy_run))
    record = json.loads((toy_run / "run.json").read_text())
    assert (record["format"], record["seed"], record["versions"]["torch"]) == (2, 0, metadata.version("torch"))


def test_a_phase_starts_from_the_selected_weights_with_the_buffer_and_a_new_optimiser(tmp_path):
    second = ["second/Judged.scores = [0, 0]", "second/Experiment.epochs = 1", "second/Experiment.learning_rate = 0.5"]
    phases = run(tmp_path, *PHASES, *judged(0, 9, 1), *second)
    assert phases["first"]["checkpoint"] == "first/checkpoints/epoch-000001"
    assert not differing(tensors(tmp_path, 0, "second"), tensors(tmp_path, 1, "first"))
    assert "value_norm.mu" in differing(tensors(tmp_path, 0, "second"), tensors(tmp_path, 2, "first"))
    optimiser = tensors(tmp_path, 1, "second", "optimizer")
    assert {float(value) for name, value in optimiser.items() if name.endswith("/step")} == {2}
    assert column(tmp_path, "learn/learning_rate") == pytest.approx([0.01, 0.01, 0.5])
    assert phases["second"]["data"]["buffer_steps"] == 60


@pytest.mark.parametrize(
    "scores, select, selected",
    [
        ((5, 1, 2, 3, 4), "best", 0),  # the incoming weights
        ((5, 1, 2, 3, 4), "last", 4),
        ((5, 1, 3, 2, 0), "best_trained", 2),
        ((5, None, 1, None, None), "best_trained", 2),
        ((1, 3, 3, 2, 0), "best", 2),
        ((None, 1, None, None, None), "best", 1),
    ],
)
def test_selection_and_pruning(scores, select, selected, tmp_path):
    summary = run(tmp_path, *judged(*scores), f"Experiment.select = '{select}'")["train"]
    assert summary["checkpoint"].endswith(f"epoch-00000{selected}")
    assert epochs_kept(tmp_path) == sorted({selected, 3, 4})
    assert summary["dev"]["mean_return"] == column(tmp_path, "dev/mean_return")[selected]


def test_every_nth_checkpoint_is_kept_even_if_a_resume_no_longer_asks_for_it(tmp_path):
    run(tmp_path, "Experiment:\n epochs = 5\n select = 'last'\n ckpt_interval = 3\n ckpt_keep_interval = 2")
    assert epochs_kept(tmp_path) == [0, 2, 4, 5]
    run(tmp_path, "Experiment:\n epochs = 8\n select = 'last'\n ckpt_interval = 1")
    assert epochs_kept(tmp_path) == [0, 2, 4, 7, 8]


def test_a_nan_score_does_not_block_later_ones(tmp_path, monkeypatch):
    scores = iter(np.float32([np.nan, 2, 1]))
    monkeypatch.setattr("toy_envs.Judged.score", lambda self, metrics: next(scores))
    assert run(tmp_path, *judged(0, 0, 0))["train"]["checkpoint"].endswith("epoch-000001")


def test_rejecting_every_checkpoint_is_an_error(tmp_path):
    with pytest.raises(UserError, match="rejected every checkpoint"):
        run(tmp_path, *judged(None, None))


def test_the_incoming_weights_count_as_the_best_trained_only_until_there_are_others(tmp_path):
    select = "Experiment.select = 'best_trained'"
    untrained = run(tmp_path / "untrained", *judged(5), select)["train"]
    assert untrained["checkpoint"].endswith("epoch-000000")
    with pytest.raises(UserError, match="rejected every checkpoint"):
        run(tmp_path / "collapsed", *judged(5, None), select)


def test_heldout_can_be_put_off(toy_run, tmp_path):
    run(tmp_path, *PHASES, "Experiment.score_heldout = False")
    assert not records(tmp_path, "heldout/mean_return")
    for _ in range(2):
        assert run(tmp_path, *PHASES) == json.loads((toy_run / "summary.json").read_text())["phases"]
        assert sorted(map(str, records(tmp_path))) == sorted(map(str, records(toy_run)))


def test_a_later_binding_replaces_a_scoped_one(tmp_path):
    phases = run(tmp_path, *PHASES, "first/Experiment.epochs = 5", "Experiment.epochs = 1")
    assert [phase["epochs"] for phase in phases.values()] == [1, 1]


def test_learning_and_collecting_start_at_their_epochs(toy_data, tmp_path):
    settings = ["epochs = 3", "start_collecting_at_epoch = 2", "start_learning_at_epoch = 1"]
    run(tmp_path, f"OfflineDataset.path = '{toy_data}'", *(f"Experiment.{setting}" for setting in settings))
    counts = [(record["updates"], record["env_steps"]) for record in records(tmp_path, "dev/mean_return")]
    assert counts == [(0, 0), (0, 0), (2, 0), (4, 20)]


@pytest.mark.parametrize("steps, updates", [(25, [0, 0, 2]), (1000, [0, 0, 0])])
def test_learning_waits_for_warmup_env_steps(steps, updates, tmp_path):
    run(tmp_path, f"Agent.warmup_env_steps = {steps}")
    assert [record["updates"] for record in records(tmp_path, "dev/mean_return")] == updates


@pytest.mark.parametrize("rights", [True, False])
def test_the_buffer_keeps_its_newest_and_all_that_a_script_recorded(rights, tmp_path):
    script = ["GymTask.scripts = {'oracle': @oracle}", "first/Experiment.script = 'oracle'"]
    limit = ["Experiment.dset_max_size = 3", f"Experiment.has_replay_buffer_rights = {rights}"]
    data = run(tmp_path, *PHASES, *script, *limit)["second"]["data"]
    protected, fifo = stored(tmp_path / "buffer/protected"), stored(tmp_path / "buffer/fifo")
    assert sum(t.rewards.sum() for t in protected) == 40
    assert data["buffer_trajectories"] == len(protected) + 3
    assert len(fifo) == 3 if rights else sum(map(len, fifo)) == 40


def test_without_an_environment_losses_are_scored_and_the_run_can_move_into_one(toy_data, tmp_path, ginrl):
    summary = run(tmp_path / "offline", *NO_ENVIRONMENT, f"OfflineDataset.path = '{toy_data}'")["train"]
    assert summary["env_steps"] == 0 and 0 < summary["dev"]["action_nll"] != summary["heldout"]["action_nll"]
    assert "Give --env" in ginrl("evaluate", tmp_path / "offline", status=2).err
    scored = json.loads(ginrl("evaluate", tmp_path / "offline", "--env", "toy_envs:ToyCue-v0", "--json").out)
    run(tmp_path / "online", f"Run.init = '{tmp_path / 'offline'}'", "Experiment.epochs = 1")
    assert not differing(tensors(tmp_path / "online", 0), tensors(tmp_path / "offline", 2))
    assert column(tmp_path / "online", "dev/mean_return")[0] == scored["mean_return"]


def test_partial_init_is_a_choice_and_lists_whole_layers(toy_run, tmp_path, caplog):
    wider = [f"Run.init = '{toy_run}'", "Run.init_checkpoint = 'last'", "Cue.width = 3", "Experiment.epochs = 0"]
    with pytest.raises(UserError, match=r"(?s)input_norm.mu: \(5,\) stored, \(6,\) here.*Run.init_partial = True"):
        run(tmp_path, *wider)
    run(tmp_path, *wider, "Run.init_partial = True")
    loaded, skipped = caplog.text.split("Not loaded")
    old, new = tensors(toy_run, 2, "second"), tensors(tmp_path, 0)
    changed = differing(old, new)
    assert "tstep_encoder.input_norm.t" in changed and all(name.startswith("tstep_encoder.") for name in changed)
    changed.add("tstep_encoder.input_norm.limit")  # the same in both, and left out with the rest of its layer
    assert all(f" {name}:" in skipped if name in changed else f" {name}\n" in loaded for name in new)


def test_a_run_resumes_after_its_init_is_gone(toy_run, tmp_path):
    init = f"Run.init = '{shutil.copytree(toy_run, tmp_path / 'source')}'"
    run(tmp_path / "run", init, "Experiment.epochs = 0")
    shutil.rmtree(tmp_path / "source")
    assert run(tmp_path / "run", init)["train"]["epochs"] == 2


def test_a_frozen_part_keeps_its_weights_and_statistics(tmp_path):
    run(tmp_path / "a", "Experiment.freeze = ['tstep_encoder']", "Experiment.epochs = 1")
    moved = {name.split(".")[0] for name in differing(tensors(tmp_path / "a", 0), tensors(tmp_path / "a", 1))}
    assert "tstep_encoder" not in moved and {"traj_encoder", "actor", "critics"} <= moved
    with pytest.raises(UserError, match="freeze names 'tstep'.*tstep_encoder"):
        run(tmp_path / "b", "Experiment.freeze = ['tstep']")


def test_dropout_batch_norm_and_tied_weights(tmp_path):
    run(tmp_path, "import toy_models", "Experiment.tstep_encoder_type = @Awkward")
    weights = tensors(tmp_path, 2)
    assert weights["tstep_encoder.layers.1.num_batches_tracked"] == 4  # one per update, and none from acting
    assert weights["tstep_encoder.layers.3.weight"].equal(weights["tstep_encoder.layers.4.weight"])
    policies = [load_policy(tmp_path, "last") for _ in range(2)]
    for policy in policies:
        policy.act([1, 0])
    assert policies[0].probabilities.tolist() == policies[1].probabilities.tolist()
    loaded = policies[0]._single.policy.network.state_dict()
    assert not differing(loaded, {name: weights[name.removeprefix("chooser.")] for name in loaded})


def test_bindings_for_parts_that_the_run_lacks_are_refused_in_flags_and_files(tmp_path):
    (tmp_path / "a.gin").write_text("GRUTrajEncoder.d_hidden = 3\nrate = 0.1")
    flags = ["Agent.gamma = 0.5", "Hindsight.share = 0.5", "KeepObservations.indices = [0]", "lr = 0.1"]
    named = r"GRUTrajEncoder.d_hidden \(.*line 1\), Agent.gamma, Hindsight.share, rate \(.*line 2\), lr, KeepObs"
    with pytest.raises(UserError, match=f"apply to: {named}"):
        run_ppo(tmp_path / "run", f"include '{tmp_path / 'a.gin'}'", *flags)


@pytest.mark.parametrize(
    ("line", "later"),
    [
        ("", ["Agent.critic_type = @NCritics"]),
        ("import amago.agent", []),
        ("Run.init = None\nRun.init_partial = False\nRun.seed = 0", []),
    ],
    ids=["another part is chosen", "for AMAGO", "a copy of a run's"],
)
def test_a_file_s_spare_bindings_get_one_warning(tmp_path, caplog, line, later):
    (tmp_path / "a.gin").write_text(f"{line}\nGRUTrajEncoder.d_hidden = 3")
    run(tmp_path / "run", f"include '{tmp_path / 'a.gin'}'", *later, "Lever.bound = 1.0", "Experiment.epochs = 0")
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warning.endswith("GRUTrajEncoder.d_hidden, Lever.bound")


def test_data_that_no_phase_learns_from_is_refused_with_the_phases_that_would(toy_data, tmp_path):
    data = f"OfflineDataset.path = '{toy_data}'"
    with pytest.raises(UserError, match="No phase learns from the offline data"):
        run_ppo(tmp_path, data)
    advised = ["Run.phases = ['clone', 'train']", "clone/Experiment.train_timesteps_per_epoch = 0"]
    assert run_ppo(tmp_path, data, *advised, "Experiment.train_batches_per_epoch = 1")["clone"]["updates"] == 2


def test_a_phase_that_collects_nothing_does_not_wait_for_it(tmp_path):
    offline = ["second/Experiment.train_timesteps_per_epoch = 0", "Run.phases = ['first', 'second']"]
    phases = run(tmp_path, *offline, "Agent.warmup_env_steps = 1000")
    assert (phases["first"]["updates"], phases["second"]["updates"]) == (0, 4)


def test_scores_do_not_depend_on_how_many_environments_evaluate(tmp_path):
    one, many = (run(tmp_path / str(n), f"Experiment.eval_actors = {n}")["train"] for n in (1, 7))
    assert (one["dev"], one["heldout"]) == (many["dev"], many["heldout"])


def test_a_phase_that_skips_many_updates_stops(tmp_path, monkeypatch):
    def every_other_is_nan(optim, losses, step=Optim.step):
        return step(optim, (loss._replace(total=loss.total * [1, math.nan][optim.updates % 2]) for loss in losses))

    monkeypatch.setattr(Optim, "step", every_other_is_nan)
    with pytest.raises(UserError, match="40 of the 80 updates of 'train' had a loss or gradient that was NaN"):
        run(tmp_path, "Experiment.train_batches_per_epoch = 40", "Experiment.traj_encoder_type = @IdentityTrajEncoder")
