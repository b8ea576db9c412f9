"""Wrappers for parallel environments."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from ..teams import TeamEnv
from ..wrappers import SCRIPTED_ACTION


class TeamWrapper:
    """Changes nothing."""

    def __init__(self, env: TeamEnv) -> None:
        self.env, self.possible_agents = env, env.possible_agents

    def __getattr__(self, name: str) -> Any:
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


class ScriptedTeam(TeamWrapper):
    """Plays these agents by their scripts, whatever actions they are given, and reports what they did."""

    def __init__(self, env: TeamEnv, scripts: dict[Any, Callable[[Any], Any]]) -> None:
        super().__init__(env)
        self.scripts, self._seen, self._taken = scripts, {}, {}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._seen, self._taken = dict(observations), {}
        return observations, infos

    def step(self, actions: dict[Any, Any]) -> Any:
        chosen = {agent: self.scripts[agent](self._seen[agent]) for agent in actions if agent in self.scripts}
        observations, *outcome, infos = self.env.step(actions | chosen)
        self._seen |= observations
        self._taken |= chosen
        reports = {agent: {**infos.get(agent, {}), SCRIPTED_ACTION: action} for agent, action in self._taken.items()}
        return observations, *outcome, infos | reports
