"""Checks all of a sweep's runs before any starts, and finds those that have finished."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from ....data import UserError
from ...config import Config
from ...run import started
from ...runtime.files import to_json
from ...storage.folder import RunFolder
from ...storage.provenance import fixed_settings
from ...storage.study import StudyFolder
from ...training.context import RunContext
from ...training.preflight import preflight
from ...training.resuming import check_lengths, check_resumable, finished_phases, has_work
from .grid import SweepRun


@contextmanager
def _blaming(run: SweepRun) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{run.name}: {error}\nNo run was started.") from error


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
    by_arm = sorted((run for run in runs if run.name not in active), key=lambda run: run.arm)
    for run in tqdm(by_arm, "Checking", unit="run", leave=False, disable=None):
        folder = RunFolder(study.path / run.name)
        if run.arm not in unused:
            cache = {}
        if folder.begun or run.arm not in unused:
            with _blaming(run):
                config = run.request.plan(folder.path).config
                if _try_run(config, folder, cache):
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


def _try_run(config: Config, folder: RunFolder, cache: dict[Any, Any]) -> bool:
    """Returns whether the run has nothing left to do."""
    bound = list(config.flat())  # before anything is built, this holds no defaults
    with started(config) as (settings, runtime), tempfile.TemporaryDirectory() as scratch:
        context = RunContext(RunFolder(scratch), runtime, settings.seed, config.for_workers(), cache=cache)
        context.folder.buffer = folder.buffer
        context.folder.scenarios = folder.scenarios
        initialise = None if folder.begun else settings.initialise
        findings = preflight(config, settings, context, initialise, step_environments=not folder.begun)
        if not folder.begun:
            return False
        check_resumable(folder, config, bound, findings.fingerprints)
        check_lengths(settings.phases, folder, runtime.ranks)
        done = finished_phases(settings.phases, folder, runtime.ranks)
        return not any(has_work(phase, done) for phase in settings.phases)
