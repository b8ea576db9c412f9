"""Builds and tries every phase before any trains, so that a mistake in the last is not found hours later."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import gin
from gymnasium.spaces import Box
from torch import Tensor

from ...agent import Agent
from ...agent.learner import Learner
from ...agent.policy import RandomPolicy
from ...data import Dataset, FixedDataset, Spaces, UserError
from ...data.datasets.mixture import members_of
from ...data.datasets.task_labels import trajectories_in
from ..config import Config
from ..experiment import Experiment
from ..loading.opponents import load_opponent
from ..metrics.normalized import References
from ..rollout.robot import RobotCollector
from ..run_settings import Run
from ..storage import digests, upgrade
from ..storage.folder import RunFolder
from ..storage.weights import load_weights, same_units
from .batch_trial import try_batch
from .context import RunContext
from .idle_bindings import check_bindings
from .incoming import check_wrappers, in_units, naming_other_spaces
from .references import data_references
from .rehearsal import rehearse
from .robot_phase import check_one_robot, check_robot

log = logging.getLogger("ginrl")

UNUSED_DATA = (
    "No phase learns from the offline data: an on-policy learner clones it only in a phase that collects nothing. "
    "Leave out --data, or clone first, with Run.phases = ['clone', 'train'] and "
    "clone/Experiment.train_timesteps_per_epoch = 0."
)
OTHER_UNITS = (
    "The phase '%s' acts within %s, as its weights learnt to, although the environment has %s. To use all of that, "
    "pretrain with --env."
)


@dataclass
class Findings:
    fingerprints: dict[str, str] = field(default_factory=dict)  # path -> digest, of the data and the task's files
    episodes: dict[str, str] = field(default_factory=dict)  # digest -> name, of the datasets that report no files
    each_episode: list[str] | None = None  # a digest of each in the data, in a run that may gain more: one on a robot
    task_files: set[str] = field(default_factory=set)  # those of the digests that are the task's
    code: dict[str, str] = field(default_factory=dict)  # module -> digest, of all the user's own
    task_code: dict[str, str] = field(default_factory=dict)  # those that make up the tasks
    references: References = field(default_factory=dict)  # the reference returns that the data states
    default_cap: int = 0  # the steps that scoring plays if Experiment.max_eval_steps is None
    lines: list[str] = field(default_factory=list)  # one for each phase, for the user


def preflight(
    config: Config,
    run: Run,
    context: RunContext,
    initialise: Callable[[Learner], None] | None,
    step_environments: bool = False,
    is_swept: bool = False,
    needs_data: bool = True,
) -> Findings:
    """`initialise` loads the first weights of a new run, and is None for a run that is resumed."""
    check_one_robot(config, run.phases)
    trial = _Trial(run, context, initialise, step_environments)
    trial.has_experience |= not needs_data
    trial.checks_settings = initialise is not None and not upgrade.is_from_old_run(config.modules)
    for name in run.phases:
        with gin.config_scope([name]):
            trial.try_phase(name)

    if any(each.env_mode == "robot" for each in trial.experiments.values()):
        context.to_compile.clear()  # a robot needs the spare core, and a fork would hold the robot's connection open
    trial.findings.references = data_references(trial.experiments.values())
    for advice in dict.fromkeys(line for each in trial.experiments.values() for line in each.environment_advice()):
        log.info("%s", advice)
    if initialise and trial.has_data and not trial.samples_data and any(e.learns for e in trial.experiments.values()):
        raise UserError(UNUSED_DATA)
    if initialise:
        check_wrappers(config, run)
    check_bindings(config, trial.experiments, initialise is not None, is_swept)
    trial.findings.task_code = digests.of_task([each.task for each in trial.experiments.values()])
    trial.findings.code = digests.of_modules(config.modules) | trial.findings.task_code
    return trial.findings


def _digests_of_episodes(dataset: Dataset) -> dict[str, str]:
    """A user's dataset that does not say which files it reads is known by its episodes."""
    fixed = [each for each in members_of(dataset) if isinstance(each, FixedDataset) and each.steps()]
    return {digests.of_episodes(each.trajectories()): str(each) for each in fixed if not each.fingerprints()}


class _Trial:
    """Tries the phases in order, and carries over from each to the next what the real run would."""

    def __init__(
        self, run: Run, context: RunContext, initialise: Callable[[Learner], None] | None, step_environments: bool
    ) -> None:
        self.findings = Findings()
        self.experiments: dict[str, Experiment] = {}
        self.checks_settings = True  # a stored run goes on, and repeats, with whatever it bound
        self.has_data = False  # offline data is given
        self.samples_data = False  # some phase draws batches from its dataset
        self.has_experience = any(path.is_file() for path in context.folder.buffer.rglob("*"))

        self._context = context
        self._initialise = initialise
        self._as_they_fit = run.init_partial
        self._step_environments = step_environments
        self._weights: dict[str, Tensor] | None = None  # of the phase before
        self._trained_on = run.init_spaces() if initialise else None  # the spaces of the incoming weights
        # The run that holds the files for the scenarios. None once an earlier phase will have written them.
        self._scenario_source: RunFolder | None = (run.init_folder if initialise else None) or context.folder

    def try_phase(self, name: str) -> None:
        experiment = self.experiments[name] = Experiment()
        experiment.data._join_run(self._context.cache, self._context.folder.cache)
        spaces = self._in_learnt_units(name, experiment.find_spaces())
        self._open_inputs(experiment, spaces)
        self.has_experience |= experiment.collects
        if experiment.learns and not (self.has_experience or experiment.data.steps()):
            raise UserError(
                f"The phase '{name}' has nothing to learn from: it collects nothing, and there is no data. "
                "Give --data, or learn from the environment alone with the config 'online'."
            )

        learner = experiment.make_learner(spaces, self._context.runtime)
        if experiment.env_mode == "robot":
            check_robot(experiment, learner, self._context.runtime.ranks)
            fixed = [each for each in members_of(experiment.data) if isinstance(each, FixedDataset)]
            episodes = {digests.of_episodes([t])[:16] for each in fixed for t in trajectories_in(each._blocks())}
            self.findings.each_episode = sorted(episodes.union(self.findings.each_episode or ()))
        only_fresh = learner.on_policy and experiment.collects and not experiment.script
        self.samples_data |= experiment.learns and not only_fresh
        with naming_other_spaces(name, self._trained_on, spaces, self._as_they_fit or not self._initialise):
            self._load_incoming_weights(name, learner)
        rehearse(learner, experiment, spaces, self._context.runtime)
        if self.checks_settings:
            learner.check_settings()
        if experiment.learns:
            try_batch(learner, experiment, spaces, self._context.runtime, at_full_length=self._step_environments)
            if isinstance(learner, Agent) and learner.compiles:
                self._context.to_compile[name] = experiment, spaces
        if self._step_environments and experiment.env_mode != "robot":
            self._try_environment(experiment, spaces)

        self._trained_on = spaces
        trained = sum(parameter.numel() for parameter in learner.parameters() if parameter.requires_grad)
        line = f"{name}: {trained:,} trained parameters; {spaces}; {experiment.data.steps():,} stored steps"
        if experiment.step_budget and experiment.train_scenarios_per_epoch is None:
            epochs = experiment.total_epochs(0, 0, self._context.runtime.ranks)
            updates = experiment.updates_per_epoch(self._context.runtime.ranks)
            line += f"; {experiment.step_budget:,} steps in {epochs:,} epochs of {updates} updates"
        self.findings.lines.append(line)

    def _in_learnt_units(self, name: str, spaces: Spaces) -> Spaces:
        """A network's continuous actions are shares of a Box, so a phase keeps the Box of its weights."""
        learnt = None if self._as_they_fit and self._weights is None else self._trained_on
        with suppress(UserError):  # resuming reports a damaged checkpoint
            if own := self._context.folder.checkpoints(name).latest(warn=False):
                learnt = Spaces.from_json(own.state["spaces"])
        if learnt is None or same_units(learnt, spaces) or not isinstance(learnt.action_space, Box):
            return spaces
        log.info(OTHER_UNITS, name, learnt.action_space, spaces.action_space)
        self._context.action_units[name] = learnt.action_space
        return in_units(spaces, learnt.action_space)

    def _open_inputs(self, experiment: Experiment, spaces: Spaces) -> None:
        """Reads the offline data and the files of the task and the scenarios. The buffer is left to the phase."""
        experiment.open_for_trial(spaces, self._context.folder.scratch, self._context.cache)
        self.findings.fingerprints |= experiment.data.fingerprints()
        self.findings.episodes |= _digests_of_episodes(experiment.data)
        self.has_data |= bool(experiment.data.fingerprints() or self.findings.episodes)

        if task := experiment.task:
            self.findings.default_cap = max(self.findings.default_cap, experiment.default_cap())
            opponents = {run: RunFolder(run).find()[1].weights_digest for run in task.opponents().values()}
            task_files = task.fingerprints() | opponents
            self.findings.fingerprints |= task_files
            self.findings.task_files.update(task_files.values())

        if scenarios := experiment.make_scenarios():
            if self._scenario_source:
                scenarios.open(self._scenario_source.scenarios, 0, 1)
            if scenarios.files():
                self._scenario_source = None

    def _load_incoming_weights(self, name: str, learner: Learner) -> None:
        if self._weights is not None:
            load_weights(learner, self._weights, f"the phase before '{name}'")
        elif self._initialise:
            self._initialise(learner)
        self._weights = {key: value.clone() for key, value in learner.state_dict().items()}

    def _try_environment(self, experiment: Experiment, spaces: Spaces) -> None:
        """Takes two random steps, in the kind of pool that training would use."""
        if scenarios := experiment.make_scenarios():
            bindings, script = self._context.bindings, experiment.task_script
            with experiment.collector("train", spaces, bindings, script, load_opponent=load_opponent) as collector:
                assert not isinstance(collector, RobotCollector)  # no trial moves a robot
                collector.run(RandomPolicy(spaces, 0), scenarios, steps=2)
