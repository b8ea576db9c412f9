import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from toy_runs import TINY, checkpoint, column, differing, flags, records, run, run_ppo, stored, tensors

from ginrl.agent.task_scales import TaskScales
from ginrl.data import Trajectory, UserError
from ginrl.envs import Episode, GymTask, MultiTask, Scenario
from ginrl.experiments import load_policy
from ginrl.experiments.cli import cli
from ginrl.experiments.rollout.evaluation import average, summarize

ENVS = ["--env", "toy_envs:ToyCue-v0", "--env", f"{TINY.parent}/toy_envs.py:Wage"]


def doors(prize):
    """Two tasks that differ in their sign, their right door and their prize."""
    return [
        "import toy_bandits",
        "Experiment.task = @MultiTask()",
        "MultiTask.tasks = {'small': @small/GymTask(), 'large': @large/GymTask()}",
        "GymTask.env_id = @Doors",
        "small/GymTask.kwargs = {'sign': -1.0}",
        f"large/GymTask.kwargs = {{'prize': {prize}, 'noise': 0.3}}",
    ]


def command(*words):
    return CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False).stdout


def test_repeated_env_scores_each_task_by_name_and_labels_its_trajectories(tmp_path):
    folder = tmp_path / "run"
    table = command("train", TINY, *ENVS, "--dir", folder, *flags("Experiment.stop = {'train/Wage/mean_return': 7}"))
    phase = json.loads((folder / "summary.json").read_text())["phases"]["train"]
    assert phase["tasks"] == ["ToyCue-v0", "Wage"]
    assert phase["headline"] == ["mean_return", "ToyCue-v0/mean_return", "Wage/mean_return"]
    heldout = phase["heldout"]
    assert (heldout["Wage/mean_return"], heldout["Wage/episodes"], heldout["episodes"]) == (6, 3, 6)
    assert heldout["mean_return"] == pytest.approx((6 + heldout["ToyCue-v0/mean_return"]) / 2)
    assert "train: Wage 6 6" in " ".join(table.split())
    assert set(column(folder, "train/Wage/mean_return")) == set(column(folder, "dev/Wage/mean_return")) == {6}

    ended = [t for t in stored(folder / "buffer") if t.terminated or t.truncated]
    assert {t.task for t in ended} == {"ToyCue-v0", "Wage"}
    assert all((t.rewards.sum() == 6) == (t.task == "Wage") for t in ended)

    both = json.loads(command("evaluate", folder, "--json"))
    alone = json.loads(command("evaluate", folder, "--json", *ENVS[:2]))
    assert both["ToyCue-v0/mean_return"] == alone["mean_return"] == phase["dev"]["ToyCue-v0/mean_return"]
    assert load_policy(folder).act(np.zeros(2)) in (0, 1)


def test_each_task_may_have_its_own_data_and_unlabelled_data_is_refused(tmp_path):
    random = [TINY, "--policy", "random", "--episodes", 4]
    command("collect", *random, *ENVS[2:], "--out", tmp_path / "wage")
    command("collect", *random, *ENVS, "--out", tmp_path / "a=b")  # these say their tasks themselves
    train = ["train", TINY, *ENVS, "--dir", tmp_path / "run", "--data", tmp_path / "a=b", "--data"]
    with pytest.raises(UserError, match=r"name no task.*--data 'ToyCue-v0=PATH'"):
        command(*train, tmp_path / "wage")
    with pytest.raises(UserError, match=r"episodes of \['Wages'\], but the run's tasks are"):
        command(*train, f"Wages={tmp_path / 'wage'}")
    assert "The data's mean return on Wage: 6\n" in command(*train, f"Wage={tmp_path / 'wage'}")

    with pytest.raises(
        UserError, match=r"data of the task 'Wage', but its episodes name the tasks \['ToyCue-v0', 'Wage"
    ):
        command("check", TINY, *ENVS, "--data", f"Wage={tmp_path / 'a=b'}")
    with pytest.raises(UserError, match="but the run has one task"):
        command("check", TINY, *ENVS[2:], "--data", tmp_path / "a=b")


@pytest.mark.parametrize("train", [run, run_ppo])
def test_a_tasks_reward_scale_changes_neither_learning_nor_selection(tmp_path, train):
    """A power of two scales floats exactly, so the weights must agree bit for bit."""
    unseen = ["FFTstepEncoder.hide_rl2s = True"] if train is run else []  # PPO's encoder never sees a reward
    plain = train(tmp_path / "plain", *doors(1.0), *unseen)["train"]
    scaled = train(tmp_path / "scaled", *doors(4096.0), *unseen)["train"]
    assert plain["updates"] > 0
    assert not differing(*(tensors(tmp_path / name, plain["epochs"]) for name in ("plain", "scaled")))
    assert scaled["checkpoint"] == plain["checkpoint"]
    assert scaled["heldout"]["large/mean_return"] == 4096 * plain["heldout"]["large/mean_return"]


def test_one_agent_learns_a_small_task_beside_a_large_noisy_one(tmp_path):
    budget = ["Experiment.epochs = 3", "Experiment.train_batches_per_epoch = 20", "Experiment.batch_size = 32"]
    dev = run(tmp_path, *doors(1000.0), *budget, "FFTstepEncoder.hide_rl2s = True", "Experiment.dev_episodes = 10")
    assert dev["train"]["dev"]["small/mean_return"] == 1
    assert dev["train"]["dev"]["large/mean_return"] > 700


def test_a_resumed_run_of_several_tasks_equals_an_unbroken_one(tmp_path):
    settings = [*doors(10.0), "Agent.cloning_schedule_type = @CloningSchedule"]
    run(tmp_path / "whole", *settings)
    run(tmp_path / "parts", *settings, "Experiment.epochs = 1")
    run(tmp_path / "parts", *settings)
    assert not differing(tensors(tmp_path / "whole", 2), tensors(tmp_path / "parts", 2))
    whole, parts = (
        json.loads((checkpoint(tmp_path / name, 2) / "state.json").read_text()) for name in ("whole", "parts")
    )
    assert (whole["learner"], whole["scenarios"]) == (parts["learner"], parts["scenarios"])
    assert records(tmp_path / "whole", "learn/large/reward_scale")[-1]["learn/large/reward_scale"] > 10


def test_selection_weighs_each_gain_by_its_tasks_scale():
    task = MultiTask({"small": GymTask(), "large": GymTask()})

    def score(small, large):
        returns = {"small": small, "large": large}
        episodes = [Episode(Scenario(0, task=name), total) for name, own in returns.items() for total in own]
        return list(task.score(summarize(task, episodes)))

    best = score([1, 1], [900, 900])
    wins, best = task.challenge(score([0, 1], [1000, 1000]), best)  # the higher plain mean: -0.5 + 0.1
    assert (wins, best) == (False, [1, 900, 1, 1000])
    assert task.challenge(score([1, 0.9], [1000, 1000]), best) == (True, [0.95, 1000, 1, 1000])


def test_a_task_of_weight_zero_has_no_say_in_selection():
    task = MultiTask({"trained": GymTask(), "unseen": GymTask()}, [1, 0])

    def score(**returns):
        return list(task.score(summarize(task, [Episode(Scenario(0, task=name), r) for name, r in returns.items()])))

    assert task.challenge(score(trained=0.9, unseen=0), score(trained=0.8, unseen=1))[0]


def test_an_episode_that_does_not_report_success_is_a_failure():
    won = {"success": 1.0, "success_once": 1.0, "seconds": 3.0}
    means = average([won, {}, {}, {}])
    assert (means["mean_success"], means["mean_success_once"], means["mean_seconds"]) == (0.25, 0.25, 3)


def test_relabelled_rewards_are_scaled_before_their_task_has_paid_anything():
    scales = TaskScales(None, gamma=0.9)
    scales.resume({"task_peaks": {"paid": [4.0], "unpaid": []}})
    scaled = scales.scaled(np.float32([0, 1, 0, 1000, 0, 0]), ["paid", "unpaid", "unpaid"], [3, 3, 3])
    assert scaled.tolist() == [0, 0.25, 0, 1, 0, 0]


def test_one_rare_loss_does_not_set_a_task_s_scale():
    def paying(reward):
        return replace(Trajectory.from_arrays(np.zeros((2, 1)), [0], [reward], terminated=True), task="rare")

    scales = TaskScales(None, gamma=0.9)
    scales.resume({"task_peaks": {"rare": [], "other": []}})
    scales.observe([paying(-1000), *[paying(2)] * 30, *[paying(0)] * 900])
    assert scales.metrics()["rare/reward_scale"] == 2


def test_weights_are_shares_of_the_steps_whatever_the_episodes_lengths():
    lengths = {"short": 2, "long": 20, "unseen": 5}
    scenarios = MultiTask(dict.fromkeys(lengths, GymTask()), [1, 3, 0]).scenarios("train")
    steps = Counter()
    for _ in range(3000):
        scenario = scenarios.next()
        scenarios.observe(Episode(scenario, length=lengths[scenario.task]))
        steps[scenario.task] += lengths[scenario.task]
    assert steps.keys() == {"short", "long"}
    assert steps["long"] / steps.total() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([["CartPole-v1", "Pendulum-v1"]], r"(?s)spaces differ.*CartPole-v1: .*Discrete\(2\).*Pendulum-v1: .*Box\(-2"),
        ([["CartPole-v1", "CartPole-v1"]], "need different names"),
        ([["CartPole-v1", "Acrobot-v1"], [1]], "one weight to each"),
        ([[]], "must list"),
    ],
)
def test_tasks_that_cannot_share_a_run_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        MultiTask(*arguments).spaces()
