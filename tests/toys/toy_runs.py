"""Starts tiny runs, and reads what they leave."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from ginrl.data import OfflineDataset
from ginrl.experiments import train

TINY = Path(__file__).with_name("tiny.gin")
FARM = Path(__file__).with_name("farm.gin")
PHASES = ["Run.phases = ['first', 'second']"]
NO_ENVIRONMENT = ["Experiment.task = None", "GymTask.env_id = None", "Experiment.train_timesteps_per_epoch = 0"]


def run(folder, *bindings):
    return train(TINY, bindings, folder)["phases"]


def flags(*bindings):
    return [word for binding in bindings for word in ("-b", binding)]


def python(*arguments, cwd=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=600)


def records(folder, having="phase"):
    """The lines of metrics.jsonl with that key, less their timings."""
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in line.items() if not k.startswith("seconds/")} for line in lines if having in line]


def column(folder, name):
    return [record[name] for record in records(folder, name)]


def epochs_kept(folder, phase="train"):
    return sorted(int(path.name[6:]) for path in (folder / phase / "checkpoints").glob("epoch-*"))


def checkpoint(folder, epoch, phase="train"):
    return folder / phase / "checkpoints" / f"epoch-{epoch:06d}"


def tensors(folder, epoch, phase="train", kind="weights"):
    return load_file(checkpoint(folder, epoch, phase) / f"{kind}.safetensors")


def differing(a, b):
    assert a.keys() == b.keys()
    return {name for name in a if not a[name].equal(b[name])}


def contents(folder):
    """Every file's bytes but the log's."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in ("log.txt", ".lock"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def stored(folder):
    return list(OfflineDataset(str(folder)).trajectories())


TINY_PPO = Path(__file__).with_name("tiny_ppo.gin")
RELAY = ["import toy_teams", "Experiment.task = @PettingZooTask()", "PettingZooTask.env_id = @Relay"]
COSTS = [
    "GymTask.env_id = @Shortcut",
    "Diagnosis.scorer_type = @CostRisk",
    "Diagnosis.classifier_type = @CostClassifier",
]
SEARCH = [
    "Experiment.scenarios_type = @FailureSearch",
    "Experiment.train_scenarios_per_epoch = 10",
    "Experiment.train_batches_per_epoch = 0",
]
REPLAY = ["Experiment.scenarios_type = @FailureReplay", "FailureSampler.fraction = 0.5"]


def run_ppo(folder, *bindings):
    return train(TINY_PPO, bindings, folder)["phases"]


def hold_metadrive():
    """Skips the test without it. Importing it is left to the workers."""
    if not importlib.util.find_spec("metadrive"):
        pytest.skip("needs the extra 'driving'")
