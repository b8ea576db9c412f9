"""Runs that search for failures and fine-tune on them: on a toy with a cost, and on MetaDrive."""

import shutil
import signal

import numpy as np
import pytest
from toy_runs import COSTS, REPLAY, SEARCH, TINY, TINY_PPO, column, flags, hold_metadrive, records, run, run_ppo, stored

from ginrl.data import Batch, Spaces, UserError, Window
from ginrl.envs.safety import FailureSearch
from ginrl.experiments import load_policy, train
from ginrl.experiments.analysis.comparison import compare
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.run import experiment_of, started


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safe") / "base"
    run_ppo(folder, *COSTS, *SEARCH)
    return folder


@pytest.mark.parametrize("config", [TINY, TINY_PPO], ids=["Agent", "PPO"])
@pytest.mark.parametrize("weight, on_ice", [(0.0, 1), (2.0, 0)])
def test_either_learner_avoids_a_cost_only_under_a_penalty(tmp_path, config, weight, on_ice):
    phases = ["Run.phases = ['search', 'tune']", *(f"search/{b}" for b in SEARCH), f"tune/{REPLAY[0]}", REPLAY[1]]
    budget = [
        "tune/Experiment.epochs = 12",
        "tune/Experiment.train_batches_per_epoch = 20",
        "Experiment.select = 'last'",
    ]
    penalty = [f"Penalty.minimum = {weight}", f"Penalty.maximum = {weight}", "Experiment.max_seq_len = 2"]
    wide = ["Experiment.parallel_actors = 8", "Experiment.val_interval = 20", "Experiment.heldout_episodes = 4"]
    tuned = train(config, [*COSTS, *phases, *budget, *penalty, *wide], tmp_path)["phases"]["tune"]
    assert (tuned["heldout"]["mean_cost"], tuned["heldout"]["mean_return"]) == (on_ice, 1.5 + on_ice / 2)
    assert tuned["scenarios"]["replay_fraction"] == pytest.approx(0.5, abs=0.1)


def test_stored_rewards_stay_raw_and_learning_sees_the_penalty(tmp_path):
    from toy_envs import Shortcut

    run(tmp_path, *COSTS, REPLAY[0], "FailureSampler.fraction = 0.0", "Penalty.minimum = 0.25")
    episodes = stored(tmp_path / "buffer/fifo")
    batch = Batch.pack([Window(t, 1, 2) for t in episodes], Spaces(Shortcut.observation_space, Shortcut.action_space))
    raw, costs = (np.array([t.rewards[1] for t in episodes]), np.array([t.extras["cost"][1] for t in episodes]))
    assert set(raw) == {0.5, 1.0} and set(costs) == {0, 1}
    assert batch.rl2[batch.rows + 1, 0].tolist() == raw.tolist()
    assert batch.rewards.tolist() == (raw - 0.25 * costs).tolist()


def test_the_failures_come_with_init_and_the_offset_survives_a_resume(base, tmp_path):
    shutil.copytree(base, tmp_path / "base")
    tune = [
        *COSTS,
        *REPLAY,
        f"Run.init = '{tmp_path / 'base'}'",
        "Penalty.mode = 'feedback'",
        "Experiment.score_last = True",
    ]
    run_ppo(tmp_path / "whole", *tune, "Experiment.epochs = 4")
    run_ppo(tmp_path / "broken", *tune)
    shutil.rmtree(tmp_path / "base")
    result = run_ppo(tmp_path / "broken", *tune, "Experiment.epochs = 4")["train"]
    assert records(tmp_path / "broken", "scenarios/offset") == records(tmp_path / "whole", "scenarios/offset")
    assert len(set(column(tmp_path / "whole", "scenarios/offset"))) == 4 and result["scenarios"]["records"] > 0

    buffer = tmp_path / "broken/scenarios/failures.jsonl"
    buffer.write_text(buffer.read_text().split("\n", 1)[1])
    with pytest.raises(UserError, match="has changed since this phase began"):
        run_ppo(tmp_path / "broken", *tune, "Experiment.epochs = 5")


def test_an_interrupted_search_repeats_only_its_unfinished_epoch_and_finds_the_same_failures(tmp_path, monkeypatch):
    search = [*COSTS, *SEARCH, "Experiment.epochs = 4", "Experiment.sample_actions = False"]
    observe, played = FailureSearch.observe, []

    def observe_and_stop(self, episode):
        observe(self, episode)
        played.append(episode.scenario.seed)
        if len(played) == 15:  # half way through the second epoch
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(FailureSearch, "observe", observe_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run_ppo(tmp_path / "broken", *search)
        found = run_ppo(tmp_path / "broken", *search)["train"]["scenarios"]
    assert [seed - played[0] for seed in played] == [*range(15), *range(10, 40)] and found["searched"] == 40
    assert found == run_ppo(tmp_path / "whole", *search)["train"]["scenarios"] and found["records"] > 0
    broken, whole = ((tmp_path / name / "scenarios/failures.jsonl").read_text() for name in ("broken", "whole"))
    assert broken == whole


def test_mistakes_get_one_message_before_a_run_is_made(base, tmp_path, ginrl):
    def refusal(*words):
        error = ginrl("train", *words, "--dir", tmp_path / "run", status=2).err
        assert not (tmp_path / "run").exists()
        return error

    shutil.copytree(base, tmp_path / "base")
    with (tmp_path / "base/scenarios/failures.jsonl").open("a") as file:
        file.write('{"format":1,"se')
    tune = [TINY_PPO, *flags(*COSTS, *REPLAY)]
    assert "There is no failure buffer" in refusal(*tune)
    assert f"{tmp_path}/base/scenarios/failures.jsonl, line" in refusal(*tune, "--init", tmp_path / "base")
    assert "needs Experiment.env_mode = 'async'" in refusal("driving_base", *flags("Experiment.env_mode = 'sync'"))
    assert "Splits must not overlap" in refusal("driving_fasb", *flags("MetaDriveTask.train = (0, 6000)"))


def test_a_penalty_on_a_task_without_costs_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"step 1.*every step needs a finite info\['cost'\]"):
        run_ppo(tmp_path, *COSTS[1:], REPLAY[0], "FailureSampler.fraction = 0.0")


def test_the_shipped_arms_differ_in_method_alone_and_the_search_covers_their_scenarios():
    def built(name, phase):
        with started(config := ConfigRequest([f"driving_{name}"]).load()):
            experiment = experiment_of(phase)
            return experiment, experiment.make_scenarios(), config.flat()

    search, finder, _ = built("base", "search")
    assert search.epochs * search.train_scenarios_per_epoch == len(finder.seeds)
    shared, weights = [], []
    for arm in ("naive", "fixed_budget", "fasb"):
        experiment, scenarios, settings = built(arm, "train")
        assert set(scenarios.source.seeds) <= set(finder.seeds)
        assert experiment.epochs * experiment.parallel_actors * experiment.train_timesteps_per_epoch == 300_288
        shared.append({k: v for k, v in settings.items() if k.startswith(("Experiment.", "PPO.", "MetaDrive", "Run."))})
        weights.append((scenarios.sampler.fraction, scenarios.next().cost_weight, scenarios.next().budget))
    assert shared[0] == shared[1] == shared[2]
    assert weights == [(0, 0, 0.3), (0, 1, 0.05), (0.05, 0.01875, 0.3)]  # replays; a uniform draw's weight and budget


SMALL = [
    "MetaDriveTask.config = {'map': 'S'}",
    "MetaDriveTask.max_episode_steps = 150",
    "MetaDriveTask.train = (2000, 2004)",
    "MLPTstepEncoder.widths = [32]",
    "Experiment.parallel_actors = 1",
    "Experiment.dev_episodes = 2",
    "Experiment.heldout_episodes = 2",
]


def test_the_protocol_in_small(tmp_path, ginrl):
    hold_metadrive()
    sizes = [
        "Experiment.epochs = 1",
        "gate/Experiment.epochs = 0",
        "demonstrate/Experiment.train_timesteps_per_epoch = 600",
        "clone/Experiment.train_batches_per_epoch = 500",
        "FailureBuffer.least_risk = 0.0",
    ]
    searched = train("driving_base", [*SMALL, *sizes], tmp_path / "base")["phases"]["search"]
    assert searched["scenarios"]["searched"] == 4 and searched["heldout"]["mean_route"] > 0.5

    tune = [
        "Experiment.epochs = 3",
        "FailureSampler.fraction = 1.0",
        "Experiment.train_timesteps_per_epoch = 1000",
        "Experiment.score_last = True",
    ]
    ginrl("train", "driving_fasb", "--init", tmp_path / "base", "--dir", tmp_path / "fasb", *flags(*SMALL, *tune))
    arms = compare([tmp_path / "base", tmp_path / "fasb"])["arms"]
    assert arms["base"]["base"] and arms["fasb"]["last"]["replay_fraction"]["mean"] == 1
    assert arms["fasb"]["selected"].keys() > {"mean_ses", "mean_collision", "mean_cost"}
    assert load_policy(tmp_path / "fasb").act(np.zeros(259, np.float32)).shape == (2,)


def test_a_base_that_stands_still_fails_its_gate_before_any_search_and_no_arm_takes_it(tmp_path, ginrl, monkeypatch):
    hold_metadrive()
    monkeypatch.chdir(tmp_path)
    assert "runs/driving_base is not a ginrl run" in ginrl("train", "driving_naive", status=2).err
    untrained = flags(*SMALL, "demonstrate/Experiment.epochs = 0", "clone/Experiment.epochs = 0")
    for _ in range(2):  # the same command again does not get past it
        error = ginrl("train", "driving_base", "--dir", "runs/driving_base", *untrained, status=2).err
        assert "every checkpoint of the phase 'gate'" in error and "mean_ses -0.5" in error and "mean_cost 0," in error
    assert not (tmp_path / "runs/driving_base/search").exists()
    assert "heldout" not in (tmp_path / "runs/driving_base/metrics.jsonl").read_text()
    assert "no checkpoint 'search/best'" in ginrl("train", "driving_naive", *flags(*SMALL), status=2).err
