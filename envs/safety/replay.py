"""Mixes recorded failures into the training scenarios, and gives each episode a cost budget and a cost weight."""

import logging
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gin
import numpy as np

from ...data import UserError
from ...data.ranges import Fraction, NonNegative, PositiveInt
from ...data.trajectory import COST
from ..scenarios import Episode, Scenario, Scenarios
from ..task import Task
from .budgets import AdaptiveBudget, Penalty
from .buffer import FILE
from .risk import NOTHING, SOLVED, Diagnosis, Verdict
from .search import training_scenarios

if TYPE_CHECKING:
    from .records import FailureRecord


@dataclass(frozen=True)
class Budgeted(Scenario):
    """A scenario with a cost budget."""

    budget: float = 0.0  # the mean cost per step that the episode is allowed
    replayed: bool = False  # it was drawn from the failure records


@gin.configurable
@dataclass
class FailureSampler:
    """How often a recorded failure is replayed, and which one."""

    fraction: Fraction = 0.05  # the share of training episodes that are replays
    recent: PositiveInt = 1000  # only this many of the newest records are drawn from
    priority: NonNegative = 0.7  # a record's weight is its risk to this power

    solved_weight = 0.1  # multiplies the weight of a record whose episode succeeded
    always_fails_weight = 0.3  # multiplies the weight of a record that failed every attempt
    max_too_hard_ratio = 0.15  # the latter's greatest share of the replays, unless there are no others

    def probabilities(self, records: Sequence["FailureRecord"], verdicts: Sequence[Verdict]) -> np.ndarray:
        """The chance that a replay draws each record."""
        too_hard = np.array([record.always_fails for record in records])
        solved = np.array([verdict.mode == SOLVED for verdict in verdicts])
        risks = np.array([verdict.risk for verdict in verdicts])
        learnability = np.where(too_hard, self.always_fails_weight, 1.0) * np.where(solved, self.solved_weight, 1.0)
        weights = np.maximum(learnability * (risks + 1e-6) ** self.priority, 1e-9)
        shares = weights / weights.sum()
        limit = self.max_too_hard_ratio
        if shares[too_hard].sum() > limit and not too_hard.all():
            return shares * np.where(too_hard, limit / shares[too_hard].sum(), (1 - limit) / shares[~too_hard].sum())
        return shares


@dataclass
class ReplayTotals:
    """Sums over the phase's finished episodes, for the log. Checkpoints store these fields by name."""

    episodes: int = 0
    replayed: int = 0
    cost_weight: float = 0.0
    budget: float = 0.0
    step_cost: float = 0.0


@gin.configurable
class FailureReplay(Scenarios):
    """Draws training scenarios uniformly, but replaces some with failures that an earlier search recorded.

    The records do not change during the phase. A uniform draw is treated as having no record, even if its seed has one.
    """

    def __init__(
        self,
        task: Task,
        sampler_type: Callable[..., FailureSampler] = FailureSampler,
        budget_type: Callable[..., Callable[[Verdict], float]] = AdaptiveBudget,
        penalty_type: Callable[..., Penalty] = Penalty,
    ) -> None:
        self.source = training_scenarios(task)
        self.diagnose = Diagnosis()
        self.sampler = sampler_type()
        self.budget = budget_type()
        self.penalty = penalty_type()
        self.records: list[FailureRecord] = []
        self.verdicts = [self.diagnose(NOTHING)]  # one for each record, and a last one for uniform draws
        self.offset = 0.0  # the penalty's feedback term
        self.totals = ReplayTotals()
        self._excess_costs: list[float] = []  # for each of this epoch's episodes, its cost per step less its budget
        self._rng = np.random.default_rng(0)
        self._probabilities = np.zeros(0)
        self._records_digest = 0
        self._path = Path(FILE)
        self._warning = ""  # found in `open`, and logged when the first epoch begins

    def open(self, folder: Path, rank: int, ranks: int) -> None:
        if not self.sampler.fraction:
            return
        from .records import read_records, to_lines

        self._path = folder / FILE
        seeds = self.source.seeds
        stored = read_records(self._path)
        self.records = [record for record in stored if record.seed in seeds][-self.sampler.recent :]
        self.verdicts = [*(self.diagnose(record.outcome) for record in self.records), self.verdicts[-1]]
        self._records_digest = zlib.crc32(to_lines(self.records).encode())
        if self.records:
            self._probabilities = self.sampler.probabilities(self.records, self.verdicts[:-1])
        elif stored:
            raise UserError(
                f"None of the {len(stored)} failures in {self._path} is of a training scenario ({seeds.start} to "
                f"{seeds.stop - 1}). Train on the scenarios that were searched, or bind FailureSampler.fraction = 0."
            )
        else:
            self._warning = f"Nothing will be replayed, since the search recorded no failure in {self._path}."

    def begin_epoch(self, rng: np.random.Generator) -> None:
        if self._warning:
            logging.getLogger("ginrl").warning("%s", self._warning)
            self._warning = ""
        self.source.begin_epoch(rng)
        # Replay has a generator of its own, so that runs with one seed get the same uniform draws with and without it.
        self._rng = rng.spawn(1)[0]

    def next(self) -> Budgeted:
        seed = self.source.next().seed
        verdict = self.verdicts[-1]
        replayed = bool(self.records) and self._rng.random() < self.sampler.fraction
        if replayed:
            index = self._rng.choice(len(self.records), p=self._probabilities)
            seed = self.records[index].seed
            verdict = self.verdicts[index]
        weight = self.penalty(verdict, self.offset)
        return Budgeted(seed, cost_weight=weight, budget=self.budget(verdict), replayed=replayed)

    def observe(self, episode: Episode) -> None:
        scenario = episode.scenario
        assert isinstance(scenario, Budgeted)
        step_cost = episode.info[COST] / episode.length
        self._excess_costs.append(step_cost - scenario.budget)
        self.totals.episodes += 1
        self.totals.replayed += scenario.replayed
        self.totals.cost_weight += scenario.cost_weight or 0.0
        self.totals.budget += scenario.budget
        self.totals.step_cost += step_cost

    def end_epoch(self) -> None:
        if self._excess_costs:
            self.offset = self.penalty.moved(self.offset, float(np.mean(self._excess_costs)), self.verdicts)
            self._excess_costs.clear()

    def metrics(self) -> dict[str, float]:
        count = max(self.totals.episodes, 1)
        return {
            "records": len(self.records),
            "replay_fraction": self.totals.replayed / count,
            "mean_cost_weight": self.totals.cost_weight / count,
            "mean_budget": self.totals.budget / count,
            "mean_step_cost": self.totals.step_cost / count,
            "offset": self.offset,
        }

    def state(self) -> dict[str, Any]:
        return {"offset": self.offset, "tally": asdict(self.totals), "records": self._records_digest}

    def resume(self, state: dict[str, Any]) -> None:
        if state["records"] != self._records_digest:
            raise UserError(f"The failure buffer {self._path} has changed since this phase began. Restore it.")
        self.offset = state["offset"]
        self.totals = ReplayTotals(**state["tally"])
