"""Runs a figure's command in a process of its own, and keeps a small record of what came of it."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import click

from ginrl.experiments.storage.folder import RunFolder
from ginrl.experiments.training.results import ALL_REJECTED

from .figures import FIGURES, Figure

PEER = Path(__file__).with_name("d3rlpy_peer.py")
FIRST_ENTRIES = Path(__file__).with_name("first_entries.py")
COMMITTED = Path(__file__).parents[1] / "results"
Record = dict[str, Any]


def machine() -> str:
    """A virtual machine may give one name to several generations, which the family tells apart."""
    cpu = re.search(r"cpu family\s*: (\d+).*?model name\s*: (.*?)\n", Path("/proc/cpuinfo").read_text(), re.DOTALL)
    name = f"{cpu[2]} of family {cpu[1]}" if cpu else platform.machine()
    return f"{name}, {os.cpu_count()} cores, torch {metadata.version('torch')}"


def all_rejected(run: Path) -> bool:
    """Whether the run trained to the end of a phase, and its task then rejected every checkpoint."""
    log = run / "log.txt"
    return log.exists() and log.read_text().rstrip().endswith(ALL_REJECTED)


def timed(command: list[str], run: Path | None = None) -> tuple[str, Record]:
    """What it prints, and what it takes. CPU time includes the workers'; memory is the largest process's.

    If it trains `run`, then a rejection of every checkpoint is a result, and no failure.
    """
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={"OMP_NUM_THREADS": "1", **os.environ})
    assert process.stdout
    with process.stdout:
        printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status and not (run and all_rejected(run)):
        raise click.ClickException(f"This failed: {shlex.join(command)}")
    seconds = {"wall_seconds": time.perf_counter() - started, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return printed, {name: round(value) for name, value in (seconds | {"peak_mb": usage.ru_maxrss / 2**10}).items()}


def rejected_summary(lines: list[Record]) -> Record:
    """Stands in for the summary that a rejected phase lacks. 'rejected' holds its last checkpoint's dev metrics."""
    latest = {key: value for line in lines if line["phase"] == lines[-1]["phase"] for key, value in line.items()}

    def group(prefix: str) -> Record:
        return {key.removeprefix(prefix): value for key, value in latest.items() if key.startswith(prefix)}

    summary = {"env_steps": latest["env_steps"], "updates": latest["updates"], "rejected": group("dev/")}
    if scenarios := group("scenarios/"):
        summary["scenarios"] = scenarios
    return summary


def phases_of(run: Path, metric: str) -> Record:
    """Each phase's dev scores in order, from its incoming weights on, and its heldout scores."""
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    kept = ("checkpoint", "env_steps", "updates", "scenarios", "heldout", "heldout_last", "rejected")
    summaries = RunFolder(run).summary()["phases"]
    if all_rejected(run):
        summaries[lines[-1]["phase"]] = rejected_summary(lines)
    phases = {}
    for name, summary in summaries.items():
        evaluations = [line for line in lines if line["phase"] == name and f"dev/{metric}" in line]
        phase = {key: summary[key] for key in kept if key in summary}
        phase["dev"] = [line[f"dev/{metric}"] for line in evaluations]
        phase["dev_steps"] = [line["env_steps"] for line in evaluations]
        if "offline_mean_return" in summary.get("data", {}):
            phase["data_return"] = summary["data"]["offline_mean_return"]
        phases[name] = phase
    return phases


def record_path(folder: Path, name: str, seed: int) -> Path:
    return folder / f"{name}-seed{seed}.json"


def read_record(folder: Path, name: str, seed: int) -> Record:
    path = record_path(folder, name, seed)
    record = json.loads(path.read_text())
    if record["command"] != shlex.join(FIGURES[name].command(seed)):
        raise click.ClickException(f"{path} is of another command. Remove it and its run, or use another folder.")
    return record


def read_seeds(folder: Path, name: str) -> list[Record]:
    """The records that the folder has of the figure's own seeds."""
    return [read_record(folder, name, seed) for seed in FIGURES[name].seeds if record_path(folder, name, seed).exists()]


@dataclass
class Records:
    out: Path
    data: Path | None
    peer_python: Path | None

    def folder(self, name: str, seed: int) -> Path:
        return self.out / f"{name}-seed{seed}"

    def get(self, name: str, seed: int) -> Record:
        path = record_path(self.out / "records", name, seed)
        if not path.exists():
            record = self._measure(FIGURES[name], seed, self.folder(name, seed))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(json.loads(json.dumps(record), parse_float=_rounded)) + "\n")
        return read_record(path.parent, name, seed)

    def _measure(self, figure: Figure, seed: int, folder: Path) -> Record:
        needed = None
        if figure.needs:
            source = (figure.needs, seed if len(FIGURES[figure.needs].seeds) > 1 else 0)
            self.get(*source)
            needed = self.folder(*source)
        shown = figure.command(seed)
        words = [word.replace("{data}", str(self.data)).replace("{needed}", str(needed)) for word in shown]
        ginrl, resumed = [sys.executable, "-m", "ginrl.experiments", *words], folder.exists()
        if words[0] == "train":
            _, costs = timed([*ginrl, "--dir", str(folder)], folder)
            found = {"phases": phases_of(folder, figure.metric)}
        elif words[0] == "collect":
            printed, costs = timed([*ginrl, "--out", str(folder), "--json"])
            found = {"collected": {key: value for key, value in json.loads(printed).items() if key != "out"}}
        elif words[0] == "first-entries":
            _, costs = timed([sys.executable, "-I", str(FIRST_ENTRIES), *words[1:], "--out", str(folder)])
            found = {}
        else:
            printed, costs = timed([str(self.peer_python), "-E", str(PEER), *words[1:]])
            found = json.loads(printed.splitlines()[-1])
        # A run that was resumed has spent some of its time unseen.
        return {"command": shlex.join(shown), "machine": machine(), **({} if resumed else costs), **found}


def _rounded(number: str) -> float:
    return float(f"{float(number):.5g}")
