import shutil
import sys

import gin
import pytest

from ginrl.experiments.config import load


def module(name):
    return f"import gin\n@gin.configurable\nclass {name}:\n    def __init__(self, size: int = 1): self.size = size\n"


def test_modules_are_found_beside_the_file_in_the_working_directory_and_in_search(write, tmp_path):
    files = [
        write(module("ToyBeside"), "project/toy_beside.py"),
        write(module("ToyHere"), "elsewhere/toy_here.py"),
        write("", "searched/toy_package/__init__.py").parent,
        write(module("ToyLoose"), "project/toy_loose/inner.py").parent,
    ]
    write(module("ToyInner"), "searched/toy_package/inner.py")
    text = "import toy_here\nfrom toy_package import inner\nimport toy_loose.inner\nimport json\nToyInner.size = 2"
    before = list(sys.path)
    config = load(
        [write("import toy_beside\n" + text, "project/a.gin")], ["ToyBeside.size = 3"], [tmp_path / "searched"]
    )
    assert config.user_files() == files
    assert config.text().startswith("import toy_beside\nimport toy_here\nimport toy_package.inner\n")
    assert sys.path == [*before, *(str(tmp_path / name) for name in ("project", "elsewhere", "searched"))]


def test_extra_modules_are_found_beside_a_config_and_recorded(write):
    path = write(module("ToyExtra"), "project/toy_extra.py")
    config = load([write("ToyExtra.size = 'unchecked'", "project/a.gin")], modules=["toy_extra"])
    assert config.user_files() == [path]
    assert config.text() == "import toy_extra\n\nToyExtra.size = 'unchecked'\n"


def test_an_import_neither_trips_over_nor_changes_a_locked_config(write):
    write(module("ToyEager") + "gin.parse_config('ToyEager.size = 5')", "toy_eager.py")
    gin.finalize()
    load([write("import toy_eager")])
    assert gin.config_is_locked() and gin.config_str() == ""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\n1 / 0", "ZeroDivisionError"),
        ("x = 1\ndef broken(:", "SyntaxError"),
        ("x = 1\nimport toy_absent", "No module named 'toy_absent'"),
        ("import json\njson.loads('')", "JSONDecodeError"),
        ("import sys\nsys.exit(1)", "SystemExit"),
    ],
)
def test_a_module_that_fails_is_reported_with_its_own_line(write, refusal, source, cause):
    path = write(source, "toy_broken.py")
    message = refusal([write("import toy_broken")])
    assert "a.gin, line 1" in message and f"{path}, line 2" in message and cause in message


def test_a_missing_module(write, refusal):
    write("", "toy_present.py")
    assert "Did you mean 'toy_present'?" in refusal([write("import toy_presnet")])
    assert "without .py" in refusal([write("import toy_present.py")])
    assert "not supported" in refusal([write("from __gin__ import dynamic_registration")])
    assert "not a module's name" in refusal([], modules=["./toy_present.py"])


def test_a_module_hidden_by_a_namesake_is_refused_but_a_copy_is_not(write, refusal, tmp_path):
    write("", "project/random.py")
    assert "'random' is taken by" in refusal([write("import random", "project/a.gin")])
    write("x = 1", "one/toy_twin.py")
    load([write("import toy_twin", "one/a.gin")])
    shutil.copytree(tmp_path / "one", tmp_path / "run")
    assert load([tmp_path / "run/a.gin"]).user_files() == [tmp_path / "run/toy_twin.py"]
    write("x = 2", "two/toy_twin.py")
    assert "'toy_twin' is taken by" in refusal([write("import toy_twin", "two/a.gin")])
