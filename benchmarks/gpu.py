"""The reference size on a GPU: bf16 with each attention kernel, against float32 with VanillaAttention."""

from dataclasses import replace
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from ginrl.encoders import FlashAttention, VanillaAttention
from ginrl.encoders.attention import unsupported_reason
from ginrl.experiments.runtime.distributed import DistributedRuntime

from .table import Rows
from .timing import REPEATS, matmul, rates, wall_clock
from .workloads import DISCRETE, SIZES, OneBatch, Size, make_agent, updating

BATCH = replace(SIZES["reference"], windows=64, steps=200)


def gpu(repeats: int = REPEATS, size: Size = BATCH, matmul_scale: int = 8) -> Rows:
    """In steps per wall second. The peak is the rate that a large bf16 matmul reaches in the same run."""
    for windows in ("full", "ragged"):
        data, exact, half = (
            OneBatch(DISCRETE, size, windows == "ragged"),
            DistributedRuntime(),
            DistributedRuntime("bf16"),
        )
        works = {"float32": updating(make_agent(DISCRETE, size, data, exact, VanillaAttention), exact)}
        with FlopCounterMode(display=False) as counter:
            gflop_per_step = 1e-9 / works["float32"]() * counter.get_total_flops()
        for backend in ("flash_attn", "torch_varlen", "sdpa"):
            if not unsupported_reason(backend, half.device, torch.bfloat16, size.d_model // size.heads, False):
                attention = partial(FlashAttention, backend=backend)
                works[backend] = updating(make_agent(DISCRETE, size, data, half, attention), half)
        peak = matmul(str(half.device), torch.bfloat16, matmul_scale) if matmul_scale else matmul()
        found = rates(works | {"peak": peak}, repeats, wall_clock)
        for name in list(works)[1:]:
            row = {"steps/s": found[name], "float32": found["float32"], "x float32": found[name] / found["float32"]}
            share = 100 * found[name] * gflop_per_step / found["peak"]
            yield f"{windows}, bf16, {name}", row | {"% of peak": share, "peak GFLOP/s": found["peak"]}
