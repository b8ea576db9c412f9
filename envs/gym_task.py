"""Any gymnasium environment as a Task."""

from collections.abc import Callable, Sequence
from typing import Any

import gin
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ..data import UserError
from ..data.dataset import Split
from ..data.ranges import PositiveInt
from .factory_task import FactoryTask
from .lookup import find_environment
from .teams import is_team, refuse_turn_based
from .wrappers import ForgetStickyAction, Scripted


@gin.configurable
class GymTask(FactoryTask):
    """A task made of any gymnasium environment.

    env_id             a gymnasium id, 'module:id', 'file.py:Factory', or a class or function that makes an environment
    kwargs             passed to the environment
    wrappers           applied in order
    max_episode_steps  a time limit, in place of the environment's own
    scripts            name -> scripted policy. Each is built as `script(env)`, and maps an observation to an action.
    """

    def __init__(
        self,
        env_id: str | Callable[..., gym.Env] | None = None,
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Callable[..., gym.Env]] = (),
        max_episode_steps: PositiveInt | None = None,
        scripts: dict[str, Callable[..., Any]] | None = None,
    ) -> None:
        self.env_id = env_id
        self.kwargs = kwargs or {}
        self.wrappers = wrappers
        self.max_episode_steps = max_episode_steps
        self.scripts = scripts or {}
        self._source = find_environment(env_id) if isinstance(env_id, str) else env_id

    @property
    def time_limit(self) -> int | None:
        registered = self._source.max_episode_steps if isinstance(self._source, EnvSpec) else None
        return self._found_limit or self.max_episode_steps or registered

    def make(self, split: Split, script: str | None = None) -> gym.Env:
        self._require_script(script, self.scripts)
        env = self._make(self.kwargs)
        return env if script is None else Scripted(env, self.scripts[script](env))

    def make_vector(self, split: Split, count: int) -> gym.vector.VectorEnv:
        if self.wrappers or self.max_episode_steps:
            raise UserError("GymTask.wrappers and max_episode_steps cannot apply to an already vectorized environment.")
        if isinstance(self._source, EnvSpec):
            if self._source.vector_entry_point is None:
                raise UserError(f"{self.name} has no vectorized form, so use Experiment.env_mode = 'async' or 'sync'.")
            return gym.make_vec(self._source, count, "vector_entry_point", **self.kwargs)
        env = self._factory()(num_envs=count, **self.kwargs)
        if not isinstance(env, gym.vector.VectorEnv):
            raise UserError(f"With env_mode = 'already_vectorized', {self.name} must make a gymnasium VectorEnv.")
        return env

    def _factory(self) -> Callable[..., Any]:
        if not callable(self._source):
            raise UserError("GymTask has no environment. Give --env, or bind GymTask.env_id.")
        return self._source

    def _make(self, kwargs: dict[str, Any]) -> gym.Env:
        if isinstance(self._source, EnvSpec):
            env = gym.make(self._source, self.max_episode_steps, disable_env_checker=True, **kwargs)
        else:
            env = self._factory()(**kwargs)
            if not isinstance(env, gym.Env):
                refuse_turn_based(env, self.name)
                hint = " For PettingZoo, bind Experiment.task = @PettingZooTask()." if is_team(env) else ""
                raise UserError(f"{self.name} made a {type(env).__name__}, which is not a gymnasium.Env.{hint}")
            if self.max_episode_steps:
                env = gym.wrappers.TimeLimit(env, self.max_episode_steps)
        if type(getattr(env.unwrapped, "game", None)).__module__ == "minatar.environment":
            env = ForgetStickyAction(env)
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env
