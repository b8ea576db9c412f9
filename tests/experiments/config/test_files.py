import pytest

from ginrl import gin_configs
from ginrl.experiments.config import load, shipped


@pytest.fixture
def package(write, tmp_path, monkeypatch):
    """Points the package of shipped configs at a folder of toy ones."""
    write("\n# A toy run.\n# It takes no time.\ninclude 'models/tiny.gin'\nToyAgent.tau = 1", "shipped/toy.gin")
    write("# A toy model.\nToyNet.width = 2", "shipped/models/tiny.gin")
    monkeypatch.setattr(gin_configs.__spec__.loader, "path", str(tmp_path / "shipped/__init__.py"))


def test_shipped_configs_are_listed_and_load_by_name(package, refusal):
    assert shipped() == {"toy": "A toy run."}
    assert load(["toy"]).flat() == load(["toy.gin"]).flat() == {"ToyAgent.tau": 1, "ToyNet.width": 2}
    assert "Did you mean 'toy'?" in refusal(["tyo"])


def test_an_include_looks_beside_then_in_the_package_then_in_the_working_directory(package, write):
    path = write("include 'models/tiny.gin'\ninclude 'local.gin'", "project/a.gin")
    write("ToyNet.width = 3", "elsewhere/models/tiny.gin")
    write("ToyNet.depth = 5", "elsewhere/local.gin")
    assert load([path]).flat() == {"ToyNet.depth": 5, "ToyNet.width": 2}
    write("include '../wide.gin'", "project/models/tiny.gin")
    write("ToyNet.width = 4", "project/wide.gin")
    assert load([path]).flat() == {"ToyNet.depth": 5, "ToyNet.width": 4}


def test_a_missing_include(package, write, refusal):
    assert "line 2: cannot find 'tiny.gin' to include. Did you mean 'models/tiny.gin'?" in refusal(
        [write("\ninclude 'tiny.gin'")]
    )


def test_an_include_cycle_is_named(write, refusal):
    a, b = write("include 'b.gin'"), write("include './a.gin'", "b.gin")
    assert f"{b}, line 1: the includes form a cycle: {a} -> {b} -> {a}" in refusal([a])


def test_a_mistake_in_an_included_file_is_located_there(write, refusal):
    write("\n\nToyAgent.gamma = 2", "b.gin")
    assert "b.gin, line 3" in refusal([write("include 'b.gin'")])


def test_what_is_not_a_gin_file(write, refusal, tmp_path):
    assert "is a folder" in refusal([tmp_path])
    assert "save it as UTF-8" in refusal([write("ToyAgent.tau = 1".encode("utf-16"))])
    assert "no such file" in refusal(["x" * 5000])
    assert "cannot find" in refusal([write("include 'a\\x00b'")])


def test_limits(write, refusal):
    assert "250,000 characters" in refusal([write("#" * 250_001)])
    for level in range(20):
        write(f"include '{level + 1}.gin'\n" * 2 + "#" * 1000, f"{level}.gin")
    write("", "20.gin")
    assert "more than 16 deep" in refusal([write("include '0.gin'")])
    assert "250,000 characters" in refusal([write("include '6.gin'")])
