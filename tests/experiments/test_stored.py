"""Runs as earlier versions wrote them, less their logs and exports. Add a folder for a new format; never change one."""

import json
import shutil
from pathlib import Path

import pytest
from toy_runs import records

from ginrl.experiments import train

RUNS = sorted(Path(__file__).with_name("stored").glob("format-*/*"))


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_loads_evaluates_and_resumes(stored, ginrl, tmp_path):
    if stored.name == "language":
        pytest.importorskip("peft", reason="needs the language extra")
    run = shutil.copytree(stored, tmp_path / "copy")
    phase, then = list(json.loads((run / "summary.json").read_text())["phases"].items())[-1]
    scores = json.loads(ginrl("evaluate", run, "--split", "heldout", "--json").out)
    assert {name: scores[name] for name in then["heldout"]} == pytest.approx(then["heldout"])

    now = train([], [f"{phase}/Experiment.epochs = 2"], run)["phases"][phase]
    assert now["updates"] > then["updates"] and now["env_steps"] > then["env_steps"]
    assert records(run)[: len(records(stored)) - 1] == records(stored)[:-1]  # heldout is scored anew
    assert all((run / path.relative_to(stored)).exists() for path in stored.glob("buffer/*/*"))
