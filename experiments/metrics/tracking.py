"""Trackers, which write metrics to a file or a service.

A record is a flat dict of metrics, and always has `phase`, `epoch`, `env_steps` and `updates`.
"""

import logging
import os
import re
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path
from typing import Any, Self

from ...data.errors import Terminated, import_extra
from ..runtime.files import append, to_json
from ..runtime.privacy import shareable, shareable_folder
from .panels import FILMS, axis_of

MetricsRecord = dict[str, Any]
# By default wandb uploads the command line, the program's paths, the git remote and all that is printed.
PRIVATE: dict[str, Any] = {"x_disable_meta": True, "disable_git": True, "console": "off"}
UPLOAD_SECONDS = 120.0  # that wandb gets at the end of a run, while the folder is still locked


class Tracker(ABC):
    @abstractmethod
    def log(self, record: MetricsRecord) -> None: ...

    def seek(self, records: int) -> None:  # noqa: B027
        """Says that the run now has this many records. A resumed run is about to log any later ones again."""

    def summarise(self, scores: MetricsRecord) -> None:  # noqa: B027
        """Takes the scores of the phases that have ended."""

    def close(self, error: BaseException | None = None) -> None:  # noqa: B027
        """`error` is what ended the run, if it did not finish."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)


def scores_of(summary: dict[str, Any], last_phase: str) -> MetricsRecord:
    """The summary's scores under names like '<phase>/dev/mean_return'. The last phase's are also under 'final/'."""
    phases = dict(summary["phases"])
    if last_phase in phases:
        phases["final"] = phases[last_phase]
    return {
        f"{phase}/{split}/{name}": value
        for phase, result in phases.items()
        for split in ("dev", "heldout")
        for name, value in result.get(split, {}).items()
    }


class JsonLines(Tracker):
    """Writes metrics.jsonl, one record to a line."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def log(self, record: MetricsRecord) -> None:
        append(self.path, to_json(record, indent=None))


class Wandb(Tracker):
    """Logs all phases and resumes as one wandb run, whose step is the record's line in metrics.jsonl.

    Without a login or a network, or if wandb refuses the run, it logs offline, with a warning.
    """

    def __init__(
        self, folder: Path, run_id: str, settings: dict[str, Any], project: str, entity: str | None, group: str | None
    ) -> None:
        import wandb

        name = shareable_folder(folder.name)
        group = group or shareable_folder(os.environ.get("WANDB_RUN_GROUP") or re.sub(r"-seed\d+$", "", folder.name))
        limit = {} if "WANDB_FINISH_TIMEOUT" in os.environ else {"finish_timeout": UPLOAD_SECONDS}
        start = partial(
            wandb.init,
            entity,
            project,
            dir=folder,
            name=name,
            group=group,
            config=shareable(settings),
            allow_val_change=True,
            reinit="create_new",
            settings=PRIVATE | limit,
        )
        try:
            if os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled"):
                self._run = start(id=run_id)
            elif wandb.run or wandb.login(prompt=False):  # `login` says False while the caller has a run of its own
                # A refused id stays in use in this process, and that of a deleted run can never be uploaded to again.
                online_id, run_id = run_id, f"{run_id}-offline"
                self._run = start(id=online_id, resume="allow")
            else:
                raise wandb.Error("you are not logged in")
        except (wandb.Error, OSError) as error:
            advice = "wandb logs offline: %s. To upload later, run: wandb login && wandb sync %s"
            logging.getLogger("ginrl").warning(advice, error, folder / "wandb" / "offline-run-*")
            self._run = start(id=run_id, mode="offline")
        self._with_axis = {"phase", "env_steps", "updates"}
        self._attached: dict[str, Any] = {}
        self._line = 0
        self._uploaded = self._run.step if self._run.resumed else 0

    def seek(self, records: int) -> None:
        self._line = records

    def log(self, record: MetricsRecord) -> None:
        record, self._attached = record | self._attached, {}
        # By name, since wandb picks at random among the patterns that match, such as '*' and 'train/*'.
        for name in sorted(record.keys() - self._with_axis):
            self._run.define_metric(name, step_metric=axis_of(name))
        self._with_axis.update(record)
        if self._line >= self._uploaded:  # wandb refuses a step that it already has
            self._run.log(record, step=self._line, commit=True)
        self._line += 1

    def attach(self, films: dict[str, Path], caption: str) -> None:
        """Adds the films of the best and the worst episode to the next record."""
        import wandb

        self._attached = {FILMS[which]: wandb.Video(str(path), caption, format="gif") for which, path in films.items()}

    def summarise(self, scores: MetricsRecord) -> None:
        self._run.summary.update(scores)

    def close(self, error: BaseException | None = None) -> None:
        """A sweep takes any run with exit code 0 for a result, and queues a pre-empted one again."""
        if isinstance(error, Terminated):
            self._run.mark_preempting()
        self._run.finish(exit_code=0 if error is None else 1)


class TensorBoard(Tracker):
    """Writes event files into the run's tensorboard/, with updates as the step."""

    def __init__(self, folder: Path) -> None:
        import_extra("tensorboard", "tensorboard")
        from torch.utils.tensorboard.writer import SummaryWriter

        self._writer = SummaryWriter(str(folder / "tensorboard"))

    def log(self, record: MetricsRecord) -> None:
        for name, value in record.items():
            if name not in ("phase", "updates"):
                self._writer.add_scalar(name, value, record["updates"])

    def close(self, error: BaseException | None = None) -> None:
        self._writer.close()
