import pytest
from toy_runs import PHASES, column, contents, epochs_kept, records, run

from ginrl.data import UserError

MANY = "Experiment.epochs = 9"


@pytest.mark.parametrize(
    "binding, name, epochs",
    [
        ("stop = {'env_steps': 41, 'train/mean_length': 99}", "env_steps", 3),
        ("stop = {'recent/mean_length': 3}", "recent/mean_length", 1),
        ("stop = {'dev/mean_length': 3}", "dev/mean_length", 0),
        ("stop_below = {'learn/learning_rate': 0.5}", "learn/learning_rate", 1),
    ],
)
def test_any_criterion_ends_the_phase_with_a_scored_checkpoint(binding, name, epochs, tmp_path):
    rare = ["Experiment.val_interval = 7", "Experiment.ckpt_interval = 7"]
    summary = run(tmp_path, MANY, *rare, f"Experiment.{binding}")["train"]
    assert summary["epochs"] == epochs == epochs_kept(tmp_path)[-1] == records(tmp_path, "dev/episodes")[-1]["epoch"]
    assert list(summary["stopped"]) == [name] and "heldout" in summary


def test_a_stopped_run_stays_finished_until_its_criterion_is_raised(tmp_path):
    first = run(tmp_path, MANY, *PHASES, "Experiment.stop = {'epoch': 1}")
    before = {name: text for name, text in contents(tmp_path).items() if name != "run.json"}
    assert run(tmp_path, MANY, *PHASES, "Experiment.stop = {'epoch': 1}") == first
    assert before.items() <= contents(tmp_path).items()
    later = run(tmp_path, MANY, *PHASES, "Experiment.stop = {'epoch': 1}", "second/Experiment.stop = {'epoch': 2}")
    assert later["first"] == first["first"] and later["second"]["stopped"] == {"epoch": 2}


@pytest.mark.parametrize(
    "name, hint, updates",
    [
        ("episode_reward_mean", "recent/mean_return", 0),
        ("heldout/mean_return", "dev/mean_return", 0),
        ("train/mean_retrun", "Did you mean 'train/mean_return'", 0),
        ("learn/los", "Did you mean 'learn/loss'", 1),
    ],
)
def test_a_name_that_is_no_metric_is_refused(name, hint, updates, tmp_path):
    with pytest.raises(UserError, match=f"Experiment.stop names '{name}', which is no metric.*{hint}"):
        run(tmp_path, MANY, f"Experiment.stop = {{'{name}': 1}}")
    assert updates == (len(records(tmp_path, "learn/loss")) if (tmp_path / "metrics.jsonl").exists() else 0)


def test_recent_episodes_reach_back_over_epochs_and_resumes(tmp_path):
    settings = ["Cue.lengths = [5]", "Experiment.recent_episodes = 10"]
    run(tmp_path, *settings)
    run(tmp_path, *settings, "Experiment.epochs = 3")
    assert column(tmp_path, "recent/episodes") == [4, 8, 10]
    assert column(tmp_path, "recent/mean_return")[1] == sum(column(tmp_path, "train/mean_return")[:2]) / 2
