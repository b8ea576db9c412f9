"""The parts of the report that tell what a run was and how it behaved: its task, findings, episodes and films."""

import base64
from collections.abc import Iterator

import numpy as np

from ...metrics.findings import findings
from ...metrics.run_log import RunLog
from ...runtime.privacy import shareable
from ...storage.dev_episodes import ENDINGS, DevEpisodes
from ...storage.folder import RunFolder
from ..run_groups import Arm


class Overview:
    """Of one arm."""

    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self.logs = {seed: RunLog(RunFolder(run.path)) for seed, run in arm.runs.items()}
        self._first = self.logs[arm.first.seed]
        self.task = arm.first.task if self._first.values("dev/mean_return") else "no environment"
        self.findings = [(seed, text) for seed, log in self.logs.items() for text in findings(log)]

    @property
    def data(self) -> str:
        record, log = self._arm.first.record, self._first
        of_task = record.get("task_files", ())
        parts = shareable([path for path, digest in record["data"].items() if digest not in of_task])
        parts += [f"the script {phase.settings['Experiment.script']}" for phase in log.phases if phase.is_scripted]
        parts += [f"{n:,.0f} {unit}" for unit in ("episodes", "steps") for n in log.values(f"data/offline_{unit}")[:1]]
        return ", ".join(parts + ([] if log.data_return is None else [f"mean return {log.data_return:.4g}"])) or "none"

    @property
    def training(self) -> str:
        """What the first seed has done in each phase."""
        return "\n".join(
            f"{phase.name}: {phase.gained('updates'):,} updates, {phase.gained('env_steps'):,} steps"
            for phase in self._first.phases
        )

    @property
    def episodes(self) -> list[list[str]]:
        """For each phase, its dev episodes' number, returns, lengths and endings, over all seeds."""
        by_phase: dict[str, list[dict]] = {}
        for phase in (phase for log in self.logs.values() for phase in log.phases if phase.episodes["episodes"]):
            by_phase.setdefault(phase.name, []).extend(phase.episodes["episodes"])
        table = []
        for name, rows in by_phase.items():
            spreads = [np.quantile([row[key] for row in rows], [0, 0.5, 1]) for key in ("return", "length")]
            endings = [f"{np.mean([row['ending'] == ending for row in rows]):.0%}" for ending in ENDINGS]
            table.append([name, str(len(rows)), *("{:.5g} / {:.5g} / {:.5g}".format(*x) for x in spreads), *endings])
        return table

    def films(self) -> Iterator[tuple[str, str]]:
        """Captions and GIFs in base64, of the first seed's last phase."""
        stored = DevEpisodes(RunFolder(self._arm.first.path), self._arm.first.record["phases"][-1])
        for which, row in stored.extremes().items():
            if (path := stored.films[which]).exists():
                caption = f"{which}: return {row['return']:.4g} in {row['length']:,} steps, reset seed {row['seed']}"
                yield caption, base64.b64encode(path.read_bytes()).decode()
