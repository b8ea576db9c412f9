"""Kills a run on a device at seeded moments, and checks that all that the device did is in the finished run."""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import psutil

from ginrl.data import OfflineDataset

from ..survival.audit import require
from . import device

SHORT = ["pretrain/Experiment.epochs = 0", "finetune/Experiment.train_timesteps_per_epoch = 20"]
SHORT += ["Experiment.updates_per_step = 0.1", "Experiment.ckpt_interval = 3", "Agent.random_start_steps = 0"]
FAULTS = [("learner", signal.SIGKILL), ("whole run", signal.SIGKILL), ("learner", signal.SIGINT)]
FAULTS += [("whole run", signal.SIGTERM), ("learner", signal.SIGKILL)]
PATIENCE = 300  # seconds, for a start that takes a few


@click.command()
@click.option("--kills", "count", type=click.IntRange(1), default=20, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="runs/kills", show_default=True, help="A new folder.")
def kills(count: int, seed: int, out: Path) -> None:
    """The whole run is the learner and the robot's own process. Exits 1 if an episode is lost."""
    out.mkdir(parents=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or the runs of a background job would ignore it
    rng, log = random.Random(seed), out / "device.jsonl"
    bindings = [*SHORT, f"Experiment.env_steps = {60 * count + 100}"]
    bindings.append(device.binding(log, env_id="Pendulum-v1", hertz=40, limit=25))
    command = [sys.executable, "-m", "ginrl.experiments", "train", "robot", "--env", device.ENV, "--dir", out / "run"]
    command += [word for binding in bindings for word in ("-b", binding)]
    delays = []
    with (out / "output.txt").open("ab") as output:
        for victim, number in itertools.islice(itertools.cycle(FAULTS), count):
            played, deadline = len(device.events(log, "episode")), time.monotonic() + PATIENCE
            with subprocess.Popen(command, stdout=output, stderr=output) as learner:
                while len(device.events(log, "episode")) == played:
                    require(learner.poll() is None and time.monotonic() < deadline, f"See {output.name}.")
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 0.7))
                (robot,) = psutil.Process(learner.pid).children()
                struck = time.time()
                for pid in [learner.pid] + [robot.pid] * (victim == "whole run"):
                    os.kill(pid, number)
            if (victim, number) != ("whole run", signal.SIGKILL):
                while not (closed := [each for each in device.events(log, "close") if each["pid"] == robot.pid]):
                    require(time.time() < struck + 10, "The device was not closed.")
                    time.sleep(0.01)
                delays.append(closed[0]["time"] - struck)
        require(subprocess.run(command, stdout=output, stderr=output).returncode == 0, f"See {output.name}.")

    finished = sorted(each["seed"] for each in device.events(log, "episode"))
    kept = sorted(t.scenario for t in OfflineDataset(str(out / "run/buffer")).trajectories() if t.truncated)
    require(kept == finished, f"The device finished {len(finished)} episodes, and the buffer has {len(kept)}.")
    steps = json.loads((out / "run/summary.json").read_text())["phases"]["finetune"]["env_steps"]
    click.echo(f"{count} kills: all {len(kept)} finished episodes are in the buffer, once each, of {steps:,} steps.")
    click.echo(f"The {len(delays)} that left the robot's process alive closed the device within {max(delays):.2f} s.")
