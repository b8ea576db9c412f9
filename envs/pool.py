"""Pools of environments, in this process or in workers. They step in lockstep, so timing never changes a result."""

import contextlib
import mmap
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from multiprocessing import Pipe
from typing import Protocol

import cloudpickle
import gin
import numpy as np

from ..data import Spaces, UserError
from ..data.dataset import Split
from .runner import Answers, Commands, EnvRunner, Failure, Step, observation_arrays, observation_bytes
from .task import Task

# A gin binding for a worker to apply: its configurable's full name, its line of gin, and the modules that line needs.
WorkerBinding = tuple[str, str, tuple[str, ...]]


class Pool(Protocol):
    """Environments that take commands by slot. `runner.py` defines slots, commands and answers."""

    size: int  # the number of environments
    agents: Sequence[str]  # the names of each environment's agents; empty for a gymnasium environment
    observations: dict[str, np.ndarray]  # key -> (slots, ...); a slot's row is overwritten by its next answer

    def run(self, commands: Commands) -> Answers:
        """Answers each command, and gives a Failure for any environment that was lost."""
        ...

    def close(self) -> None: ...


class SyncPool(EnvRunner):
    """Runs every environment in the calling process: for debugging, and where a step costs less than a message."""

    def __init__(self, task: Task, split: Split, script: str | None, spaces: Spaces, size: int) -> None:
        memory = bytearray(observation_bytes(spaces, size * task.seats))
        super().__init__(task, split, script, spaces, observation_arrays(spaces, size * task.seats, memory))
        self.size = size
        self.agents = task.agents


class Worker:
    """Starts one worker process, and talks to it from the main process.

    The worker, and any simulator that it starts, run in a process group of their own, which Ctrl-C does not reach. A
    small shell process, the guard, leads that group. It waits for its input to close, as happens when the main process
    dies, and then kills the group. A hung worker could not do that itself.
    """

    def __init__(self, startup_messages: Sequence[bytes], memory: int) -> None:
        """`memory` is the file descriptor of the shared observations."""
        self._guard = subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0)
        self.connection, worker_end = Pipe()
        with worker_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(worker_end.fileno()), str(memory)],
                pass_fds=(worker_end.fileno(), memory),
                process_group=self._guard.pid,
                stdin=subprocess.DEVNULL,
                stdout=2,  # what an environment prints must not end up in a command's JSON
                env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
            )
        self._poll = select.poll()
        self._poll.register(self.connection, select.POLLIN)
        for message in startup_messages:
            self.send(message)

    def send(self, message: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports a dead worker
            self.connection.send_bytes(message)

    def receive(self, timeout: float) -> Answers | str:
        """The worker's answers, or a message that says why there will be none."""
        deadline = time.monotonic() + timeout
        with contextlib.suppress(EOFError, ConnectionError):
            # A simulator's own child may keep a dead worker's socket open, so the process is watched as well.
            while not self._poll.poll(1000 * min(timeout, 0.5)):
                if self.process.poll() is not None:
                    raise EOFError
                if time.monotonic() > deadline:
                    return f"Its worker gave no answer for {timeout:g} s (Experiment.env_timeout)."
            return self.connection.recv()
        return f"Its worker died with exit code {self.stop(1.0)}."

    def stop(self, patience: float) -> int:
        """Gives the worker `patience` seconds to exit, kills its process group, and returns its exit code."""
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        # Until the guard has been waited for, its id cannot be reused, so this kills no unrelated group.
        if self._guard.returncode is None:
            with self._guard:
                os.killpg(self._guard.pid, signal.SIGKILL)
        self.process.kill()
        return self.process.wait()


class AsyncPool:
    """Runs environment i in worker i mod `workers`. Observations come back through shared memory.

    A worker that dies, or gives no answer for `timeout` seconds, is replaced, and all its environments report Failure.
    The shared memory ends with a byte for each slot, by which a worker shows which environment it is running.
    """

    def __init__(
        self,
        task: Task,
        split: Split,
        script: str | None,
        spaces: Spaces,
        size: int,
        workers: int,
        timeout: float = 300.0,
        bindings: Sequence[WorkerBinding] = (),
    ) -> None:
        self.size = size
        self.timeout = timeout
        self.agents = task.agents
        self._seats = task.seats
        self._has_text = spaces.text
        slots = size * task.seats
        try:
            task_message = cloudpickle.dumps((task, split, script, spaces, slots))
        except (pickle.PicklingError, TypeError) as error:
            raise UserError(
                f"{task.name} cannot be sent to a worker process ({error}). Define its classes in a module of their "
                "own and refer to them without a gin scope, or set Experiment.env_mode = 'sync'."
            ) from error
        path = [os.path.abspath(folder) for folder in sys.path]
        # Two messages, since the worker needs the import path before it can unpickle the task.
        finders = [finder for finder in sys.meta_path if getattr(finder, "for_workers", False)]
        self._startup_messages = [pickle.dumps((path, finders, list(bindings), gin.current_scope())), task_message]
        # The file has no name, so nothing is left behind, however the run ends.
        self._memory = tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None)  # noqa: SIM115
        self._memory.truncate(observation_bytes(spaces, slots) + slots)
        shared = mmap.mmap(self._memory.fileno(), 0)
        self.observations = observation_arrays(spaces, slots, shared)
        self._busy = np.frombuffer(shared, np.uint8)[-slots:]
        self.workers = [self._start_worker() for _ in range(min(workers, size))]

    def _start_worker(self) -> Worker:
        return Worker(self._startup_messages, self._memory.fileno())

    def run(self, commands: Commands) -> Answers:
        by_worker: dict[int, Commands] = {}
        for slot, command in commands.items():
            number = (slot // self._seats) % len(self.workers)
            by_worker.setdefault(number, {})[slot] = command
        for number, own_commands in by_worker.items():
            self.workers[number].send(pickle.dumps(own_commands))

        answers: Answers = {}
        for number in by_worker:
            reply = self.workers[number].receive(self.timeout)
            answers.update(self._replace_worker(number, reply) if isinstance(reply, str) else reply)
        if self._has_text:
            self._store_text(answers)
        return dict(sorted(answers.items()))

    def _replace_worker(self, number: int, cause: str) -> Answers:
        """Starts a new worker, and returns a Failure for each environment of the old one."""
        self.workers[number].stop(0.0)
        slots = [env * self._seats for env in range(number, self.size, len(self.workers))]
        suspects = {slot for slot in slots if self._busy[slot]} or set(slots)
        self._busy[slots] = 0
        self.workers[number] = self._start_worker()
        if len(slots) > 1:
            cause += (
                f" All {len(slots)} environments in that worker lose their episodes. If the simulator fails after a "
                "certain amount of work, as one that leaks does, raise Experiment.env_workers so that each worker "
                "holds fewer."
            )
        return {slot: Failure(cause, bystander=slot not in suspects) for slot in slots}

    def _store_text(self, answers: Answers) -> None:
        """Text observations arrive in the answers, since they cannot be in shared memory."""
        for slot, answer in answers.items():
            if isinstance(answer, Step) and answer.text:
                for key, text in answer.text.items():
                    self.observations[key][slot] = text

    def close(self) -> None:
        for worker in self.workers:
            worker.connection.close()
        deadline = time.monotonic() + 5
        for worker in self.workers:
            worker.stop(max(deadline - time.monotonic(), 0))
        self._memory.close()
