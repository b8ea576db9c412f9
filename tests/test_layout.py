"""Imports run one way, and what must start quickly does not import torch."""

import ast
import subprocess
import sys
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


def imported_folders(path):
    package = ".".join(["ginrl", *path.parent.relative_to(ROOT).parts])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names]
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{base}.{name}" for name in names]
            yield from (name.split(".")[1] for name in names if name.startswith("ginrl."))


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    found = {name for path in (ROOT / folder).rglob("*.py") for name in imported_folders(path)}
    assert found - {folder} == MAY_IMPORT[folder]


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
