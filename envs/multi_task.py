"""Several tasks in one run. They share one agent, and are scored one by one."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import compress
from typing import Any

import gin
import gymnasium as gym
import numpy as np

from ..data import Spaces, UserError
from ..data.dataset import Split
from ..data.ranges import NonNegative
from .adapter import EnvAdapter
from .gym_task import GymTask
from .scenarios import Episode, Scenarios
from .task import Task
from .task_scenarios import AlternatingScenarios, WeightedScenarios


@gin.configurable
class MultiTask(Task):
    """Several single-agent tasks with the same spaces. Each episode plays one of them.

    tasks    a list of Tasks or of names as `--env` takes them, or a dict of those by the names to show
    weights  each task's share of the collected steps; equal by default. A task of weight 0 is scored, but it is
             neither collected nor used to select a checkpoint.
    """

    def __init__(
        self,
        tasks: list[Task | str] | dict[str, Task | str] = gin.REQUIRED,  # pyright: ignore[reportArgumentType]
        weights: list[NonNegative] | None = None,
    ) -> None:
        self.tasks = _by_name(tasks)
        self.weights = [1.0] * len(self.tasks) if weights is None else list(weights)
        if len(self.weights) != len(self.tasks) or min(self.weights) < 0 or not 0 < sum(self.weights) < np.inf:
            raise UserError(
                f"MultiTask.weights is {weights}. Give one weight to each of {list(self.tasks)}, none negative and "
                "not all zero."
            )
        parts = self.tasks.values()
        self.task_names = list(self.tasks)
        self.headline = ["mean_return", *(f"{name}/{task.headline[0]}" for name, task in self.tasks.items())]
        self.selection = list(dict.fromkeys(prefix for task in parts for prefix in task.selection))
        self.method = list(dict.fromkeys(prefix for task in parts for prefix in task.method))

    @property
    def name(self) -> str:
        return " + ".join(self.tasks)

    def make(self, split: Split, script: str | None = None) -> gym.Env:
        return TaskSwitch(self.tasks, split, script, rendered=False)

    def make_rendered(self, split: Split) -> gym.Env:
        return TaskSwitch(self.tasks, split, None, rendered=True)

    def spaces(self, script: str | None = None, vector: bool = False) -> Spaces:
        if vector:
            raise UserError("Several tasks need Experiment.env_mode = 'async' or 'sync'.")
        spaces = {name: task.spaces(script) for name, task in self.tasks.items()}
        first = self.task_names[0]
        for name, task in self.tasks.items():
            if task.agents or task.exclusive:
                cause = "has several agents" if task.agents else "needs a process to itself"
                raise UserError(f"{name} {cause}, so it cannot be one of MultiTask.tasks. Train it in its own run.")
            if spaces[name].to_json() != spaces[first].to_json():
                raise UserError(
                    f"The tasks of a run share one agent, but their spaces differ.\n  {first}: {spaces[first]}\n"
                    f"  {name}: {spaces[name]}\nMake them alike with GymTask.wrappers or ObservationKeys.drop."
                )
        return spaces[first]

    def scenarios(self, split: Split) -> Scenarios:
        sources = {name: task.scenarios(split) for name, task in self.tasks.items()}
        return WeightedScenarios(sources, self.weights) if split == "train" else AlternatingScenarios(sources)

    def metrics(self, episode: Episode) -> dict[str, float]:
        name = episode.scenario.task
        assert name is not None
        return self.tasks[name].metrics(episode)

    def summary(self, episodes: Sequence[Episode]) -> dict[str, float]:
        figures = {}
        for name, task in self.tasks.items():
            if own := [episode for episode in episodes if episode.scenario.task == name]:
                largest = max(abs(episode.total_reward) for episode in own)
                own_figures = {"max_abs_return": largest, **task.summary(own)}
                figures |= {f"{name}/{key}": value for key, value in own_figures.items()}
        return figures

    def fingerprints(self) -> dict[str, str]:
        return {path: digest for task in self.tasks.values() for path, digest in task.fingerprints().items()}

    def score(self, metrics: dict[str, float]) -> tuple[float, ...] | None:
        """The own score of each task that has a weight, followed by their scales. `challenge` compares two of these."""
        scores = []
        scales = []
        for name, task in compress(self.tasks.items(), self.weights):
            prefix = f"{name}/"
            own = {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}
            score = task.score(own)
            if score is None:
                return None
            score = score[0] if isinstance(score, tuple) else score
            scores.append(score)
            scales.append(own["max_abs_return"] if score == own.get("mean_return") else abs(score))
        return (*scores, *scales)

    def challenge(self, score: list[float], best: list[float]) -> tuple[bool, list[float]]:
        """A checkpoint wins if its gains sum to at least 0, each as a share of its task's largest scale so far."""
        new_scores, new_scales = np.reshape(score, (2, -1))
        best_scores, best_scales = np.reshape(best, (2, -1))
        scales = np.maximum(new_scales, best_scales)
        gains = (new_scores - best_scores) / np.where(scales > 0, scales, 1.0)
        wins = bool(gains.sum() >= 0)
        return wins, [*(new_scores if wins else best_scores).tolist(), *scales.tolist()]


def _by_name(tasks: Sequence[Task | str] | Mapping[str, Task | str]) -> dict[str, Task]:
    """Builds the tasks. An unnamed one is called by its own name, without the module or file that defines it."""
    given = list(tasks.values() if isinstance(tasks, Mapping) else tasks)
    built = [GymTask(env_id=task) if isinstance(task, str) else task for task in given]
    if not built or not all(isinstance(task, Task) and not task.task_names for task in built):
        raise UserError("MultiTask.tasks must list environments' names or built tasks, as in [@first/GymTask()].")
    names = list(tasks) if isinstance(tasks, Mapping) else [task.name.rpartition(":")[2] for task in built]
    if len(set(names)) < len(names) or not all(names):
        raise UserError(
            f"The tasks {names} need different names. Give each environment once, or name them in a dict, as in "
            "MultiTask.tasks = {'easy': @easy/GymTask(), 'hard': @hard/GymTask()}."
        )
    return dict(zip(names, built, strict=True))


class TaskSwitch(gym.Env):
    """Plays the task that the options of `reset` name. It makes a task's environment when that is first needed."""

    def __init__(self, tasks: Mapping[str, Task], split: Split, script: str | None, rendered: bool) -> None:
        self._tasks = tasks
        self._split: Split = split
        self._script = script
        self._rendered = rendered
        self._envs: dict[str, Any] = {}
        self.env: Any = None  # the one that is playing

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        options = options or {}
        name: Any = options.get("task")
        if name not in self._tasks:
            raise UserError(f"A scenario's task is {name!r}, but the tasks are {list(self._tasks)}. Set Scenario.task.")
        if name not in self._envs:
            task = self._tasks[name]
            env = task.make_rendered(self._split) if self._rendered else task.make(self._split, self._script)
            self._envs[name] = EnvAdapter().adapt(env, name)
        self.env = self._envs[name]
        self.metadata = self.env.metadata
        return self.env.reset(seed=seed, options=options["parameters"])

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self._envs.values():
                stack.callback(env.close)
