"""A phase's counters, and the records of metrics that it sends to the trackers."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch

from ...agent.learner import Metrics
from .tracking import Tracker


@dataclass
class Progress:
    """`env_steps` and `updates` count from the start of the run, and the rest from the start of the phase.

    The fields' names are part of a checkpoint's format.
    """

    OF_VALIDATION: ClassVar = ("records", "dev", "best_epoch", "best_score")  # the fields that it changes

    env_steps: int = 0
    updates: int = 0
    epoch: int = 0  # how many have ended
    records: int = 0  # lines in metrics.jsonl
    skipped_updates: int = 0
    episodes: int = 0  # training episodes that have ended
    total_return: float = 0.0  # the sum over those
    dev: dict[str, float] | None = None  # the metrics of the latest evaluation
    best_epoch: int | None = None
    best_score: float | list[float] | None = None
    recent: list[dict[str, float]] = field(default_factory=list)  # the metrics of the last training episodes
    stopped: dict[str, float] = field(default_factory=dict)  # the metrics that met a stop criterion

    def load(self, stored: dict[str, Any]) -> None:
        """Takes back the fields of a checkpoint."""
        vars(self).update(stored)

    def carry_over(self, previous: dict[str, Any] | None) -> None:
        """Goes on counting from where the phase before ended."""
        if previous:
            self.env_steps = previous["env_steps"]
            self.updates = previous["updates"]


class MetricsLogger:
    def __init__(self, phase: str, progress: Progress, trackers: Sequence[Tracker]) -> None:
        self.phase = phase
        self.progress = progress
        self.trackers = trackers
        self.pending: list[Metrics] = []  # of the updates that have not been logged yet
        self.latest: dict[str, Any] = {}  # the last logged value of each name
        self._held: list[dict[str, Any]] | None = None

    def log(self, **groups: Mapping[str, float]) -> None:
        """Logs one record: the counters, and each group's metrics under names like 'dev/mean_return'."""
        progress = self.progress
        record = {"phase": self.phase, "epoch": progress.epoch, "env_steps": progress.env_steps}
        record["updates"] = progress.updates
        record |= {f"{group}/{name}": value for group, metrics in groups.items() for name, value in metrics.items()}
        self._send(record)

    def _send(self, record: dict[str, Any]) -> None:
        self.latest |= record
        if self._held is not None:
            self._held.append(record)
            return
        self.progress.records += 1
        for tracker in self.trackers:
            tracker.log(record)

    def hold(self) -> None:
        """Keeps further records from the trackers, until `before_held`."""
        self._held = []

    @contextmanager
    def before_held(self) -> Iterator[None]:
        """What is logged inside this comes first, and the records that were held follow it."""
        held, self._held = self._held or [], None
        yield
        for record in held:
            self._send(record)

    def note_update(self, metrics: Metrics) -> None:
        """Counts an update. Its metrics stay on their device until `log_updates`."""
        self.progress.updates += 1
        self.pending.append(metrics)

    def log_updates(self, skipped: int) -> None:
        """Logs the mean of each metric over the pending updates. Values that are not finite are left out."""
        if not self.pending:
            return
        if skipped > self.progress.skipped_updates:
            warning = "%s: %d updates were skipped so far, as their loss or gradient was NaN or infinite."
            logging.getLogger("ginrl").warning(warning, self.phase, skipped)
        self.progress.skipped_updates = skipped
        means = {}
        for name in dict.fromkeys(name for metrics in self.pending for name in metrics):
            values = torch.stack([torch.as_tensor(m[name]) for m in self.pending if name in m]).cpu().double().numpy()
            finite = values[np.isfinite(values)]
            means[name] = float(finite.mean()) if len(finite) else math.nan
        self.pending = []
        self.log(learn={**means, "skipped_updates": skipped})
