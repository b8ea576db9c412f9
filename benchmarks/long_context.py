"""Long contexts with a small model: collecting short episodes, and learning under a sliding window."""

import math
from functools import partial

from ginrl.encoders import FlashAttention
from ginrl.envs import GymTask
from ginrl.envs.pool import SyncPool
from ginrl.experiments.rollout.collector import Collector
from ginrl.experiments.runtime.distributed import DistributedRuntime

from .environments import Synthetic
from .table import Rows
from .timing import REPEATS, Work, peak_bytes, rates
from .workloads import DISCRETE, OneBatch, Size, make_agent, updating

ENVIRONMENTS, EPISODE_STEPS = 8, 10
WINDOW = 64


def small_model(context: int) -> Size:
    return Size(d_model=64, d_ff=128, heads=4, layers=1, d_head=64, windows=1, steps=context)


def collecting(context: int) -> Work:
    """Work in environment steps: the exploring policy plays and records two episodes in each environment."""
    task = GymTask(Synthetic, {"seconds": 0.0, "shape": (4,), "steps": EPISODE_STEPS})
    spaces = task.spaces()
    size = small_model(context)
    agent = make_agent(spaces, size, OneBatch(DISCRETE, size, ragged=False), DistributedRuntime())
    policy = agent.policy(explore=True, slots=ENVIRONMENTS)
    collector = Collector(SyncPool(task, "train", None, spaces, ENVIRONMENTS), spaces, task.name, lambda: math.inf)
    scenarios = task.scenarios("train")
    return lambda: collector.run(policy, scenarios, 2 * EPISODE_STEPS).steps


def long_context(repeats: int = REPEATS) -> Rows:
    found = rates({"context 100": collecting(100), "context 10,000": collecting(10_000)}, repeats)
    yield "steps/s", found | {"x the cost": found["context 100"] / found["context 10,000"]}


def sliding_update(context: int) -> Work:
    """Work in steps: one update on one window of that length."""
    size = small_model(context)
    runtime = DistributedRuntime()
    attention = partial(FlashAttention, window_size=(WINDOW, 0))
    return updating(make_agent(DISCRETE, size, OneBatch(DISCRETE, size, ragged=False), runtime, attention), runtime)


def sliding_window(repeats: int = 3) -> Rows:
    works = {f"context {context:,}": sliding_update(context) for context in (1000, 3000, 10_000)}
    for name, rate in rates(works, repeats).items():
        yield name, {"CPU ms per 1,000 steps": 1e6 / rate, "peak MB": peak_bytes(works[name]) / 1e6}
