import json
import random
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ginrl.data.errors import UserError
from ginrl.experiments.config import load
from ginrl.experiments.config.files import read_config
from ginrl.experiments.config.syntax import parse
from ginrl.experiments.config.values import to_gin

CLEAN = """# A toy run.
D = 4
ToyAgent.gamma = 0.9  # near-sighted
ToyAgent.gammas = [
    0.1,
    0.5,
]
ToyAgent.task = @inner/ToyTask()
ToyAgent.weights = {'a|b': %D}

pre/ToyNet:
    width = %D
    depth = 3
ToyTask.env_id = 'a | b'
"""
FLAT = {
    "ToyAgent.gamma": 0.9,
    "ToyAgent.gammas": [0.1, 0.5],
    "ToyAgent.task": "@inner/ToyTask()",
    "ToyAgent.weights": {"a|b": 4},
    "pre/ToyNet.width": 4,
    "pre/ToyNet.depth": 3,
    "ToyTask.env_id": "a | b",
}
TABLE = "".join(f"| {line} |\n" if line else "|\n" for line in CLEAN.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("    ", "\t").replace(" = ", "\t=\t"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.rstrip(),
        "".join(f"  {line}\n" for line in CLEAN.splitlines()),
        TABLE,
        TABLE.replace("\n", "\n| --- |\n", 1),
        "\ufeff" + TABLE.replace("\n", "\r\n") + "D = 4",
    ],
    ids=range(11),
)
def test_ways_of_saving_a_file_read_alike(write, text):
    assert load([write(text)]).flat() == FLAT


def test_a_config_pasted_from_a_web_page(shared):
    clean = read_config(shared / "reference/metamon_operative.gin")
    assert len(clean) > 60
    assert read_config(shared / "reference/metamon_pasted.txt") == clean


def test_bars_inside_a_string_stay(write):
    assert load([write("ToyTask.env_id = '''\n| a |\n'''")]).value("ToyTask.env_id") == "\n| a |\n"


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        ("true", "Write True"),
        ("[1, null]", "Write None"),
        ("-inf", "Write 1e999"),
        ("float('inf')", "Write 1e999"),
        ("nan", "NaN"),
        ("1/3", "no arithmetic"),
        ("%D * 4", "no arithmetic"),
        ("2**10", "no arithmetic"),
        ("[0.5] * 4", "no arithmetic"),
        ("-%D", "no arithmetic"),
        ("Pendulum-v1", "quotes: 'Pendulum-v1'"),
        ("data/2024-01/run.h5", "quotes: 'data/2024-01/run.h5'"),
        ("/tmp/none", "quotes: '/tmp/none'"),
        ("my_envs:Maze-v0", "quotes: 'my_envs:Maze-v0'"),
        ("[pre, fine]", "needs quotes"),
        ("‘layer’", "curly quotes"),
        ("\u00a01", "U+00A0"),
        ("\u22121", "U+2212"),
        ("'layer", "not closed"),
        ("'''layer", "not closed"),
        ("[1, 2", "never ends"),
        ("", "value is missing"),
        ("0,5", "no commas"),
        ("@ToyTask(size=3)", "takes no arguments"),
        ("'C:\\Users'", "backslash"),
        ("{[1]: 2}", "dict's key"),
        ("1j", "complex"),
        ("0x" + "f" * 5000, "too large"),
        ("[" * 5000, "more than 20 deep"),
    ],
    ids=lambda text: text[:20],
)
@pytest.mark.parametrize("after", ["", "\n\nToyAgent.tau = 1\n"], ids=["last", "middle"])
def test_a_syntax_error_has_its_line_and_a_fix(write, refusal, value, fix, after):
    message = refusal([write(f"D = 4\nToyAgent.anything = {value}{after}")])
    assert "a.gin, line 2: " in message and fix in message


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("include base.gin", "in quotes"),
        ("ToyAgent.tau: 1", "Name.parameter = value"),
        ("ToyAgent.tau", "Name.parameter = value"),
        ("ToyAgent.tau\nToyAgent.gamma = 1", "Name.parameter = value"),
    ],
)
def test_a_line_that_is_no_statement(write, refusal, line, fix):
    message = refusal([write(f"D = 4\n{line}\n")])
    assert "a.gin, line 2: " in message and fix in message


def test_a_binding_is_located_by_its_text(refusal):
    assert refusal([], ["ToyAgent.popart=true"]).startswith("-b 'ToyAgent.popart=true': ")


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(SCALARS, inner), max_leaves=6
)


@settings(max_examples=50, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(VALUES)
def test_every_literal_survives_being_written(value):
    assert repr(parse(f"X = {to_gin(value)}", "text")[0].value) == repr(value)


PIECES = [
    *"[](){}'\"@%/.,:=-#|\\\n\t \x00\x0c\u00a0é",
    *["'''", "()", "%D", "D", "1e999", "None", "True", "'x'", "0", "-1", "b'x'", "%gin.REQUIRED", "%TOY_HOME"],
    *["@ToyNet", "@ToyNet()", "@toy_number", "@macro", "ToyAgent", "ToyOpen", "amago.", "include ", "'a.gin'"],
    *["window", "names", "net_type", "make_net", "task", "norm", "limit", "folder", "gammas", "weights", "anything"],
]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_mangled_files_load_or_are_refused(write):
    rng, loaded = random.Random(0), 0
    for _ in range(700):
        tokens = re.findall(r"\w+|\s+|.", rng.choice([CLEAN, TABLE]))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.randint(0, 2)] = rng.choices(PIECES, k=rng.randint(0, 2))
        text = "".join(tokens)
        assert "import" not in text
        try:
            config = load([write(text)])
        except UserError as error:
            assert "a.gin, line " in str(error)
            continue
        loaded += 1
        with config.active():
            json.dumps(config.flat(), allow_nan=False)
        assert load([], [config.text()]).text() == config.text()
    assert 50 < loaded < 650
