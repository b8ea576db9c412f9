"""Any PettingZoo parallel environment as a Task."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import gin

from ...data.dataset import Split
from ...data.errors import UserError, import_extra
from ..factory_task import FactoryTask
from ..lookup import import_source, split_name
from ..teams import TeamEnv, refuse_turn_based
from .wrappers import ScriptedTeam


@gin.configurable
class PettingZooTask(FactoryTask):
    """`env_id` is a module with a `parallel_env`, 'module:Factory', 'file.py:Factory', or the factory itself.

    `kwargs` go to the factory, and `wrappers` are applied in order. `scripts` names scripted policies: each is built
    as `script(env, agent)` and called with that agent's observation for an action. `rivals` maps an agent to the run
    that plays it; all others share the policy that learns.
    """

    def __init__(
        self,
        env_id: str | Callable[..., Any] = gin.REQUIRED,  # pyright: ignore[reportArgumentType]
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Callable[..., Any]] = (),
        scripts: dict[str, Callable[..., Any]] | None = None,
        rivals: dict[str, str] | None = None,
    ) -> None:
        self.env_id, self.kwargs, self.wrappers = env_id, kwargs or {}, wrappers
        self.scripts, self.rivals = scripts or {}, rivals or {}

    def opponents(self) -> dict[str, str]:
        return self.rivals

    def make(self, split: Split, script: str | None = None) -> TeamEnv:
        self._require_script(script, self.scripts)
        env = self._make(self.kwargs)
        if script is None:
            return env
        own = [agent for agent in env.possible_agents if str(agent) not in self.rivals]
        return ScriptedTeam(env, {agent: self.scripts[script](env, agent) for agent in own})

    def _make(self, kwargs: dict[str, Any]) -> TeamEnv:
        env = self._factory()(**kwargs)
        if not isinstance(env, TeamEnv):
            raise UserError(f"{self.name} made a {type(env).__name__}, which is no PettingZoo parallel environment.")
        refuse_turn_based(env, self.name)  # before a wrapper can hide what it is
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def _factory(self) -> Callable[..., Any]:
        if callable(self.env_id):
            return self.env_id
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # it would end up in a command's JSON
        import_extra("pettingzoo", "multiagent")
        source, name = split_name(str(self.env_id))
        source, name = (source, name) if source else (name, "parallel_env")
        module = import_source(source)
        if not callable(factory := getattr(module, name, None)):
            turns = " Its `env` is turn-based, which is not supported." if hasattr(module, "env") else ""
            raise UserError(f"{source} has no `{name}` to make a parallel environment with.{turns}")
        return factory
