"""Each finding is raised by a run that is broken in that way, and none by the same run when it is sound."""

import logging

import pytest
from toy_runs import TINY, column, run

from ginrl.experiments.commands.playback import collect
from ginrl.experiments.loading.request import ConfigRequest

SIGNAL = ["import toy_troubles", "GymTask.env_id = @Signal", "GymTask.scripts = {'oracle': @oracle}"]
SIGNAL += ["Agent.gamma = 0.8", "Experiment.dev_episodes = 8", "Experiment.train_batches_per_epoch = 20"]
SIGNAL += ["Experiment.traj_encoder_type = @IdentityTrajEncoder", "Experiment.learning_rate = 0.03"]
OFFLINE = "Experiment.train_timesteps_per_epoch = 0"
TWO_PHASES = ["Run.phases = ['pretrain', 'finetune']", f"pretrain/{OFFLINE}", "FFTstepEncoder.hide_rl2s = True"]


def demonstrations(folder, *bindings):
    collect(None, ConfigRequest([TINY], [*SIGNAL, *bindings]), "oracle", 20, folder / "data")
    return f"OfflineDataset.path = '{folder / 'data'}'"


@pytest.fixture
def findings(tmp_path, caplog):
    """Trains, and returns the findings with which that ended."""

    def train(*bindings):
        caplog.set_level(logging.INFO)
        run(tmp_path / "run", *SIGNAL, *bindings)
        found = [text.removeprefix("Finding: ") for text in caplog.messages if text.startswith("Finding: ")]
        assert not found or caplog.messages[-1].endswith(found[-1])
        return found

    return train


def test_a_sound_run_has_no_finding(findings, tmp_path):
    assert findings(demonstrations(tmp_path), *TWO_PHASES) == []


def test_no_reward_ends_the_run_and_opens_its_report(findings, tmp_path, ginrl):
    (finding,) = findings("Signal.prize = 0.0")
    assert finding.startswith("No reward was ever seen: every episode returned 0.")
    ginrl("report", tmp_path / "run", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.index(finding) < page.index("<h2>Scores")


def test_a_budget_that_ends_within_the_warm_up(findings):
    (finding,) = findings("Agent.warmup_env_steps = 1000")
    assert finding.startswith("'train' made no update in its 40 steps")


def test_data_that_was_paid_ten_times_as_much(findings, tmp_path):
    first, *_ = findings(demonstrations(tmp_path, "Signal.prize = 10.0"), OFFLINE)
    assert "rewards that the environment does not pay" in first and "get 10 in the data and 1 in the env" in first


def test_a_clone_that_cannot_see_what_the_demonstrator_saw(findings, tmp_path):
    first, *_ = findings(demonstrations(tmp_path, "Signal.dark = True"), "Signal.dark = True", OFFLINE)
    assert "only repeats its last action" in first


def test_pretraining_with_too_low_a_rate(findings, tmp_path):
    found = findings(demonstrations(tmp_path), OFFLINE, "Experiment.learning_rate = 1e-9")
    assert found[-1].startswith("Pretraining stayed under its data") and "the data's episodes 20." in found[-1]


def test_a_critic_that_learns_from_episodes_which_are_cut_off_before_they_end(findings):
    endless = ["GymTask.env_id = @Steady", "Steady.ending = 'terminated'", "Agent.gamma = 0.99", "Agent.tau = 0.5"]
    cut_off = ["Experiment.train_timesteps_per_epoch = 4", "Experiment.force_reset_train_envs_every = 1"]
    (finding,) = findings(*endless, *cut_off, "Experiment.epochs = 5")
    assert finding.startswith("The critic is far above the real returns") and "dev episodes got 4.901" in finding


def test_a_critic_that_rightly_counts_past_a_time_limit_is_no_finding(findings, tmp_path):
    assert findings("GymTask.env_id = @Steady", "Agent.gamma = 0.99", "Agent.tau = 0.5", "Experiment.epochs = 5") == []
    assert column(tmp_path / "run", "critic/value")[-1] > 3 * 4.901


def test_fine_tuning_that_unlearns_the_task(findings, tmp_path):
    demonstrated = ["Signal.reversed_training = True", f"pretrain/{demonstrations(tmp_path)}"]
    (finding,) = findings(*demonstrated, "Experiment.train_timesteps_per_epoch = 100", *TWO_PHASES)
    assert finding.startswith("The policy collapsed after the switch to 'finetune': it came with a dev return of 20")
