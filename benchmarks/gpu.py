"""The reference size on a GPU: bf16 with each attention kernel, against float32 with VanillaAttention."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from ginrl.agent import Agent
from ginrl.data import Timesteps
from ginrl.encoders import FlashAttention, VanillaAttention
from ginrl.encoders.attention import unsupported_reason
from ginrl.experiments.runtime.distributed import DistributedRuntime

from .table import Rows
from .timing import REPEATS, Work, matmul, rate, rates, wall_clock
from .workloads import DISCRETE, INPUTS, SIZES, OneBatch, Size, make_agent, updating

BATCH = replace(SIZES["reference"], windows=64, steps=200)


def with_cudnn(work: Work) -> Work:
    """Leaves torch free to choose cuDNN's attention, which a run does not."""

    def allowed() -> float:
        torch.backends.cuda.enable_cudnn_sdp(True)
        try:
            return work()
        finally:
            torch.backends.cuda.enable_cudnn_sdp(False)

    return allowed


def finishing_episodes(agent: Agent, counts: range) -> Work:
    """One step for each count of environments, as when those of an evaluation end one by one."""
    policy = agent.policy(False, max(counts))

    def work() -> float:
        for count in counts:
            rows, rl2 = (np.zeros((count, width), np.float32) for width in (INPUTS, DISCRETE.rl2_width))
            policy.act(np.arange(count), Timesteps({"observation": rows}, rl2, np.full(count, 0), None), False)
        return sum(counts)

    return work


def gpu(repeats: int = REPEATS, size: Size = BATCH, matmul_scale: int = 8) -> Rows:
    """In steps per wall second. The peak is the rate that a large bf16 matmul reaches in the same run."""
    for windows in ("full", "ragged"):
        data, exact, half = (
            OneBatch(DISCRETE, size, windows == "ragged"),
            DistributedRuntime(),
            DistributedRuntime("bf16"),
        )
        works = {"float32": updating(make_agent(DISCRETE, size, data, exact, VanillaAttention, compile=False), exact)}
        with FlopCounterMode(display=False) as counter:
            gflop_per_step = 1e-9 / works["float32"]() * counter.get_total_flops()
        for backend in ("flash_attn", "torch_varlen", "sdpa"):
            if not unsupported_reason(backend, half.device, torch.bfloat16, size.d_model // size.heads, False):
                attention = partial(FlashAttention, backend=backend)
                works[backend] = updating(make_agent(DISCRETE, size, data, half, attention, compile=False), half)
        works["sdpa with cuDNN"] = with_cudnn(works["sdpa"])
        if half.device.type == "cuda":
            works["compiled"] = updating(make_agent(DISCRETE, size, data, half, compile=True), half)
        peak = matmul(str(half.device), torch.bfloat16, matmul_scale) if matmul_scale else matmul()
        found = rates(works | {"peak": peak}, repeats, wall_clock)
        for name in list(works)[1:]:
            row = {"steps/s": found[name], "float32": found["float32"], "x float32": found[name] / found["float32"]}
            share = 100 * found[name] * gflop_per_step / found["peak"]
            yield f"{windows}, bf16, {name}", row | {"% of peak": share, "peak GFLOP/s": found["peak"]}

    # cuDNN keeps its plans, so each way is timed once, after a warm-up at another count.
    agent = make_agent(DISCRETE, size, data, half, partial(FlashAttention, backend="sdpa"))
    for name, way in {"sdpa": lambda work: work, "sdpa with cuDNN": with_cudnn}.items():
        way(finishing_episodes(agent, range(size.windows + 1, size.windows + 2)))()
        work = way(finishing_episodes(agent, range(size.windows, 0, -1)))
        yield f"acting on new shapes, bf16, {name}", {"steps/s": rate(work, wall_clock, seconds=0)}
