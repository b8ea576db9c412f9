"""What version 0.1.0 left behind: runs that use a user's own classes, and the names by which code found its parts.

stored/release-0.1.0/make.py wrote the files. Never change them.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file
from toy_runs import differing, records, tensors

from ginrl.experiments import load_policy, train

RELEASE = Path(__file__).with_name("stored") / "release-0.1.0"
DECISIONS = json.loads((RELEASE / "decisions.json").read_text())


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working directory that holds the user's files and data, as it did when the runs were made."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    for name in ("sources", "episodes"):
        shutil.copytree(RELEASE / name, name)
    return tmp_path


@pytest.fixture(params=DECISIONS)
def run(request, here):
    if request.param == "language":
        pytest.importorskip("peft", reason="needs the language extra")
    return shutil.copytree(RELEASE / "runs" / request.param, here / request.param)


def last_phase(run):
    return list(json.loads((run / "summary.json").read_text())["phases"].items())[-1]


def test_it_acts_alike(run, ginrl):
    policy = load_policy(run)
    for then in DECISIONS[run.name]:
        assert policy.act(then["observation"], reward=0.5, greedy=True) == pytest.approx(then["action"], abs=1e-5)
        assert policy.probabilities == pytest.approx(then["probabilities"], abs=1e-5)
    heldout = last_phase(run)[1]["heldout"]
    scores = json.loads(ginrl("evaluate", run, "--split", "heldout", "--json").out)
    assert {name: scores[name] for name in heldout} == pytest.approx(heldout, abs=1e-5)


def test_it_resumes(run):
    phase, then = last_phase(run)
    before = records(run)
    now = train([], [f"{phase}/Experiment.epochs = 2"], run)["phases"][phase]
    assert now["updates"] > then["updates"] and now["env_steps"] > then["env_steps"]
    assert records(run)[: len(before) - 1] == before[:-1]  # heldout is scored anew
    assert differing(tensors(run, 1, phase), tensors(run, 2, phase))
    if run.name == "subclass":
        assert tensors(run, 2)["strides"] == 2 * now["updates"]
        assert records(run, "learn/epochs_begun")[-1]["learn/epochs_begun"] == 2


def test_a_multi_task_run_resumes_with_the_command_that_made_it(here):
    run = shutil.copytree(RELEASE / "runs/multitask", here / "multitask")
    for epochs in (2, 3):
        assert (
            train(["sources/multitask.gin"], [f"Experiment.epochs = {epochs}"], run)["phases"]["train"]["epochs"]
            == epochs
        )


def test_it_serves_as_init(run, ginrl, here):
    configs = [f"sources/{run.name}.gin"]
    if run.name == "offline_to_online":
        configs = ["online", "sources/shrink.gin"]
    ginrl("train", *configs, "--init", run, "--dir", "next")
    phase, now = last_phase(here / "next")
    released = load_file(run / last_phase(run)[1]["checkpoint"] / "weights.safetensors")
    assert not differing(tensors(here / "next", 0, phase), released)
    assert now["updates"] > 0
