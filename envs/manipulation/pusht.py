"""Push-T (Chi et al., arXiv 2303.04137), as gym-pusht simulates it."""

from itertools import pairwise
from typing import Any

import gin
import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from ...data import Trajectory
from ...data.dataset import Split
from ...data.errors import import_extra
from ..task import Task


def observe(state: np.ndarray) -> np.ndarray:
    """(pusher x, y, block x, y, angle) -> both positions, the block as seen from the pusher, and sin and cos."""
    pusher_x, pusher_y, block_x, block_y, angle = state
    offset = block_x - pusher_x, block_y - pusher_y
    return np.array([*state[:4], *offset, np.sin(angle), np.cos(angle)], np.float32)


class _PushT(gym.Wrapper):
    """Pays the coverage less 1. Success ends an episode, so a positive reward would teach the agent to avoid it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (8,), np.float32)
        self._best_coverage = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._best_coverage = 0.0
        state, _ = self.env.reset(seed=seed, options=options)
        return observe(state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state, coverage, solved, truncated, _ = self.env.step(action)
        self._best_coverage = max(float(coverage), self._best_coverage)
        info = {"success": solved, "best_coverage": self._best_coverage}
        return observe(state), float(coverage) - 1, solved, truncated, info


@gin.configurable
class PushTTask(Task):
    """A round pusher has 300 steps to shove a T-shaped block onto its outline. An action is where the pusher heads.

    The score is the published one: an episode's best coverage of the outline, where 95% or more counts as 1.
    """

    headline = ("mean_best_coverage", "mean_success")

    @property
    def name(self) -> str:
        return "Push-T"

    @property
    def time_limit(self) -> int:
        return 300

    def make(self, split: Split, script: str | None = None) -> gym.Env:
        self._require_script(script, [])
        simulator = import_extra("gym_pusht.envs", "manipulation").PushTEnv(render_mode="rgb_array")
        return _PushT(gym.wrappers.TimeLimit(simulator, self.time_limit))

    def make_rendered(self, split: Split) -> gym.Env:
        return self.make(split)

    def score(self, metrics: dict[str, float]) -> float:
        return metrics["mean_best_coverage"]


def demonstrations(states: ArrayLike, actions: ArrayLike, episode_ends: ArrayLike) -> list[Trajectory]:
    """Diffusion Policy's 'data/state', 'data/action' and 'meta/episode_ends', as this task observes and pays them.

    Nothing is known of what an episode's last action led to, so it is left out.
    """
    states, actions = np.asarray(states, float), np.asarray(actions)
    simulator: Any = PushTTask().make("train").unwrapped
    simulator.reset(seed=0)

    def coverage(state: np.ndarray) -> float:
        simulator.block.angle = state[4]  # first, since the block turns about its centre of mass
        simulator.block.position = state[2:4].tolist()
        return simulator._get_coverage() / simulator.success_threshold

    trajectories = []
    for start, end in pairwise([0, *np.asarray(episode_ends).tolist()]):
        rewards = np.array([coverage(state) for state in states[start + 1 : end]]) - 1
        steps = 1 + min(np.flatnonzero(rewards > 0), default=len(rewards) - 1)  # success ends an episode
        observations = np.array([observe(state) for state in states[start : start + steps + 1]])
        taken, paid = actions[start : start + steps], np.minimum(rewards[:steps], 0)
        trajectories.append(Trajectory.from_arrays(observations, taken, paid, bool(rewards[steps - 1] > 0)))
    return trajectories
