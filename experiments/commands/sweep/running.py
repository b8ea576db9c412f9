"""Checks a sweep, starts the runs that are unfinished, and follows them until all have ended."""

import json
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ....data import UserError
from ...analysis.comparison import compare
from ...analysis.tables import table
from ...loading.request import ConfigRequest, PathLike
from ...runtime.files import writing
from ...storage.folder import RunFolder
from ...storage.study import StudyFolder
from .checking import check_configs, reusing_runs, try_runs
from .grid import SweepRun, grid
from .job import TrainingJob
from .local import LocalQueue
from .slurm import SlurmQueue, queued_runs, sbatch_options

log = logging.getLogger("ginrl")
TAIL_BYTES = 2**14  # of a log, in which its last line is looked for


@dataclass
class Outcome:
    finished: list[Path]
    failed: dict[str, str]  # a run's name -> why

    def summary(self) -> str:
        """The table that `ginrl compare` gives for the finished runs, and a line for each that failed."""
        try:
            lines = [table(compare(self.finished))] if self.finished else []
        except UserError as error:  # such as heldout scores that were put off
            lines = [f"There is no table. {error}"]
        lines += [f"{name} failed: {cause}" for name, cause in self.failed.items()]
        if self.failed:
            lines.append("The same command resumes the runs that failed.")
        return "\n".join(lines)


def run_sweep(
    request: ConfigRequest,
    vary: Sequence[str],
    seeds: str,
    path: PathLike,
    slots: int | None = None,
    slurm: Sequence[str] = (),
    trial: bool = True,
) -> Outcome:
    """Without `trial`, configs are only loaded here, and each job finds out for itself whether it has work left."""
    study = StudyFolder(path)
    study.check_usable()
    runs = grid(request, vary, seeds)
    queue = SlurmQueue(study, sbatch_options(slurm), slots) if slurm else LocalQueue(study, slots or 1)
    check_configs(runs, study)
    runs = reusing_runs(runs, study)

    with study.claim():
        queued = queued_runs(study)
        if queued and not slurm:
            raise UserError(f"{len(queued)} runs of {study.path} are in SLURM's queue. Add --slurm, or scancel them.")
        with _warnings_only():
            finished = try_runs(runs, study, queued) if trial else set()
        unfinished = {run.name: _job(run, study) for run in runs if run.name not in finished}
        to_start = {name: job for name, job in unfinished.items() if name not in queued}
        waiting = f", {len(unfinished) - len(to_start)} in SLURM's queue" if queued else ""
        log.info("Runs in %s: %d finished, %d to start%s.", study.path, len(finished), len(to_start), waiting)

        study.update({run.name: {"varied": run.varied} for run in runs})
        with writing(study.path):
            study.logs.mkdir(exist_ok=True)
            for job in to_start.values():
                job.status.unlink(missing_ok=True)
            with closing(queue.run(to_start)) as states:
                failed = _follow(states, unfinished, len(runs))
        if failed:
            study.update({})  # raises if the disk is full, which a run could not have written into its log
    return Outcome([study.path / run.name for run in runs if run.name not in failed], failed)


@contextmanager
def _warnings_only() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def _job(run: SweepRun, study: StudyFolder) -> TrainingJob:
    folder = study.path / run.name
    request = run.request
    environments = [request.env] if isinstance(request.env, str) else request.env or ()
    flags = {"--env": environments, "--data": request.data, "--init": [request.init] if request.init else ()}
    flags |= {"-b": request.bindings, "--seed": [run.seed], "--dir": [folder]}
    words = [str(word) for flag, values in flags.items() for value in values for word in (flag, value)]
    # Experiment.wandb_group_name, if it is bound, overrides this group. An inherited id would merge all runs.
    variables = {"WANDB_RUN_GROUP": f"{study.path.name[:32]}/{run.arm}", "WANDB_RUN_ID": None}
    arguments = ["train", *map(str, request.configs), *words]
    return TrainingJob(arguments, variables, folder, study.logs / f"{run.name}.log", study.jobs / f"{run.name}.status")


def _follow(states: Iterator[dict[str, bool]], jobs: dict[str, TrainingJob], total: int) -> dict[str, str]:
    """Shows progress until those jobs have ended. Returns why each that failed did."""
    left = dict(jobs)
    failed = {}
    with tqdm(total=total, initial=total - len(left), unit="run", smoothing=0, disable=None) as bar:
        for queued in states:
            for name in [name for name in left if name not in queued]:
                if cause := _failure(left.pop(name)):
                    failed[name] = cause
                log.info("[%d/%d] %s %s", total - len(left), total, name, "failed" if cause else "finished")
                bar.update()
            if not left:
                break
            if not bar.disable:
                bar.set_postfix_str(_positions([job for name, job in left.items() if queued[name]]))
    return failed


def _failure(job: TrainingJob) -> str | None:
    """Why a job that has ended failed, or None if it did not."""
    status = job.status.read_text() if job.status.exists() else ""
    if status == "0":
        return None
    if not status:
        return f"its job was cancelled or killed. See {job.log}, and the job's own log in {job.status.parent}"
    lines = _last_lines(job.log)
    if int(status) < 0 or int(status) > 128:
        cause = f"it was stopped by signal {abs(int(status)) % 128}."
    else:
        # One of ginrl's errors begins with its summary. A traceback ends with it.
        summary = next((line for line in reversed(lines) if line.startswith(("Error: ", "$ ginrl"))), "")
        cause = " ".join(dict.fromkeys([summary, *lines[-1:]] if summary.startswith("Error") else lines[-1:]))
    return f"{cause} See {job.log}"


def _positions(jobs: Collection[TrainingJob]) -> str:
    """The phase and the epoch that each of those runs has reached."""
    positions = []
    for job in jobs:
        try:
            record = json.loads(_last_lines(RunFolder(job.folder).metrics)[-1])
            positions.append(f"{record['phase']} epoch {record['epoch']}")
        except (LookupError, ValueError):  # it has logged nothing yet, or is in the middle of a line
            positions.append("starting")
    return ", ".join(positions)


def _last_lines(path: Path) -> list[str]:
    if not path.exists():
        return []
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        return file.read().decode(errors="replace").strip().splitlines()
