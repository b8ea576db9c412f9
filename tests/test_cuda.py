"""Whole updates and runs on a GPU. Each also runs on the CPU where it can, so that the test itself is tested."""

from contextlib import contextmanager

import pytest
import torch

from benchmarks.workloads import CONTINUOUS, DISCRETE, OneBatch, Size, make_agent, updating
from ginrl.experiments import load_policy, train
from ginrl.experiments.runtime.distributed import DistributedRuntime

TINY = Size(d_model=32, d_ff=32, heads=2, layers=1, d_head=16, windows=3, steps=24)
cuda = pytest.mark.cuda
each_machine = pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16"), *(pytest.param("cuda", precision, marks=cuda) for precision in ("no", "bf16", "fp16"))],
)


@pytest.fixture(autouse=True)
def on_its_device(device):
    if DistributedRuntime().device.type != device:
        pytest.skip(f"this process trains on {DistributedRuntime().device}")


@contextmanager
def no_waiting(device):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@each_machine
@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_an_update_moves_the_weights_and_never_waits_for_the_device(device, precision, spaces):
    engine = DistributedRuntime(precision)
    agent = make_agent(spaces, TINY, OneBatch(spaces, TINY, ragged=True), engine)
    update, before = updating(agent, engine), agent.actor.mlp.output.weight.clone()
    update()  # makes the optimiser's state
    with no_waiting(device):
        for _ in range(20):
            update()
    assert not torch.equal(agent.actor.mlp.output.weight, before)
    assert all(value.isfinite().all() for value in agent.state_dict().values())
    assert agent.value_norm.mu.dtype == agent.value_norm.w.dtype == torch.float32


@each_machine
def test_a_run_learns_a_short_tmaze_resumes_and_acts_on_the_cpu(device, precision, tmp_path):
    bindings = [
        f"Experiment.mixed_precision = '{precision}'",
        "TMaze.length = 1",
        "Experiment:\n env_mode = 'sync'\n batch_size = 64\n train_timesteps_per_epoch = 8\n heldout_episodes = 20",
        "Experiment:\n train_batches_per_epoch = 20\n lr_warmup_steps = 10\n dev_episodes = 16",
        "Agent:\n average_rate = 0.1\n warmup_env_steps = 0\n random_start_steps = 0\n target_entropy_share = 0.3",
    ]
    train(["tmaze"], [*bindings, "Experiment.epochs = 2"], tmp_path)
    summary = train(["tmaze"], [*bindings, "Experiment.epochs = 20"], tmp_path)
    assert summary["phases"]["finetune"]["heldout"]["mean_return"] == 1
    policy = load_policy(tmp_path)
    assert [policy.act(observation, greedy=True) for observation in ([-1, 0], [0, 1])] == [0, 3]
