"""How everything here is timed: interleaved repeats after a warm-up, and their median."""

import statistics
import time
from collections.abc import Callable, Iterator

import torch

Work = Callable[[], float]  # does some work, and says how much
Rows = Iterator[tuple[str, dict[str, float]]]  # a table: each row's name and figures
AMAGO_GFLOPS = 62.0  # the matmul rate of the machine that AMAGO's figures come from


def cpu_clock() -> float:
    return time.process_time()


def wall_clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def rates(
    works: dict[str, Work], repeats: int, clock: Callable[[], float] = cpu_clock, seconds: float = 0.25
) -> dict[str, float]:
    """Each work's units per second. A repeat lasts one call, or at least `seconds`."""
    samples: dict[str, list[float]] = {name: [] for name in works}
    for work in 2 * list(works.values()):  # the heap grows to its size in the first two
        work()
    for _ in range(repeats):
        for name, work in works.items():
            started = clock()
            done = work()
            while (elapsed := clock() - started) < seconds:
                done += work()
            samples[name].append(done / elapsed)
    return {name: statistics.median(values) for name, values in samples.items()}


def matmul(device: str = "cpu", dtype: torch.dtype = torch.float32, scale: int = 1) -> Work:
    """Work in GFLOP."""
    a, b = (torch.randn(scale * m, scale * n, device=device, dtype=dtype) for m, n in ((1024, 512), (512, 2048)))
    out = a @ b

    def work() -> float:
        torch.mm(a, b, out=out)
        return 2 * a.numel() * b.shape[1] / 1e9

    return work


def compare(ours: Work, plain: Work, repeats: int, amago: float | None = None) -> dict[str, float]:
    """`amago` is its published steps per second, which is scaled to this machine by the matmul rate."""
    found = rates({"ginrl": ours, "plain": plain, "matmul GFLOP/s": matmul()}, repeats)
    row = {"ginrl": found["ginrl"], "plain": found["plain"], "x plain": found["ginrl"] / found["plain"]}
    if amago:
        row["x AMAGO (estimate)"] = found["ginrl"] / (amago * found["matmul GFLOP/s"] / AMAGO_GFLOPS)
    return row | {"matmul GFLOP/s": found["matmul GFLOP/s"]}
