"""Knights Archers Zombies with its default vector observation: a scripted team, and two wrappers."""

import math
from typing import Any, NamedTuple

import gin
import numpy as np
from gymnasium.spaces import Box

from ...data import UserError
from ...data.ranges import Positive, PositiveInt
from ..teams import TeamEnv
from .wrappers import TeamWrapper

FORWARD, BACK, LEFT, RIGHT, ATTACK, WAIT = range(6)
WIDTH, HEIGHT = 1280, 720  # of the board, in pixels; observations are fractions of these


def _game(env: Any) -> Any:
    """The unwrapped game, after checking that it is Knights Archers Zombies."""
    game = env.unwrapped
    space = game.observation_space(env.possible_agents[0])
    if not hasattr(game, "max_zombies") or not isinstance(space, Box) or space.shape[1:] != (5,):
        raise UserError("The KAZ scripts and wrappers need Knights Archers Zombies with its default observation.")
    return game


class _Zombie(NamedTuple):
    """Where a zombie is, seen from an agent."""

    distance: float  # in pixels
    bearing: float  # in radians, positive to the right
    below: float  # how many pixels lower on the board it is


def _zombies(observation: np.ndarray, count: int) -> list[_Zombie]:
    """The zombies in an observation, with the lowest on the board first.

    The observation's first row is the agent, and its last `count` rows are the places for zombies.
    """
    ahead_x, ahead_y = observation[0, 3:].tolist()
    offsets = [(x * WIDTH, y * HEIGHT) for _, x, y, _, present in observation[-count:].tolist() if present]
    offsets.sort(key=lambda offset: -offset[1])
    return [
        _Zombie(math.hypot(x, y), math.atan2(ahead_x * y - ahead_y * x, ahead_x * x + ahead_y * y), y)
        for x, y in offsets
    ]


def _number(agent: str) -> int:
    """The agent's number among those of its kind, as 1 for 'archer_1'."""
    return int(agent.rpartition("_")[2])


@gin.configurable
class KAZHunter:
    """A scripted policy for one archer or knight.

    The first archer turns to the lowest zombie and the second to the next lowest, and each fires when within 6° of it.
    A knight chases the nearest. The script reads the game, not the observation that it is given, so it works under any
    wrapper.

    sight  zombies that are more pixels away than this are ignored, which makes a weaker player. None sees them all.
    """

    def __init__(self, env: TeamEnv, agent: str, sight: Positive | None = None) -> None:
        self.game = _game(env)
        self.agent = agent
        self.archer = agent.startswith("archer")
        self.number = _number(agent)
        self.sight = math.inf if sight is None else sight

    def __call__(self, observation: Any) -> int:
        zombies = _zombies(self.game.observe(self.agent), self.game.max_zombies)
        zombies = [zombie for zombie in zombies if zombie.distance <= self.sight]
        if not zombies:
            return WAIT
        if self.archer:
            target = zombies[min(self.number, len(zombies) - 1)]
        else:
            target = min(zombies, key=lambda zombie: zombie.distance)
        if not self.archer and target.distance < 100:
            return ATTACK
        if abs(target.bearing) > math.radians(6 if self.archer else 15):
            return RIGHT if target.bearing > 0 else LEFT
        return ATTACK if self.archer else FORWARD


def _observations(state: np.ndarray, agents: int) -> np.ndarray:
    """Each agent's observation (agents, 1 + E, 5), from the game's state (E, 4), whose first rows are the agents.

    A row of the state is an entity's position and heading, or zeros if it is absent. An observation begins with the
    agent's own row, and then has each entity's distance, offset and heading.
    """
    offsets = (state[:, :2] - state[:agents, None, :2]) * state.any(axis=1, keepdims=True)
    observations = np.zeros((agents, 1 + len(state), 5))
    observations[:, 0, 1:] = state[:agents]
    observations[:, 1:, 0] = np.sqrt(np.square(offsets).sum(axis=2)) / math.sqrt(2)
    observations[:, 1:, 1:3] = offsets
    observations[:, 1:, 3:] = state[:, 2:]
    return observations


@gin.configurable
class KAZFaster(TeamWrapper):
    """Runs the same game several times as fast, by skipping work that is unused or repeated.

    The game draws every frame even when it is not rendered, and gathers its state anew for each agent's observation.
    PettingZoo's conversion to the parallel API computes each observation twice, and throws away the one from `last`.
    """

    def __init__(self, env: TeamEnv) -> None:
        super().__init__(env)
        self.game = _game(env)
        self._seen: np.ndarray | None = None  # all agents' observations, once one was asked for in this step
        self.aec_env.last = lambda: (None,) * 5
        self.aec_env.observe = self._observe

    def _observe(self, agent: str) -> np.ndarray:
        if agent in self.game.dead_agents:  # the state has lost the position that its last observation is relative to
            return self.game.observe(agent)
        if self._seen is None:
            self._seen = _observations(self.game.state(), len(self.possible_agents))
        return self._seen[self.possible_agents.index(agent)]

    def step(self, actions: dict[Any, Any]) -> Any:
        self._seen = None
        return self.env.step(actions)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._seen = None
        result = self.env.reset(seed=seed, options=options)
        if self.game.render_mode is None:
            self.game.screen = None
        return result


@gin.configurable
class KAZView(TeamWrapper):
    """Replaces the observation with a short vector that is relative to the agent.

    It holds whether the agent is an archer, its position and its heading. Then, for each of the `zombies` lowest
    zombies, come a 1, the distance, the vertical offset, and the bearing's sine, cosine and tanh(5 bearing), which
    resolves the small angles that aiming needs. Missing zombies are zeros.

    agent_number  adds a last entry, the agent's number among those of its kind. Agents that share a policy need it to
                  share out the targets, as KAZHunter's archers do.
    """

    def __init__(self, env: TeamEnv, zombies: PositiveInt = 3, agent_number: bool = False) -> None:
        super().__init__(env)
        self.rows = _game(env).max_zombies
        self.zombies = zombies
        self.agent_number = agent_number

    def observation_space(self, agent: Any) -> Box:
        high = np.full(5 + 6 * self.zombies + self.agent_number, 2, np.float32)
        if self.agent_number:
            high[-1] = len(self.possible_agents)
        return Box(-high, high)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return {agent: self._view(agent, seen) for agent, seen in observations.items()}, infos

    def step(self, actions: dict[Any, Any]) -> Any:
        observations, *rest = self.env.step(actions)
        return {agent: self._view(agent, seen) for agent, seen in observations.items()}, *rest

    def _view(self, agent: str, observation: np.ndarray) -> np.ndarray:
        view = [agent.startswith("archer"), *observation[0, 1:].tolist()]
        for distance, bearing, below in _zombies(observation, self.rows)[: self.zombies]:
            view += [1, distance / 1000, below / HEIGHT, math.sin(bearing), math.cos(bearing), math.tanh(5 * bearing)]
        view += [0] * (5 + 6 * self.zombies - len(view))
        if self.agent_number:
            view.append(_number(agent))
        return np.array(view, np.float32)
