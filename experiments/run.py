"""A whole run: loads its config, checks it, opens its folder, and trains its phases one after another."""

import logging
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import gin
import torch

from ..agent.learner import Learner
from ..data import Trajectory, UserError
from ..encoders.attention import choose_backend
from .config import Config, gin_state
from .experiment import Experiment, experiment_of
from .loading.from_python import data_argument, env_argument, gin_lines, in_memory, keeping
from .loading.request import ConfigRequest, PathLike, RunPlan
from .metrics.findings import findings as findings_of
from .metrics.run_log import RunLog
from .metrics.tracking import JsonLines, MetricsRecord, TensorBoard, Tracker, Wandb, scores_of
from .result import Result
from .rollout.robot import one_robot, the_robot
from .run_settings import Run
from .runtime.console import messages
from .runtime.distributed import RANK_TIMEOUT, DistributedRuntime
from .runtime.files import writing
from .runtime.memory import naming_memory_settings
from .runtime.signals import terminable
from .storage import kept_files, upgrade
from .storage.digests import Contents
from .storage.folder import RunFolder
from .storage.provenance import record_start
from .storage.study import StudyFolder
from .storage.weights import load_weights
from .training import resuming
from .training.compiling_ahead import compiling_ahead
from .training.context import RunContext
from .training.estimate import estimate
from .training.loop import train_phase
from .training.phase import Phase
from .training.preflight import Findings, preflight
from .training.robot_phase import RobotPhase

log = logging.getLogger("ginrl")
LONGEST_TIMEOUT = 1e6  # seconds; an `env_timeout` that is meant as no limit would overflow a timedelta


def train(
    configs: PathLike | Sequence[PathLike],
    bindings: Sequence[str] | Mapping[str, Any] = (),
    dir: PathLike | None = None,
    *,
    env: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None = None,
    data: PathLike | Iterable[PathLike] | Iterable[Trajectory] | None = None,
    init: PathLike | None = None,
    seed: int | None = None,
    callback: Callable[[MetricsRecord], Any] | None = None,
) -> Result:
    """Trains, or resumes the run in `dir`, as `ginrl train` does, and returns its summary.

    Each config is a path or the name of a shipped one; later ones override earlier ones, and `bindings` override all.
    `env` may be a class or function that makes an environment, and `data` a list of episodes. The run keeps both.
    `callback` gets each line of the metrics. If it returns True, the run ends after that epoch, and can be resumed.
    """
    listed = list(configs) if isinstance(configs, Sequence) and not isinstance(configs, str) else [configs]
    (names, kept_env), (paths, kept_data) = env_argument(env), data_argument(data)
    request = ConfigRequest(listed, gin_lines(bindings), names, paths, init, seed, kept=[*kept_env, *kept_data])
    return run_phases(request, dir, callback)


def run_phases(
    request: ConfigRequest, path: PathLike | None, callback: Callable[[MetricsRecord], Any] | None = None
) -> Result:
    """Trains each phase that has not finished, and returns the run's summary."""
    with terminable(), opened(request, path) as (run, context), ExitStack() as stack:
        folder, runtime = context.folder, context.runtime
        summary = folder.summary() | {"phases": context.finished}
        runtime.barrier()  # every rank has read the summary before it changes
        unfinished = [name for name in run.phases if name not in context.finished]
        stack.enter_context(compiling_ahead(unfinished[1:], context))
        if runtime.writes:
            if summary != folder.summary():
                folder.write_summary(summary)
            context.trackers += [stack.enter_context(tracker) for tracker in _trackers(run, folder)]
            if callback:
                context.trackers.append(listener := _Callback(callback))
                context.has_callback = True
                context.asked_to_stop = lambda: listener.wants_to_stop

        for previous, name in zip([None, *run.phases], run.phases, strict=False):
            with gin.config_scope([name]):
                result = _run_phase(name, previous, run, context, summary["phases"])
            if result is None:
                continue
            summary["phases"][name] = result
            if runtime.writes:
                for tracker in context.trackers:
                    tracker.summarise(scores_of(summary, run.phases[-1]))
                folder.write_summary(summary)
            runtime.barrier()
            if runtime.from_first(context.asked_to_stop()):
                log.info("The callback has ended the run. The same call goes on with it.")
                break
        the_robot().close()
        stack.close()  # wandb's parting lines come before the findings
        for finding in findings_of(RunLog(folder)) if runtime.writes else ():
            log.info("Finding: %s", finding)
        return Result(summary, dir=str(folder.path))


class _Callback(Tracker):
    def __init__(self, callback: Callable[[MetricsRecord], Any]) -> None:
        self._callback = callback
        self.wants_to_stop = False

    def log(self, record: MetricsRecord) -> None:
        self.wants_to_stop |= bool(self._callback(dict(record)))


def _run_phase(
    name: str, previous: str | None, run: Run, context: RunContext, finished: dict[str, dict[str, Any]]
) -> dict[str, Any] | None:
    """Trains or resumes one phase and returns its summary, or None if there was nothing left to do."""
    folder = context.folder
    if not resuming.has_work(name, finished):
        return None
    experiment = Experiment()
    phase_type = RobotPhase if experiment.env_mode == "robot" else Phase
    done = finished.get(name, {})
    if done:
        folder.find(f"{name}/last")  # raises if that checkpoint is lost, for the phase would then train again

    if previous is None:
        phase = phase_type(name, experiment, context)
        result = train_phase(phase, None, partial(run.initialise, report=False), bool(done))
    else:
        has_begun = bool(folder.checkpoints(name).paths())
        previous_last = None if has_begun else folder.find(f"{previous}/last")[1]
        phase = phase_type(name, experiment, context, steps_before=finished[previous]["env_steps"])
        result = train_phase(phase, previous_last, partial(_load_selected, folder, previous), bool(done))
    # A finished phase gains only the heldout score that it had put off. Later phases have changed the buffer since.
    return result | done


def _load_selected(folder: RunFolder, phase: str, learner: Learner) -> None:
    _, selected = folder.find(phase)
    load_weights(learner, selected.weights(), str(selected.path))


def _trackers(run: Run, folder: RunFolder) -> Iterator[Tracker]:
    """metrics.jsonl, and the other loggers that any phase asks for."""
    experiments = [experiment_of(phase) for phase in run.phases]
    yield JsonLines(folder.metrics)
    if first := next((each for each in experiments if each.log_to_wandb), None):
        record = folder.record()
        names = (first.wandb_project, first.wandb_entity, first.wandb_group_name)
        yield Wandb(folder.path, record["id"], record["settings"], *names)
    if any(each.log_to_tensorboard for each in experiments):
        yield TensorBoard(folder.path)


def check(request: ConfigRequest, path: PathLike | None = None) -> tuple[str, list[str]]:
    """Builds and tries every phase, and returns the full config and a line about each phase. Writes nothing."""
    plan = request.plan(path)
    config = plan.config
    with messages(), started(config) as (run, runtime), tempfile.TemporaryDirectory() as scratch:
        context = RunContext(RunFolder(scratch), runtime, run.seed, config.for_workers())
        if path is not None:
            context.folder.buffer = RunFolder(path).buffer  # which may be all the data there is
        findings = preflight(config, run, context, run.initialise, step_environments=True)
        kept_files.in_use(config, run.phases, None if run.init_partial else run.init_folder)
        return config.text(), findings.lines + estimate(run, context)


@contextmanager
def started(config: Config) -> Iterator[tuple[Run, DistributedRuntime]]:
    """Puts the config into force in gin, and sets up the device, the precision and the threads that it asks for."""
    threads = torch.get_num_threads()
    with config.active(), naming_memory_settings(config), one_robot(config.for_workers()):
        run = Run()
        config.check_scopes(run.phases)
        experiments = [experiment_of(phase) for phase in run.phases]
        precisions = {experiment.mixed_precision for experiment in experiments}
        if len(precisions) > 1:
            raise UserError(f"Experiment.mixed_precision is one setting per run, but the phases have {precisions}.")
        longest_hang = max(each.env_timeout * (each.env_restarts + 1) for each in experiments)
        timeout = min(run.rank_timeout or RANK_TIMEOUT + longest_hang, LONGEST_TIMEOUT)
        runtime = DistributedRuntime(precisions.pop(), timeout, run.device)
        del experiments  # a user's dataset may hold its data from the start
        choose_backend.cache_clear()  # so that each run's log names its attention backend
        torch.set_num_threads(run.threads or threads)
        try:
            yield run, runtime
        finally:
            torch.set_num_threads(threads)


@contextmanager
def opened(
    request: ConfigRequest, path: PathLike | None, initialise: Callable[[Learner], None] | None = None
) -> Iterator[tuple[Run, RunContext]]:
    """Checks a new or resumed run, locks its folder, and records its start there.

    `initialise` loads the first weights in place of `Run.init`, for a run that only stores them and so needs no data.
    """
    plan = request.plan(path)
    config = plan.config
    bound = list(config.flat())  # before anything is built, this holds no defaults
    outside = gin_state.bindings_in_force()
    with ExitStack() as stack:
        stack.enter_context(in_memory(request.kept))
        run, runtime = stack.enter_context(started(config))
        folder = RunFolder(plan.path, runtime.rank)
        if runtime.writes:
            stack.enter_context(folder.claim())
            stack.enter_context(keeping(request.kept, folder))
        stack.enter_context(messages(folder.log if runtime.writes else None, quiet=not runtime.writes))
        _require_one_folder(folder, runtime)
        the_robot().journal = folder.journal
        stack.callback(the_robot().close)  # while the folder is still locked

        context = RunContext(folder, runtime, run.seed, config.for_workers())
        if folder.begun:
            findings = preflight(config, run, context, None)  # the run behind --init may be gone by now
            resuming.check_resumable(folder, config, run, bound, findings)
            resuming.check_lengths(run.phases, folder, runtime.ranks)
            context.finished = resuming.finished_phases(run.phases, folder, runtime.ranks)
            weights_from = folder
        else:
            is_swept = StudyFolder(folder.path.parent).index.exists()
            load = initialise or run.initialise
            findings = preflight(config, run, context, load, is_swept=is_swept, needs_data=not initialise)
            weights_from = None if run.init_partial else run.init_folder
            context.init_split = run.init_split()
        if ignored := config.ignored(outside):
            raise UserError(
                f"This program has bound {', '.join(ignored)} in gin itself, but a run reads only its configs and "
                "`bindings`, so that its record is whole. Pass them in `bindings`, after gin.clear_config()."
            )
        context.references = findings.references
        files = kept_files.in_use(config, run.phases, weights_from)
        if runtime.writes:
            resuming.check_losses(run.phases, folder, context.finished)
            resuming.warn_of_restarts(run.phases, folder)
        runtime.barrier()  # every rank has passed its checks before the folder changes

        if runtime.writes:
            has_work = any(resuming.has_work(name, context.finished) for name in run.phases)
            if has_work or resuming.changes_finished_run(folder, config):
                _record(plan, run, context, findings, files, has_work)
            else:
                log.info("Resuming %s, which has finished.", folder.path)
        yield run, context
        runtime.barrier()


def _require_one_folder(folder: RunFolder, runtime: DistributedRuntime) -> None:
    """Refuses ranks that do not see a file which the first has just made in the run's folder."""
    if runtime.ranks == 1:
        return
    probe = folder.path / runtime.from_first(f".probe-{uuid.uuid4().hex}")
    if runtime.writes:
        with writing(probe):
            probe.touch()
    runtime.barrier()
    apart = runtime.gather([] if probe.exists() else [f"process {runtime.rank} has {folder.path}"])
    if runtime.writes:
        probe.unlink()
    if apart:
        raise UserError(
            f"All processes must share the run's folder, but {' and '.join(apart)}, which is not the first process's. "
            "Give each the same --dir, on a file system that all of them see."
        )


def _record(
    plan: RunPlan, run: Run, context: RunContext, findings: Findings, files: kept_files.KeptFiles, has_work: bool
) -> None:
    """Writes into the run's folder how it was started."""
    folder = context.folder
    resumes = folder.begun
    log.info("%s %s", "Resuming" if resumes else "Starting", folder.path)
    if resumes and (changes := upgrade.changes(folder.record())):
        log.warning(
            "An earlier version began this run. From here on it trains differently:\n  %s", "\n  ".join(changes)
        )
    if run.init_folder and not resumes:
        folder.inherit_scenario_files(run.init_folder)
    origin = {
        "seed": run.seed,
        "phases": list(run.phases),
        "init": None if resumes else run.init_digest(),
        "task_files": sorted(findings.task_files),
        "reference_returns": findings.references,  # so that `evaluate` does not need the data
        "kept_files": {name: file.file_name for name, file in files.items()},
    }
    if not resumes:
        kept_files.discard_others(files, folder)  # left by an earlier start that never reached a checkpoint
    inputs = {"data": findings.fingerprints, "episodes": findings.episodes}
    inputs |= {"each_episode": findings.each_episode} if findings.each_episode is not None else {}
    earlier = folder.record().get("from_python", {}) if resumes else {}
    still_bound = {
        name: path for name, path in earlier.items() if str(plan.config.value(f"{name}.path")).endswith(path)
    }
    inputs["from_python"] = still_bound | {each.owner: each.path for each in plan.request.kept}
    inputs |= {"code": findings.code} if has_work else {}
    task_code = Contents(sorted(findings.task_code.values())).digest if findings.task_code else None
    record_start(folder, plan.config, origin, inputs, task_code, plan.request.code_folders(), context.runtime)
    kept_files.write(files, folder)
