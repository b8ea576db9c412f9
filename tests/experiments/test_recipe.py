"""The shipped recipe, on tasks that are small enough for a test."""

import pytest
from toy_runs import column, differing, tensors

from ginrl.data import UserError
from ginrl.experiments import train
from ginrl.experiments.loading.request import ConfigRequest

SMALL = ["import toy_bandits", "Experiment.env_mode = 'sync'", "Experiment.max_seq_len = 2"]
SMALL += ["Experiment.heldout_episodes = 10", "Experiment.task = @GymTask()"]
EAGER = [*SMALL, "finetune/Experiment.val_interval = 1"]


def test_online_finds_a_band_that_alone_pays(tmp_path):
    summary = train("online", [*EAGER, "GymTask.env_id = @Band", "Experiment.env_steps = 4000"], tmp_path)
    scores = column(tmp_path, "dev/mean_return")
    assert (scores[0], scores[-1]) == (0, 1) and summary["phases"]["finetune"]["heldout"]["mean_return"] == 1


def test_a_clone_of_a_script_that_picks_the_worse_arm_switches_online(tmp_path):
    demonstrations = [
        "Run.phases = ['demonstrate', 'pretrain', 'finetune']",
        "GymTask.scripts = {'first': @first_arm}",
        "demonstrate/Experiment.script = 'first'",
        "demonstrate/Experiment.epochs = 1",
        "demonstrate/Experiment.train_timesteps_per_epoch = 50",
        "demonstrate/Experiment.train_batches_per_epoch = 0",
    ]
    budget = ["pretrain/Experiment.epochs = 2", "pretrain/Experiment.select = 'last'", "Experiment.env_steps = 2400"]
    phases = train("offline_to_online", [*EAGER, "GymTask.env_id = @TwoArms", *demonstrations, *budget], tmp_path)
    assert [phase["heldout"]["mean_return"] for phase in phases["phases"].values()] == [1, 1, 2]


@pytest.mark.parametrize("prior", [{}, {"data": ["episodes"]}, {"init": "run"}], ids=str)
@pytest.mark.parametrize("config", ["online", "pixels"])
def test_an_online_config_selects_once_it_has_something_to_start_from(config, prior):
    objective = (
        ConfigRequest([config], ["Experiment.dataset = @ReplayBuffer()"], **prior)
        .load()
        .value("finetune/Agent.objective_type")
    )
    assert objective == ("@SelectionObjective" if prior else "@AmagoObjective")


@pytest.mark.parametrize("configs", [["online", "learners/selection.gin"], ["online", "learners/iql.gin"]])
def test_a_setting_that_the_objective_does_not_read_is_refused(configs, tmp_path):
    with pytest.raises(UserError, match="Agent.fake_filter has no effect under .*learners/actor_critic.gin"):
        train(configs, [*SMALL, "GymTask.env_id = @Band", "Agent.fake_filter = True"], tmp_path)


def test_amago_s_objective_goes_after_a_config_that_lacks_one_of_its_phases():
    loaded = ConfigRequest(["offline", "learners/actor_critic.gin"]).load()
    loaded.check_scopes(["pretrain"])
    assert (loaded.value("Agent.objective_type"), loaded.value("pretrain/Agent.online_coeff")) == ("@AmagoObjective", 0)


def test_a_compiled_offline_run_resumes_bit_for_bit(tmp_path, toy_data):
    compiled = ["Agent.compile = True", f"OfflineDataset.path = '{toy_data}'"]
    compiled += ["pretrain/Experiment.train_batches_per_epoch = 5", "Experiment.batch_size = 4"]
    for folder, epochs in (("whole", 3), ("resumed", 1), ("resumed", 3)):
        train("offline", [*compiled, f"pretrain/Experiment.epochs = {epochs}"], tmp_path / folder)
    log = (tmp_path / "resumed/log.txt").read_text()
    assert log.count("Compiling the update") == 2 and "not compiled" not in log
    for kind in ("weights", "optimizer"):
        assert not differing(*(tensors(tmp_path / folder, 3, "pretrain", kind) for folder in ("whole", "resumed")))


@pytest.mark.parametrize("objective", ["iql", "td3_bc"])
def test_the_other_objectives_layer_on_the_recipe_without_a_warning(tmp_path, objective):
    brief = [
        "Experiment.env_steps = 1200",
        "finetune/Experiment.train_batches_per_epoch = 4",
    ]
    configs = ["online", f"learners/{objective}.gin"]
    train(configs, [*EAGER, "GymTask.env_id = @Band", *brief], tmp_path)
    assert column(tmp_path, "learn/actor_loss") and "builds nothing" not in (tmp_path / "log.txt").read_text()
    assert bool(column(tmp_path, "learn/value_loss")) == (objective == "iql")


def test_with_no_environment_the_untrained_critic_s_loss_is_of_the_size_of_the_rewards(toy_data, tmp_path):
    summary = train("offline", [f"OfflineDataset.path = '{toy_data}'", "pretrain/Experiment.epochs = 0"], tmp_path)
    assert summary["phases"]["pretrain"]["dev"]["critic_loss"] < 100  # no reward is above 1
