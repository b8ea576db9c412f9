"""The cube's two environments. Importing this needs ogbench, whose package holds all of their files."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from ogbench.manipspace.envs.cube_env import CubeEnv
from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

from ..wrappers import SCRIPTED_ACTION

TOLERANCE = 0.04  # metres between the cube and its target that OGBench counts as a success


class _SingleCube(CubeEnv):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(self, **settings: Any) -> None:
        super().__init__("single", permute_blocks=False, **settings)

    @cached_property
    def action_space(self) -> gym.spaces.Box:  # pyright: ignore
        """ogbench makes a new, unseeded space at each access, and its `reset` takes two random actions."""
        return gym.spaces.Box(-1, 1, (5,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:  # pyright: ignore
        self.action_space.seed(seed)
        observation, self._state = super().reset(seed=seed, options=options)
        return observation, {}

    def close(self) -> None:
        """ogbench leaves its renderer open, which then fails noisily as Python exits."""
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None


class Cube(_SingleCube):
    """`cube-single-singletask-task{number}-v0`, but it pays and ends at the step that arrives, not one step later."""

    def __init__(self, number: int, **settings: Any) -> None:
        super().__init__(reward_task_id=number, success_timing="post", **settings)

    def step(self, action: Any) -> tuple[Any, ...]:  # pyright: ignore
        *outcome, info = super().step(action)
        return *outcome, {"success": info["success"]}  # the rest is the simulator's state, and no metric


class CubePlay(_SingleCube):
    """Plays as OGBench's `cube-single-play-v0` was made, with the rewards and the ending of that task.

    The oracle draws from NumPy's global generator, which the runner seeds before each episode.
    """

    def __init__(self, number: int) -> None:
        super().__init__(mode="data_collection", terminate_at_goal=False)
        self.set_tasks()
        self._target = self.task_infos[number - 1]["goal_xyzs"][0]
        self._oracle = CubePlanOracle(self, noise=0.1, noise_smoothing=0.5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        observation, _ = super().reset(seed=seed)
        while self._has_arrived():
            observation, _ = super().reset()
        self._oracle.reset(None, self._state)
        return observation, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._oracle.done:
            self._oracle.reset(*self.set_new_target())  # pyright: ignore
        action = self._oracle.select_action(None, self._state).astype(np.float32)
        observation, *_, self._state = super().step(action)
        arrived = self._has_arrived()
        return observation, arrived - 1.0, arrived, False, {"success": arrived, SCRIPTED_ACTION: action}

    def _has_arrived(self) -> bool:
        return bool(np.linalg.norm(self._state["privileged/block_0_pos"] - self._target) <= TOLERANCE)
