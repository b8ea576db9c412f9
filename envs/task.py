"""The Task seam: how environments are made, which scenarios they play, and what counts as doing well."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

import gymnasium as gym

from ..data import Spaces, UserError
from ..data.dataset import Split
from .scenarios import SEEDS, Episode, FixedScenarios, Scenario, Scenarios, UniformScenarios
from .teams import TeamEnv, shared_spaces


class Task(ABC):
    """Only `make` is required. A task is pickled to the workers, so it should hold settings, not simulators."""

    agents: Sequence[str] = ()  # the names of a TeamEnv's agents, which `spaces` finds out
    exclusive: bool = False  # True: a process can hold only one of its environments
    headline: Sequence[str] = ("mean_return",)  # the metrics that tables show; arms are compared on the first
    # For `ginrl compare`, by the start of their names: the gin settings that `score` depends on, and those of the task
    # that belong to a method, so that arms may differ in them.
    selection: Sequence[str] = ()
    method: Sequence[str] = ()

    @property
    def seats(self) -> int:
        """Slots for each environment."""
        return len(self.agents) or 1

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def make(self, split: Split, script: str | None = None) -> gym.Env | TeamEnv:
        """One environment; runs in the worker. With a `script`, the environment plays by that scripted policy and
        reports what it did in `info['scripted_action']`."""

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
        """Agent -> the run whose policy plays it. Such an agent's steps are neither recorded nor counted."""
        return {}

    def spaces(self, script: str | None = None, vector: bool = False) -> Spaces:
        """Asks one environment, made in the calling process."""
        try:
            env = self.make_vector("train", 1) if vector else self.make("train", script)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self.name} could not be made:\n{traceback.format_exc().rstrip()}") from error
        try:
            if isinstance(env, gym.vector.VectorEnv):
                return Spaces(env.single_observation_space, env.single_action_space)
            if isinstance(env, gym.Env) or not isinstance(env, TeamEnv):
                return Spaces(env.observation_space, env.action_space)
            self.agents = [str(agent) for agent in env.possible_agents]
            return shared_spaces(env, self.name)
        except AttributeError as error:
            raise UserError(f"{self.name} must set `observation_space` and `action_space`: {error}") from error
        finally:
            env.close()

    def scenarios(self, split: Split) -> Scenarios:
        """No scenario may be in two splits. An evaluation plays the first few of 'dev' or 'heldout'."""
        return UniformScenarios(SEEDS[split]) if split == "train" else FixedScenarios(map(Scenario, SEEDS[split]))

    def metrics(self, episode: Episode) -> dict[str, float]:
        """Each is averaged, as `mean_<name>`, over the episodes that have it."""
        shares = {f"return_{name}": value for name, value in episode.returns.items() if len(episode.returns) > 1}
        return {**episode.info, **shares, "return": episode.total_reward, "length": episode.length}

    def summary(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """An evaluation's figures that are no mean of `metrics`, such as an interval."""
        return {}

    def fingerprints(self) -> dict[str, str]:
        """Path -> digest of each file that the task reads, so that a run can tell when one has changed."""
        return {}

    def score(self, metrics: dict[str, float]) -> float | tuple[float, ...] | None:
        """Ranks checkpoints by their dev metrics, higher first. A tuple's later parts break ties. None rejects one."""
        return metrics["mean_return"]
