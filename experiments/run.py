"""A run is a list of phases, each an Experiment built under a gin scope."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gin
import torch

from ..agent.learner import Learner
from ..data import UserError
from ..data.ranges import Count, PositiveInt
from ..encoders.attention import choose_backend
from .checkpoints import Checkpoint
from .config import Config
from .console import messages
from .engine import Engine
from .experiment import Experiment
from .folder import RESERVED, RunFolder
from .phase import Context, Phase
from .preflight import preflight
from .provenance import check_resumable, default_folder, record_start
from .request import PathLike, Request
from .tracking import JsonLines, TensorBoard, Tracker, Wandb
from .weights import load_weights


@gin.configurable
@dataclass
class Run:
    """`init` is a run to take the first weights from: its selected checkpoint, or the one `init_checkpoint` names.
    `init_partial` takes those that fit where the shapes differ. `threads` is torch's; None leaves its default."""

    phases: Sequence[str] = ("train",)
    seed: Count = 0
    init: str | None = None
    init_checkpoint: str | None = None
    init_partial: bool = False
    threads: PositiveInt | None = None

    def __post_init__(self) -> None:
        names = list(self.phases)
        if not names or len(set(names)) < len(names) or any(not n.isidentifier() or n in RESERVED for n in names):
            raise UserError(
                f"Run.phases = {names} must be one or more different names of letters, digits and underscores, "
                f"none of them among {sorted(RESERVED)}."
            )

    def initialise(self, learner: Learner, report: bool = True) -> None:
        if self.init is not None:
            _, checkpoint = RunFolder(self.init).find(self.init_checkpoint)
            load_weights(learner, checkpoint.weights(), str(checkpoint.path), self.init_partial, report)


def experiment_of(phase: str) -> Experiment:
    with gin.config_scope([phase]):
        return Experiment()


@contextmanager
def started(config: Config) -> Iterator[tuple[Run, Engine]]:
    """Makes the config gin's, and sets the process up as it asks."""
    threads = torch.get_num_threads()
    with config.active():
        run = Run()
        config.check_scopes(run.phases)
        precisions = {experiment_of(phase).mixed_precision for phase in run.phases}
        if len(precisions) > 1:
            raise UserError(f"Experiment.mixed_precision is one setting per run, but the phases have {precisions}.")
        engine = Engine(precisions.pop())
        choose_backend.cache_clear()  # so that each run's log names it
        torch.set_num_threads(run.threads or threads)
        try:
            yield run, engine
        finally:
            torch.set_num_threads(threads)


def _load(request: Request, path: PathLike | None) -> Config:
    """With no configs, those of the run in `path`."""
    if request.configs:
        return request.load()
    if path is None:
        raise UserError("Name a CONFIG, or a run to resume with --dir. `ginrl configs` lists those that are shipped.")
    return request.load(RunFolder(path))


def check(request: Request, path: PathLike | None = None) -> tuple[str, list[str]]:
    """The full config, and a line about each phase. Writes nothing."""
    config = _load(request, path)
    with messages(), started(config) as (run, engine), tempfile.TemporaryDirectory() as scratch:
        context = Context(RunFolder(scratch), engine, run.seed, config.for_workers())
        findings = preflight(config, run.phases, context, run.initialise)
    return config.text(), findings.lines


@contextmanager
def opened(
    request: Request, path: PathLike | None, initialise: Callable[[Learner], None] | None = None
) -> Iterator[tuple[Run, Context]]:
    """A new or resumed run that has passed its checks, with its folder held and recorded.

    `initialise` loads the first weights in place of `Run.init`.
    """
    config = _load(request, path)
    bound = list(config.flat())
    path = default_folder(config, Path(request.configs[0]).stem) if path is None else path
    with started(config) as (run, engine), ExitStack() as stack:
        folder = RunFolder(path, engine.rank)
        if engine.writes:
            stack.enter_context(folder.claim())
        stack.enter_context(messages(folder.log if engine.writes else None, quiet=not engine.writes))
        engine.barrier()
        context = Context(folder, engine, run.seed, config.for_workers())
        begun = bool(folder.checkpoints(run.phases[0]).paths())  # then the first weights' source may be gone
        findings = preflight(config, run.phases, context, None if begun else initialise or run.initialise)
        if folder.exists:
            check_resumable(folder, config, bound, findings.fingerprints)
            _check_epochs(run, folder)
        engine.barrier()
        if engine.writes:
            logging.getLogger("ginrl").info("%s %s", "Resuming" if folder.exists else "Starting", folder.path)
            record_start(folder, config, run.phases, run.seed, findings.fingerprints, request.code_folders(), engine)
        yield run, context
        engine.barrier()


def _check_epochs(run: Run, folder: RunFolder) -> None:
    begun = [(name, latest) for name in run.phases if (latest := folder.checkpoints(name).latest())]
    for name, latest in begun:
        done, wanted = latest.state["progress"]["epoch"], experiment_of(name).epochs
        if wanted < done:
            raise UserError(
                f"The phase '{name}' has run {done} epochs already, more than Experiment.epochs = {wanted}."
            )
        if wanted > done and name != begun[-1][0]:
            raise UserError(
                f"The phase '{name}' ended at epoch {done} and the next has begun, so it cannot go on to {wanted}. "
                f"Extend the last one only (-b '{begun[-1][0]}/Experiment.epochs = N'), or give another --dir."
            )


def _trackers(run: Run, folder: RunFolder) -> Iterator[Tracker]:
    experiments = [experiment_of(phase) for phase in run.phases]
    yield JsonLines(folder.metrics)
    if first := next((each for each in experiments if each.log_to_wandb), None):
        record, names = folder.record(), (first.wandb_project, first.wandb_entity, first.wandb_group_name)
        yield Wandb(folder.path, record["id"], record["settings"], *names)
    if any(each.log_to_tensorboard for each in experiments):
        yield TensorBoard(folder.path)


def _carry_over(selected: Path, learner: Learner) -> None:
    load_weights(learner, Checkpoint.open(selected).weights(), str(selected))


def run_phases(request: Request, path: PathLike | None) -> dict[str, Any]:
    with opened(request, path) as (run, context), ExitStack() as stack:
        folder, engine = context.folder, context.engine
        if engine.writes:
            context.trackers += [stack.enter_context(closing(tracker)) for tracker in _trackers(run, folder)]
        summary, before, initialise = folder.summary(), None, partial(run.initialise, report=False)
        for name in run.phases:
            with gin.config_scope([name]):
                experiment, done = Experiment(), summary["phases"].get(name, {})
                if done.get("epochs") != experiment.epochs or (experiment.score_heldout and "heldout" not in done):
                    summary["phases"][name] = done = Phase(name, experiment, context).run(before, initialise)
                    if engine.writes:
                        folder.write_summary(summary)
            before, initialise = (
                folder.checkpoints(name).latest(),
                partial(_carry_over, folder.path / done["checkpoint"]),
            )
        return {**summary, "dir": str(folder.path)}


def train(
    configs: PathLike | Sequence[PathLike], bindings: Sequence[str] = (), dir: PathLike | None = None
) -> dict[str, Any]:
    """Trains, or resumes the run in `dir`, and returns its summary.

    Each config is a path or the name of a shipped one; later ones override earlier ones, and `bindings` override all.
    """
    listed = list(configs) if isinstance(configs, Sequence) and not isinstance(configs, str) else [configs]
    return run_phases(Request(listed, [bindings] if isinstance(bindings, str) else bindings), dir)
