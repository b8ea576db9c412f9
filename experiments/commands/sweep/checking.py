"""Checks all of a sweep's runs before any starts, and finds those that have finished."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from ....data import UserError
from ...config import Config
from ...config.markers import in_phase, without_scope
from ...run import started
from ...runtime.files import to_json
from ...storage.folder import RunFolder
from ...storage.provenance import fixed_settings
from ...storage.study import StudyFolder, Varied
from ...training.context import RunContext
from ...training.preflight import preflight
from ...training.resuming import check_code, check_lengths, check_resumable, finished_phases, has_work
from .grid import SweepRun


@contextmanager
def _blaming(run: SweepRun) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{run.name}: {error}\nNo run was started.") from error


def reusing_runs(runs: Sequence[SweepRun], study: StudyFolder) -> list[SweepRun]:
    """Where a --vary was added that holds the value which an earlier run had, that run keeps its place in the grid."""
    names = {run.name for run in runs}
    earlier = {name: entry["varied"] for name, entry in study.entries().items() if name not in names}
    records = {name: folder.record() for name in earlier if (folder := RunFolder(study.path / name)).exists}

    def adopted(run: SweepRun) -> SweepRun:
        for name, record in records.items() if not RunFolder(study.path / run.name).exists else ():
            if record["seed"] == run.seed and _values(earlier[name]).items() <= _values(run.varied).items():
                with _blaming(run):
                    if _has_settings(record, run):
                        return replace(run, arm=name.removesuffix(f"-seed{run.seed}"))
        return run

    return list(map(adopted, runs))


def _values(varied: Varied) -> dict[str, str]:
    return {setting: text for axis in varied for setting, text in axis.items()}


def _has_settings(record: dict[str, Any], run: SweepRun) -> bool:
    """Whether each phase of the stored run had what the arm binds, as far as that is fixed or varied."""
    config = run.request.load()
    varied = set(map(without_scope, _values(run.varied)))
    markers = {setting: each for setting, each in config.markers().items() if setting not in varied}
    new, old = (fixed_settings(settings, markers) for settings in (config.flat(), record["settings"]))
    return all(in_phase(new, phase).items() <= in_phase(old, phase).items() for phase in record["phases"])


def check_configs(runs: Sequence[SweepRun], study: StudyFolder) -> None:
    """Loads each arm's config, which finds wrong names and values at once. Two arms may not have the same."""
    arms: dict[str, str] = {}  # settings -> the arm that has them
    for run in runs:
        if run.seed != runs[0].seed and run is not runs[-1]:  # the last shows whether the seeds take effect
            continue
        with _blaming(run):
            config = run.request.plan(study.path / run.name).config
            if config.value("Run.seed") != run.seed:
                raise UserError("-b binds Run.seed, which would give all runs the same. Use --seeds alone.")
            twin = arms.setdefault(to_json(fixed_settings(config.flat(), markers={})), run.arm)
            if twin != run.arm:
                raise UserError(f"its settings are the same as those of {twin}, so what is varied has no effect.")


def try_runs(runs: Sequence[SweepRun], study: StudyFolder, active: Collection[str]) -> set[str]:
    """Tries each new arm as `ginrl check` does, and each begun run as a resume would. Returns the finished runs.

    The `active` ones are in SLURM's queue, and are left alone.
    """
    finished = set()
    unused: dict[str, list[str]] = {}  # each arm that has been tried -> the bindings that nothing in it took
    cache: dict[Any, Any] = {}  # the data that has been read. Only one arm's is held at a time.
    begun = [folder for name in study.entries() if (folder := RunFolder(study.path / name)).begun]
    by_arm = sorted((run for run in runs if run.name not in active), key=lambda run: run.arm)
    for run in tqdm(by_arm, "Checking", unit="run", leave=False, disable=None):
        folder = RunFolder(study.path / run.name)
        if run.arm not in unused:
            cache = {}
        if folder.begun or run.arm not in unused:
            with _blaming(run):
                config = run.request.plan(folder.path).config
                if _try_run(config, folder, cache, others=[] if run.arm in unused else begun):
                    finished.add(run.name)
            unused[run.arm] = config.unused()

    if not study.index.exists():  # a sweep that has begun may go on
        for setting in (setting for axis in runs[0].varied for setting in axis):
            if all(setting in each for each in unused.values()):
                raise UserError(
                    f"{setting} is varied, but these runs build nothing that it applies to, so the arms would be "
                    "alike. If that part is only built later in training, add --skip-trial."
                )
    return finished


def _try_run(config: Config, folder: RunFolder, cache: dict[Any, Any], others: Sequence[RunFolder]) -> bool:
    """Returns whether the run has nothing left to do. It must have the same task as those other runs had."""
    bound = list(config.flat())  # before anything is built, this holds no defaults
    with started(config) as (settings, runtime), tempfile.TemporaryDirectory() as scratch:
        context = RunContext(RunFolder(scratch), runtime, settings.seed, config.for_workers(), cache=cache)
        context.folder.buffer = folder.buffer
        context.folder.scenarios = folder.scenarios
        initialise = None if folder.begun else settings.initialise
        findings = preflight(config, settings, context, initialise, step_environments=not folder.begun, is_swept=True)
        for other in others:
            check_code(other, settings, findings.task_code)
        if not folder.begun:
            return False
        check_resumable(folder, config, settings, bound, findings)
        check_lengths(settings.phases, folder, runtime.ranks)
        done = finished_phases(settings.phases, folder, runtime.ranks)
        return not any(has_work(phase, done) for phase in settings.phases)
