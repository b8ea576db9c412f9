import gc
import multiprocessing
import os
import subprocess
import sys
import weakref

import psutil
import pytest
import torch
import torch._dynamo  # makes its cache's folder, which so exists but is then not to be written
from torch._dynamo.utils import counters

from ginrl.experiments import train
from ginrl.experiments.runtime.compiling import Compiled
from ginrl.experiments.training import compiling_ahead

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="No core is spare.")
TWO_PHASES = [
    "import toy_envs",
    "Experiment.task = @GymTask()",
    "GymTask.env_id = @Cue",
    "Experiment.traj_encoder_type = @FFTrajEncoder",
    "Experiment.env_mode = 'sync'",
    "Experiment.dev_episodes = 1",
    "Experiment.heldout_episodes = 1",
    "pretrain/Experiment.epochs = 1",
    "pretrain/Experiment.train_batches_per_epoch = 2",
    "Experiment.env_steps = 400",
    "finetune/Agent.warmup_env_steps = 0",
    "finetune/Agent.actor_update_interval = 1",
    "finetune/Agent.compile = True",
]


def wait_for_the_child(_):
    for child in multiprocessing.active_children():
        child.join()


def test_a_cache_that_cannot_be_written_leaves_the_function_eager(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()  # permissions would not stop root
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "file/cache"))
    doubled = Compiled(lambda x: 2 * x, torch.device("cpu"))
    assert doubled(torch.ones(1)) == 2 and not doubled.is_compiled and "not compiled" in caplog.text


@needs_two_cores
def test_a_later_phase_finds_its_update_compiled(tmp_path, toy_data, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    counters.clear()
    train("offline_to_online", TWO_PHASES, tmp_path / "run", data=toy_data, callback=wait_for_the_child)
    assert (counters["inductor"]["fxgraph_cache_hit"], counters["inductor"]["fxgraph_cache_miss"]) == (1, 0)


@needs_two_cores
def test_the_child_that_compiles_ends_with_a_killed_run(tmp_path, toy_data):
    program = f"""
import multiprocessing, sys, time
sys.path[:] = {sys.path}
from ginrl.experiments import train
from ginrl.experiments.training import compiling_ahead

def show_and_wait(_):
    print(*(child.pid for child in multiprocessing.active_children()), flush=True)
    time.sleep(600)

compiling_ahead._take_updates = lambda *_: time.sleep(600)
train("offline_to_online", {TWO_PHASES}, "run", data={str(toy_data)!r}, callback=show_and_wait)
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE) as run:
        child = psutil.Process(int(run.stdout.readline()))
        run.kill()
        run.communicate(timeout=60)  # the child holds this pipe for as long as it lives
    assert not psutil.wait_procs([child], 5)[1] or child.status() == psutil.STATUS_ZOMBIE


@needs_two_cores
def test_the_child_that_compiles_closes_nothing_of_the_runs(tmp_path, toy_data, monkeypatch):
    def garbage():
        pass

    def wait_and_stop(record):
        wait_for_the_child(record)
        return True

    garbage.cycle = garbage
    weakref.finalize(garbage, lambda: (tmp_path / f"{os.getpid()}.closed").touch())
    monkeypatch.setattr(compiling_ahead, "_take_updates", lambda *_: gc.collect())
    gc.disable()
    del garbage
    try:
        train("offline_to_online", TWO_PHASES, tmp_path / "run", data=toy_data, callback=wait_and_stop)
    finally:
        gc.enable()
    assert [path.stem for path in tmp_path.glob("*.closed")] == [str(os.getpid())]
