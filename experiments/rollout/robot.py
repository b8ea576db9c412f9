"""The trainer's end of a robot: one environment, which a process of its own opens once and plays in real time.

The policy acts in that process too, so that the learner cannot hold up a step. robot_process.py is the other end.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import cloudpickle
import gin

from ...agent.learner import Policy
from ...data import Spaces, UserError
from ...envs.pool import WorkerBinding
from ...envs.scenarios import Episode, Scenarios
from ...envs.task import Task
from ..runtime.signals import undisturbed
from .journal import Journal
from .recording import Rollout

PATIENCE = 30.0  # seconds for the environment's `close`, after which its process is killed


@dataclass
class Request:
    """Asks for the experience of the run's steps from `start` to `stop`.

    An episode that is open at `stop` goes on with the same policy, and belongs to the answers to later requests.
    """

    start: int
    stop: int
    player: bytes = b""  # a new policy, scenarios and spaces, pickled, for the episodes that begin in these steps
    greedy: bool = False
    whole: bool = False  # waits for the open episode's end, and asks for all of it too
    limit: float = math.inf  # the step at which even an open episode is ended
    piece_length: float = math.inf
    max_episode_steps: int | None = None
    scored: bool = False  # these episodes are not learnt from


def player(policy: Policy, scenarios: Scenarios, spaces: Spaces) -> bytes:
    try:
        return cloudpickle.dumps((policy, scenarios, spaces))
    except (pickle.PicklingError, TypeError) as error:
        raise UserError(f"The policy or the scenarios cannot be sent to the robot's process ({error}).") from error


@dataclass
class Robot:
    """Nothing is opened until `open`. Without a `journal`, no step is written to the disk."""

    bindings: Sequence[WorkerBinding]
    journal: Path | None = None
    _process: subprocess.Popen[bytes] | None = None
    _found: dict[str, Any] = field(default_factory=dict)

    def open(self, task: Task, script: str | None, timeout: float) -> Spaces:
        """Makes the environment at the first call. Tells the task what that has shown, and returns its spaces."""
        self._name = task.name
        if self._process is None:
            self._start(task, script)
            if not self._connection.poll(min(timeout, 1e6)):
                raise UserError(
                    f"The environment {task.name} did not start within {timeout:g} s (Experiment.env_timeout)."
                )
            self._found = self.receive()
        task._found_limit = self._found["time_limit"]
        return self._found["spaces"]

    def _start(self, task: Task, script: str | None) -> None:
        try:
            opening = cloudpickle.dumps((task, script, self.journal))
        except (pickle.PicklingError, TypeError) as error:
            raise UserError(f"{task.name} cannot be sent to the robot's process ({error}).") from error
        self._connection, other_end = Pipe()
        with other_end:
            # In a session of its own it outlives a killed trainer, to close the device, and can read the terminal.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__name__}_process", str(other_end.fileno())],
                pass_fds=(other_end.fileno(),),
                start_new_session=True,
                stdout=2,  # what an environment prints must not end up in a command's JSON
                env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
            )
        path = [os.path.abspath(folder) for folder in sys.path]
        self.send((path, list(self.bindings), gin.current_scope(), opening))

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` says why
            self._connection.send(message)

    def receive(self) -> Any:
        """The next answer. It has no time limit, since a person may have to reset the scene."""
        assert self._process
        with suppress(EOFError, ConnectionError):
            # A driver's own child may keep a dead process's socket open, so the process is watched as well.
            while not (has_answer := self._connection.poll(0.5)) and self._process.poll() is None:
                pass
            if has_answer or self._connection.poll():
                answer = self._connection.recv()
                if isinstance(answer, str):
                    raise UserError(answer)
                return answer
        self.close()
        raise UserError(f"The process that held {self._name} ended with exit code {self._process.returncode}.")

    def close(self) -> None:
        """Returns once the environment is closed and the open episode is saved."""
        if self._process is None or self._connection.closed:
            return
        with undisturbed():
            self._connection.close()
            self._process.terminate()  # a fork of this process may hold the socket open
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(PATIENCE)
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()


_in_use: ContextVar[Robot] = ContextVar("robot")


@contextmanager
def one_robot(bindings: Sequence[WorkerBinding]) -> Iterator[None]:
    """All the Experiments inside this share one robot."""
    token = _in_use.set(Robot(bindings))
    try:
        yield
    finally:
        the_robot().close()
        _in_use.reset(token)


def the_robot() -> Robot:
    return _in_use.get()


@dataclass
class RobotCollector:
    """A Collector that plays scenarios to their ends on the robot, which must be between episodes."""

    spaces: Spaces
    max_episode_steps: int | None

    def reset_opponents(self, seed: int) -> None:
        """A robot has none."""

    def run(
        self,
        policy: Policy,
        scenarios: Scenarios,
        greedy: bool = False,
        on_episode: Callable[[Episode], object] = lambda episode: None,
        rollout: Rollout | None = None,
    ) -> Rollout:
        rollout = rollout or Rollout()
        robot, played = the_robot(), player(policy, scenarios, self.spaces)
        start = Journal(robot.journal).steps() if robot.journal else 0
        while True:  # an episode a request, so that each is handed over as it ends
            request = Request(start, start + 1, played, greedy, whole=True, scored=True)
            request.max_episode_steps, played = self.max_episode_steps, b""
            robot.send(request)
            part: Rollout = robot.receive()
            if not part.steps:
                return rollout
            start += part.steps
            rollout.add(part)
            on_episode(part.episodes[0])
