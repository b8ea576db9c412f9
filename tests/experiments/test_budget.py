"""Experiment.env_steps. An epoch of the tiny config takes 20 steps."""

import pytest
from toy_runs import PHASES, TINY, column, differing, flags, records, run, tensors

from ginrl.data import UserError
from ginrl.experiments import Experiment, train
from ginrl.experiments.experiment import experiment_of
from ginrl.experiments.loading.request import ConfigRequest


def lengths(phases):
    return [(phase["epochs"], phase["env_steps"]) for phase in phases.values()]


@pytest.mark.parametrize(
    "settings, done, ranks, epochs",
    [
        ({"env_steps": 60}, (0, 0), 1, 3),
        ({"env_steps": 61}, (0, 0), 1, 4),
        ({"env_steps": 61}, (0, 0), 2, 2),
        ({"env_steps": 0}, (0, 0), 1, 0),
        ({"env_steps": 60, "start_collecting_at_epoch": 5}, (0, 0), 1, 8),
        ({"env_steps": 100}, (1, 80), 1, 2),  # the first epoch had more environments
        ({"env_steps": 50}, (4, 80), 1, 4),
        ({"env_steps": 60, "script": "random"}, (0, 0), 1, 7),
        ({"env_steps": 60, "train_timesteps_per_epoch": 0}, (0, 0), 1, 7),
        ({"env_steps": 60, "train_scenarios_per_epoch": 3}, (2, 30), 1, 4),
        ({}, (0, 0), 1, 7),
    ],
)
def test_epochs_follow_from_the_budget(settings, done, ranks, epochs):
    experiment = Experiment(**{"epochs": 7, "train_timesteps_per_epoch": 10, "parallel_actors": 2} | settings)
    assert experiment.total_epochs(*done, ranks) == epochs


def test_a_budget_trains_exactly_as_its_epochs_would(tmp_path):
    decay = "Experiment.lr_decay = 'linear'"
    by_steps = run(tmp_path / "steps", decay, "Experiment.env_steps = 60")
    assert by_steps == run(tmp_path / "epochs", decay, "Experiment.epochs = 3")
    assert records(tmp_path / "steps") == records(tmp_path / "epochs")
    assert not differing(tensors(tmp_path / "steps", 3), tensors(tmp_path / "epochs", 3))


def test_an_unscoped_budget_leaves_scripted_and_offline_phases_alone(tmp_path, caplog):
    bindings = ["Run.phases = ['record', 'offline', 'online']", "record/Experiment.script = 'random'"]
    bindings += ["offline/Experiment.train_timesteps_per_epoch = 0", "Experiment.env_steps = 60"]
    assert lengths(run(tmp_path, *bindings)) == [(2, 40), (2, 40), (3, 100)]
    assert "has no effect" not in caplog.text


def test_a_budget_that_reaches_no_collecting_phase_is_refused(ginrl):
    bindings = [*PHASES, "first/Experiment.script = 'random'", "first/Experiment.env_steps = 9"]
    assert "first/Experiment.env_steps has no effect" in ginrl("check", TINY, *flags(*bindings), status=2).err


def test_a_budget_may_be_raised_on_a_resume_and_holds_with_other_environments(tmp_path):
    assert lengths(run(tmp_path, *PHASES, "Experiment.env_steps = 20")) == [(1, 20), (1, 40)]
    with pytest.raises(UserError, match="Extend the last one only.*second/Experiment.env_steps = N"):
        train([], ["Experiment.env_steps = 100"], tmp_path)
    longer = train([], ["second/Experiment.env_steps = 100", "Experiment.parallel_actors = 4"], tmp_path)
    assert lengths(longer["phases"]) == [(1, 20), (3, 120)]
    assert train([], [], tmp_path) == longer and len(column(tmp_path, "heldout/mean_return")) == 2


def test_scenarios_are_played_until_the_budget_is_spent(tmp_path):
    run(tmp_path, "Experiment.train_scenarios_per_epoch = 2", "Experiment.env_steps = 30")
    steps = [record["env_steps"] for record in records(tmp_path, "train/episodes")]
    assert steps[-2] < 30 <= steps[-1]


@pytest.mark.parametrize("budget", ["Experiment.env_steps = 100", "second/Experiment.env_steps = 100"])
@pytest.mark.parametrize(
    "later, epochs",
    [
        ([], 5),
        (["second/Experiment.epochs = 3"], 3),
        (["Experiment.epochs = 0"], 0),
        (["first/Experiment.epochs = 3"], 5),
        (["second/Experiment.epochs = 3", "Experiment.env_steps = 20"], 1),
    ],
)
def test_the_later_of_epochs_and_env_steps_decides_also_in_the_stored_config(budget, later, epochs, tmp_path):
    config = ConfigRequest([TINY], ["second/Experiment.epochs = 9", budget, *later]).load()
    with config.active():
        assert experiment_of("second").total_epochs(0, 0, 1) == epochs
    (tmp_path / "stored.gin").write_text(config.text())
    with ConfigRequest([tmp_path / "stored.gin"]).load().active():
        assert experiment_of("second").total_epochs(0, 0, 1) == epochs


def test_a_file_that_includes_a_budget_may_still_bind_epochs(tmp_path):
    (tmp_path / "shipped.gin").write_text(f"include '{TINY}'\nExperiment.env_steps = 100")
    (tmp_path / "mine.gin").write_text("include 'shipped.gin'\ntrain/Experiment.epochs = 3")
    with ConfigRequest([tmp_path / "mine.gin"]).load().active():
        assert experiment_of("train").total_epochs(0, 0, 1) == 3


def test_a_budget_survives_a_file_that_is_read_twice(tmp_path):
    (tmp_path / "mine.gin").write_text("include 'offline_to_online.gin'\nExperiment.env_steps = 800")
    with ConfigRequest(["offline_to_online", tmp_path / "mine.gin"]).load().active():
        assert experiment_of("finetune").total_epochs(0, 0, 1) == 2
