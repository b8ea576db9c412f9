"""The estimate of `ginrl check`, against a real run on a clock that only steps and updates move."""

import re
from types import SimpleNamespace

import pytest
from toy_envs import Steady
from toy_runs import TINY, TINY_PPO

from ginrl.experiments import train
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.run import check
from ginrl.experiments.runtime.optim import Optim
from ginrl.experiments.training import estimate

STEADY = ["GymTask.env_id = @Steady", "Experiment.train_timesteps_per_epoch = 40"]
PHASES = ["Run.phases = ['record', 'clone']", "record/Experiment.script = 'random'"]
PHASES += ["record/Experiment.train_batches_per_epoch = 0", "clone/Experiment.train_timesteps_per_epoch = 0"]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(estimate, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(estimate, "SECONDS", 5.0)
    for owner, seconds in ((Steady, 0.05), (Optim, 0.5)):

        def step(*arguments, real=owner.step, seconds=seconds):
            clock.now += seconds
            return real(*arguments)

        monkeypatch.setattr(owner, "step", step)
    return clock


@pytest.mark.parametrize(
    "config, bindings",
    [
        (TINY, ["Experiment.train_batches_per_epoch = 20", "Agent.warmup_env_steps = 50"]),
        (TINY, ["Experiment.train_batches_per_epoch = 20", *PHASES]),
        (TINY_PPO, ["Experiment.epochs = 1000", "Experiment.stop = {'env_steps': 240}", "PPO.compile = False"]),
    ],
    ids=["warm-up", "phases", "on-policy"],
)
def test_the_estimate_is_what_the_run_then_takes(config, bindings, clock, tmp_path):
    _, lines = check(ConfigRequest([config], [*STEADY, *bindings]))
    seconds, memory = re.search(r"run takes about (\d+) s and ([\d.]+) of", lines[-1]).groups()
    clock.now = 0.0
    train(config, [*STEADY, *bindings], tmp_path)
    assert int(seconds) == pytest.approx(clock.now, rel=0.1) and clock.now > 25
    assert float(memory) >= 0.1  # torch alone takes more


def test_the_memory_counts_a_buffer_up_to_its_cap(clock):
    def gigabytes(*bindings):
        wide = ["Cue.width = 2500", "Cue.lengths = [9]", "Experiment.dset_max_size = 1000000"]
        _, lines = check(ConfigRequest([TINY], [*wide, *bindings]))
        return float(re.search(r"([\d.]+) of", lines[-1])[1])

    long, short = gigabytes("Experiment.env_steps = 300000"), gigabytes()
    assert long - short == pytest.approx(300_000 * 2500 * 4 * 10 / 9 / 2**30, rel=0.15)
    assert gigabytes("Experiment.env_steps = 300000", "ReplayBuffer.memory_cap_gb = 1.0") - short == pytest.approx(
        1, abs=0.2
    )
