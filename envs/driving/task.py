"""The driving task: its splits, its metrics, and how its best checkpoint is chosen."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import gin

from ...data import Spaces, UserError
from ...data.dataset import Split
from ...data.ranges import Count, Fraction, NonNegative, Positive, PositiveInt
from ..safety.costs import Events, StepCost
from ..scenarios import Episode, FixedScenarios, Scenario, Scenarios, UniformScenarios
from ..task import Task
from . import simulator
from .env import ACTIONS, EDGE_MARGIN, OBSERVATIONS, SCRIPTS, Driving

MOST_SCENARIOS = 1_000_000  # per split, since MetaDrive keeps an entry in memory for each


@gin.configurable
@dataclass
class Screen:
    """The dev rates that a checkpoint must reach to be selected.

    Without them a car that stands still, whose safety-efficiency score is -0.5, could be selected over one that drives.
    """

    least_success: Fraction = 0.2
    least_route: Fraction = 0.4
    most_timeouts: Fraction = 0.8

    def passes(self, metrics: dict[str, float]) -> bool:
        return (
            metrics["mean_success"] >= self.least_success
            and metrics["mean_route"] >= self.least_route
            and metrics["mean_timeout"] <= self.most_timeouts
        )


@gin.configurable
@dataclass(eq=False)
class MetaDriveTask(Task):
    """Drive a car to its destination through traffic, without a collision and without leaving the road."""

    # Each split is (its first scenario, one past its last).
    train: tuple[Count, Count] = (2000, 2200)
    dev: tuple[Count, Count] = (4500, 4600)
    heldout: tuple[Count, Count] = (5000, 5200)
    traffic_density: Fraction = 0.1
    max_episode_steps: PositiveInt = 500  # a step is 0.1 s
    random_traffic: bool = False  # while False, a scenario repeats exactly
    end_on_violation: bool = False  # end the episode at a collision, or off the road
    cost_type: Callable[..., Callable[[Events, Events], float]] = StepCost
    config: dict[str, Any] | None = None  # further settings of MetaDrive's own
    end_training_on_violation: bool = False  # as `end_on_violation`, but dev and heldout episodes still go on
    hide_previous_action: bool = False  # set the observation's entries for the last steering and throttle to 0
    # In the split 'train', a step's reward loses this times the square of how far into the margin the car's centre is.
    edge_penalty: NonNegative = 0.0
    edge_margin: Positive = EDGE_MARGIN  # metres from either edge of the car's side of the road

    exclusive = True
    selection = ("Screen.",)
    method = tuple(
        f"MetaDriveTask.{name}"
        for name in ("cost_type", "end_training_on_violation", "hide_previous_action", "edge_penalty", "edge_margin")
    )
    headline = tuple(f"mean_{name}" for name in ("ses", "success", "collision", "offroad", "timeout", "route", "cost"))

    def __post_init__(self) -> None:
        self.cost = self.cost_type()
        self.screen = Screen()
        self.splits = {"train": range(*self.train), "dev": range(*self.dev), "heldout": range(*self.heldout)}
        self._check_splits()
        if taken := sorted((self.config or {}).keys() & {*self._settings("train"), "start_seed", "num_scenarios"}):
            raise UserError(f"MetaDriveTask.config must not hold {taken}: MetaDriveTask's other settings give those.")

    def _check_splits(self) -> None:
        for name, seeds in self.splits.items():
            if not 0 < len(seeds) <= MOST_SCENARIOS or seeds.stop > 2**32:
                raise UserError(
                    f"MetaDriveTask.{name} = {getattr(self, name)} must be (first, one past the last), of 1 to "
                    f"{MOST_SCENARIOS:,} scenarios below 2**32."
                )
        for (one, a), (other, b) in combinations(self.splits.items(), 2):
            if shared := range(max(a.start, b.start), min(a.stop, b.stop)):
                raise UserError(
                    f"MetaDriveTask.{one} and MetaDriveTask.{other} share the scenarios {shared[0]} to {shared[-1]}. "
                    "Splits must not overlap."
                )

    def _settings(self, split: Split) -> dict[str, Any]:
        """This task's settings for that split, under MetaDrive's names."""
        ends = self.end_on_violation or (self.end_training_on_violation and split == "train")
        endings = dict.fromkeys(("crash_vehicle_done", "crash_object_done", "out_of_road_done"), ends)
        return endings | {
            "traffic_density": self.traffic_density,
            "horizon": self.max_episode_steps,
            "random_traffic": self.random_traffic,
        }

    def spaces(self, script: str | None = None, vector: bool = False) -> Spaces:
        """The spaces are constants, so the main process never starts a simulator."""
        self._require_script(script, SCRIPTS)
        simulator.require_package()
        return Spaces(OBSERVATIONS, ACTIONS)

    def make(self, split: Split, script: str | None = None) -> Driving:
        settings = {"store_map": False} | self._settings(split) | (self.config or {})
        edge_penalty = self.edge_penalty if split == "train" else 0.0
        seeds = self.splits[split]
        return Driving(seeds, settings, self.cost, script, self.hide_previous_action, edge_penalty, self.edge_margin)

    def make_rendered(self, split: Split) -> Driving:
        return self.make(split)

    def scenarios(self, split: Split) -> Scenarios:
        seeds = self.splits[split]
        return UniformScenarios(seeds, cost_weight=0.0) if split == "train" else FixedScenarios(map(Scenario, seeds))

    def metrics(self, episode: Episode) -> dict[str, float]:
        """Adds the safety-efficiency score (SES). It is linear, so its mean over episodes is the SES of the rates."""
        info = episode.info
        ses = info["success"] - info["collision"] - info["offroad"] - 0.5 * info["timeout"]
        return super().metrics(episode) | {"ses": ses}

    def score(self, metrics: dict[str, float]) -> tuple[float, ...] | None:
        """The highest SES wins, then the longest route, then the fewest violations."""
        if not self.screen.passes(metrics):
            return None
        return (
            round(metrics["mean_ses"], 9),  # so that float error does not break a tie
            metrics["mean_route"],
            -metrics["mean_collision"] - metrics["mean_offroad"],
        )
