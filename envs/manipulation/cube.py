"""OGBench's single cube (Park et al., arXiv 2410.20092) as a task, with a script that records its play data."""

import warnings
from typing import Any, Literal

import gin
import gymnasium as gym

from ...data.dataset import Split
from ...data.errors import import_extra
from ..task import Task

PLAY_STEPS = 1000


@gin.configurable
class CubeTask(Task):
    """A UR5e arm has 200 steps to bring a cube to a target. A step pays -1, and the one that arrives 0.

    number  which of OGBench's five pairs of a start and a target

    The script 'play' moves the cube to one random place after another, until it happens on the target.
    """

    headline = ("mean_success", "mean_return")

    def __init__(self, number: Literal[1, 2, 3, 4, 5] = 2) -> None:
        self.number = number

    @property
    def name(self) -> str:
        return f"cube-single-task{self.number}"

    @property
    def time_limit(self) -> int:
        return 200

    def make(self, split: Split, script: str | None = None) -> gym.Env:
        self._require_script(script, ["play"])
        if script:
            return gym.wrappers.TimeLimit(_simulator().CubePlay(self.number), PLAY_STEPS)
        return gym.wrappers.TimeLimit(_simulator().Cube(self.number), self.time_limit)

    def make_rendered(self, split: Split) -> gym.Env:
        return gym.wrappers.TimeLimit(_simulator().Cube(self.number, width=480, height=480), self.time_limit)

    def score(self, metrics: dict[str, float]) -> tuple[float, float]:
        return metrics["mean_success"], metrics["mean_return"]


def _simulator() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")  # dm_control looks for a display, which only filming needs
        return import_extra(f"{__package__}.cube_env", "manipulation")
