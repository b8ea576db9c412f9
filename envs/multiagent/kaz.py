"""Knights Archers Zombies with its default vector observation: a scripted team, and two wrappers."""

import math
from typing import Any

import gin
import numpy as np
from gymnasium.spaces import Box

from ...data import UserError
from ...data.ranges import PositiveInt
from ..teams import TeamEnv
from .wrappers import TeamWrapper

FORWARD, BACK, LEFT, RIGHT, ATTACK, WAIT = range(6)
PIXELS = np.array([1280.0, 720.0])


def _game(env: Any) -> Any:
    game, space = env.unwrapped, env.unwrapped.observation_space(env.possible_agents[0])
    if not hasattr(game, "max_zombies") or not isinstance(space, Box) or space.shape[1:] != (5,):
        raise UserError("The KAZ scripts and wrappers need Knights Archers Zombies with its default observation.")
    return game


def _zombies(observation: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distances in pixels, the bearings (positive: to the right) and the heights of those present, lowest first."""
    rows = observation[-count:]
    offsets = rows[rows[:, 4] != 0, 1:3] * PIXELS
    x, y = offsets[np.argsort(-offsets[:, 1], kind="stable")].T
    ahead_x, ahead_y = observation[0, 3:]
    return np.hypot(x, y), np.arctan2(ahead_x * y - ahead_y * x, ahead_x * x + ahead_y * y), y


@gin.configurable
class KAZHunter:
    """An archer turns to the lowest zombie or, if it is the second archer, to the next, and fires within 6°. A knight
    chases the nearest. It reads the game, not the observation that it is given, so it works under any wrapper."""

    def __init__(self, env: TeamEnv, agent: str) -> None:
        self.game, self.agent = _game(env), agent
        self.archer, self.number = agent.startswith("archer"), int(agent.rpartition("_")[2])

    def __call__(self, observation: Any) -> int:
        distances, bearings, _ = _zombies(self.game.observe(self.agent), self.game.max_zombies)
        if not len(distances):
            return WAIT
        target = min(self.number, len(distances) - 1) if self.archer else distances.argmin()
        if not self.archer and distances[target] < 100:
            return ATTACK
        if abs(bearings[target]) > math.radians(6 if self.archer else 15):
            return RIGHT if bearings[target] > 0 else LEFT
        return ATTACK if self.archer else FORWARD


@gin.configurable
class KAZFaster(TeamWrapper):
    """The same game, about three times as fast. It draws every frame even when nothing looks at it, and PettingZoo's
    parallel API computes each observation twice and throws one away."""

    def __init__(self, env: TeamEnv) -> None:
        super().__init__(env)
        self.game = _game(env)
        self.aec_env.last = lambda: (None,) * 5

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        if self.game.render_mode is None:
            self.game.screen = None
        return result


@gin.configurable
class KAZView(TeamWrapper):
    """What an agent sees, from where it stands: whether it is an archer, its place and heading, and for the `zombies`
    lowest zombies a 1, the distance, the height, and the bearing as a sine, a cosine and a fine angle."""

    def __init__(self, env: TeamEnv, zombies: PositiveInt = 3) -> None:
        super().__init__(env)
        self.rows, self.zombies = _game(env).max_zombies, zombies

    def observation_space(self, agent: Any) -> Box:
        return Box(-2, 2, (5 + 6 * self.zombies,))

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return {agent: self._view(agent, seen) for agent, seen in observations.items()}, infos

    def step(self, actions: dict[Any, Any]) -> Any:
        observations, *rest = self.env.step(actions)
        return {agent: self._view(agent, seen) for agent, seen in observations.items()}, *rest

    def _view(self, agent: str, observation: np.ndarray) -> np.ndarray:
        view = [agent.startswith("archer"), *observation[0, 1:]]
        for distance, bearing, height in list(zip(*_zombies(observation, self.rows), strict=True))[: self.zombies]:
            view += [1, distance / 1000, height / 720, math.sin(bearing), math.cos(bearing), math.tanh(5 * bearing)]
        return np.array(view + [0] * (5 + 6 * self.zombies - len(view)), np.float32)
