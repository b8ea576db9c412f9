"""Steps a gymnasium VectorEnv, and checks and converts its answers a whole batch at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from ..data import Spaces, UserError
from ..data.dataset import Split
from ..data.readers.casting import Misfit, as_numbers
from . import corrections
from .adapter import EnvAdapter
from .scenarios import Scenario
from .task import Task

Observations = dict[str, np.ndarray]  # key -> (N, ...)
FINAL_KEYS = ("final_obs", "final_observation")  # gymnasium's name, and ManiSkill's


class VectorStep(NamedTuple):
    """What one step gave the N members. `observations` has what each acts on next, and `outcomes` what its step led to.

    They differ where a member was restarted in the step that ended it. `lost` marks those whose outcome is not known.
    """

    observations: Observations
    outcomes: Observations
    lost: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: dict[str, np.ndarray]  # key -> (N,), NaN where a member gave no finite number


class VectorRunner:
    """Takes and gives NumPy arrays. An environment that answers with torch tensors gets its actions as one."""

    def __init__(self, task: Task, split: Split, spaces: Spaces, size: int) -> None:
        adapter = EnvAdapter()
        self.env = adapter.adapt(task.make_vector(split, size), task.name)
        self.spaces = spaces
        self.size = size
        self.at_start = np.zeros(size, bool)  # the members whose observation is the first of an episode
        self._ended = np.zeros(size, bool)
        self._with_mask = adapter.mask_mover(spaces)
        self._mode = self.env.metadata.get("autoreset_mode")
        self._same_step = self._mode in (AutoresetMode.SAME_STEP, AutoresetMode.SAME_STEP.value)
        self._device = None
        if self._mode in (AutoresetMode.DISABLED, AutoresetMode.DISABLED.value) or spaces.text:
            self.close()
            raise UserError(f"{task.name} must give numbers, and have the autoreset_mode NEXT_STEP or SAME_STEP.")

    def reset(self, scenario: Scenario) -> Observations:
        observations, info = self._on_host(self.env.reset(seed=scenario.seed, options=scenario.parameters))
        self.at_start = np.ones(self.size, bool)
        self._ended = np.zeros(self.size, bool)
        return self._flatten(observations, info)

    def step(self, actions: np.ndarray) -> VectorStep:
        observations, rewards, terminated, truncated, info = self._on_host(self.env.step(self._on_device(actions)))
        if np.any(info.get(corrections.FLAG, corrections.ACTION in info)):
            raise UserError("A person took over, but corrections need another env_mode than 'already_vectorized'.")
        rewards = self._column("The reward", rewards)
        terminated, truncated = self._flags("`terminated`", terminated), self._flags("`truncated`", truncated)
        ended = terminated | truncated
        final = next((info[key] for key in FINAL_KEYS if key in info), None)
        if self._mode is None and (final is not None or rewards[self._ended].any()):
            raise UserError(
                "It seems to restart a member in the step that ends it. If so, set its metadata['autoreset_mode'] to "
                "gymnasium.vector.AutoresetMode.SAME_STEP, and otherwise to NEXT_STEP."
            )
        self.at_start, self._ended = ended if self._same_step else self._ended, ended

        outcomes = observations = self._flatten(observations, info, bool(ended.all()) and not self._same_step)
        numbers = self._numbers(info)
        restarted = ended & self._same_step
        if restarted.any():
            last_info = info.get("final_info", info)
            last = self._numbers(last_info)
            numbers = {key: np.where(ended, last.get(key, np.nan), numbers.get(key, np.nan)) for key in numbers | last}
            if final is not None:
                outcomes = self._flatten(self._batched(final, ended), last_info, ended=True)
                outcomes = {key: _where(ended, rows, observations[key]) for key, rows in outcomes.items()}
        return VectorStep(observations, outcomes, restarted & (final is None), rewards, terminated, truncated, numbers)

    def close(self) -> None:
        self.env.close()

    def _on_host(self, value: Any) -> Any:
        """The same nest of tuples and dicts, with an array for each tensor."""
        if isinstance(value, Mapping):
            return {key: self._on_host(part) for key, part in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self._on_host, value))
        if not hasattr(value, "detach"):
            return value
        self._device = self._device or value.device
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()  # NumPy has no bfloat16

    def _on_device(self, actions: np.ndarray) -> Any:
        """A copy, since the environment may change it in place."""
        if self._device is None:
            return actions.copy()
        import torch

        return torch.tensor(actions, device=self._device)

    def _flatten(self, observations: Any, info: dict[str, Any], ended: bool = False) -> Observations:
        return self.spaces.flatten(self._with_mask(observations, info, self.env, ended, self.size), (self.size,))

    def _batched(self, final: Any, ended: np.ndarray) -> Any:
        """gymnasium's own vectors give an array of objects, with None for the members that go on."""
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            return final
        space = self.env.single_observation_space
        rows = final[np.where(ended, np.arange(self.size), ended.argmax())]
        return concatenate(space, list(rows), create_empty_array(space, self.size))

    def _column(self, name: str, values: Any) -> np.ndarray:
        try:
            array = as_numbers(name, values)
        except Misfit as cause:
            raise UserError(f"{cause}.") from None
        if array.size != self.size:
            raise UserError(f"{name} has shape {array.shape}, but there are {self.size} environments.")
        return array.reshape(self.size)

    def _flags(self, name: str, values: Any) -> np.ndarray:
        column = self._column(name, values)
        flags = column.astype(bool)
        if (flags != column).any():
            raise UserError(f"{name} is {column[flags != column][0]}. A flag must be True or False, or 1 or 0.")
        return flags

    def _numbers(self, info: dict[str, Any]) -> dict[str, np.ndarray]:
        """The entries with one number for each member. A mask named '_key' says which members have 'key'."""
        numbers = {}
        for key, values in info.items():
            if getattr(values, "shape", None) in ((self.size,), (self.size, 1)) and not str(key).startswith("_"):
                values = np.asarray(values).reshape(self.size)
                if values.dtype.kind in "biuf":
                    numbers[str(key)] = np.where(np.isfinite(values) & info.get(f"_{key}", True), values, np.nan)
        return numbers


def _where(condition: np.ndarray, these: np.ndarray, others: np.ndarray) -> np.ndarray:
    these[~condition] = others[~condition]
    return these
