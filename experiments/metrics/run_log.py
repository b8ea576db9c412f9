"""Reads what a run has logged, phase by phase, without building anything of it."""

from dataclasses import dataclass
from typing import Any

from ..config.markers import in_phase
from ..storage.dev_episodes import DevEpisodes
from ..storage.folder import RunFolder
from .metrics_file import read_records
from .tracking import MetricsRecord


@dataclass
class PhaseLog:
    name: str
    settings: dict[str, Any]
    records: list[MetricsRecord]
    episodes: dict[str, Any]  # as `DevEpisodes.read` gives them
    has_ended: bool

    def having(self, metric: str) -> list[MetricsRecord]:
        return [record for record in self.records if record.get(metric) is not None]

    def gained(self, counter: str) -> int:
        """The updates or environment steps of this phase."""
        return self.records[-1][counter] - self.records[0][counter]

    @property
    def is_scripted(self) -> bool:
        return self.settings.get("Experiment.script") is not None


class RunLog:
    def __init__(self, folder: RunFolder) -> None:
        run, ended = folder.record(), folder.summary()["phases"]
        records = read_records(folder.metrics, warn=False)
        self.phases = [
            PhaseLog(name, in_phase(run["settings"], name), own, DevEpisodes(folder, name).read(), name in ended)
            for name in run["phases"]
            if (own := [record for record in records if record["phase"] == name])
        ]
        self.has_init = bool(run.get("init"))
        offline = self.values("data/offline_mean_return")
        scripted = [ended.get(phase.name, {}).get("train") for phase in self.phases if phase.is_scripted]
        # The mean return of the offline data, or else of what a script recorded.
        self.data_return = next(iter([*offline, *(train["mean_return"] for train in scripted if train)]), None)

    def values(self, metric: str) -> list[float]:
        return [record[metric] for phase in self.phases for record in phase.having(metric)]
