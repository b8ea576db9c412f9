"""Compiles later phases' updates on a spare core, while the first phase trains.

A child process takes a few updates on made-up episodes, which leaves their graphs in torch's cache. Nothing else
comes back, so its timing or its failure cannot change a result: a phase compiles whatever it does not find there.
"""

import copy
import gc
import io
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
from ..runtime.distributed import DistributedRuntime
from .context import RunContext
from .rehearsal import made_up_episode


@contextmanager
def compiling_ahead(phases: Sequence[str], context: RunContext) -> Iterator[None]:
    phases = [name for name in phases if name in context.to_compile]
    with ExitStack() as stack:
        if phases and _can_fork(context.runtime) and len(os.sched_getaffinity(0)) > 1:
            child = multiprocessing.get_context("fork").Process(target=_compile, args=(phases, context))
            gc.collect()  # or the child would finalise the run's garbage too, and so close its environments
            # Python warns that a fork beside threads may hang, but nothing waits for this child.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning), suppress(OSError):
                child.start()
                stack.callback(child.join)
                stack.callback(child.kill)  # a C++ compiler is left to finish, so that its file in the cache is whole
        context.to_compile.clear()
        yield


def _can_fork(runtime: DistributedRuntime) -> bool:
    """CUDA and OpenMP's threads do not survive a fork, and a daemonic process is not allowed to start a child."""
    on_one_thread = runtime.device.type == "cpu" and runtime.ranks == torch.get_num_threads() == 1
    return on_one_thread and sys.platform == "linux" and not multiprocessing.current_process().daemon


def _compile(phases: Sequence[str], context: RunContext) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.disable()
    sys.stdout = sys.stderr = io.StringIO()
    with suppress(BaseException):  # the phase itself will report any error
        from torch._inductor import config

        config.compile_threads = 1  # or it would wait for an earlier run's threads, which the fork has not copied
        for name in phases:
            with gin.config_scope([name]):
                _take_updates(name, context)


def _exit_with_parent() -> None:
    """The child shares the lock on the run's folder, so it must not outlive a run that is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(0)


def _take_updates(name: str, context: RunContext) -> None:
    original, spaces = context.to_compile[name]
    experiment = copy.copy(original)
    experiment.data = ReplayBuffer(transforms=())  # the user's data and environments are left alone
    experiment.open_for_trial(spaces, context.folder.scratch, {})
    experiment.data.add([made_up_episode(spaces, 2 * experiment.max_seq_len)])
    agent = experiment.make_learner(spaces, context.runtime)
    assert isinstance(agent, Agent)
    agent.compile_updates(experiment.make_optim(agent, context.runtime))
