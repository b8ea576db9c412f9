"""The CPU time until a dev score first reaches 3000 on Hopper: ginrl's default command, SBX and d3rlpy."""

import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil

from .table import Rows
from .timing import cpu_seconds, family

ENVIRONMENT, TARGET = "Hopper-v5", 3000
MARKS = (30, 60, 90, 120, 180, 240)  # CPU seconds
SCORE = re.compile(r'"dev/mean_return": ?([-+.\de]+)[,}]')
PEERS = {
    "sbx": ("sac", "droq", "crossq"),
    "d3rlpy": ("rebrac --n-step 3 --updates 10000 --race", "td3bc --n-step 3 --race", "iql --race"),
}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "PJRT_NPROC": "1"}  # the second is JAX's
CACHES = ("TMPDIR", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR")


def watch(command: list[str], cutoff: float) -> dict[str, float]:
    """Runs a command with empty caches until it ends, reaches the target, or has had `cutoff` CPU seconds.

    It prints its scores, or logs them as a run does, in the folder where it is started.
    """
    curve: list[tuple[float, float]] = []
    best = -math.inf
    seconds = 0.0
    with tempfile.TemporaryDirectory() as folder, Path(folder, "metrics.jsonl").open("w") as printed:
        environment = os.environ | ONE_THREAD | dict.fromkeys(CACHES, folder)
        started = time.perf_counter()
        process = psutil.Popen(command, stdout=printed, stderr=subprocess.STDOUT, cwd=folder, env=environment)
        try:
            while best < TARGET and seconds < cutoff and process.poll() is None:
                time.sleep(0.25)
                seconds = cpu_seconds(process)
                logs = [*Path(folder).glob("metrics.jsonl"), *Path(folder).glob("runs/*/metrics.jsonl")]
                for score in SCORE.findall("".join(log.read_text() for log in logs))[len(curve) :]:
                    curve.append((seconds, float(score)))
                    best = max(best, float(score))
                    click.echo(f"{seconds:.0f} CPU seconds: {float(score):.0f}", err=True)
            wall = time.perf_counter() - started
        finally:
            if process.poll() is None:
                for member in family(process):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
        if process.wait() > 0:
            raise click.ClickException(f"This failed: {shlex.join(command)}\n{Path(printed.name).read_text()[-2000:]}")
    row = {
        f"CPU s to {TARGET}": seconds if best >= TARGET else math.inf,
        "CPU s": seconds,
        "wall / CPU": wall / seconds,
    }
    by = {f"best by {mark} s": max((score for at, score in curve if at <= mark), default=math.nan) for mark in MARKS}
    return row | by | {"best": best}


def race(data: Path, seed: int = 0, sbx: Path | None = None, d3rlpy: Path | None = None, cutoff: float = 0) -> Rows:
    """A peer is stopped at twice ginrl's time. With a `cutoff` it is stopped there, and ginrl is not run."""
    task = ["--env", ENVIRONMENT, "--data", str(data.resolve()), "--seed", str(seed)]
    if not cutoff:
        row = watch([sys.executable, "-m", "ginrl.experiments", "train", "offline_to_online", *task], math.inf)
        cutoff = 2 * row["CPU s"]
        yield "ginrl", row
    for peer, venv in (("sbx", sbx), ("d3rlpy", d3rlpy)):
        if venv:
            program = [
                str(venv.absolute() / "bin/python"),
                "-E",
                str(Path(__file__).parent / f"learning/{peer}_peer.py"),
            ]
            for words in map(str.split, PEERS[peer]):
                yield f"{peer} {words[0]}", watch([*program, *words, *task], cutoff)
