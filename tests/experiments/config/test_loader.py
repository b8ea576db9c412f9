import dataclasses

import gin
import pytest

from ginrl.experiments.config import load


def test_later_layers_win(write):
    a = write("D = 1\nToyNet.width = %D\nToyNet.depth = 1\nToyTask.size = 1")
    b = write("D = 2\nToyNet.depth = 2\nToyTask.size = 2", "b.gin")
    assert load([a, b], ["toy_parts.ToyTask.size = 3"]).flat() == {
        "ToyNet.width": 2,
        "ToyNet.depth": 2,
        "ToyTask.size": 3,
    }


def test_an_unscoped_binding_removes_scoped_ones_of_earlier_layers_only(write):
    scoped = write("pre/ToyNet.width = 1\npre/ToyNet.depth = 1", "scoped.gin")
    replaced = {"ToyNet.width": 2, "pre/ToyNet.depth": 1}
    assert load([scoped, write("ToyNet.width = 2")]).flat() == replaced
    assert load([scoped], ["ToyNet.width = 2"]).flat() == replaced
    assert load([], ["pre/ToyNet.width = 1", "ToyNet.width = 2"]).flat() == {"ToyNet.width": 2}
    assert load([write("include 'scoped.gin'\nToyNet.width = 2")]).flat() == replaced | {"pre/ToyNet.width": 1}
    assert load([scoped], ["fine/ToyNet.width = 2"]).value("pre/ToyNet.width") == 1


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("ToyAgnet.tau = 1", "Did you mean 'ToyAgent'?"),
        ("toyagent.tau = 1", "Did you mean 'ToyAgent'?"),
        ("elsewhere.ToyAgent.tau = 1", "Did you mean 'ToyAgent'?"),
        ("amago.agent.ToyAgnet.tau = 1", "Did you mean 'ToyAgent'?"),
        ("ToyAgent.task = [@ToyTsak()]", "Did you mean 'ToyTask'?"),
        ("X = @ToyTsak()", "Did you mean 'ToyTask'?"),
        ("ToyAgent.gama = 1", "Did you mean 'gamma'?"),
        ("ToyAgent.secret = 1", "no parameter 'secret'"),
        ("ToyChild.rtae = 1", "Did you mean 'rate'?"),
        ("ToyHeir.rtae = 1", "Did you mean 'rate'?"),
        ("ToyChild.zzz = 1", "It has: extra, rate, ceiling."),
        ("ToyNet.width = %WIDHT", "Did you mean 'WIDTH'?"),
        ("X = [%X]", "cycle: %X -> %X"),
        ("ToyNet.width = %gin.REQUIRED", "required"),
        ("ToyAgent.gamma = 1.5", "less than or equal to 1"),
        ("ToyAgent.gamma = %WIDTH", "%WIDTH is set in"),
        ("ToyAgent.tau = %TOY_NAN", "NaN"),
        ("ToyAgent.tau = '0.1'", "must be a number. Write 0.1."),
        ("ToyAgent.tau = True", "must be a number"),
        ("ToyAgent.tau = None", "must be a number"),
        ("ToyAgent.tau = @toy_number", "Add ()"),
        ("ToyAgent.tau = @ToyNet()", "must be a number"),
        ("ToyAgent.popart = 'False'", "must be True or False. Write False."),
        ("ToyAgent.popart = 1", "must be True or False"),
        ("ToyAgent.steps = 1e6", "must be a whole number. Write 1000000."),
        ("ToyAgent.steps = True", "must be a whole number"),
        ("ToyAgent.limit = 0", "greater than or equal to 1"),
        ("ToyAgent.limit = 'None'", "must be a whole number or None. Write None."),
        ("ToyAgent.norm = 'layr'", "one of 'layer', 'batch'. Did you mean 'layer'?"),
        ("ToyAgent.window = (1, 2, 3)", "2 items"),
        ("ToyAgent.gammas = [0.5, 2]", "holds 2, which is out of range"),
        ("ToyAgent.names = 'pre'", "Write ['pre']."),
        ("ToyAgent.names = []", "at least 1 item"),
        ("ToyAgent.weights = {'a': -1}", "greater than 0"),
        ("ToyAgent.weights = [1]", "a dict"),
        ("ToyAgent.folder = 3", "a path"),
        ("ToyAgent.net_type = 'ToyNet'", "@Name without quotes"),
        ("ToyAgent.net_type = @ToyNet()", "Remove the ()"),
        ("ToyAgent.make_net = @ToyNet()", "Remove the ()"),
        ("ToyAgent.net_type = @ToyTask", "Choose from: ToyNet, ToyOtherNet, a Net subclass"),
        ("ToyAgent.squash = @ToyNet", "Add ()"),
        ("ToyAgent.task = 'Maze'", "@Name() without quotes"),
        ("ToyAgent.task = @ToyTask", "Add ()"),
        ("ToyAgent.task = @ToyNet()", "Choose from: ToyTask, "),
        ("ToyNet.width = 0", "ToyNet.width = 0 is out of range"),
        ("pre/ToyChild.rate = 2", "pre/ToyChild.rate = 2 is out of range"),
    ],
)
def test_a_mistake_has_its_line_and_a_fix(write, refusal, line, fix):
    message = refusal([write(f"WIDTH = 4\n{line}\n")])
    assert "a.gin, line 2: " in message and fix in message


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ToyAgent.gamma", 1),
        ("ToyAgent.limit", None),
        ("ToyAgent.window", [1, 2]),
        ("ToyAgent.names", ("a",)),
        ("ToyAgent.folder", "runs"),
        ("ToyAgent.sloppy", None),
        ("ToyAgent.exact", "1.5"),
        ("ToyChild.rate", 0.5),
        ("ToyHeir.rate", 0.5),
        ("ToyOpen.whatever", {1: [2]}),
    ],
)
def test_a_fitting_literal(key, value):
    assert load([], [f"{key} = {value!r}"]).value(key) == value


def test_fitting_references_and_constants(toys):
    lines = [
        "tau = @toy_number()",
        "squash = @ToyNet()",
        "make_net = @a/ToyOtherNet",
        "net_type = @ToyOtherNet",
        "folder = %TOY_HOME",
    ]
    with load([], [f"ToyAgent.{line}" for line in lines]).active():
        agent = toys.ToyAgent()
        assert (agent.tau, agent.folder.name) == (0.5, "home")
        assert type(agent.net) is type(agent.make_net()) is toys.ToyOtherNet


def test_a_bad_value_that_is_overridden_does_no_harm(write):
    config = load([write("ToyNet.width = %gin.REQUIRED\nToyNet.depth = 0")], ["ToyNet.width=1", "ToyNet.depth=1"])
    assert config.flat() == {"ToyNet.depth": 1, "ToyNet.width": 1}


def test_only_our_annotations_are_checked_even_in_a_users_subclass(toys, refusal):
    subclass = dataclasses.make_dataclass("ToyUsersNet", [("own", int, 0)], bases=(toys.Net,))
    subclass.__module__ = "toy_user"
    gin.configurable(subclass)
    assert load([], ["ToyUsersNet.own = 'x'"]).flat() == {"ToyUsersNet.own": "x"}
    assert "out of range" in refusal([], ["ToyUsersNet.width = 0"])


def test_amago_names_resolve_to_ours(write):
    text = """
import amago
from amago.nets import traj_encoders
amago.agent.ToyAgent.net_type = @amago.nets.transformer.ToyNet
traj_encoders.ToyNet.depth = 3
"""
    assert load([write(text)]).text() == "ToyAgent.net_type = @ToyNet\n\nToyNet.depth = 3\n"


def test_a_namesake_competes_only_if_the_config_imports_it(write, refusal):
    write("import gin\n@gin.configurable\ndef ToyBase(rate=0): return rate", "toy_rival.py")
    both = "import toy_rival\ntoy_rival.ToyBase.rate = 2\ntoy_parts.ToyBase.rate = 1\n"
    assert load([write(both)]).flat() == {"toy_parts.ToyBase.rate": 1, "toy_rival.ToyBase.rate": 2}
    assert "ginrl.toy_parts.ToyBase or toy_rival.ToyBase" in refusal([write(both + "ToyBase.rate = 0")])
    assert load([], ["ToyBase.rate = 1"]).for_workers()[0][0] == "ginrl.toy_parts.ToyBase"


def test_macros_cannot_grow_without_bound(write, refusal):
    wide = "M0 = 1\n" + "".join(f"M{n + 1} = [{f'%M{n}, ' * 10}]\n" for n in range(9))
    assert "100,000 values" in refusal([write(wide)])
    assert "more than 20 deep" in refusal([write("M0 = 1\n" + "".join(f"M{n + 1} = %M{n}\n" for n in range(2000)))])
