"""A pool over one environment that is already vectorized."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from ..data import Spaces, UserError
from ..data.dataset import Split
from ..data.masks import ILLEGAL, LEGAL
from ..data.readers.casting import as_flag, as_reward
from .runner import Answers, Commands, Failure, Step, numbers_in, observation_arrays, observation_bytes
from .scenarios import Scenario
from .task import Task


class VectorPool:
    """Runs a gymnasium VectorEnv.

    Such an environment restarts each member itself, one step after it ends, and takes one seed for all members. So a
    scenario's seed is used only when no episode is running. Other episodes continue the random stream of that seed.
    """

    agents: Sequence[str] = ()

    def __init__(self, task: Task, split: Split, spaces: Spaces, size: int) -> None:
        self.env = task.make_vector(split, size)
        self.spaces = spaces
        self.size = size
        if self.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) != AutoresetMode.NEXT_STEP:
            raise UserError(f"{task.name} must use gymnasium's default autoreset_mode, NEXT_STEP.")
        self.observations = observation_arrays(spaces, size, bytearray(observation_bytes(spaces, size)))
        self._actions = spaces.actions.decode(np.zeros((size, spaces.actions.width), np.float32))
        self._running: set[int] = set()  # slots in the middle of an episode
        self._waiting: set[int] = set()  # slots that were given a scenario and have not restarted yet
        self._ended = np.zeros(size, bool)  # members that the next step will restart

    def run(self, commands: Commands) -> Answers:
        """The commands are either all scenarios or all actions."""
        first = next(iter(commands.values()))
        if isinstance(first, Scenario):
            self._waiting |= commands.keys()
            self._running -= commands.keys()
            if self._running:
                return {}  # a later step restarts these slots, and answers for them
            observations, _ = self.env.reset(seed=first.seed, options=first.parameters)
            answers: Answers = {}
            restarted = self._waiting
            self._ended = np.zeros(self.size, bool)
        else:
            self._actions[list(commands)] = list(commands.values())
            observations, rewards, terminated, truncated, infos = self.env.step(self._actions.copy())
            answers = {i: self._answer(i, rewards[i], terminated[i], truncated[i], infos) for i in commands}
            restarted = {i for i in self._waiting if self._ended[i]}
            self._ended = np.logical_or(terminated, truncated)
        answers.update(dict.fromkeys(restarted, Step()))
        self._running = {i for i in answers if not self._ended[i]}
        self._waiting = self._waiting - restarted
        for index, observation in enumerate(iterate(self.env.observation_space, observations)):
            try:
                for key, value in self.spaces.flatten(observation).items():
                    self.observations[key][index, ...] = value
            except UserError as error:
                if index in answers:
                    answers[index] = Failure(str(error), fatal=True)
        return dict(sorted(answers.items()))

    def _answer(
        self, index: int, reward: Any, terminated: Any, truncated: Any, infos: dict[str, Any]
    ) -> Step | Failure:
        ignored_mask = LEGAL in infos and ILLEGAL not in self.observations
        try:
            ended = as_flag("terminated", terminated), as_flag("truncated", truncated)
            return Step(as_reward(reward), *ended, _info_of(infos, index), ignored_mask=ignored_mask)
        except UserError as error:
            return Failure(str(error), fatal=True)

    def close(self) -> None:
        self.env.close()


def _info_of(infos: dict[str, np.ndarray], index: int) -> dict[str, float]:
    """One member's numbers from a VectorEnv's `infos`, where a mask named '_key' says which members have 'key'."""
    own = {}
    for key, values in infos.items():
        per_member = isinstance(values, np.ndarray) and values.ndim > 0 and not str(key).startswith("_")
        if per_member and (f"_{key}" not in infos or infos[f"_{key}"][index]):
            own[key] = values[index]
    return numbers_in(own)
