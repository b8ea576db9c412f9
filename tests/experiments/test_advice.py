"""Mistakes in a command or a config, which must be named by their cause."""

import json
import shlex
import sys

import gin
import gymnasium as gym
import pytest
from toy_envs import Cue
from toy_runs import NO_ENVIRONMENT, TINY, flags

from ginrl.data import UserError
from ginrl.data.readers.minari_environment import recorded_environments
from ginrl.envs import GymTask
from ginrl.envs.providers import modules_that_register
from ginrl.experiments import config, load_policy

DOOR = "data/offline/minari/D4RL/door/human-v2"
DIAL = """
import gin, gymnasium, toy_envs

@gin.configurable
class Dial(toy_envs.Cue):
    def __init__(self, choices=4):
        super().__init__()
        self.action_space = gymnasium.spaces.Discrete(choices)
"""


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("setting, line", [("train_batches_per_epoch", "train_batches_per_epoch = 6"), ("epochs", "")])
def test_a_binding_that_loses_to_an_included_one_gets_the_line_that_would_act(setting, line, ginrl, tmp_path, caplog):
    scoped = "Run.phases = ['a']\na/Experiment.train_batches_per_epoch = 3\na/Experiment.env_steps = 40\n"
    (tmp_path / "base.gin").write_text(f"include '{TINY}'\n{scoped}")
    ginrl("check", tmp_path / "base.gin")
    assert not warnings(caplog)

    mine = tmp_path / "mine.gin"
    mine.write_text(f"include 'base.gin'\nExperiment.{setting} = 6\n")
    error = ginrl("check", mine, status=2).err.rstrip()
    fix = f"a/Experiment.{line or 'env_steps = None'}"
    assert "mine.gin, line 2" in error and "acts in no phase" in error and error.endswith(fix)

    caplog.clear()
    mine.write_text(f"{mine.read_text()}{fix}\n")
    ginrl("check", mine)
    assert not warnings(caplog)


@pytest.mark.parametrize(
    "value", ["NCritics.d_hidden", "%NCritics.d_hidden", "@NCritics.d_hidden", "[a/Actor.n_layers]"]
)
def test_reading_another_setting_names_macros(value):
    with pytest.raises(UserError, match="define a macro"):
        config.load([], [f"Actor.d_hidden = {value}"])


def test_another_librarys_class_names_external_configurable_and_no_namesake():
    with pytest.raises(UserError, match="gin.external_configurable") as refusal:
        config.load([], ["GymTask.wrappers = [@supersuit.FlatObservations]"])
    assert "Did you mean" not in str(refusal.value)


def test_gymnasiums_wrappers_bind_with_their_arguments_in_workers_and_in_the_stored_run(ginrl, tmp_path, caplog):
    bindings = flags(
        "GymTask.wrappers = [@gymnasium.wrappers.FrameStackObservation, @gymnasium.wrappers.FlattenObservation]",
        "gymnasium.wrappers.FrameStackObservation.stack_size = 3",
        "Experiment.env_mode = 'async'",
        "Experiment.env_workers = 1",
        "Experiment.epochs = 1",
    )
    ginrl("train", TINY, "--dir", tmp_path / "run", *bindings)
    assert load_policy(tmp_path / "run").observation_space.shape == (6,) and not warnings(caplog)


def test_a_wrapper_that_the_user_registered_comes_before_gymnasiums():
    config.load([], ["GymTask.wrappers = [@gymnasium.wrappers.FlattenObservation]"])
    gin.external_configurable(lambda env: gym.wrappers.TimeLimit(env, 1), "StickyAction", module="mine")
    with config.load([], ["GymTask.wrappers = [@StickyAction]"]).active():
        assert isinstance(GymTask(Cue).make("train"), gym.wrappers.TimeLimit)


def test_weights_for_other_spaces_are_refused_by_naming_both(ginrl, tmp_path):
    (tmp_path / "dial.py").write_text(DIAL)
    env = f"{tmp_path}/dial.py:Dial"
    ginrl("train", TINY, "--env", env, "--dir", tmp_path / "run")
    refusal = ginrl("check", TINY, "--env", env, "--init", tmp_path / "run", *flags("Dial.choices = 5"), status=2).err
    assert "Discrete(4)" in refusal and "Discrete(5)" in refusal


def test_minari_data_alone_says_which_environment_and_package_to_give(shared, ginrl, monkeypatch, caplog):
    pytest.importorskip("minari")
    monkeypatch.setitem(sys.modules, "gymnasium_robotics", None)  # importing it would fail
    monkeypatch.delitem(gym.registry, "AdroitHandDoor-v1", raising=False)
    data = ["--data", shared / DOOR]
    ginrl("check", TINY, *data, *flags(*NO_ENVIRONMENT))
    outputs = [
        caplog.text,
        ginrl("data", "info", shared / DOOR).out,
        ginrl("check", TINY, *data, *flags(*NO_ENVIRONMENT[:2]), status=2).err,
        ginrl("check", TINY, *data, "--env", "AdroitHandDoor-v1", status=2).err,
    ]
    for output in outputs:
        assert "--env gymnasium_robotics:AdroitHandDoor-v1" in output
        assert "pip install 'gymnasium-robotics>=1.2.4'" in output


def test_what_minari_metadata_holds_stays_text_in_the_advice(tmp_path):
    kwargs = {"level": "it's $(here)\n"}
    spec = {"id": "Maze-v0", "entry_point": "mazes.envs:Maze", "kwargs": kwargs}
    metadata = {"env_spec": json.dumps(spec), "requirements": ["mazes", "--pre", "a; b"], "minari_version": "0.5"}
    (tmp_path / "data").mkdir()
    (tmp_path / "data/main_data.hdf5").touch()
    (tmp_path / "data/metadata.json").write_text(json.dumps(metadata))
    [environment] = recorded_environments(str(tmp_path))
    _, command, install = environment.advice.splitlines()
    assert shlex.split(command) == ["--env", "mazes:Maze-v0", "-b", f"GymTask.kwargs = {kwargs!r}"]
    assert install == "It needs: pip install mazes"


def test_an_unknown_id_names_the_installed_package_that_registers_it(tmp_path, monkeypatch):
    files = {
        "mazes/__init__.py": "for size in 1, 2:\n    register(id=f'Labyrinth{size}-v0')",
        "mazes-1.dist-info/METADATA": "Name: mazes\nVersion: 1\nRequires-Dist: gymnasium>=1",
        "mazes-1.dist-info/RECORD": "mazes/__init__.py,,",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(UserError, match="write 'mazes:Labyrinth2-v0'"):
        GymTask("Labyrinth2-v0")
    assert not modules_that_register("Other-v0") and "mazes" not in sys.modules
