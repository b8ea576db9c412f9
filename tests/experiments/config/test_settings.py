import json
import math
import subprocess
import sys

import gin
import pytest

from ginrl.data.errors import UserError
from ginrl.experiments.config import load

PHASED = """
RATE = 0.5
TASK = @ToyTask()
ToyAgent.task = %TASK
ToyAgent.tau = %RATE
ToyAgent.weights = {'a': 1e999}
pre/ToyAgent.gamma = 0.1
fine/ToyTask.size = 7
ToyOtherNet.width = 5
"""


def build(config, cls, phases=("pre", "fine")):
    built = []
    for phase in phases:
        with config.active(), gin.config_scope(phase):
            built.append(cls())
    return built


def test_each_phase_sees_its_bindings_even_through_a_macro(toys, write):
    pre, fine = build(load([write(PHASED)]), toys.ToyAgent)
    assert (pre.gamma, pre.tau, pre.task.size) == (0.1, 0.5, 3)
    assert (fine.gamma, fine.tau, fine.task.size) == (0.99, 0.5, 7)


def test_text_repeats_the_run(toys, write):
    config = load([write(PHASED)])
    built = build(config, toys.ToyAgent)
    again = load([write(config.text(), "config.gin")])
    assert [vars(agent) for agent in build(again, toys.ToyAgent)] == [vars(agent) for agent in built]
    assert again.text() == config.text()
    assert again.flat() == config.flat()


def test_text_states_each_default_once(toys, write):
    config = load([write(PHASED)])
    build(config, toys.ToyAgent)
    lines = config.text().splitlines()
    for line in [
        "RATE = 0.5",
        "ToyAgent.tau = %RATE",
        "ToyAgent.gamma = 0.99",
        "pre/ToyAgent.gamma = 0.1",
        "ToyAgent.clip = 1e999",
        "ToyAgent.net_type = @ToyNet",
        "ToyAgent.gammas = (0.9,)",
        "ToyAgent.names = ['main']",
        "ToyNet.depth = 2",
        "ToyOtherNet.width = 5",
    ]:
        assert [each for each in lines if each.endswith(line)] == [line]
    # A path, a denylisted parameter, and one that the caller supplies.
    assert not {"ToyAgent.folder", "ToyAgent.secret", "ToyNet.width"} & set(config.flat())


def test_an_infinite_default_that_the_caller_replaced_is_not_stated(toys):
    config = load([])
    with config.active():
        toys.ToyBase(ceiling=1.0)
    assert config.text() == "ToyBase.rate = 0.1\n"


@pytest.mark.parametrize("name", ["ToyHeir", "ToyChild"])
def test_a_subclass_default_never_hides_its_parents_binding(toys, write, name):
    config = load([], ["ToyBase.rate = 0.7"])
    build(config, getattr(toys, name))
    assert build(load([write(config.text())]), getattr(toys, name))[0].rate == 0.7


def test_flat_holds_explicit_bindings_until_something_is_built(toys, write):
    config = load([write(PHASED)])
    assert config.flat() == {
        "ToyAgent.task": "@ToyTask()",
        "ToyAgent.tau": 0.5,
        "ToyAgent.weights": {"a": "1e999"},
        "pre/ToyAgent.gamma": 0.1,
        "fine/ToyTask.size": 7,
        "ToyOtherNet.width": 5,
    }
    build(config, toys.ToyAgent)
    assert config.flat()["ToyAgent.window"] == [-1, -1]
    assert json.loads(json.dumps(config.flat(), allow_nan=False)) == config.flat()


def test_value(write):
    config = load([write(PHASED)])
    assert config.value("ToyAgent.tau") == config.value("pre/ToyAgent.tau") == 0.5
    assert config.value("ToyAgent.weights") == {"a": math.inf}
    assert config.value("pre/ToyAgent.gamma") == 0.1
    assert config.value("ToyAgent.gamma", "unset") == "unset"
    assert config.value("ToyAgent.task") == "@ToyTask()"
    with pytest.raises(UserError, match="Did you mean 'gamma'"):
        config.value("ToyAgent.gama")


def test_unused_lists_what_was_never_built_in_its_scope(toys, write):
    config = load([write(PHASED)], ["lr = 7"])
    build(config, toys.ToyAgent, ["pre"])
    assert config.unused() == ["fine/ToyTask.size", "ToyOtherNet.width", "lr"]
    build(config, toys.ToyAgent, ["fine"])
    assert config.unused() == ["ToyOtherNet.width", "lr"]


def test_the_users_own_gin_state_survives(toys):
    gin.parse_config("ToyTask.size = 9\nToyNet.depth = 9")
    mine = gin.config.singleton_value("shared", object)
    toys.ToyNet()
    gin.finalize()
    before = gin.config_str(), gin.operative_config_str()
    config, other = load([], ["ToyTask.size = 1"]), load([], ["ToyTask.size = 2"])
    with pytest.raises(KeyError), config.active():
        assert (toys.ToyTask().size, toys.ToyNet().depth) == (1, 2)
        assert gin.config.singleton_value("shared", object) is not mine
        with other.active():
            assert toys.ToyTask().size == 2
            with config.active():
                assert toys.ToyTask().size == 1
        assert toys.ToyTask().size == 1
        raise KeyError
    assert (gin.config_str(), gin.operative_config_str()) == before
    assert gin.config_is_locked()
    assert gin.config.singleton_value("shared", object) is mine


def test_singletons_and_macros_work_as_in_gin(toys, write):
    config = load([write("D = 3\nToyAgent.task = @one/singleton()\none/singleton.constructor = @ToyTask")])
    config.check_scopes(["pre", "fine"])
    pre, fine = build(config, toys.ToyAgent)
    assert pre.task is fine.task
    with config.active():
        assert gin.query_parameter("%D") == 3


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("finetnue/ToyAgent.tau = 1", "Did you mean 'finetune'?"),
        ("zzz/ToyAgent.tau = 1", "Add it to Run.phases"),
        ("finetune/inner/ToyTask.size = 1", "replaces the phase's scope"),
    ],
)
def test_a_scope_that_nothing_enters(write, line, fix):
    sound = "ToyAgent.task = @inner/ToyTask()\ninner/ToyTask.size = 2\nfinetune/ToyAgent.tau = 1\n"
    load([write(sound)]).check_scopes(["finetune"])
    with pytest.raises(UserError, match="a.gin, line 4") as caught:
        load([write(sound + line)]).check_scopes(["finetune"])
    assert fix in str(caught.value)


def test_bindings_apply_in_a_worker_that_has_only_their_modules(write, tmp_path):
    write("import gin\n@gin.configurable\ndef toy_world(part=None, n=0): return part, n", "toy_world.py")
    write("import gin\n@gin.configurable\ndef toy_piece(): return 'piece'", "toy_pieces.py")
    text = "import toy_world\nimport toy_pieces\nN = 1e999\ntoy_world.n = %N\na/toy_world.part = @toy_piece()"
    lines = load([write(text)], ["ToyAgent.tau = 1"]).for_workers()
    assert lines[1] == ("toy_world.toy_world", "a/toy_world.toy_world.part = @toy_pieces.toy_piece()", ("toy_pieces",))
    worker = f"""
import gin, importlib, sys, toy_world
for selector, line, modules in {lines!r}:
    if selector.startswith("toy_world."):
        list(map(importlib.import_module, modules))
        gin.parse_config(line)
with gin.config_scope("a"):
    print(toy_world.toy_world())
"""
    done = subprocess.run([sys.executable, "-c", worker], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "('piece', inf)\n", done.stderr
