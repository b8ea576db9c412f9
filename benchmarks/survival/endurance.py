"""Memory, disk and open files over a long online run whose buffer is full."""

import json
import statistics
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil

from .audit import lines, require
from .cases import AGENT, CARTPOLE, Case

SIZE = 200
ENDLESS = f"""
Experiment.epochs = 1000000
Experiment.train_batches_per_epoch = 20
Experiment.log_interval = 20
Experiment.val_interval = 20
Experiment.dset_max_size = {SIZE}
# Shorter than most episodes, so that the buffer's steps do not grow with the policy's skill.
Experiment.traj_save_len = 10
Experiment.stagger_traj_file_lengths = False
Experiment.log_to_wandb = True
"""
MOST_GROWTH = 1.05


def usage(learner: psutil.Process, run: Path) -> dict[str, float]:
    processes, megabytes = [learner, *learner.children(recursive=True)], {"state": 0.0, "logs": 0.0}
    for path in run.rglob("*"):
        with suppress(FileNotFoundError):
            part = path.relative_to(run).parts[0]
            megabytes["logs" if part in ("wandb", "metrics.jsonl", "log.txt") else "state"] += (
                path.lstat().st_size / 1e6
            )
    return {
        "memory, MB": sum(each.memory_info().rss for each in processes) / 1e6,
        "open files": sum(each.num_fds() for each in processes),
        "processes": len(processes),
        "buffer and checkpoints, MB": megabytes["state"],
        "logs, MB": megabytes["logs"],
    }


@click.command()
@click.option("--minutes", type=click.FloatRange(1), default=30, show_default=True)
@click.option(
    "--out", type=click.Path(path_type=Path), default="runs/endurance", show_default=True, help="A new folder."
)
def endurance(minutes: float, out: Path) -> None:
    """Trains online, and compares the second and the last fifth of the time. Exits 1 if anything but the logs grows."""
    require(not out.exists(), f"{out} exists already.")
    out.mkdir(parents=True)
    process, run, samples = Case("online", AGENT + CARTPOLE + ENDLESS, ()).start(out), out / "run", []
    try:
        while not any(json.loads(line).get("data/buffer_trajectories") == SIZE for line in lines(run)):
            require(process.poll() is None, f"The run failed: see {out / 'output.txt'}.")
            time.sleep(1)
        for _ in range(100):
            time.sleep(0.6 * minutes)
            require(process.poll() is None, f"The run failed: see {out / 'output.txt'}.")
            samples.append(usage(psutil.Process(process.pid), run))
    finally:
        process.terminate()
        process.wait()
    last, grew = json.loads(lines(run)[-1]), False
    click.echo(f"{last['epoch']:,} epochs, {last['env_steps']:,} steps, {last['updates']:,} updates")
    for name in samples[0]:
        early, late = (statistics.median(sample[name] for sample in part) for part in (samples[20:40], samples[80:]))
        click.echo(f"{name}: {early:.4g} -> {late:.4g}")
        grew |= late > MOST_GROWTH * early and not name.startswith("logs")
    raise SystemExit(grew)
