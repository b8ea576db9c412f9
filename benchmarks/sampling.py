"""Stored data: sampling from it, opening it, and how both grow."""

import tempfile
import tracemalloc
from pathlib import Path

import h5py
import numpy as np

from ginrl.data import Batch, Dataset, OfflineDataset, ReplayBuffer, Sampling, Trajectory, Window

from .plain import pad
from .table import Rows
from .timing import REPEATS, Work, compare, rates
from .workloads import DISCRETE, INPUTS, episode, storage_in

WINDOWS, STEPS, EPISODE = 16, 64, 200


def drawing(dataset: Dataset) -> Work:
    rng = np.random.default_rng(0)
    return lambda: len(Batch.pack(dataset.sample(rng, WINDOWS, Sampling(STEPS)), DISCRETE).rows)


def drawing_from_files(files: list[Path]) -> Work:
    """The plain way: a file for each window."""
    rng = np.random.default_rng(0)

    def work() -> float:
        windows = []
        for index in rng.integers(len(files), size=WINDOWS):
            with np.load(files[index]) as file:
                observations = {"observation": file["_OBS_KEY_observation"]}
                trajectory = Trajectory(observations, file["actions"].argmax(1), file["rews"][:, 0])
            start = int(rng.integers(EPISODE - STEPS + 1))
            windows.append(Window(trajectory, start, start + STEPS))
        return float(pad(windows, DISCRETE)[-1].sum())

    return work


def sampling(repeats: int = REPEATS) -> Rows:
    rng = np.random.default_rng(0)
    episodes = [episode(DISCRETE, EPISODE, rng) for _ in range(2000)]
    for name, buffer in (("in memory", ReplayBuffer()), ("past the memory cap", ReplayBuffer(memory_cap_gb=0))):
        with tempfile.TemporaryDirectory() as folder:
            buffer.open(storage_in(Path(folder)))
            buffer.add(episodes)
            files = sorted(Path(folder, "buffer").rglob("*.npz"))
            yield f"2,000 episodes, {name}", compare(drawing(buffer), drawing_from_files(files), repeats)


def _write_flat(path: Path, steps: int) -> int:
    rng = np.random.default_rng(0)
    columns = {
        "observations": rng.standard_normal((steps, INPUTS), np.float32),
        "actions": rng.integers(9, size=steps),
        "rewards": rng.standard_normal(steps, np.float32),
        "timeouts": np.arange(1, steps + 1) % EPISODE == 0,
        "terminals": np.zeros(steps, bool),
    }
    with h5py.File(path, "w") as file:
        file.update(columns)
    return sum(column.nbytes for column in columns.values())


def growth(repeats: int = REPEATS) -> Rows:
    """From 100,000 stored steps to 1,000,000."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        raw = {size: _write_flat(folder / size, steps) for size, steps in (("small", 10**5), ("large", 10**6))}

        def opened(size: str, cap: float = 8.0) -> Dataset:
            dataset = OfflineDataset(str(folder / size), memory_cap_gb=cap)
            dataset.open(storage_in(folder))
            return dataset

        opening = rates({size: lambda size=size: bool(opened(size)) for size in raw}, repeats)
        drawn = rates({size: drawing(opened(size)) for size in raw}, 3 * repeats)
        row = {
            "x time to open": opening["small"] / opening["large"],
            "x time to sample": drawn["small"] / drawn["large"],
        }
        for label, cap in (("peak memory / raw arrays", 8.0), ("the same, capped at 0.02 GB", 0.02)):
            tracemalloc.start()
            drawing(opened("large", cap))()
            row[label] = tracemalloc.get_traced_memory()[1] / raw["large"]
            tracemalloc.stop()
        yield f"ten times the steps ({raw['large'] / 1e6:.0f} MB)", row
