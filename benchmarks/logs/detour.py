"""A task whose few demonstrations all succeed, go two ways, and are smooth enough to tempt a clone to coast."""

from typing import Any

import gymnasium as gym
import numpy as np

from ginrl.data import Trajectory

START, GOAL = np.array([0.0, -0.8]), np.array([0.0, 0.8])
OBSTACLE_RADIUS, GOAL_RADIUS = 0.3, 0.1
TIME_LIMIT = 150


class Detour(gym.Env):
    """A point has to pass a disc at the origin without touching it. It sees its position and its last action."""

    observation_space = gym.spaces.Box(-1.5, 1.5, (4,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = START + self.np_random.uniform(-0.05, 0.05, 2)
        self.steps = 0
        return self._observe(np.zeros(2)), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        velocity = action.clip(-1, 1)
        self.position = (self.position + velocity / 20 + self.np_random.normal(0, 0.002, 2)).clip(-1.5, 1.5)
        self.steps += 1
        success = bool(np.hypot(*self.position - GOAL) < GOAL_RADIUS)
        crashed = bool(np.hypot(*self.position) < OBSTACLE_RADIUS)
        return self._observe(velocity), float(success), success or crashed, self.steps == TIME_LIMIT, {}

    def _observe(self, velocity: np.ndarray) -> np.ndarray:
        return np.concatenate([self.position, velocity], dtype=np.float32)


def demonstration(rng: np.random.Generator, side: int) -> Trajectory:
    """Follows waypoints on the left (-1) or the right (1), with a lagging, trembling hand that sometimes rests."""
    env = Detour()
    observations, actions, rewards = [env.reset(seed=int(rng.integers(10**6, 2**31)))[0]], [], []
    x = side * rng.uniform(0.45, 0.6)
    waypoints = [(0, -0.55), (x, -0.25), (x, 0.25), GOAL]
    speed, rest_until = rng.uniform(0.55, 0.85), rng.integers(3, 12)
    hand, tremor = np.zeros(2), np.zeros(2)
    terminated = truncated = False
    while not (terminated or truncated):
        if len(waypoints) > 1 and np.hypot(*waypoints[0] - env.position) < 0.12:
            del waypoints[0]
        if env.steps >= rest_until and rng.random() < 0.025:
            rest_until = env.steps + rng.integers(5, 14)
        tremor = 0.9 * tremor + rng.normal(0, 0.04, 2)
        heading = waypoints[0] - env.position
        aim = (speed * heading / np.hypot(*heading) + tremor) * (env.steps >= rest_until)
        hand = (hand + 0.35 * (aim - hand)).clip(-1, 1)
        observation, reward, terminated, truncated, _ = env.step(hand)
        observations.append(observation)
        actions.append(hand)
        rewards.append(reward)
    return Trajectory.from_arrays(np.array(observations), np.array(actions, np.float32), rewards, terminated)


def demonstrations(seed: int, count: int = 60) -> list[Trajectory]:
    rng = np.random.default_rng(seed)
    return [demonstration(rng, (-1) ** number) for number in range(count)]
