"""Times the loading of offline data: `python -m benchmarks.loading`. Each figure comes from a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from gymnasium.spaces import Box

from ginrl.data import OfflineDataset, Spaces, Storage, Trajectory, save_trajectory

from .table import Rows, print_table

OBSERVATIONS = 17  # entries, as in HalfCheetah
ACTIONS = 6
SPACES = Spaces(Box(-np.inf, np.inf, (OBSERVATIONS,)), Box(-1, 1, (ACTIONS,)))
TABLE_EPISODE = 200  # steps
REAL_ENDS = {"time_limit": False}  # or episodes that all have one length would count as truncated
FILE_EPISODE = 20
PHASES = 2
MB = 2**20


def write_table(path: Path, rows: int) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    index = np.arange(rows)
    columns = {"episode": index // TABLE_EPISODE, "step": index % TABLE_EPISODE}
    names = [*(f"obs_{i}" for i in range(OBSERVATIONS)), *(f"action_{i}" for i in range(ACTIONS)), "reward"]
    columns |= {name: rng.random(rows, np.float32) for name in names}
    table = pyarrow.table(columns | {"terminated": columns["step"] == TABLE_EPISODE - 1})
    (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(table, path)


def write_folder(folder: Path, episodes: int) -> None:
    """The files state no spaces, as AMAGO's do not."""
    rng = np.random.default_rng(0)
    for number in range(episodes):
        observations = rng.random((FILE_EPISODE + 1, OBSERVATIONS), np.float32)
        actions = rng.random((FILE_EPISODE, ACTIONS), np.float32)
        save_trajectory(folder / f"{number}.npz", Trajectory.from_arrays(observations, actions, actions[:, 0]))


def resident_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def open_table(path: str, small: str) -> dict[str, float]:
    """Memory counts from after a small table of the same format, which has loaded the libraries."""
    storage = Storage(SPACES, Path(path).with_name("buffer"), Path(path).with_name("scratch"))
    OfflineDataset(small, quirks=REAL_ENDS).open(storage)
    memory_before = resident_mb("VmRSS")
    started = time.process_time()
    dataset = OfflineDataset(path, quirks=REAL_ENDS)
    dataset.open(storage)
    seconds = time.process_time() - started
    arrays = dataset.steps() * (OBSERVATIONS + ACTIONS + 1) * 4 / MB
    peak = resident_mb("VmHWM") - memory_before
    return {"CPU seconds": seconds, "arrays, MB": arrays, "peak, MB": peak, "peak / arrays": peak / arrays}


def start_run(folder: str, run: str, spaces_from: str) -> dict[str, float]:
    """What a run does with its data: the checks of each phase, and then the phases."""
    started = time.process_time()
    cache = {}
    for writes in [False] * PHASES + [True] * PHASES:
        dataset = OfflineDataset(folder)
        dataset._join_run(cache, Path(run, ".cache"))
        spaces = SPACES if spaces_from == "environment" else dataset.spaces()
        assert spaces is not None
        dataset.open(Storage(spaces, Path(run, "buffer"), Path(run, "scratch"), writes=writes, cache=cache))
        dataset.fingerprints()
    return {"CPU seconds": time.process_time() - started}


def measure(function: str, *arguments: object) -> dict[str, float]:
    """Calls one of this module's functions in a new process."""
    paths = [Path(__file__).parents[1], os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}
    code = f"import json, sys, benchmarks.loading as it; print(json.dumps(it.{function}(*sys.argv[1:])))"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def tables(scratch: Path, rows: int) -> Rows:
    for suffix in ("csv", "parquet"):
        write_table(small := scratch / f"small.{suffix}", TABLE_EPISODE)
        write_table(path := scratch / f"table.{suffix}", rows)
        yield f"{rows:,} rows, {suffix}", measure("open_table", path, small)
        path.unlink()


def folders(scratch: Path, episodes: int) -> Rows:
    write_folder(scratch / "data", episodes)
    for source in ("environment", "data"):
        arguments = ("start_run", scratch / "data", scratch / source, source)
        first, resume = (measure(*arguments)["CPU seconds"] for _ in range(2))
        yield f"{episodes:,} files, spaces from the {source}", {"first start, s": first, "resume, s": resume}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["tables", "folders"]))
@click.option("--rows", type=click.IntRange(TABLE_EPISODE), default=1_000_000, help="In each table.")
@click.option("--files", type=click.IntRange(3), default=10_000, help="Episodes in the folder.")
def main(parts: tuple[str, ...], rows: int, files: int) -> None:
    """Measures PARTS, by default both, and prints each as a Markdown table. It reads memory from Linux's /proc."""
    for part in parts or ("tables", "folders"):
        with tempfile.TemporaryDirectory() as scratch:
            print_table(part, tables(Path(scratch), rows) if part == "tables" else folders(Path(scratch), files))


if __name__ == "__main__":
    main()
