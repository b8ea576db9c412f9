"""Updates at the larger sizes, in real steps per CPU second."""

from functools import partial
from unittest.mock import patch

from ginrl.encoders import matmul
from ginrl.experiments.runtime.distributed import DistributedRuntime

from .plain import PlainAgent
from .table import Rows
from .timing import REPEATS, Work, compare, rates
from .workloads import CONTINUOUS, DISCRETE, SIZES, OneBatch, make_agent, updating

SPACES = {"discrete": DISCRETE, "continuous": CONTINUOUS}
CASES = [
    ("small", "discrete", "full"),
    ("small", "discrete", "ragged"),
    ("small", "continuous", "full"),
    ("small", "continuous", "ragged"),
    ("reference", "discrete", "full"),
    ("reference", "discrete", "ragged"),
]


def our_update(size: str, actions: str, windows: str, precision: str = "no") -> Work:
    runtime = DistributedRuntime(precision)
    data = OneBatch(SPACES[actions], SIZES[size], windows == "ragged")
    return updating(make_agent(SPACES[actions], SIZES[size], data, runtime), runtime)


def plain_update(size: str, actions: str, windows: str) -> Work:
    data = OneBatch(SPACES[actions], SIZES[size], windows == "ragged")
    return partial(PlainAgent(SPACES[actions], SIZES[size]).update, data.windows)


def updates(repeats: int = REPEATS) -> Rows:
    for case in CASES:
        yield ", ".join(case), compare(our_update(*case), plain_update(*case), repeats)


def precision(repeats: int = REPEATS) -> Rows:
    """The reference update in steps per CPU second, over the same in float32 with PyTorch's default matmuls."""
    case = ("reference", "discrete", "full")
    float32 = our_update(*case)

    def without_onednn() -> float:
        with patch.object(matmul, "MKL_IS_SLOW", False):
            return float32()

    found = rates({"plain": without_onednn, "float32": float32, "bf16": our_update(*case, "bf16")}, repeats)
    yield "reference", found | {f"{name} / plain": found[name] / found["plain"] for name in ("float32", "bf16")}
