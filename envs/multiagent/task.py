"""Any PettingZoo parallel environment as a Task."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import gin

from ...data.dataset import Split
from ...data.errors import UserError, import_extra
from ..factory_task import FactoryTask
from ..lookup import import_source, split_name
from ..teams import TURN_BASED, TeamEnv, is_team, refuse_turn_based
from .wrappers import ScriptedTeam


@gin.configurable
class PettingZooTask(FactoryTask):
    """A task made of any PettingZoo parallel environment. Its agents share the policy that learns.

    env_id    a module with a `parallel_env`, 'module:Factory', 'file.py:Factory', or the factory itself
    kwargs    passed to the factory
    wrappers  applied in order
    scripts   name -> scripted policy. Each is built as `script(env, agent)`, and maps an observation to an action.
    rivals    agent -> the run whose policy plays it instead
    """

    def __init__(
        self,
        env_id: str | Callable[..., Any] = gin.REQUIRED,  # pyright: ignore[reportArgumentType]
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Callable[..., Any]] = (),
        scripts: dict[str, Callable[..., Any]] | None = None,
        rivals: dict[str, str] | None = None,
    ) -> None:
        self.env_id = env_id
        self.kwargs = kwargs or {}
        self.wrappers = wrappers
        self.scripts = scripts or {}
        self.rivals = rivals or {}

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
        if not is_team(env):
            raise UserError(f"{self.name} made a {type(env).__name__}, which is no PettingZoo parallel environment.")
        refuse_turn_based(env, self.name)  # before a wrapper can hide what it is
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def _factory(self) -> Callable[..., Any]:
        if callable(self.env_id):
            return self.env_id
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # its greeting would corrupt a command's JSON
        import_extra("pettingzoo", "multiagent")
        source, name = split_name(str(self.env_id))
        if not source:  # only a module is named
            source, name = name, "parallel_env"
        module = import_source(source)
        if not callable(factory := getattr(module, name, None)):
            hint = f" Its `env` is turn-based. {TURN_BASED}" if hasattr(module, "env") else ""
            raise UserError(f"{source} has no `{name}` to make a parallel environment with.{hint}")
        return factory
