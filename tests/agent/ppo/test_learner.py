"""PPO in the real loop."""

import json

import numpy as np
import pytest
import torch
from toy_runs import NO_ENVIRONMENT, RELAY, TINY_PPO, column, differing, flags, records, run_ppo, tensors

from ginrl.agent.ppo.rollouts import Span
from ginrl.agent.ppo.steps import Steps
from ginrl.data import UserError, Window
from ginrl.envs import TMaze
from ginrl.experiments import Experiment, load_policy
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.training.rehearsal import made_up_episode

TRANSFORMER = [
    "Experiment.traj_encoder_type = @TformerTrajEncoder",
    *(f"TformerTrajEncoder.{setting}" for setting in ("d_model = 8", "d_ff = 8", "n_heads = 2", "n_layers = 2")),
]
GRU = ["Experiment.traj_encoder_type = @GRUTrajEncoder", "GRUTrajEncoder.d_hidden = 8", "GRUTrajEncoder.d_output = 8"]
WITH_REWARDS = ["Experiment.tstep_encoder_type = @FFTstepEncoder", "FFTstepEncoder.d_hidden = 8"]
LONG = ["Cue.lengths = [4, 17, 29]", "Experiment.max_seq_len = 3"]
CASES = {
    "memoryless": ["MLPTstepEncoder.normalize_inputs = True"],
    "continuous": ["GymTask.env_id = 'Pendulum-v1'", "Experiment.max_eval_steps = 2", "PPO.popart = True"],
    "masked": ["GymTask.env_id = @Masked", *TRANSFORMER],
    "transformer": [*TRANSFORMER, *WITH_REWARDS, *LONG],
    "rotary, in pieces": [
        *TRANSFORMER,
        *LONG,
        "TformerTrajEncoder.position = 'rotary'",
        "Experiment.traj_save_len = 4",
    ],
    "gru, shared": [*GRU, *WITH_REWARDS, *LONG, "PPO.share_encoder = True", "PPO.shuffle = 'minibatches'"],
    "team": [*RELAY, "Relay.lives = [3, 14, 25]", *GRU, *WITH_REWARDS, "Experiment.max_seq_len = 2"],
}


@pytest.mark.parametrize("case", CASES)
def test_the_first_minibatch_of_each_rollout_meets_the_policy_that_acted(case, tmp_path):
    """With one minibatch, so that every step is in it; beside a second pass, which does see a change."""
    settings = ["Experiment.epochs = 4", "Experiment.log_interval = 1", "Experiment.learning_rate = 0.05"]
    run_ppo(tmp_path, *CASES[case], *settings, "PPO.minibatch_size = 1000", "Experiment.val_interval = 9")
    errors, kls = column(tmp_path, "learn/ratio_error"), column(tmp_path, "learn/kl")
    assert len(errors) == 8 and max(errors[::2]) < 2e-6 and max(map(abs, kls[::2])) < 1e-6 and min(errors[1::2]) > 1e-4


def test_the_loss_is_the_sum_of_its_weighted_terms(tmp_path):
    weights = ["PPO.value_coeff = 0.25", "PPO.entropy_coeff = 0.1", "PPO.kl_coeff = 3.0", "Experiment.log_interval = 1"]
    run_ppo(tmp_path, *weights, "Experiment.learning_rate = 0.1")
    for record in records(tmp_path, "learn/loss"):
        r = {name.removeprefix("learn/"): value for name, value in record.items()}
        total = r["policy_loss"] + 0.25 * r["value_loss"] - 0.1 * r["entropy"] + r["kl_weight"] * r["kl"]
        assert r["loss"] == pytest.approx(total, abs=1e-5)
    assert max(column(tmp_path, "learn/kl")) > 1e-3


def test_the_kl_weight_adapts_once_a_rollout_and_survives_a_resume(tmp_path):
    settings = ["PPO.kl_coeff = 0.2", "Experiment.learning_rate = 1e-6"]
    run_ppo(tmp_path, *settings)
    run_ppo(tmp_path, *settings, "Experiment.epochs = 3")
    assert column(tmp_path, "learn/kl_weight") == pytest.approx([0.2, 0.1, 0.05])


def test_the_rate_decays_linearly(tmp_path):
    run_ppo(tmp_path, "Experiment.lr_decay = 'linear'", "Experiment.epochs = 4")
    assert column(tmp_path, "learn/learning_rate") == pytest.approx([0.01, 0.0075, 0.005, 0.0025])


def test_minibatches_cover_every_step_or_are_whole_runs():
    with ConfigRequest([TINY_PPO]).load().active():
        spaces = Experiment().find_spaces()
    steps = Steps([Span(Window(made_up_episode(spaces, 10), 0, 10), 0)], spaces, False, torch.device("cpu"))
    groups = steps.groups(4, np.random.default_rng(0))
    assert list(map(len, groups)) == [4, 3, 3] and sorted(np.concatenate(groups)) == list(range(10))
    assert [run.tolist() for run in steps.runs(4)] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_time_limit_bootstraps_and_a_termination_does_not(tmp_path):
    """Reward 1 at every step, and nothing to tell the steps apart by."""
    settings = ["PPO.gamma = 0.9", "PPO.minibatch_size = 100", "PPO.epochs = 10", "Experiment.epochs = 25"]
    settings += ["Experiment.learning_rate = 0.03", "Experiment.val_interval = 99", "Experiment.ckpt_interval = 99"]
    values = []
    for ending in ("truncated", "terminated"):
        run_ppo(tmp_path / ending, *settings, "GymTask.env_id = @Steady", f"Steady.ending = {ending!r}")
        weights = tensors(tmp_path / ending, 25)
        hidden = weights["value_trunk.tstep_encoder.layers.0.bias"].tanh()
        values.append(float(weights["value.weight"] @ hidden + weights["value.bias"]))
    assert values[0] == pytest.approx(10, abs=0.3) and 2 < values[1] < 4.1


def test_it_learns_what_needs_memory_and_the_policy_loads(tmp_path):
    task = [
        "GymTask.env_id = @TMaze",
        "TMaze.length = 2",
        "Experiment.max_seq_len = 3",
        "MLPTstepEncoder.widths = [16]",
    ]
    budget = ["epochs = 25", "parallel_actors = 32", "train_timesteps_per_epoch = 6", "heldout_episodes = 30"]
    budget += ["val_interval = 25", "ckpt_interval = 25", "learning_rate = 5e-3"]
    settings = [*task, *GRU, "PPO.minibatch_size = 64", "PPO.entropy_coeff = 0.02", "PPO.share_encoder = True"]
    summary = run_ppo(tmp_path, *settings, *(f"Experiment.{line}" for line in budget))
    assert summary["train"]["heldout"]["mean_return"] == 1
    policy, env = load_policy(tmp_path), TMaze(2)
    for seed in range(6):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        for _ in range(3):
            observation, reward, *_ = env.step(policy.act(observation, greedy=True))
        assert reward == 1


def test_no_illegal_action_is_taken(tmp_path):
    run_ppo(tmp_path, "GymTask.env_id = @Masked", "Experiment.sample_actions = True")
    assert column(tmp_path, "train/mean_illegal") == [0, 0] and column(tmp_path, "heldout/mean_illegal") == [0]


CLONING = ["Experiment.train_batches_per_epoch = 30", "Experiment.batch_size = 4", "Experiment.max_seq_len = 3"]


@pytest.mark.parametrize("memory", [[], GRU], ids=["memoryless", "gru"])
def test_a_phase_clones_a_script_and_the_next_goes_on_from_it(memory, tmp_path):
    phases = ["Run.phases = ['show', 'clone', 'tune']", "GymTask.scripts = {'oracle': @oracle}"]
    phases += ["show/Experiment.script = 'oracle'", "show/Experiment.train_batches_per_epoch = 0"]
    summary = run_ppo(tmp_path, *CLONING, *memory, *phases, "clone/Experiment.train_timesteps_per_epoch = 0")
    assert summary["show"]["updates"] == 0 and summary["clone"]["updates"] == 60
    for phase in ("clone", "tune"):
        assert summary[phase]["heldout"]["mean_return"] == summary[phase]["heldout"]["mean_length"]


def test_cloning_needs_no_environment(toy_data, tmp_path):
    summary = run_ppo(tmp_path, *CLONING, *NO_ENVIRONMENT, f"OfflineDataset.path = {str(toy_data)!r}")
    assert summary["train"]["heldout"]["action_nll"] == pytest.approx(np.log(2), abs=0.3)  # of a random policy


def test_cloning_data_without_rewards_teaches_the_value_nothing(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "a.npz", obs=rng.normal(size=(40, 2)), acts=np.zeros(40, int), episode=np.arange(40) // 10)
    run_ppo(tmp_path / "run", *CLONING, *NO_ENVIRONMENT, f"OfflineDataset.path = {str(tmp_path / 'a.npz')!r}")
    losses = [row["learn/value_loss"] for row in records(tmp_path / "run") if "learn/value_loss" in row]
    assert losses and not any(losses)


def test_a_run_repeats_in_workers_and_can_be_evaluated_and_recorded(ginrl, tmp_path):
    run_ppo(tmp_path / "a", *GRU, *RELAY)
    summary = run_ppo(tmp_path / "b", *GRU, *RELAY, "Experiment.env_mode = 'async'")
    assert records(tmp_path / "a") == records(tmp_path / "b")
    assert not differing(tensors(tmp_path / "a", 2), tensors(tmp_path / "b", 2))
    again = ginrl("evaluate", tmp_path / "a", "--split", "heldout", "--json", *flags("Experiment.eval_actors = 1"))
    assert json.loads(again.out)["mean_return"] == summary["train"]["heldout"]["mean_return"]
    ginrl("collect", tmp_path / "a", "--episodes", 2, "--out", tmp_path / "data")
    assert json.loads(ginrl("data", "info", tmp_path / "data", "--json").out)["steps"] == 20


def test_it_learns_in_bf16(tmp_path):
    settings = ["Experiment.mixed_precision = 'bf16'", "Experiment.parallel_actors = 16", "PPO.minibatch_size = 32"]
    summary = run_ppo(tmp_path, *settings, "PPO.gamma = 0.1")["train"]["heldout"]
    assert summary["mean_return"] == summary["mean_length"]


@pytest.mark.parametrize("reset", [-2.0, [-2.0]])
def test_loaded_noise_is_reset_once_and_then_learnt(reset, tmp_path):
    def log_std(run, epoch):
        return tensors(tmp_path / run, epoch)["actor.log_std"].item()

    run_ppo(tmp_path / "base", *CASES["continuous"], "PPO.log_std_init = -5.0", "Experiment.epochs = 0")
    # One update an epoch, and Adam's first moves each weight by the learning rate.
    one_update = ["PPO.epochs = 1", "PPO.minibatch_size = 1000", "Experiment.learning_rate = 0.01"]
    tune = [*CASES["continuous"], *one_update, f"Run.init = '{tmp_path / 'base'}'", "PPO.entropy_coeff = 100.0"]
    run_ppo(tmp_path / "kept", *tune, "Experiment.epochs = 1")
    assert log_std("kept", 1) == pytest.approx(-4.99, abs=1e-3)
    for epochs in (1, 2):  # the second resumes the first
        run_ppo(tmp_path / "reset", *tune, f"PPO.log_std_reset = {reset}", f"Experiment.epochs = {epochs}")
        assert log_std("reset", epochs) == pytest.approx(-2 + 0.01 * epochs, abs=1e-3)
    only_plays = ["Experiment.epochs = 1", "Experiment.train_batches_per_epoch = 0"]
    run_ppo(tmp_path / "played", *tune, f"PPO.log_std_reset = {reset}", *only_plays)
    assert log_std("played", 1) == -5


@pytest.mark.parametrize(
    "case, reset, cause",
    [("memoryless", -1.0, "is for actions in a Box"), ("continuous", [-1.0, -1.0], "each of the action's 1 entries")],
)
def test_a_noise_reset_that_does_not_fit_the_actions_is_refused(case, reset, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        run_ppo(tmp_path, *CASES[case], f"PPO.log_std_reset = {reset}")
