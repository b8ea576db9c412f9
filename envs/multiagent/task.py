"""Any PettingZoo parallel environment as a Task."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin

from ...data.dataset import Split
from ...data.errors import UserError, import_extra
from ..lookup import import_file, import_module, split_name
from ..task import Task
from ..teams import TeamEnv, shared_spaces
from .wrappers import ScriptedTeam


@gin.configurable
class PettingZooTask(Task):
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

    @property
    def name(self) -> str:
        return getattr(self.env_id, "__name__", str(self.env_id))

    def opponents(self) -> dict[str, str]:
        return self.rivals

    def make(self, split: Split, script: str | None = None) -> TeamEnv:
        self._require_script(script, self.scripts)
        env = self._make(self.kwargs)
        if script is None:
            return env
        own = [agent for agent in env.possible_agents if str(agent) not in self.rivals]
        return ScriptedTeam(env, {agent: self.scripts[script](env, agent) for agent in own})

    def make_rendered(self, split: Split) -> TeamEnv:
        return self._make({**self.kwargs, "render_mode": "rgb_array"})

    def _make(self, kwargs: dict[str, Any]) -> TeamEnv:
        env = self._factory()(**kwargs)
        if not isinstance(env, TeamEnv):
            raise UserError(f"{self.name} made a {type(env).__name__}, which is no PettingZoo parallel environment.")
        if hasattr(env, "agent_iter"):
            shared_spaces(env, self.name)  # refuses it, before a wrapper can hide what it is
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def _factory(self) -> Callable[..., Any]:
        if callable(self.env_id):
            return self.env_id
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # it would end up in a command's JSON
        import_extra("pettingzoo", "multiagent")
        source, name = split_name(self.env_id)
        source, name = (source, name) if source else (name, "parallel_env")
        module = import_file(Path(source).expanduser()) if source.endswith(".py") else import_module(source)
        if not callable(factory := getattr(module, name, None)):
            turns = " Its `env` is turn-based, which is not supported." if hasattr(module, "env") else ""
            raise UserError(f"{source} has no `{name}` to make a parallel environment with.{turns}")
        return factory
