"""Kills training processes at seeded moments, resumes them, and audits what they leave."""

import ctypes
import itertools
import json
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
import psutil

from .audit import Committed, lines, require, require_finished
from .cases import CASES, Case, record_data

PR_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h
PATIENCE = 300  # seconds, for a run that takes a few
FAULTS_PER_RUN = 5


@dataclass(frozen=True)
class Fault:
    victim: str
    number: signal.Signals
    moment: str
    share: float  # of the run's metrics that are logged before it
    delay: float  # seconds

    @classmethod
    def draw(cls, case: Case, rng: random.Random) -> "Fault":
        victim = rng.choice(["learner"] * 3 + ["launcher"] * (case.ranks > 1) + list(case.helpers))
        if victim in case.helpers:
            return cls(victim, signal.SIGKILL, "anywhere", rng.random(), rng.uniform(0, 0.02))
        number = rng.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT])
        moment = rng.choice(["anywhere"] * 3 + ["in a checkpoint"] * 2 + ["between phases", "while resuming"])
        return cls(victim, number, moment, 0.9 * rng.random(), rng.uniform(0, 0.02 if moment == "anywhere" else 0.002))

    def wait(self, process: subprocess.Popen[bytes], run: Path, total: int) -> bool:
        """False if the run ends first."""

        def stamp(name: str) -> int:
            return (run / name).stat().st_mtime_ns if (run / name).exists() else 0

        record, summary, deadline = stamp("run.json"), stamp("summary.json"), time.monotonic() + PATIENCE
        conditions = {
            "while resuming": [lambda: stamp("run.json") != record],
            "between phases": [lambda: stamp("summary.json") != summary],
            "anywhere": [lambda: stamp("run.json") != record, lambda: len(lines(run)) > self.share * total],
        }
        conditions["in a checkpoint"] = [*conditions["anywhere"], lambda: any(run.glob("*/checkpoints/.draft"))]
        for condition in conditions[self.moment][self.victim in ("worker", "simulator") :]:
            while not condition():
                if process.poll() is not None:
                    return False
                require(time.monotonic() < deadline, f"{run} hangs.")
                time.sleep(0.002)
        return True

    def strike(self, process: subprocess.Popen[bytes], run: Path, total: int, rng: random.Random) -> bool:
        """False if there was nothing left to hit."""
        if not self.wait(process, run, total):
            return False
        time.sleep(self.delay)
        with suppress(psutil.Error, IndexError):
            found = [each for each in psutil.Process().children(recursive=True) if role(each) == self.victim]
            rng.choice(found).send_signal(self.number)
            return True
        return False


def role(process: psutil.Process) -> str | None:
    with suppress(psutil.Error):
        words = process.cmdline()
        roles = {
            "accelerate.commands.launch": "launcher",
            "ginrl.experiments": "learner",
            "ginrl.envs.worker": "worker",
        }
        return "simulator" if process.name() == "node" else next((roles[w] for w in words if w in roles), None)


def settle(process: subprocess.Popen[bytes]) -> int:
    """Waits for it, and requires all that it started to end as well. Orphans become this process's children."""
    status = process.wait(PATIENCE)
    _, left = psutil.wait_procs(psutil.Process().children(recursive=True), timeout=10)
    require(not left, f"Processes were left: {[each.cmdline() for each in left]}")
    return status


def torment(case: Case, folder: Path, unbroken: Path, faults: list[Fault], rng: random.Random) -> list[Fault]:
    """One run, from its start to its end. Returns the faults that hit it."""
    run, total, committed, hits = folder / "run", len(lines(unbroken)), Committed(), []
    inherited, process = lines(run), case.start(folder)
    for fault in sorted(faults, key=lambda fault: 0.5 if fault.moment == "between phases" else fault.share):
        if not fault.strike(process, run, total, rng):
            continue
        hits.append(fault)
        if fault.victim in case.helpers:
            continue
        settle(process)
        committed.require_kept_in(committed := Committed.read(run))
        # Until a resumed run has rewound the metrics, they are those of the process that was killed before it.
        if fault.number != signal.SIGKILL and (logged := lines(run)) and logged != inherited:
            last = json.loads(logged[-1])
            epoch = json.loads(committed.lines[-1])["epoch"] if committed.lines else 0
            require(epoch >= last["epoch"] - 1, f"{fault} left {run} at epoch {epoch}, which had logged {last}.")
        inherited, process = lines(run), case.start(folder)
    require(settle(process) == 0, f"The run failed: see {folder / 'output.txt'}.")
    committed.require_kept_in(Committed.read(run))
    # An episode whose worker died is sampled again, so only the phases that learn from fixed data stay exact.
    replayed = case.config == "webshop_tiny" and any(fault.victim == "worker" for fault in hits)
    require_finished(run, unbroken, () if replayed else case.exact)
    return hits


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--kills", type=click.IntRange(1), default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="runs/soak", show_default=True, help="A new folder.")
def soak(names: tuple[str, ...], kills: int, seed: int, out: Path) -> None:
    """Kills the cases NAMES (all by default) in turn. Exits 1 at the first loss."""
    require(not out.exists(), f"{out} exists already.")
    require(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0, "Cannot adopt orphaned processes.")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or the runs of a background job would ignore it
    record_data(out)
    rng, counts, done = random.Random(seed), Counter[str](), 0
    try:
        for number, name in enumerate(itertools.cycle(names or CASES)):
            case, unbroken = CASES[name], out / f"{name}-unbroken"
            if not unbroken.exists():
                require(settle(case.start(unbroken)) == 0, f"The run failed: see {unbroken / 'output.txt'}.")
            faults = [Fault.draw(case, rng) for _ in range(min(FAULTS_PER_RUN, kills - done))]
            hits = torment(case, out / f"{name}-{number}", unbroken / "run", faults, random.Random(number))
            click.echo(f"{name}: survived " + "; ".join(f"{f.number.name} to a {f.victim} {f.moment}" for f in hits))
            counts.update(word for f in hits for word in (f.victim, f.number.name, f.moment))
            if (done := done + len(hits)) >= kills:
                break
    finally:
        for left in psutil.Process().children(recursive=True):
            left.kill()
    click.echo(f"{done} kills, nothing lost: " + ", ".join(f"{word} {n}" for word, n in sorted(counts.items())))
