"""How everything here is measured: the median of interleaved repeats after a warm-up, and the peak of tensor memory."""

import statistics
import time
from collections.abc import Callable
from contextlib import suppress

import psutil
import torch

Work = Callable[[], float]  # does some work, and returns how many units it did
REPEATS = 5


def wall_clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_seconds(process: psutil.Process | None = None) -> float:
    """Of a process, by default this one, and of its descendants, whether they are running or have been waited for."""
    total = 0.0
    for member in family(process or psutil.Process()):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def rate(work: Work, clock: Callable[[], float] = time.process_time, seconds: float = 0.25) -> float:
    """Returns the units per second of one repeat, which lasts one call, or at least `seconds`."""
    started = clock()
    done = work()
    while (elapsed := clock() - started) < seconds:
        done += work()
    return done / elapsed


def rates(
    works: dict[str, Work], repeats: int, clock: Callable[[], float] = time.process_time, seconds: float = 0.25
) -> dict[str, float]:
    """Times the works one after the other, `repeats` times over. Returns each one's median units per second."""
    for work in 2 * list(works.values()):  # the heap grows to its size in the first two calls
        work()
    rounds = [{name: rate(work, clock, seconds) for name, work in works.items()} for _ in range(repeats)]
    return {name: statistics.median(each[name] for each in rounds) for name in works}


def matmul(device: str = "cpu", dtype: torch.dtype = torch.float32, scale: int = 1) -> Work:
    """A large matrix product, in GFLOP."""
    a, b = (torch.randn(scale * m, scale * n, device=device, dtype=dtype) for m, n in ((1024, 512), (512, 2048)))
    out = a @ b

    def work() -> float:
        torch.mm(a, b, out=out)
        return 2 * a.numel() * b.shape[1] / 1e9

    return work


def compare(ours: Work, plain: Work, repeats: int) -> dict[str, float]:
    found = rates({"ginrl": ours, "plain": plain}, repeats)
    return found | {"x plain": found["ginrl"] / found["plain"]}


def peak_bytes(work: Work) -> int:
    """Returns the most tensor memory that one call uses, above what is held between calls."""
    with torch.profiler.profile(profile_memory=True) as traced:
        work()
    events = [event for event in traced.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak
