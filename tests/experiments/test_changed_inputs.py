"""A run notices when what it was made from has changed behind an unchanged command."""

import json
import resource
import sys
from pathlib import Path

import gin
import numpy as np
import pytest
from gymnasium.spaces import Box
from toy_runs import TINY, TINY_PPO, contents, flags, run, run_ppo

from ginrl.data import FixedDataset, Spaces, Trajectory, UserError
from ginrl.experiments import train
from ginrl.experiments.commands.sweep.grid import grid
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.storage.study import StudyFolder
from ginrl.experiments.training.incoming import in_units

FIELD = '''
"""A task."""
from toy_envs import Cue

class Field(Cue):
    def step(self, action):
        from prices import PRIZE
        observation, reward, *rest = super().step(action)
        return observation, PRIZE * reward, *rest
'''
COMMAND = [TINY_PPO, "--env", "field.py:Field"]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    Path("field.py").write_text(FIELD)
    Path("prices.py").write_text("PRIZE = 1\n")
    yield tmp_path
    for name in ("field", "prices"):
        sys.modules.pop(name, None)


def test_an_edited_environment_is_refused_unless_one_command_allows_it_and_compare_flags_it(here, ginrl):
    ginrl("train", *COMMAND, "--dir", "a")
    Path("field.py").write_text(FIELD.replace("A task.", "The same task.") + "# A comment.\n")
    ginrl("train", *COMMAND, "--dir", "a", *flags("Experiment.epochs = 3"))
    ginrl("train", *COMMAND, "--dir", "b", *flags("Experiment.epochs = 3", "PPO.clip = 0.1"))
    assert not json.loads(ginrl("compare", "a", "b", "--json").out)["warnings"]

    Path("prices.py").write_text("PRIZE = 10\n")
    before = contents(here / "a")
    for command in ([*COMMAND, "--dir", "a"], ["--dir", "a", *flags("Experiment.epochs = 4")]):
        assert "a trained: prices." in ginrl("train", *command, status=2).err
    assert contents(here / "a") == before

    ginrl("train", "--dir", "a", *flags("Experiment.epochs = 4", "Run.allow_changed_code = True"))
    assert Path("a/code/prices.py").read_text() == "PRIZE = 10\n"
    assert Path("a/code/before-resume-2/prices.py").read_text() == "PRIZE = 1\n"
    assert "code was edited" in json.loads(ginrl("compare", "a", "b", "--json").out)["warnings"][-1]
    Path("prices.py").write_text("PRIZE = 100\n")
    assert "has changed" in ginrl("train", "--dir", "a", status=2).err


def finished_sweep(ginrl, command, vary):
    runs = grid(ConfigRequest([TINY_PPO]), vary, "0")
    Path("study").mkdir()
    StudyFolder("study").update({each.name: {"varied": each.varied} for each in runs})
    for each in runs:
        ginrl("train", *command, *flags(*each.request.bindings), "--seed", 0, "--dir", f"study/{each.name}")
    return ["sweep", *command, "--seeds", "0", "--dir", "study"]


def test_a_sweep_gains_no_arm_on_an_edited_environment(here, ginrl):
    sweep = finished_sweep(ginrl, COMMAND, ["PPO.clip = [0.1]"])
    Path("field.py").write_text(FIELD.replace("PRIZE * ", "2 * PRIZE * "))
    assert "has changed" in ginrl(*sweep, "--vary", "PPO.clip = [0.3]", status=2).err


@pytest.mark.parametrize("axis", ["PPO.gamma = [0.99]", "train/Experiment.epochs = [2]", "train/PPO.epochs = [2]"])
def test_a_new_axis_that_holds_the_old_value_reuses_the_runs(here, ginrl, caplog, axis):
    sweep = finished_sweep(ginrl, [TINY_PPO], ["PPO.clip = [0.1, 0.3]"])
    for repeats in (1, 2):
        ginrl(*sweep, "--vary", "PPO.clip = [0.1, 0.3]", "--vary", axis)
        assert caplog.text.count("2 finished, 0 to start") == repeats
    assert len(json.loads(ginrl("compare", "study", "--json").out)["arms"]) == 2


def test_a_sweep_that_cannot_write_names_its_folder(here, ginrl):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        refused = ginrl("sweep", TINY_PPO, "--seeds", "0", "--dir", "study", "--skip-trial", status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"Cannot write {here / 'study'}: " in refused and "File too large" in refused


@gin.configurable
class Ledger(FixedDataset):
    def trajectories(self):
        return [Trajectory.from_arrays(np.ones((3, 2)), [0, 1], np.loadtxt("rewards.txt"))]


def test_a_user_s_dataset_whose_file_was_replaced_is_refused(here):
    own = ["Experiment.dataset = @test_changed_inputs.Ledger()", "Experiment.train_timesteps_per_epoch = 0"]
    for epochs in (1, 2):
        Path("rewards.txt").write_text("1 2")
        run("run", *own, f"Experiment.epochs = {epochs}")
    Path("rewards.txt").write_text("1 3")
    with pytest.raises(UserError, match="other episodes in Ledger"):
        run("run", *own, "Experiment.epochs = 3")


def test_a_source_that_was_trained_further_starts_another_run(here):
    run_ppo("source", "Experiment.select = 'last'")
    first = train(TINY_PPO, init="source")["dir"]
    assert train(TINY_PPO, init="source")["dir"] == first
    run_ppo("source", "Experiment.select = 'last'", "Experiment.epochs = 3")
    assert train(TINY_PPO, init="source")["dir"] != first
    with pytest.raises(UserError, match="started from other weights"):
        train(TINY_PPO, dir=first, init="source")
    assert train([], {"Experiment.epochs": 3}, first)["phases"]["train"]["epochs"] == 3


def test_weights_that_saw_other_entries_are_refused(here):
    def seeing(indices):
        return {"GymTask.wrappers": ["@KeepObservations"], "KeepObservations.indices": indices, "Experiment.epochs": 0}

    train(TINY_PPO, seeing([1, 0]), "source")
    train(TINY_PPO, seeing((1, 0)), "same", init="source")
    with pytest.raises(UserError, match=r"KeepObservations.indices: \[1, 0\] there, \[0, 1\] now"):
        train(TINY_PPO, seeing([0, 1]), "other", init="source")
    with pytest.raises(UserError, match=r"the wrappers: \['KeepObservations'\] there, \[\] now"):
        train(TINY_PPO, dir="other", init="source")
    train(TINY_PPO, seeing([0, 1]) | {"Run.init_partial": True}, "other", init="source")


def test_learnt_units_are_clipped_to_a_narrower_box():
    kept = in_units(Spaces(Box(0, 1, (1,)), Box(-0.4, 3, (1,))), Box(-1, 1, (1,)))
    assert kept.actions.decode(np.float32([[-1], [0.25], [1]])).ravel() == pytest.approx([-0.4, 0.25, 1])


def test_a_binding_in_gin_itself_is_refused_if_the_run_would_ignore_it(here):
    gin.bind_parameter("GRUTrajEncoder.d_hidden", 3)
    gin.bind_parameter("Agent.gamma", 0.5)
    with pytest.raises(UserError, match="has bound Agent.gamma in gin itself"):
        train(TINY, dir="run")
    train(TINY, {"Agent.gamma": 0.5, "Experiment.epochs": 0}, "run")


def test_a_new_folder_needs_a_config(here):
    with pytest.raises(UserError, match="new holds no run to resume. Name a CONFIG"):
        train([], dir="new")
