"""Builds and tries every phase before any trains, so that a mistake in the last is not found hours later."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import gin
from torch import Tensor

from ...agent.learner import Learner
from ...agent.policy import RandomPolicy
from ...data import Spaces, UserError
from ..config import Config
from ..experiment import Experiment
from ..loading.opponents import load_opponent
from ..metrics.normalized import References
from ..run_settings import Run
from ..storage.folder import RunFolder
from ..storage.weights import load_weights, same_units
from .batch_trial import try_batch
from .context import RunContext
from .other_spaces import naming_other_spaces
from .references import data_references
from .rehearsal import rehearse

log = logging.getLogger("ginrl")

UNUSED_DATA = (
    "No phase learns from the offline data. An on-policy learner clones it only in a phase that collects nothing "
    "(Experiment.train_timesteps_per_epoch = 0)."
)
OTHER_UNITS = (
    "The phase '%s' starts from weights that acted in %s, and acts in %s, so their actions are stretched to the new "
    "bounds. To keep them, pretrain with --env, or with OfflineDataset.action_range set to the environment's bounds."
)
UNUSED_BUDGET = "%s has no effect: a phase that collects nothing or plays a script runs Experiment.epochs."


@dataclass
class Findings:
    fingerprints: dict[str, str] = field(default_factory=dict)  # path -> digest, of the data and the task's files
    task_files: set[str] = field(default_factory=set)  # those of the digests that are the task's
    references: References = field(default_factory=dict)  # the reference returns that the data states
    lines: list[str] = field(default_factory=list)  # one for each phase, for the user


def preflight(
    config: Config,
    run: Run,
    context: RunContext,
    initialise: Callable[[Learner], None] | None,
    step_environments: bool = False,
) -> Findings:
    """`initialise` loads the first weights of a new run, and is None for a run that is resumed."""
    trial = _Trial(run, context, initialise, step_environments)
    for name in run.phases:
        with gin.config_scope([name]):
            trial.try_phase(name)

    trial.findings.references = data_references(trial.experiments.values())
    for advice in dict.fromkeys(line for each in trial.experiments.values() for line in each.environment_advice()):
        log.info("%s", advice)
    if trial.has_data and not trial.samples_data:
        log.warning(UNUSED_DATA)
    for key in _idle_budgets(config, trial.experiments):
        log.warning(UNUSED_BUDGET, key)
    for caution in config.overridden():
        log.warning("%s", caution)
    if unused := config.unused():
        log.warning("This run builds nothing that these bindings apply to: %s", ", ".join(unused))
    return trial.findings


def _idle_budgets(config: Config, experiments: dict[str, Experiment]) -> list[str]:
    """The bindings of `env_steps` that reach only phases to which it does not apply."""
    settings = config.flat()
    reached: dict[str, list[Experiment]] = {}
    for name, experiment in experiments.items():
        if experiment.env_steps is not None:
            scoped = f"{name}/Experiment.env_steps"
            reached.setdefault(scoped if scoped in settings else "Experiment.env_steps", []).append(experiment)
    return [key for key, phases in reached.items() if all(each.step_budget is None for each in phases)]


class _Trial:
    """Tries the phases in order, and carries over from each to the next what the real run would."""

    def __init__(
        self, run: Run, context: RunContext, initialise: Callable[[Learner], None] | None, step_environments: bool
    ) -> None:
        self.findings = Findings()
        self.experiments: dict[str, Experiment] = {}
        self.has_data = False  # offline data is given
        self.samples_data = False  # some phase draws batches from its dataset

        self._context = context
        self._initialise = initialise
        self._step_environments = step_environments
        self._weights: dict[str, Tensor] | None = None  # of the phase before
        self._trained_on = run.init_spaces() if initialise else None  # the spaces of the incoming weights
        self._has_experience = any(path.is_file() for path in context.folder.buffer.rglob("*"))
        # The run that holds the files for the scenarios. None once an earlier phase will have written them.
        self._scenario_source: RunFolder | None = (run.init_folder if initialise else None) or context.folder

    def try_phase(self, name: str) -> None:
        experiment = self.experiments[name] = Experiment()
        experiment.data._join_run(self._context.cache, self._context.folder.cache)
        spaces = experiment.find_spaces()
        self._open_inputs(experiment, spaces)
        self._has_experience |= experiment.collects
        if experiment.learns and not (self._has_experience or experiment.data.steps()):
            raise UserError(
                f"The phase '{name}' has nothing to learn from: it collects nothing, and there is no data. "
                "Give --data, or learn from the environment alone with the config 'online'."
            )

        learner = experiment.make_learner(spaces, self._context.runtime)
        only_fresh = learner.on_policy and experiment.collects and not experiment.script
        self.samples_data |= experiment.learns and not only_fresh
        with naming_other_spaces(name, self._trained_on, spaces):
            self._load_incoming_weights(name, learner)
        rehearse(learner, experiment, spaces, self._context.runtime)
        if experiment.learns:
            try_batch(learner, experiment, spaces, self._context.runtime, at_full_length=self._step_environments)
        if self._step_environments:
            self._try_environment(experiment, spaces)

        if self._trained_on and not same_units(self._trained_on, spaces):
            log.warning(OTHER_UNITS, name, self._trained_on.action_space, spaces.action_space)
        self._trained_on = spaces
        trained = sum(parameter.numel() for parameter in learner.parameters() if parameter.requires_grad)
        line = f"{name}: {trained:,} trained parameters; {spaces}; {experiment.data.steps():,} stored steps"
        if experiment.step_budget and experiment.train_scenarios_per_epoch is None:
            epochs = experiment.total_epochs(0, 0, self._context.runtime.ranks)
            line += f"; {experiment.step_budget:,} steps in {epochs:,} epochs of {experiment.updates_per_epoch} updates"
        self.findings.lines.append(line)

    def _open_inputs(self, experiment: Experiment, spaces: Spaces) -> None:
        """Reads the offline data and the files of the task and the scenarios. The buffer is left to the phase."""
        scratch = self._context.folder.scratch
        experiment.data.open(experiment.storage(spaces, scratch / "none", scratch, False, self._context.cache))
        self.findings.fingerprints |= experiment.data.fingerprints()
        self.has_data |= bool(experiment.data.fingerprints())

        if task := experiment.task:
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
                collector.run(RandomPolicy(spaces, 0), scenarios, steps=2)
