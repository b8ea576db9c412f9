"""Updates at the larger sizes: real steps per CPU second, where the time goes, and the memory that one takes."""

import time
from functools import partial

import torch

from ginrl.experiments.runtime.distributed import DistributedRuntime

from .plain import PlainAgent
from .table import Rows
from .timing import REPEATS, Work, compare, peak_bytes
from .workloads import CONTINUOUS, DISCRETE, SIZES, OneBatch, make_agent, updating

MATMULS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"}
SPACES = {"discrete": DISCRETE, "continuous": CONTINUOUS}
CASES = [
    ("small", "discrete", "full"),
    ("small", "discrete", "ragged"),
    ("small", "continuous", "full"),
    ("small", "continuous", "ragged"),
    ("reference", "discrete", "full"),
    ("reference", "discrete", "ragged"),
]


def our_update(size: str, actions: str, windows: str) -> Work:
    runtime = DistributedRuntime()
    data = OneBatch(SPACES[actions], SIZES[size], windows == "ragged")
    return updating(make_agent(SPACES[actions], SIZES[size], data, runtime), runtime)


def plain_update(size: str, actions: str, windows: str) -> Work:
    data = OneBatch(SPACES[actions], SIZES[size], windows == "ragged")
    return partial(PlainAgent(SPACES[actions], SIZES[size]).update, data.windows)


def updates(repeats: int = REPEATS) -> Rows:
    for case in CASES:
        yield ", ".join(case), compare(our_update(*case), plain_update(*case), repeats)


def profile(repeats: int = 3) -> Rows:
    """The share of an update's time in matmuls (attention's kernels not counted), and its peak of tensor memory."""
    for case in (
        ("reference", "discrete", "full"),
        ("reference", "discrete", "ragged"),
        ("small", "continuous", "full"),
    ):
        row = {}
        for name, work in (("ginrl", our_update(*case)), ("plain", plain_update(*case))):
            work()
            with torch.profiler.profile() as timed:
                started = time.perf_counter()
                for _ in range(min(repeats, 3)):
                    work()
                seconds = time.perf_counter() - started
            in_matmuls = sum(event.self_cpu_time_total for event in timed.key_averages() if event.key in MATMULS)
            row |= {f"{name} % in matmuls": in_matmuls / 1e4 / seconds, f"{name} peak MB": peak_bytes(work) / 1e6}
        yield ", ".join(case), row
