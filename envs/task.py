"""The base class of tasks: how environments are made, which scenarios they play, and how a policy is scored."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym

from ..data import ObservationKeys, Spaces, UserError
from ..data.dataset import Split
from .adapter import EnvAdapter
from .layers import time_limit_of
from .scenarios import SEEDS, Episode, FixedScenarios, Scenario, Scenarios, UniformScenarios
from .teams import TeamEnv, is_team, shared_spaces


class Task(ABC):
    """Only `make` is required. A task is pickled to the workers, so it should hold settings, not simulators.

    If a run must keep a copy of one of its files, the task builds a `ginrl.data.KeptFile` for it.
    """

    agents: Sequence[str] = ()
    """The names of the agents of an environment that has several. `spaces` fills this in."""
    renders: bool = False
    """Whether its environment lists 'rgb_array' among its render modes. `spaces` fills this in too."""
    exclusive: bool = False
    """True if a process can hold only one of the task's environments."""
    headline: Sequence[str] = ("mean_return",)
    """The metrics that tables show. `ginrl compare` decides by the first."""
    selection: Sequence[str] = ()
    """Prefixes of the gin settings that `score` depends on. `ginrl compare` warns if runs differ in them."""
    method: Sequence[str] = ()
    """Prefixes of the task's gin settings that belong to a method, so that compared runs may differ in them."""
    task_names: Sequence[str] = ()
    """The names of the tasks that a MultiTask is made of."""
    _found_limit: int | None = None  # by `spaces`, among the environment's wrappers

    @property
    def seats(self) -> int:
        """How many agents play in one environment."""
        return len(self.agents) or 1

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def time_limit(self) -> int | None:
        """The most steps that an episode can have, if that is known. Scoring lets an episode last that long."""
        return self._found_limit

    @abstractmethod
    def make(self, split: Split, script: str | None = None) -> gym.Env | TeamEnv:
        """Makes one environment. This runs in a worker process.

        With a `script`, the environment ignores the actions that it is sent, plays by the scripted policy of that name,
        and reports each action in `info['scripted_action']`.
        """

    def _require_script(self, script: str | None, known: Collection[str]) -> None:
        if script is not None and script not in known:
            choices = list(dict.fromkeys(["random", *known]))
            raise UserError(f"{self.name} has no scripted policy '{script}'. Choose from {choices}.")

    def make_vector(self, split: Split, count: int) -> gym.vector.VectorEnv:
        """`count` environments that step as one, for `env_mode = 'already_vectorized'`."""
        raise UserError(f"{self.name} has no `make_vector`, so use Experiment.env_mode = 'async' or 'sync'.")

    def make_rendered(self, split: Split) -> gym.Env | TeamEnv:
        """One environment whose `render()` returns a frame."""
        raise UserError(f"{self.name} has no `make_rendered`, so it cannot be filmed.")

    def opponents(self) -> dict[str, str]:
        """Maps an agent to the run whose policy plays it. Such an agent's steps are neither recorded nor counted."""
        return {}

    def spaces(self, script: str | None = None, vector: bool = False) -> Spaces:
        """The observation and action spaces, read from one environment that is made in the calling process."""
        with closing(self.try_to_make(script, vector)) as env:
            return self.spaces_of(env)

    def try_to_make(self, script: str | None = None, vector: bool = False) -> Any:
        """A training environment, or an error for the user."""
        try:
            return self.make_vector("train", 1) if vector else self.make("train", script)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self.name} could not be made:\n{traceback.format_exc().rstrip()}") from error

    def spaces_of(self, env: Any) -> Spaces:
        """Those of one of its environments, which stays open."""
        try:
            self.renders = "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ())
            adapter = EnvAdapter()
            spaces = self._declared_spaces(adapter.adapt(env, self.name))
            self._found_limit = time_limit_of(env)
            return adapter.find_mask(env, self.name, spaces, lambda: self.scenarios("dev").next(), bool(self.agents))
        except AttributeError as error:
            raise UserError(f"{self.name} must set `observation_space` and `action_space`: {error}") from error

    def _declared_spaces(self, env: gym.Env | gym.vector.VectorEnv | TeamEnv) -> Spaces:
        if isinstance(env, gym.vector.VectorEnv):
            return ObservationKeys().spaces(self.name, env.single_observation_space, env.single_action_space)
        if isinstance(env, gym.Env) or not is_team(env):
            single: Any = env
            return ObservationKeys().spaces(self.name, single.observation_space, single.action_space)
        self.agents = [str(agent) for agent in env.possible_agents]
        return shared_spaces(env, self.name)

    def scenarios(self, split: Split) -> Scenarios:
        """That split's scenarios. None may be in two splits. An evaluation plays the first few of its split."""
        return UniformScenarios(SEEDS[split]) if split == "train" else FixedScenarios(map(Scenario, SEEDS[split]))

    def metrics(self, episode: Episode) -> dict[str, float]:
        """One episode's metrics. Each is averaged, as `mean_<name>`, over the episodes that have it."""
        shares = {f"return_{name}": value for name, value in episode.returns.items() if len(episode.returns) > 1}
        return {**episode.info, **shares, "return": episode.total_reward, "length": episode.length}

    def summary(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Further figures of an evaluation that are not means of `metrics`, such as a confidence interval."""
        return {}

    def fingerprints(self) -> dict[str, str]:
        """Maps the path of each file that the task reads to a digest, so that a resumed run notices a change."""
        return {}

    def score(self, metrics: dict[str, float]) -> float | tuple[float, ...] | None:
        """Ranks checkpoints by their dev metrics, higher first. A tuple's later parts break ties. None rejects one."""
        return metrics["mean_return"]

    def challenge(self, score: list[float], best: list[float]) -> tuple[bool, list[float]]:
        """Whether a checkpoint of that score replaces the best so far, and the score that the next one has to meet."""
        return score >= best, max(score, best)
