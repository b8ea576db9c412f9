"""The process that holds a robot: `python -m ginrl.experiments.rollout.robot_process SOCKET`.

Its main thread only acts and steps. Other threads read the trainer's requests, write the journal, and send the answers.
However it ends, short of SIGKILL, it closes the environment and saves the open episode.
"""

import gc
import itertools
import math
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gin
import numpy as np
from filelock import FileLock

from ...agent import tracing
from ...agent.learner import Decision
from ...data import Timesteps, UserError
from ...envs.pool import SyncPool
from ...envs.runner import observation_bytes
from ...envs.task import Task
from ...envs.worker import bind_lazily
from .collector import Collector
from .journal import Journal
from .recording import Rollout
from .robot import PATIENCE, Request

STEP_PATIENCE = 0.5  # seconds for a step or a reset to return after a stop, before it is interrupted
LONGEST_RESERVE = 1000  # steps of an episode for which disk space is set aside


class Stop(BaseException):
    """Passes through the `except Exception` of a driver that keeps trying."""


class RobotProcess:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._requests: queue.Queue[Request] = queue.Queue()
        self._disk, self._wire = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._saved: Future[None] = self._disk.submit(lambda: None)  # the last write
        self._journal: Journal | None = None
        self._pool: SyncPool | None = None
        self._collector: Collector | None = None
        self._stopping = False
        self._closing = False
        self._error = ""

        self._steps = 0  # of the run so far
        self._unanswered: list[tuple[int, Rollout]] = []  # each piece, with the step at which it ended
        self._answered = 0  # up to this step
        self._playing = Request(0, 0)  # the one in which the episode began

    def serve(self, task: Task, script: str | None, journal: Path | None) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop())
        signal.signal(signal.SIGUSR1, self._interrupt)
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()
        with ExitStack() as locks:
            try:
                if journal:  # the process of a killed trainer may still be closing the device
                    locks.enter_context(FileLock(journal.with_name(".robot.lock")))
                    self._journal = Journal(journal)
                self._check()
                self._open_and_play(task, script)
            except Stop:
                pass
            except Exception as error:
                self._stop(str(error) if isinstance(error, UserError) else traceback.format_exc().rstrip())
            self._disk.shutdown()
            if self._journal:
                self._journal.release()
        self._answer(self._error or f"The process that held {task.name} was told to stop.")
        self._wire.shutdown()

    def _open_and_play(self, task: Task, script: str | None) -> None:
        with ExitStack() as opened:
            env = opened.enter_context(closing(task.try_to_make(script)))
            spaces = task.spaces_of(env)
            if task.agents:
                raise UserError(f"{task.name} has several agents, but env_mode = 'robot' plays one.")
            self._name = task.name
            self._pool = SyncPool(task, "train", script, spaces, 1)
            self._pool.adopt(env)
            opened.pop_all()
        try:
            self._answer({"spaces": spaces, "time_limit": task._found_limit})
            while True:
                self._carry_out(self._next_request())
        finally:
            with closing(self._pool):
                self._closing = True
                if self._collector:
                    self._keep(Rollout(self._collector.abandon()))

    # Playing

    def _in_episode(self) -> bool:
        return bool(self._collector and self._collector.is_playing)

    def _next_request(self) -> Request:
        """Plays on until there is one."""
        while True:
            self._check()
            with suppress(queue.Empty):
                return self._requests.get(block=not self._in_episode(), timeout=0.05)
            if self._in_episode():
                self._step()

    def _carry_out(self, request: Request) -> None:
        if request.start != self._answered:  # a resumed run, or its next phase
            self._steps = self._answered = request.start
        while self._steps < request.stop or (request.whole and self._in_episode()):
            if not self._in_episode():
                self._prepare_episode(request)
            if not self._step():
                break  # the scenarios are played out
        stop = self._steps if request.whole else min(request.stop, self._steps)
        answer = Rollout()
        while self._unanswered and self._unanswered[0][0] <= stop:
            answer.add(self._unanswered.pop(0)[1])
        answer.steps, self._answered = stop - self._answered, stop
        self._answer(answer)

    def _prepare_episode(self, request: Request) -> None:
        """All that may take time happens here."""
        assert self._pool
        self._saved.result()
        if request is not self._playing and request.player:
            self._policy, self._scenarios, self._spaces = pickle.loads(request.player)
        if self._collector is None:
            gc.freeze()  # a collection that had to look at all of torch would take a tenth of a second
        if self._journal:
            steps = int(min(request.piece_length, LONGEST_RESERVE))
            self._journal.reserve(2**20 + 2 * observation_bytes(self._spaces, steps))
        self._playing = request
        self._collector = Collector(
            self._pool, self._spaces, self._name, lambda: request.piece_length, request.max_episode_steps, 0
        )
        self._collector.numbers = itertools.count(self._steps)
        self._check()

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        decision = self._policy.act(slots, steps, greedy)
        self._check()  # a reset may have taken long
        return decision

    def _step(self) -> bool:
        assert self._collector
        part = self._collector.run(self, self._scenarios, 1, self._playing.greedy)
        self._steps += part.steps
        if self._steps >= self._playing.limit:
            part.trajectories += self._collector.abandon()
        self._keep(part)
        return part.steps > 0

    # Writing and answering

    def _keep(self, part: Rollout) -> None:
        if part.trajectories:
            self._unanswered.append((self._steps, part))
            self._saved = self._disk.submit(self._write, self._steps, part, self._playing.scored)

    def _write(self, end: int, part: Rollout, scored: bool) -> None:
        if not self._journal:
            return
        for _ in range(2):  # the second time in the space that was set aside
            try:
                return self._journal.write(end, part, self._spaces, scored)
            except UserError as error:
                self._stop(str(error))
                self._journal.release()

    def _answer(self, answer: Any) -> None:
        """It is sent after what has been played so far is on the disk."""
        saved = self._saved
        self._wire.submit(lambda: (saved.result(), self._connection.send(answer)))

    # Stopping

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._requests.put(self._connection.recv())
        self._stop()

    def _stop(self, error: str = "") -> None:
        self._error = self._error or error
        self._stopping = True

    def _check(self) -> None:
        if self._stopping:
            raise Stop

    def _watch(self) -> None:
        """Stops with the trainer. Interrupts an environment that does not return, and at last kills this process."""
        trainer = os.getppid()
        while not self._stopping and os.getppid() == trainer:
            time.sleep(0.02)
        self._stop()
        time.sleep(STEP_PATIENCE)
        if not self._closing:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
        time.sleep(PATIENCE)
        os.killpg(0, signal.SIGKILL)

    def _interrupt(self, *_: Any) -> None:
        if self._pool and self._pool.busy[0] and not self._closing:
            raise Stop


def main(socket: int) -> None:
    connection = Connection(socket)
    try:
        sys.path[:], bindings, scope, opening = connection.recv()
    except (EOFError, ConnectionError):
        return
    tracing.TRACE_AFTER = math.inf  # making a trace would hold up one step
    arguments = pickle.loads(opening)
    bind_lazily(bindings)
    with gin.config_scope(scope):
        RobotProcess(connection).serve(*arguments)


if __name__ == "__main__":
    main(int(sys.argv[1]))
