"""Compiles later phases' updates on a spare core, while the first phase trains.

A child process takes a few updates on made-up episodes, which leaves their graphs in torch's cache. Nothing else
comes back, so its timing or its failure cannot change a result: a phase compiles whatever it does not find there.
"""

import logging
import multiprocessing
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import gin
import torch

from ...agent import Agent
from ...data import ReplayBuffer
from ..experiment import Experiment
from ..runtime.distributed import DistributedRuntime
from .context import RunContext
from .rehearsal import made_up_episode


@contextmanager
def compiling_ahead(phases: Sequence[str], context: RunContext) -> Iterator[None]:
    phases = [name for name in phases if name in context.compiled]
    with ExitStack() as stack:
        if phases and _can_fork(context.runtime) and len(os.sched_getaffinity(0)) > 1:
            child = multiprocessing.get_context("fork").Process(target=_compile, args=(phases, context))
            # Python warns of a fork beside any thread, and a system that is short of memory may refuse one.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning), suppress(OSError):
                child.start()
                stack.callback(child.join)
                stack.callback(child.kill)
        yield


def _can_fork(runtime: DistributedRuntime) -> bool:
    """CUDA and OpenMP's threads do not survive a fork, and a worker of a multiprocessing pool may have no child."""
    on_one_thread = runtime.device.type == "cpu" and runtime.ranks == torch.get_num_threads() == 1
    return on_one_thread and sys.platform == "linux" and not multiprocessing.current_process().daemon


def _compile(phases: Sequence[str], context: RunContext) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.disable()
    warnings.simplefilter("ignore")
    with suppress(BaseException):  # the phase itself will meet any error, and report it
        from torch._inductor import config

        config.compile_threads = 1  # the fork has lost the threads of any earlier compilation
        for name in phases:
            with gin.config_scope([name]):
                _take_updates(name, context)


def _exit_with_parent() -> None:
    """The child shares the lock on the run's folder, so it must not outlive a run that is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(0)


def _take_updates(name: str, context: RunContext) -> None:
    spaces, scratch = context.compiled[name], context.folder.scratch
    experiment = Experiment()
    experiment.data = ReplayBuffer()
    experiment.data.open(experiment.storage(spaces, scratch / "none", scratch, False, {}))
    experiment.data.add([made_up_episode(spaces, 2 * experiment.max_seq_len)])
    agent = experiment.make_learner(spaces, context.runtime)
    assert isinstance(agent, Agent)
    agent.compile_updates(experiment.make_optim(agent, context.runtime))
