"""Threads in which policies play while the main thread learns."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from typing import Any, TypeVar

import gin
import numpy as np
import torch

from ...agent.learner import Decision, Policy
from ...data import Timesteps

T = TypeVar("T")
PATIENCE = 1.0  # seconds for a thread to end its step, before its environments are closed under it


class _Guarded:
    """A policy that gives up once `closing` is set, and waits while torch compiles, which sets process-wide flags."""

    def __init__(self, policy: Policy, closing: threading.Event) -> None:
        self._policy = policy
        self._closing = closing

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        if self._closing.is_set():
            raise CancelledError
        # Not imported here, which would cost a second in a run that compiles nothing.
        with getattr(sys.modules.get("torch._dynamo.convert_frame"), "compile_lock", nullcontext()):
            return self._policy.act(slots, steps, greedy)


class Background:
    """One thread. Torch's kernels and waiting for workers release the GIL."""

    def __init__(self) -> None:
        # Asking for the count makes a new thread adopt it.
        self._thread = ThreadPoolExecutor(1, "ginrl-play", initializer=torch.get_num_threads)
        self._closing = threading.Event()
        self._last: Future[Any] | None = None

    def play(self, job: Callable[[Policy], T], policy: Policy, meanwhile: bool) -> Future[T]:
        """Calls `job(policy)`: in a thread with `meanwhile`, and otherwise before it returns."""
        if not meanwhile:
            done = Future[T]()
            done.set_result(job(policy))
            return done
        scope = gin.current_scope()  # each thread has its own

        def scoped() -> T:
            with gin.config_scope(scope):
                return job(_Guarded(policy, self._closing))

        self._last = self._thread.submit(scoped)
        return self._last

    def stop(self) -> None:
        """Ends the job that is running."""
        self._closing.set()
        wait([self._last] if self._last else [], PATIENCE)
        self._thread.shutdown(wait=False)
