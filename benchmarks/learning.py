"""Repeats the learning figures of docs/results.md: `python -m benchmarks.learning --help`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import click

NO_MEMORY = ["-b", "Experiment.traj_encoder_type = @FFTrajEncoder", "-b", "FFTrajEncoder.d_model = 64"]
D3RLPY = "{data}/data/offline/d3rlpy_v1/"
# name -> the arguments of `ginrl train`, and the heldout return that each seed must reach
FIGURES: dict[str, tuple[list[str], float | None]] = {
    "quickstart": (["quickstart"], 475),
    "quickstart-no-memory": (["quickstart", *NO_MEMORY], None),
    "quickstart-no-pretraining": (["online", "tasks/cartpole_no_velocity.gin", "-b", "Experiment.epochs = 20"], None),
    "cartpole": (["offline_to_online", "--env", "CartPole-v1", "--data", D3RLPY + "cartpole_v1.1.0.h5"], 475),
    "pendulum": (["offline_to_online", "--env", "Pendulum-v1", "--data", D3RLPY + "pendulum_v1.1.0.h5"], -200),
    "tmaze": (["tmaze"], 0.95),
    "tmaze-no-memory": (["tmaze", *NO_MEMORY], None),
    "bandit": (["bandit"], 12.5),  # 1.25 times the 10 that any policy without feedback expects
    "bandit-no-memory": (["bandit", *NO_MEMORY, "-b", "FFTstepEncoder.hide_rl2s = True"], None),
    "ppo-cartpole": (["ppo", "--env", "CartPole-v1"], 475),
    "ppo-pendulum": (["ppo", "--env", "Pendulum-v1"], -200),
    "kaz-ppo-fast": (["kaz_ppo_fast"], None),  # its target is a length
    "kaz-offline-to-online": (["kaz_offline_to_online"], 20),
}


def measure(arguments: list[str], folder: Path) -> dict[str, Any]:
    """Trains in a process of its own. CPU time includes the workers'; memory is the largest process's."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "ginrl.experiments", "train", *arguments, "--dir", folder], stdout=sys.stderr
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"The run in {folder} failed.")
    phases = json.loads((folder / "summary.json").read_text())["phases"]
    phases = {name: phase for name, phase in phases.items() if "heldout" in phase}
    return {
        "heldout": {name: phase["heldout"]["mean_return"] for name, phase in phases.items()},
        "length": list(phases.values())[-1]["heldout"]["mean_length"],
        "env_steps": list(phases.values())[-1]["env_steps"],
        "wall_seconds": round(time.perf_counter() - started),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
        "peak_mb": round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)),
    }


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(FIGURES)))
@click.option("--seed", "seeds", type=int, multiple=True, default=(0, 1, 2), show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="runs/learning", show_default=True)
@click.option("--data", envvar="GINRL_TEST_DATA", help="The folder that holds data/offline/d3rlpy_v1/.")
def main(names: tuple[str, ...], seeds: tuple[int, ...], out: Path, data: str | None) -> None:
    """Trains NAMES (all by default) and prints a line per run. Runs that are done are not repeated.

    Exits 1 if a run misses its target.
    """
    if data is None and any("--data" in FIGURES[name][0] for name in names or FIGURES):
        raise click.UsageError("cartpole and pendulum need d3rlpy's files: give --data, or name the other figures.")
    missed = False
    for name in names or FIGURES:
        arguments, target = FIGURES[name]
        for seed in seeds:
            record = out / f"{name}-seed{seed}.json"
            if not record.exists():
                words = [word.format(data=data) for word in arguments]
                record.write_text(json.dumps(measure([*words, "--seed", str(seed)], record.with_suffix(""))))
            result = json.loads(record.read_text())
            miss = target is not None and list(result["heldout"].values())[-1] < target
            missed |= miss
            click.echo(f"{name}, seed {seed}: {json.dumps(result)}" + (f"  MISSES {target}" if miss else ""))
    sys.exit(missed)


if __name__ == "__main__":
    main()
