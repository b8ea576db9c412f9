"""The benchmarks compare like with like, and still run. Nothing here is timed."""

import pytest
import torch

from benchmarks.acting import CONTEXT, ROWS, stepping
from benchmarks.gpu import gpu
from benchmarks.plain import PlainAgent
from benchmarks.ppo import ours, theirs
from benchmarks.workloads import CONTINUOUS, DISCRETE, SIZES, OneBatch, Size, make_agent, updating
from ginrl.experiments.engine import Engine

TINY = Size(d_model=16, d_ff=16, heads=2, layers=1, d_head=8, windows=2, steps=20)


def trained(module):
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_the_baseline_has_the_same_parameters_and_counts_the_same_steps(spaces):
    data, engine = OneBatch(spaces, TINY, ragged=True), Engine()
    agent, plain = make_agent(spaces, TINY, data, engine), PlainAgent(spaces, TINY)
    assert trained(agent) == trained(plain)
    assert updating(agent, engine)() == plain.update(data.windows) == 16 + 20
    assert all(p.grad is not None and p.grad.isfinite().all() for p in plain.parameters() if p.requires_grad)


def test_both_act_for_every_environment():
    agent = make_agent(DISCRETE, TINY, OneBatch(DISCRETE, TINY, False), Engine())
    assert stepping(agent, 200)() == len(PlainAgent(DISCRETE, TINY).eval().act(ROWS, 200, CONTEXT)) == 8


@pytest.mark.parametrize(("size", "millions"), [("small", 1.05), ("reference", 11.3)])
def test_the_sizes_are_those_that_amago_was_measured_at(size, millions):
    with torch.device("meta"):
        assert trained(PlainAgent(DISCRETE, SIZES[size])) / 1e6 == pytest.approx(millions, rel=0.01)


def test_the_gpu_benchmark_runs_on_any_device():
    rows = dict(gpu(1, TINY, matmul_scale=0))
    assert {"full, bf16, sdpa", "ragged, bf16, sdpa"} <= rows.keys()
    assert all(value > 0 for row in rows.values() for value in row.values())


def test_both_sides_of_the_ppo_benchmark_report_a_first_rollout_s_return(monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.setattr("benchmarks.ppo.STEPS", 64)
    assert [ours(0, 1), theirs(0, 1)] == pytest.approx([21, 21], abs=6)  # a random policy's
