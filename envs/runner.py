"""Resets and steps some of a pool's environments, in whichever process holds them.

A slot is one agent of one environment: slot = environment * `task.seats` + the agent's index. Most environments have
one agent, and then a slot is just an environment's number.
"""

import contextlib
import math
import random
import sys
import traceback
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..data import Spaces, UserError
from ..data.dataset import Split
from ..data.readers.casting import as_flag, as_reward
from . import corrections
from .adapter import EnvAdapter
from .scenarios import Scenario
from .task import Task
from .teams import Outcome, Team
from .wrappers import SCRIPTED_ACTION

ALIGNMENT = 64  # bytes; each key's array in the shared memory starts at a multiple of this
NO_METRICS = {SCRIPTED_ACTION, *corrections.KEYS}  # keys of `info`


class Step(NamedTuple):
    """The result of a reset or an action in one slot. The observation is written to the pool's arrays instead."""

    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: dict[str, float] = {}
    action: Any = None  # the action that a scripted policy or a person took in place of the given one
    text: dict[str, str] | None = None  # a text observation, which has no fixed size and so cannot be in shared memory
    corrected: bool = False  # `action` is a person's


class Failure(NamedTuple):
    """The environment failed, and its episode is lost."""

    cause: str
    fatal: bool = False  # the cause is a mistake of the user's, which a restart would only repeat
    bystander: bool = False  # its worker was lost while it ran another environment


# Both are keyed by slot. A Scenario or a Failure concerns a whole environment, and uses that environment's first slot.
Commands = dict[int, Any]  # a Scenario to start, or an action to take
Answers = dict[int, Step | Failure]


def numbers_in(info: dict[str, Any]) -> dict[str, float]:
    """The entries of an environment's `info` that are one finite number, bare or in an array or tensor."""
    numbers = {}
    for key, value in info.items():
        if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1:  # of NumPy, torch or JAX
            value = value.item()
        elif isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        if isinstance(value, int | float) and abs(value) <= sys.float_info.max and key not in NO_METRICS:
            numbers[str(key)] = float(value)
    return numbers


def _aligned_sizes(spaces: Spaces, count: int) -> list[int]:
    """The bytes that `count` observations take for each key, rounded up so that the next array is aligned."""
    sizes = [count * math.prod(shape) * spaces.dtypes[key].itemsize for key, shape in spaces.shapes.items()]
    return [math.ceil(size / ALIGNMENT) * ALIGNMENT for size in sizes]


def observation_bytes(spaces: Spaces, count: int) -> int:
    """How much memory `observation_arrays` needs."""
    return sum(_aligned_sizes(spaces, count))


def observation_arrays(spaces: Spaces, count: int, memory: Any) -> dict[str, np.ndarray]:
    """key -> (count, ...), as views of `memory`. Arrays of text are not views: each process has its own."""
    if spaces.text:
        return {key: np.zeros(count, dtype) for key, dtype in spaces.dtypes.items()}
    starts = np.cumsum([0, *_aligned_sizes(spaces, count)])
    return {
        key: np.ndarray((count, *shape), spaces.dtypes[key], memory, start)
        for (key, shape), start in zip(spaces.shapes.items(), starts, strict=False)
    }


class EnvRunner:
    """Carries out commands, and writes each slot's new observation to its row of `observations`.

    An environment is made at its first reset. One that raises is closed, and made anew at its next reset.
    """

    def __init__(
        self, task: Task, split: Split, script: str | None, spaces: Spaces, observations: dict[str, np.ndarray]
    ) -> None:
        self.task = task
        self.split: Split = split
        self.script = script
        self.spaces = spaces
        self.observations = observations
        self._adapter = EnvAdapter()
        self._with_mask = self._adapter.mask_mover(spaces)
        # Both are keyed by an environment's first slot.
        self._envs: dict[int, Any] = {}
        self._teams: dict[int, Team] = {}
        self.busy: Any = bytearray(len(next(iter(observations.values()))))  # 1 at the slot whose environment is running

    def adopt(self, env: Any) -> None:
        """Takes an environment that is open and adapted already as its first."""
        self._envs[0] = env

    def run(self, commands: Commands) -> Answers:
        seats = self.task.seats
        by_env: dict[int, Commands] = {}  # first slot -> seat -> command
        for slot, command in commands.items():
            seat = slot % seats
            by_env.setdefault(slot - seat, {})[seat] = command

        answers: Answers = {}
        for first_slot, env_commands in by_env.items():
            self.busy[first_slot] = 1
            try:
                if isinstance(env_commands.get(0), Scenario):
                    outcomes = self._reset(first_slot, env_commands[0])
                else:
                    outcomes = self._step(first_slot, env_commands)
                # All of an environment's agents get an answer, or none does.
                steps = {first_slot + seat: self._answer(first_slot + seat, *outcome) for seat, outcome in outcomes}
                answers.update(steps)
            except UserError as error:
                answers[first_slot] = Failure(str(error), fatal=True)
            except Exception:
                answers[first_slot] = Failure(traceback.format_exc().rstrip())
                with contextlib.suppress(Exception):  # an error in `close` would hide the one that matters
                    self._envs.pop(first_slot).close()
            self.busy[first_slot] = 0
        return answers

    def _reset(self, first_slot: int, scenario: Scenario) -> Iterable[tuple[int, Outcome]]:
        """Starts the scenario, and returns each seat's first outcome."""
        if first_slot not in self._envs:
            self._envs[first_slot] = self._adapter.adapt(self.task.make(self.split, self.script), self.task.name)
            if self.task.agents:
                self._teams[first_slot] = Team(self._envs[first_slot])
        # Some environments draw from the global random generators instead of their own.
        random.seed(scenario.seed)
        np.random.seed(scenario.seed % 2**32)
        result = self._envs[first_slot].reset(seed=scenario.seed, options=scenario.options)
        observation, info = _checked_result(result, "reset", "observation, info")
        team = self._teams.get(first_slot)
        return team.reset_outcomes(observation, info) if team else [(0, (observation, 0.0, False, False, info))]

    def _step(self, first_slot: int, actions: Commands) -> Iterable[tuple[int, Outcome]]:
        """Takes each seat's action, and returns the seats' outcomes."""
        team = self._teams.get(first_slot)
        result = team.step(actions) if team else self._envs[first_slot].step(actions[0])
        outcome: Any = _checked_result(result, "step", "observation, reward, terminated, truncated, info")
        outcomes = list(team.step_outcomes(*outcome)) if team else [(0, outcome)]
        if self.script:
            self._require_scripted_actions(outcomes, team)
        return outcomes

    def _require_scripted_actions(self, outcomes: Iterable[tuple[int, Outcome]], team: Team | None) -> None:
        for seat, (*_, info) in outcomes:
            scripted = not team or (seat in team.have_acted and self.task.agents[seat] not in self.task.opponents())
            if scripted and SCRIPTED_ACTION not in info:
                raise UserError(f"The script '{self.script}' must report its action in info['{SCRIPTED_ACTION}'].")

    def _answer(self, slot: int, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Step:
        """Stores the observation, and returns the rest of the outcome."""
        ended = as_flag("terminated", terminated), as_flag("truncated", truncated)
        text = None
        if observation is not None or not self.task.agents:  # one of several agents may end without an observation
            env = self._envs[slot - slot % self.task.seats]
            flat: dict[str, Any] = self.spaces.flatten(self._with_mask(observation, info, env, any(ended)))
            if self.spaces.text:
                text = {key: value.item() for key, value in flat.items()}
                flat = text
            for key, value in flat.items():
                self.observations[key][slot] = value
        correction = corrections.correction_in(info) if info else None
        action = info.get(SCRIPTED_ACTION) if self.script and correction is None else correction
        numbers = numbers_in(info) if info else {}
        return Step(as_reward(reward), *ended, numbers, action, text, correction is not None)

    def close(self) -> None:
        while self._envs:
            _, env = self._envs.popitem()
            env.close()


def _checked_result(result: Any, method: str, names: str) -> tuple[Any, ...]:
    """What an environment's `method` returned, if that is a tuple with one entry for each of the `names`."""
    if not isinstance(result, tuple) or len(result) != names.count(",") + 1 or not isinstance(result[-1], dict):
        raise UserError(f"`{method}` must return ({names}), as gymnasium does, with `info` a dict.")
    return result
