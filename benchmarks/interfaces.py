"""CPU seconds of each command and function that users call, on a small input and on ten times a usual one."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import h5py
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import torch

from ginrl.data import Trajectory
from ginrl.experiments import load_policy, train
from ginrl.experiments.loading.acting import load_learner

from .table import Rows
from .timing import cpu_seconds

ENVIRONMENT, EPISODE = "Pendulum-v1", 200  # steps
BRIEF = {"pretrain/Experiment.epochs": 1, "pretrain/Experiment.train_batches_per_epoch": 5}
BRIEF |= {"Experiment.dev_episodes": 2, "Experiment.heldout_episodes": 2}
Calls = Iterator[tuple[str, Callable[[], object]]]  # each has been made when the next is asked for


@dataclass(frozen=True)
class Size:
    model: str
    steps: int  # of data
    episodes: int  # to play, and to act in at once
    runs: int  # to compare
    lines: int  # of each one's metrics
    sweep: int  # runs


SIZES = {"small": Size("small", 2000, 5, 2, 20, 1), "ten times the usual": Size("medium", 10**6, 500, 60, 2000, 10)}


def write_data(steps: int) -> list[Trajectory]:
    """Writes the same random steps as data.h5, data.csv and data.parquet, and returns them."""
    observations, actions, rewards = np.split(np.random.default_rng(0).random((steps, 5), np.float32), [3, 4], 1)
    ends = {"timeouts": np.arange(1, steps + 1) % EPISODE == 0, "terminals": np.zeros(steps, bool)}
    with h5py.File("data.h5", "w") as file:
        file.update(ends, observations=observations, actions=actions, rewards=rewards[:, 0])
    columns = {f"obs_{index}": column for index, column in enumerate(observations.T)}
    table = pyarrow.table(columns | {"action_0": actions[:, 0], "reward": rewards[:, 0]} | ends)
    pyarrow.csv.write_csv(table, "data.csv")
    pyarrow.parquet.write_table(table, "data.parquet")
    episodes = (np.split(array, steps // EPISODE) for array in (observations, actions, rewards[:, 0]))
    return list(map(Trajectory.from_arrays, *episodes))


def write_runs(size: Size) -> str:
    """Copies the run as seeds of one arm, without its weights and with a longer log. Returns their folders."""
    record = json.loads(Path("run/run.json").read_text())
    lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    line = {name: value for line in lines for name, value in line.items() if not name.startswith("heldout")}
    metrics = "".join(json.dumps(line | {"epoch": n, "updates": 5 * n}) + "\n" for n in range(size.lines))
    for seed in range(size.runs):
        shutil.copytree("run", f"seed{seed}", ignore=shutil.ignore_patterns("checkpoints", ".cache"))
        Path(f"seed{seed}/run.json").write_text(json.dumps(record | {"seed": seed}))
        Path(f"seed{seed}/metrics.jsonl").write_text(metrics)
    return " ".join(f"seed{seed}" for seed in range(size.runs))


def ginrl(line: str) -> None:
    done = subprocess.run([sys.executable, "-m", "ginrl.experiments", *shlex.split(line)], capture_output=True)
    if done.returncode:
        raise click.ClickException(f"This failed: ginrl {line}\n{done.stderr.decode()}")


def commands(size: Size) -> Iterator[tuple[str, str]]:
    model = f"offline models/{size.model}.gin --env {ENVIRONMENT}"
    brief = " ".join(f"-b {name}={value}" for name, value in BRIEF.items())
    yield "--help", "--help"
    yield "configs", "configs"
    for suffix in ("h5", "csv", "parquet"):
        yield f"data info, {suffix}", f"data info data.{suffix}"
    yield "data convert", "data convert data.h5 episodes"
    yield "data info, a folder", "data info episodes"
    yield "check", f"check {model} --data data.h5"
    yield "train", f"train {model} --data data.h5 {brief} --dir run"
    yield "train, finished", "train --dir run"
    yield "sweep", f"sweep offline --env {ENVIRONMENT} --data data.h5 {brief} --seeds 1-{size.sweep} --dir study"
    yield "evaluate", f"evaluate run --episodes {size.episodes}"
    yield "collect", f"collect run --episodes {size.episodes} --out collected"
    yield "export", "export run --out policy.onnx"
    weights = load_learner("run")[0].state_dict()
    wrapped = partial(re.sub, r"\.norm(?=\.weight|\.bias)", ".norm.norm")  # as AMAGO names its norms
    torch.save({wrapped(name): value for name, value in weights.items()}, "amago.pt")
    yield "import", f"import amago.pt {model} --dir imported"
    runs = write_runs(size)
    yield "compare", f"compare {runs}"
    yield "report", f"report {runs} --out report.html"


def calls(size: Size) -> Calls:
    episodes = write_data(size.steps)
    for name, line in commands(size):
        yield f"ginrl {name}", partial(ginrl, line)
    yield "train()", partial(train, ["offline", f"models/{size.model}.gin"], BRIEF, "python", data=episodes)
    yield "load_policy()", partial(load_policy, "run")
    policy = load_policy("run")
    observations, rewards = np.zeros((size.episodes, 3), np.float32), np.zeros(size.episodes)
    yield "act()", lambda: [policy.act(observations[0]) for _ in range(10 * size.episodes)]
    yield "act_batch()", lambda: [policy.act_batch(observations, rewards, rewards > 0) for _ in range(EPISODE)]


def interfaces() -> Rows:
    """A command's time includes its imports and its child processes. Training is of five updates."""
    rows: dict[str, dict[str, float]] = {}
    for label, size in SIZES.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for name, call in calls(size):
                started = cpu_seconds()
                call()
                rows.setdefault(name, {})[label] = cpu_seconds() - started
    yield from rows.items()
