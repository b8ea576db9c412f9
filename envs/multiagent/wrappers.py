"""Wrappers for parallel environments."""

from collections.abc import Callable
from typing import Any

import gin
import gymnasium as gym

from ..teams import TeamEnv
from ..wrappers import SCRIPTED_ACTION


class TeamWrapper:
    """The base class of wrappers for a TeamEnv. It passes every call and attribute through."""

    def __init__(self, env: TeamEnv) -> None:
        self.env = env
        self.possible_agents = env.possible_agents

    def __getattr__(self, name: str) -> Any:
        # `self.env` would recurse here while it is not yet set, as during unpickling.
        return getattr(vars(self).get("env"), name)

    def observation_space(self, agent: Any) -> gym.Space:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> gym.Space:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: dict[Any, Any]) -> Any:
        return self.env.step(actions)

    def close(self) -> None:
        self.env.close()


@gin.configurable
class ShareRewards(TeamWrapper):
    """Splits each step's rewards evenly among its agents, so that none gains by taking a teammate's. The sum stays."""

    def step(self, actions: dict[Any, Any]) -> Any:
        observations, rewards, *rest = self.env.step(actions)
        total = float(sum(rewards.values()))
        return observations, {agent: total / len(rewards) for agent in rewards}, *rest


class ScriptedTeam(TeamWrapper):
    """Replaces the actions of the agents in `scripts` with their scripts' choices, and reports those in `info`."""

    def __init__(self, env: TeamEnv, scripts: dict[Any, Callable[[Any], Any]]) -> None:
        super().__init__(env)
        self.scripts = scripts
        self._seen: dict[Any, Any] = {}  # each agent's latest observation
        self._taken: dict[Any, Any] = {}  # each scripted agent's latest action

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._seen = dict(observations)
        self._taken = {}
        return observations, infos

    def step(self, actions: dict[Any, Any]) -> Any:
        chosen = {agent: self.scripts[agent](self._seen[agent]) for agent in actions if agent in self.scripts}
        observations, *outcome, infos = self.env.step(actions | chosen)
        self._seen |= observations
        self._taken |= chosen
        reports = {agent: {**infos.get(agent, {}), SCRIPTED_ACTION: action} for agent, action in self._taken.items()}
        return observations, *outcome, infos | reports
