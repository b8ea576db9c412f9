"""Runs some of a pool's environments, in whichever process holds them."""

import contextlib
import math
import random
import traceback
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ..data import Spaces, UserError
from ..data.dataset import Split
from .scenarios import Scenario
from .task import Task
from .wrappers import SCRIPTED_ACTION


class Step(NamedTuple):
    """The answer to a reset or an action. Its observation is in the pool's arrays."""

    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: dict[str, float] = {}
    action: Any = None  # what a script did instead


class Failure(NamedTuple):
    """The episode is lost. A `fatal` cause is a mistake that a restart would only repeat."""

    cause: str
    fatal: bool = False


Commands = dict[int, Any]  # environment -> a Scenario to start, or an action
Answers = dict[int, Step | Failure]


def numbers_in(info: dict[str, Any]) -> dict[str, float]:
    scalars = {key: value for key, value in info.items() if isinstance(value, int | float | np.generic | np.ndarray)}
    return {
        str(key): float(value)
        for key, value in scalars.items()
        if key != SCRIPTED_ACTION and np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf"
        if math.isfinite(value)
    }


def _sizes(spaces: Spaces, count: int) -> list[int]:
    """Bytes for each key, rounded up so that the next array is aligned."""
    return [
        -(-count * math.prod(shape) * spaces.dtypes[key].itemsize // 64) * 64 for key, shape in spaces.shapes.items()
    ]


def observation_bytes(spaces: Spaces, count: int) -> int:
    return sum(_sizes(spaces, count))


def observation_arrays(spaces: Spaces, count: int, memory: Any) -> dict[str, np.ndarray]:
    """key -> (count, ...), as views of `memory`."""
    starts = np.cumsum([0, *_sizes(spaces, count)])
    return {
        key: np.ndarray((count, *shape), spaces.dtypes[key], memory, start)
        for (key, shape), start in zip(spaces.shapes.items(), starts, strict=False)
    }


class Host:
    def __init__(
        self, task: Task, split: Split, script: str | None, spaces: Spaces, observations: dict[str, np.ndarray]
    ) -> None:
        self.task, self.split, self.script, self.spaces, self.observations = task, split, script, spaces, observations
        self._envs: dict[int, gym.Env] = {}

    def run(self, commands: Commands) -> Answers:
        answers: Answers = {}
        for index, command in commands.items():
            try:
                answers[index] = self._obey(index, command)
            except UserError as error:
                answers[index] = Failure(str(error), fatal=True)
            except Exception:
                answers[index] = Failure(traceback.format_exc().rstrip())
                with contextlib.suppress(Exception):  # the first error is the one to show
                    self._envs.pop(index).close()
        return answers

    def _obey(self, index: int, command: Any) -> Step:
        if isinstance(command, Scenario):
            if index not in self._envs:
                self._envs[index] = self.task.make(self.split, self.script)  # pyright: ignore[reportArgumentType]
            # For environments that draw from the global generators instead of their own.
            random.seed(command.seed)
            np.random.seed(command.seed % 2**32)
            result = self._envs[index].reset(seed=command.seed, options=command.parameters)
            observation, info = _unpack(result, "reset", "observation, info")
            step = Step(info=numbers_in(info))
        else:
            result = self._envs[index].step(command)
            names = "observation, reward, terminated, truncated, info"
            observation, reward, terminated, truncated, info = _unpack(result, "step", names)
            if np.size(reward) != 1:
                raise UserError(f"The reward must be one number, but has shape {np.shape(reward)}.")
            if self.script and SCRIPTED_ACTION not in info:
                raise UserError(f"The script '{self.script}' must report its action in info['{SCRIPTED_ACTION}'].")
            action = info[SCRIPTED_ACTION] if self.script else None
            reward = float(reward if np.isscalar(reward) else np.asarray(reward).item())  # pyright: ignore
            step = Step(reward, bool(terminated), bool(truncated), numbers_in(info) if info else {}, action)
        for key, value in self.spaces.flatten(observation).items():
            self.observations[key][index] = value
        return step

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()


def _unpack(result: Any, method: str, names: str) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or len(result) != names.count(",") + 1 or not isinstance(result[-1], dict):
        raise UserError(f"`{method}` must return ({names}), as gymnasium does, with `info` a dict.")
    return result
