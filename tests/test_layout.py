"""Imports run one way and form no ring, and what must start quickly does not import torch."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "data": set(),
    "encoders": {"data"},
    "agent": {"encoders", "data"},
    "envs": {"data"},
    "experiments": {"agent", "encoders", "envs", "data"},
}
# Each part of experiments/ may import only from those before it. docs/code.md has the same list.
ORDER = ["config", "runtime", "storage", "metrics", "rollout", "settings", "run_settings", "experiment"]
ORDER += ["loading", "training", "result", "run", "analysis", "export", "commands", "cli", "__main__"]
WITH_CONFIG = (".storage.upgrade", ".runtime.files")  # a stored config is read through these


def import_graph(root):
    """Module -> the modules of ginrl that it imports anywhere: in a function, or only for type checkers, too."""
    files = {
        ".".join(["ginrl", *path.relative_to(root).with_suffix("").parts]).removesuffix(".__init__"): path
        for folder in MAY_IMPORT
        for path in (root / folder).rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, path in files.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                graph[module] |= {name if (name := f"{base}.{each.name}") in files else base for each in node.names}
    return {module: {name for name in names if name.startswith("ginrl.")} for module, names in graph.items()}


def ring(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]


def imports_against_the_order(graph):
    def place(module):
        if module.endswith(WITH_CONFIG):
            return 0
        parts = module.split(".")
        return ORDER.index(parts[2]) if len(parts) > 2 else len(ORDER)  # the package's own exports come last

    inside = [module for module in graph if module.split(".")[1] == "experiments"]
    return [(a, b) for a in inside for b in graph[a] if b in inside and place(b) > place(a)]


GRAPH = import_graph(ROOT)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    found = {name.split(".")[1] for module, names in GRAPH.items() if module.split(".")[1] == folder for name in names}
    assert found - {folder} == MAY_IMPORT[folder]


def test_no_modules_import_each_other_in_a_ring():
    assert ring(GRAPH) is None


def test_experiments_keeps_its_order_and_has_few_files_at_its_top():
    assert imports_against_the_order(GRAPH) == []
    assert len(list((ROOT / "experiments").glob("*.py"))) <= 10


def test_no_source_imports_a_module_by_a_path_that_it_has_left():
    assert {name for names in GRAPH.values() for name in names} <= GRAPH.keys()


def test_only_the_install_command_knows_of_pokemon_in_experiments():
    knowing = {module for module, names in GRAPH.items() if any(".pokemon" in name for name in names)}
    assert {module for module in knowing if module.startswith("ginrl.experiments")} == {"ginrl.experiments.cli"}


def test_an_import_inside_a_function_counts(tmp_path):
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments/cli.py").write_text("from .run import train")
    (tmp_path / "experiments/run.py").write_text("def train():\n    from . import cli")
    graph = import_graph(tmp_path)
    assert set(ring(graph)) == {"ginrl.experiments.cli", "ginrl.experiments.run"}
    assert imports_against_the_order(graph) == [("ginrl.experiments.run", "ginrl.experiments.cli")]


@pytest.mark.parametrize(
    "arguments, shown",
    [
        (["-c", "import ginrl.data, ginrl.envs; print('imported')"], "imported"),
        (["-m", "ginrl.experiments", "--help"], "evaluate"),
        (["-m", "ginrl.experiments", "configs"], "quickstart"),
    ],
)
def test_starts_without_torch(arguments, shown, tmp_path):
    command = [sys.executable, "-X", "importtime", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert shown in result.stdout
    assert "numpy" in modules and "torch" not in modules
