"""The commands, `train` and `load_policy`, as a user meets them."""

import json
import shutil
import sys
from pathlib import Path

import gin
import numpy as np
import pytest
import torch
from toy_battles import hold_simulator
from toy_envs import Cue, Lever
from toy_runs import (
    NO_ENVIRONMENT,
    TINY,
    column,
    contents,
    epochs_kept,
    flags,
    hold_metadrive,
    python,
    run,
    stored,
    tensors,
)

from ginrl.data import UserError
from ginrl.envs.scenarios import SEEDS
from ginrl.experiments import load_policy
from ginrl.experiments.config import shipped
from ginrl.experiments.config.files import find_config


def play(policy, env, seed):
    """The actions and the return of one greedy episode."""
    policy.reset()
    (observation, _), reward, actions, total = env.reset(seed=seed), 0.0, [], 0.0
    while True:
        actions.append(policy.act(observation, reward, greedy=True))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        total += reward
        if terminated or truncated:
            return actions, total


# These need other people's files, and are run in test_pokemon_runs.py and test_language_runs.py.
NEEDY = {
    "pokemon_small_rl": "--data",
    "webshop_qwen": "WebShopTask.catalogue",
    "webshop_smollm_clone": "WebShopTask.catalogue",
    "webshop_smollm_noise": "WebShopTask.catalogue",
}
DOWNLOADS = {"webshop_smollm"}  # test_commands.py checks it with a stand-in for its model
# test_safe_runs.py builds these, and trains from one to the next.
PROTOCOLS = {f"driving_{size}{arm}" for size in ("", "study_") for arm in ("base", "naive", "fixed_budget", "fasb")}
# The extra that a config needs, as its package, and an environment that suits it.
EXTRAS = {"goals": "gymnasium_robotics", "minigrid": "minigrid", "pixels": "minatar"}
ENVS = {
    "manipulation": "Pendulum-v1",
    "robot": "Pendulum-v1",
    "goals": "gymnasium_robotics:PointMaze_UMaze-v3",
    "pixels": "MinAtar/Breakout-v1",
}


@pytest.mark.parametrize("name", NEEDY)
def test_a_shipped_config_names_the_input_that_it_lacks(name, ginrl):
    assert NEEDY[name] in ginrl("check", name, status=2).err


@pytest.mark.parametrize("name", sorted(shipped().keys() - NEEDY.keys() - DOWNLOADS - PROTOCOLS))
def test_every_shipped_config_passes_check(name, ginrl, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    if name.startswith("pokemon"):
        hold_simulator()
    if name in EXTRAS:
        pytest.importorskip(EXTRAS[name])
    env = ENVS.get(name, "CartPole-v1")
    opening = " ".join(find_config(name).read_text().splitlines()[:3])
    extra = ["--env", env] if "--env" in opening else []
    if "--data" in opening:
        sync = flags("Experiment.env_mode = 'sync'")
        ginrl("collect", "--policy", "random", "--env", env, "--episodes", 3, "--out", "data", *sync)
        extra += ["--data", "data"]
    quick = "Experiment.env_mode = 'sync'"
    if name.startswith("driving"):
        hold_metadrive()
    if name.startswith(("driving", "robot")):
        quick = "Experiment.parallel_actors = 1"
    result = ginrl("check", name, *extra, *flags(quick))
    assert "Experiment.l2_coeff = " in result.out and "trained parameters" in result.err
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert {path.name for path in tmp_path.iterdir()} <= {"data"}


def test_check_steps_the_environment(ginrl):
    bindings = flags("GymTask.env_id = @Faulty", "Faulty.fault = 'shape'")
    assert "has shape (5,)" in ginrl("check", TINY, *bindings, status=2).err


def test_the_same_command_finds_its_folder_and_prints_a_table(ginrl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, again, _ = (ginrl("train", TINY, "--seed", seed, "-b", "Experiment.epochs = 1").out for seed in (3, 3, 4))
    assert first == again and first.splitlines()[1].split()[:3] == ["train", "2", "20"]
    assert sorted(path.name[-5:] for path in Path("runs").iterdir()) == ["seed3", "seed4"]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (flags("Agent.gama = 0.9"), "gamma"),
        (flags("trian/Agent.gamma = 0.9"), "train"),
        (["nowhere.gin"], "nowhere.gin: no such file"),
        (["--data", "nowhere.h5"], "nowhere.h5"),
        (["--env", "nowhere.py:Env"], "nowhere.py does not exist"),
        (["--init", "nowhere"], "is not a ginrl run"),
        (["--env", "Pendulum-v1", "--data", "{data}"], "does not fit the task"),
        (["--data", "{nan}"], "'rewards' holds nan at row 1"),
        (flags("TformerTrajEncoder.n_heads = 99"), "leaves no width"),
        (flags("Agent.exploration_type = @BilevelEpsilonGreedy"), "rollout_horizon"),
        (flags("Experiment.script = 'nobody'"), "no scripted policy 'nobody'"),
        (flags("Experiment.train_timesteps_per_epoch = 0"), "nothing to learn from"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_nothing(arguments, cause, ginrl, toy_data, tmp_path):
    nan = tmp_path / "nan.npz"
    endings = {"terminals": [0, 0, 1], "timeouts": [0, 0, 0]}
    np.savez(nan, observations=np.ones((3, 2)), actions=[0, 1, 0], rewards=[0, np.nan, 0], **endings)
    arguments = [argument.format(data=toy_data, nan=nan) for argument in arguments]
    result = ginrl("train", TINY, *arguments, "--dir", tmp_path / "run", status=2)
    assert result.out == "" and result.err.count("Error: ") == 1 and cause in result.err
    assert "Traceback" not in result.err and "In call to" not in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "bindings, cause",
    [
        (["GymTask.env_id = @Faulty", "Faulty.fault = 'nan'", f"Faulty.first_seed = {SEEDS['train'][0]}"], "holds nan"),
        (["import toy_models", "Experiment.tstep_encoder_type = @Poisoned"], "NaN or infinite in 25 updates in a row"),
    ],
)
def test_a_nan_in_training_leaves_the_last_checkpoint(bindings, cause, ginrl, tmp_path):
    more = flags(*bindings, "Experiment.train_batches_per_epoch = 25")
    result = ginrl("train", TINY, *more, "--dir", tmp_path, status=2)
    assert cause in result.err and "Traceback" not in result.err
    assert epochs_kept(tmp_path) == [0] and all(t.isfinite().all() for t in tensors(tmp_path, 0).values())
    assert load_policy(tmp_path).act([1, 0]) in (0, 1)


def test_train_raises_a_constructor_s_error_as_it_was_written(tmp_path):
    with pytest.raises(UserError, match=r"\ATformerTrajEncoder.n_heads = 99 .* d_model is 8\.\Z"):
        run(tmp_path, "TformerTrajEncoder.n_heads = 99")


def test_evaluate_repeats_the_run_s_scores_and_writes_nothing(toy_run, ginrl):
    before, phases = contents(toy_run), json.loads((toy_run / "summary.json").read_text())["phases"]
    for phase, split, extra in (("second", "dev", []), ("first", "heldout", ["--checkpoint", "first"])):
        result = json.loads(ginrl("evaluate", toy_run, "--split", split, "--json", *extra).out)
        assert result == {
            "checkpoint": phases[phase]["checkpoint"],
            "split": split,
            "greedy": True,
            **phases[phase][split],
        }
    assert contents(toy_run) == before


def test_evaluate_takes_another_checkpoint_environment_or_binding(toy_run, ginrl):
    def evaluate(*arguments):
        return json.loads(ginrl("evaluate", toy_run, "--json", *arguments).out)

    path = "first/checkpoints/epoch-000002"
    for name in ("first/last", "first/epoch-2", path, toy_run / path):
        assert evaluate("--checkpoint", name)["checkpoint"] == path
    other = evaluate("--env", f"{TINY.parent}/toy_envs.py:Talkative")
    assert other["mean_bonus"] == 4
    longer = evaluate("-b", "Cue.lengths = [7]", "--episodes", 5)
    assert (longer["episodes"], longer["mean_length"]) == (5, 7)
    for arguments, cause in [
        (["--checkpoint", "epoch-9"], "It has: first/"),
        (["--checkpoint", f"/another/run/{path}"], "does not belong"),
        (["--env", "CartPole-v1"], "was trained on"),
    ]:
        assert cause in ginrl("evaluate", toy_run, *arguments, status=2).err


def test_a_video_has_a_frame_for_each_step(ginrl, tmp_path):
    imageio = pytest.importorskip("imageio.v2")
    pytest.importorskip("pygame")
    run(tmp_path / "run", "GymTask.env_id = 'CartPole-v1'", "Experiment.epochs = 0")
    result = json.loads(
        ginrl("evaluate", tmp_path / "run", "--episodes", 1, "--video", tmp_path / "a.gif", "--json").out
    )
    frames = imageio.mimread(tmp_path / "a.gif")
    assert frames[0].shape[:2] == (400, 600)
    assert result["mean_length"] - 1 <= len(frames) <= result["mean_length"] + 1  # a GIF merges equal frames


def test_load_policy_acts_as_the_run_does_and_leaves_gin_and_torch_alone(toy_run, ginrl, tmp_path):
    gin.parse_config("Cue.prize = 3.0")
    state, config = torch.get_rng_state(), gin.config_str()
    policy = load_policy(toy_run)
    policy.act([1, 0])
    assert torch.get_rng_state().equal(state) and gin.config_str() == config
    assert policy.probabilities.sum() == pytest.approx(1)
    ginrl("collect", toy_run, "--greedy", "--episodes", 6, "--out", tmp_path / "out")
    for trajectory in stored(tmp_path / "out"):
        assert play(policy, Cue(prize=1.0), trajectory.scenario)[0] == trajectory.actions.tolist()
    scored = json.loads(ginrl("evaluate", toy_run, "--episodes", 8, "--json").out)
    assert np.mean([play(policy, Cue(prize=1.0), seed)[1] for seed in range(8)]) == scored["mean_return"]
    with pytest.raises(UserError, match="NaN"):
        policy.act([np.nan, 0])


def test_load_policy_needs_none_of_a_mixture_s_data(toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    mixture = ["MixtureOfDatasets.datasets = [@OfflineDataset(), @OfflineDataset(), @ReplayBuffer()]"]
    mixture += ["MixtureOfDatasets.sampling_weights = [1, 2, 3]", f"OfflineDataset.path = '{data}'"]
    run(tmp_path / "run", *mixture, "Experiment.epochs = 0")
    shutil.rmtree(data)
    assert load_policy(tmp_path / "run").act([1, 0]) in (0, 1)


def test_actions_keep_their_units_in_an_environment_with_other_bounds(ginrl, tmp_path):
    actions = np.float32([[0.5], [-0.5], [0.2]] * 4)
    arrays = {"observations": actions, "actions": actions, "rewards": np.ones(12), "terminals": [0, 0, 1] * 4}
    np.savez(tmp_path / "data.npz", timeouts=np.zeros(12), **arrays)
    run(tmp_path / "run", *NO_ENVIRONMENT, f"OfflineDataset.path = '{tmp_path / 'data.npz'}'", "Experiment.epochs = 1")
    scored = json.loads(ginrl("evaluate", tmp_path / "run", "--json", "-b", "GymTask.env_id = @Lever").out)
    assert scored["mean_return"] == pytest.approx(play(load_policy(tmp_path / "run"), Lever(), 0)[1], abs=1e-5)

    going_on = [f"Run.init = '{tmp_path / 'run'}'", "GymTask.env_id = @Lever"]
    run(tmp_path / "next", *going_on, "Experiment.epochs = 1")
    assert column(tmp_path / "next", "dev/mean_return")[0] == pytest.approx(scored["mean_return"], abs=1e-5)
    shutil.rmtree(tmp_path / "run")
    run(tmp_path / "next", *going_on, "Experiment.epochs = 2")
    assert load_policy(tmp_path / "next", "last").action_space.high < Lever().action_space.high


def test_collect_then_inspect_convert_and_train(ginrl, toy_data, tmp_path):
    out, script = tmp_path / "out", flags("GymTask.scripts = {'oracle': @oracle}")
    command = ["collect", TINY, *script, "--policy", "oracle", "--episodes", 5, "--out", out, "--json"]
    collected = json.loads(ginrl(*command).out)
    assert collected["mean_return"] == collected["mean_length"]
    assert all(t.scenario in SEEDS["train"] for t in stored(out))
    assert "not an empty folder" in ginrl(*command, status=2).err
    info = json.loads(ginrl("data", "info", out, "--json").out)
    assert (info["episodes"], info["mean_return"]) == (5, collected["mean_return"])
    assert json.loads(ginrl("data", "convert", out, tmp_path / "copy", "--json").out) == info
    ginrl("train", TINY, "--data", tmp_path / "copy", "--data", toy_data, "--dir", tmp_path / "run")
    assert json.loads((tmp_path / "run/summary.json").read_text())["phases"]["train"]["data"]["offline_episodes"] == 25


@pytest.mark.parametrize("bound, opened", [([], 4), (["Experiment.parallel_actors = 1"], 1)])
def test_a_run_collects_in_as_many_environments_as_it_is_scored_in_unless_told(
    ginrl, tmp_path, monkeypatch, bound, opened
):
    run(tmp_path / "run", "Experiment.epochs = 0", "Experiment.env_mode = 'sync'", "Experiment.eval_actors = 4")
    played, step = set(), Cue.step
    monkeypatch.setattr(Cue, "step", lambda env, action: played.add(env) or step(env, action))
    ginrl("collect", tmp_path / "run", *flags(*bound), "--episodes", 8, "--out", tmp_path / "out")
    assert (len(played), len(stored(tmp_path / "out"))) == (opened, 8)


OWN_ENV = """
import gin, gymnasium as gym
from own_physics import PAY

@gin.configurable
class Own(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)
    def __init__(self, factor=1):
        self.factor = factor
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 1, PAY * self.factor, True, False, {}
"""
AFTER_THE_MOVE = """
from ginrl.experiments import load_policy, train
from ginrl.experiments.cli import cli
assert load_policy("moved").act(0) in (0, 1)
assert train("moved/config.gin", "Experiment.env_mode = 'sync'", "again")["phases"]["train"]["dev"]["mean_return"] == 6
cli(["evaluate", "moved", "--json"])
"""


def test_a_user_s_environment_outlives_its_files_and_the_run_s_place(ginrl, tmp_path, monkeypatch):
    project, elsewhere = tmp_path / "project", tmp_path / "elsewhere"
    project.mkdir(), elsewhere.mkdir()
    (project / "own_env.py").write_text(OWN_ENV)
    (project / "own_physics.py").write_text("PAY = 2")
    monkeypatch.chdir(elsewhere)
    monkeypatch.setattr(sys, "path", list(sys.path))
    settings = ["env_mode = 'async'", "env_workers = 1", "epochs = 1", "score_heldout = False"]
    bindings = flags("Own.factor = 3", *(f"Experiment.{setting}" for setting in settings))
    assert " 6 " in ginrl("train", TINY, "--env", "../project/own_env.py:Own", *bindings, "--dir", "../run").out
    shutil.rmtree(project)
    (tmp_path / "run").rename("moved")
    result = python("-c", AFTER_THE_MOVE)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["mean_return"] == 6
    assert (
        json.loads(ginrl("evaluate", "moved", "--json", "-b", "Experiment.env_mode = 'sync'").out)["mean_return"] == 6
    )


def test_an_environment_s_file_is_not_mistaken_for_a_namesake(ginrl, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "toy_envs.py").write_text(OWN_ENV)
    assert "Rename" in ginrl("check", TINY, "--env", f"{tmp_path / 'toy_envs.py'}:Cue", status=2).err
