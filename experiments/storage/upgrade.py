"""The one place that knows what earlier releases stored, and turns it into today's form as it is read.

Format 1 is that of both releases numbered 0.1.0. Workers import this module, so it must not import torch.
"""

import importlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, get_args

from ...data.errors import UserError
from ...data.readers.quirks import Quirk
from ..config.multi_task import as_agent
from ..config.names import Names, is_ours
from ..config.parameters import declared
from ..config.statements import Binding, Definition, Import, Place, Statement
from ..config.values import Macro, covers, from_json, rename, to_gin, to_json
from ..runtime.files import read_json

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2  # of run.json, and of each checkpoint's state.json


@dataclass(frozen=True)
class Renamed:
    """A setting whose value goes to others. `convert(value, current)` gets the target's own value too, or None."""

    to: Sequence[str]
    convert: Callable[[Any, Any], Any] = lambda value, current: value
    unless: Sequence[Any] = ()  # old values that asked for nothing
    step: str = ""  # what a user does, if that is more than to write the new name


@dataclass(frozen=True)
class Removed:
    """A setting that is gone. A run that had none of the values in `alike` says so when it resumes."""

    step: str  # what a user does, and what happens now
    alike: Sequence[Any] | None = None  # None: the value never mattered to a result


def _fixed(name: str, chosen_by: str, **values: float) -> dict[str, Removed]:
    """Settings that became constants of their class."""
    step = f"It is now always {{}}. For another value, set it in a subclass, and bind that to {chosen_by}."
    return {f"{name}.{parameter}": Removed(step.format(value), [value]) for parameter, value in values.items()}


# Settings that an old run may not state, with the value that it had. Values are as the loader has them, such as
# Reference("", "Actor", called=False). These are filled in first, so the tables below see them too.
OLD_DEFAULTS: dict[str, Any] = {
    "OfflineDataset.quirks": dict.fromkeys(get_args(Quirk), False),  # no doubt about its files stops a resume
    "Actor.soft_floor": False,
    "PopArtLayer.scale_free": False,
    "MetamonTstepEncoder.missing_action": None,
}
# The same for classes that no old run built.
OLD_BEHAVIOUR = [Binding("", "EnvAdapter", "as_is", True, Place("an earlier release"))]

RENAMED: dict[str, Renamed] = {
    "Actor.soft_floor": Renamed(["Actor.prob_ceiling"], lambda *_: 1.0, unless=[False], step="Leave it out."),
    "PopArtLayer.scale_free": Renamed(["PopArtLayer.init_nu"], lambda *_: None, unless=[False], step="Leave it out."),
    "Agent.normalize_advantages": Renamed(["PopArtLayer.init_nu"], lambda *_: None, [False], "Leave it out."),
    "Agent.compile_after_updates": Renamed(["Agent.compile"], lambda _, on: None if on else on, [0], "Leave it out."),
    "Agent.critic_loss_weight": Renamed(["Experiment.critic_loss_weight"], unless=[None]),
    "Experiment.has_dset_edit_rights": Renamed(["Experiment.has_replay_buffer_rights"], lambda a, b: a and b),
    "Experiment.sample_actions": Renamed(
        ["Experiment.sample_actions_train", "Experiment.sample_actions_val"], lambda a, b: a if b is None else b
    ),
    **{
        f"OfflineDataset.{name}": Renamed([f"ReplayFilter.{name}"])
        for name in ("battle_format", "min_rating", "max_rating", "battle_result")
    },
    "MetaDriveTask.cache_maps": Renamed(
        ["MetaDriveTask.config"],
        lambda _, config: (config or {}) | {"store_map": True},
        unless=[False],
        step="Put 'store_map': True in MetaDriveTask.config.",
    ),
}

REMOVED: dict[str, Removed] = {
    "Agent.explore_with_average": Removed("The current weights always collect.", [False]),
    "Agent.fixed_shape_batches": Removed("Leave it out. Windows of up to 64 steps are always padded."),
    "Agent.multigamma_weight": Removed("All discounts count alike.", [1]),
    "Agent.online_ramp_updates": Removed("The online loss has its full weight from the start.", [0]),
    "InputNorm.init_nu": Removed("Leave it out. The moments start from the first batch's."),
    "PPO.manual_gradient": Removed("Leave it out. A long run is compiled, as PPO.compile says."),
    "TformerTrajEncoder.causal": Removed("Leave it out."),
    **_fixed("ChannelNoise", "LanguageAgent.noise_type", initial_scale=1, scale_floor=0, ema_decay=0.9, damping=0.01),
    **_fixed("ChannelNoise", "LanguageAgent.noise_type", min_variance_ratio=0.25, max_variance_ratio=4),
    **_fixed("FailureClassifier", "Diagnosis.classifier_type", enough_route=0.8, near_miss_distance=3),
    **_fixed("FailureSampler", "FailureReplay.sampler_type", solved_weight=0.1, always_fails_weight=0.3),
    **_fixed("FailureSampler", "FailureReplay.sampler_type", max_too_hard_ratio=0.15),
    **_fixed("NearFailureRisk", "Diagnosis.scorer_type", near_miss_distance=5),
    **_fixed("WeightedRisk", "Diagnosis.scorer_type", collision=5, offroad=4, timeout=2, route=1, near_miss=2),
    **_fixed("WeightedRisk", "Diagnosis.scorer_type", near_miss_distance=3, scale=8),
}

# What changed with no setting, by the class that a run must have built to be told of it when it resumes.
CHANGED: dict[str, str] = {
    "Agent": "A TD target draws distinct critics, a probability at its floor can rise again, and learning lags "
    "collection by an epoch.",
    "InputNorm": "Inputs are standardised however little they vary.",
}

# Shipped gin files that are gone, as patterns without '.gin'.
REMOVED_FILES = {
    "driving_study_*": "Leave out the '_study'.",
    "models/standardized_driver": "Include models/driver.gin.",
    "tasks/driving_arms": "Include driving_fasb.gin, or tasks/driving_study.gin for the task alone.",
    "learners/any_control_task": "Leave it out. learners/off_policy.gin has its discount.",
    "learners/finetune": "Include phases/finetune.gin.",
    "learners/pretrain": "Include phases/pretrain.gin.",
    "learners/short_budget": "Include learners/off_policy.gin, and learners/selection.gin or from_scratch.gin.",
    "learners/whole_episodes": "Include memory.gin.",
    "models/control": "Include models/small.gin.",
    "v[12]/*": "Leave out the 'v1/' or 'v2/'. A stored run goes on with its own settings by `ginrl train --dir RUN`.",
    "learners/control": "Use 'offline', 'online' or 'offline_to_online', which suit control tasks.",
    "learners/multi_task_0_1_0": "Leave it out. A stored run goes on by `ginrl train --dir RUN`.",
}


def convert_checkpoint(
    weights: "dict[str, Tensor]", optimizer: "dict[str, Tensor]", state: dict[str, Any], old: dict[str, Any]
) -> None:
    """Changes a checkpoint of format 1 in place, so that today's learner acts as the old one did.

    optimizer: empty unless the run resumes; state: state.json, with the learner's counters under 'learner';
    old: the phase's settings as the run recorded them, without scopes and with OLD_DEFAULTS.
    """
    for name in [name for name in weights if name.startswith("average.actor.")]:
        weights[name.replace("average.", "average.chooser.", 1)] = weights.pop(name)
    for layer in [name.removesuffix("nu") for name in weights if name.endswith(".nu")]:
        if {f"{layer}mu", f"{layer}t"} <= weights.keys():
            moments = _as_variance(layer, weights[f"{layer}mu"], weights.pop(f"{layer}nu"))
            weights |= {layer + key: value for key, value in moments.items()}
    if scales := state["learner"].pop("task_scales", None):
        state["learner"]["task_peaks"] = {task: [scale] * bool(scale) for task, scale in scales.items()}


def _as_variance(layer: str, mu: "Tensor", nu: "Tensor") -> "dict[str, Tensor]":
    """A normaliser kept the mean square, and each kind had its own floor under the variance that it took from that."""
    from ...encoders.moments import LARGEST_SCORE, from_mean_square

    variance = nu - mu.square()
    if "vector_features." in layer:
        return {"variance": variance.maximum(1e-6 * nu) + 1e-16, "limit": nu.new_tensor(LARGEST_SCORE)}
    if layer.endswith("value_norm.") or ".pixel_norms." in layer:
        return {"variance": variance.clamp(min=0)}
    return from_mean_square(mu, nu)


def _into(package: str, old_package: str, names: str) -> dict[str, str]:
    return {f"{old_package}.{name}": f"{package}.{name}" for name in names.split()}


# An old module -> the modules that hold its names now. A stored config and a run's code/ may import any of them.
MOVED_MODULES = {
    **_into("agent.offpolicy", "agent", "agent averaging exploration"),
    **_into("agent.offpolicy.heads", "agent", "critics targets"),
    **_into("agent.offpolicy.heads", "agent.offpolicy", "critics targets"),
    **_into("agent.offpolicy.objectives", "agent", "filters"),
    **_into("agent.offpolicy.objectives", "agent.offpolicy", "cloning_weight entropy filters"),
    "agent.actor": "agent.offpolicy.heads.actors",
    "agent.offpolicy.actor": "agent.offpolicy.heads.actors",
    "agent.offpolicy.network": "agent.offpolicy.policy",
    "agent.offpolicy.scoring": "agent.offpolicy.heads.per_action",
    **_into("data.datasets", "data", "fixed hindsight inspection mixture offline replay sampling task_labels"),
    **_into("data.datasets", "data", "transforms"),
    **_into("data.readers", "data", "casting episode_stats fit_to_spaces infer_spaces observation_keys record"),
    **_into("data.readers", "data", "validation"),
    **_into("data.storage", "data", "disk_overflow kept_file metadata resume_cache store writer"),
    "data.archive": "data.storage.store",
    "data.readers.robomimic": "data.readers.groups",
    "data.bulk_packing": "data.batch",
    "data.conform": "data.readers.fit_to_spaces",
    "data.spill": "data.storage.disk_overflow",
    "data.survey": "data.readers.infer_spaces",
    "envs.host": "envs.runner",
    **_into("experiments.analysis", "experiments", "report report.history report.page report.plots"),
    **_into("experiments.commands", "experiments", "amago playback video"),
    **_into("experiments.loading", "experiments", "acting opponents request"),
    **_into("experiments.metrics", "experiments", "stopping tracking"),
    **_into("experiments.rollout", "experiments", "collector evaluation recording"),
    **_into("experiments.runtime", "experiments", "console files optim signals"),
    **_into("experiments.storage", "experiments", "checkpoints folder provenance weights"),
    **_into("experiments.training", "experiments", "resuming"),
    "experiments.arena": "experiments.training.collectors",
    "experiments.arms": "experiments.analysis.run_groups experiments.analysis.fairness",
    "experiments.comparison": "experiments.analysis.comparison experiments.analysis.tables",
    "experiments.engine": "experiments.runtime.distributed",
    "experiments.journal": "experiments.metrics.logger",
    "experiments.loading.planning": "experiments.loading.request",
    "experiments.phase": "experiments.training.phase experiments.training.context",
    "experiments.preflight": "experiments.training.preflight experiments.training.rehearsal",
    "experiments.saving": "experiments.storage.scheduler",
    "experiments.training.other_spaces": "experiments.training.incoming",
    "experiments.vocabulary": "experiments.storage.kept_files",
}

# A name in an old module, moved or not -> where it is now.
MOVED_NAMES = {
    "agent.MultiTaskAgent": "agent.Agent",
    "agent.agent.MultiTaskAgent": "agent.Agent",
    "agent.agent.OffPolicyLearner": "agent.Agent",
    "agent.filters.pin": "agent.offpolicy.objectives.filters.bind_filter",
    "agent.offpolicy.agent.MultiTaskAgent": "agent.Agent",
    "agent.offpolicy.changes.changes_are_safe": "agent.offpolicy.changes.can_use_observation_deltas",
    "agent.offpolicy.heads.Heads": "agent.Heads",
    "data.archive.Archive": "data.storage.store.TrajectoryStore",
    "data.conform.conform": "data.readers.fit_to_spaces.fit_to_spaces",
    "data.readers.Reading": "data.readers.reading.Reading",
    **_into("data.readers.sources", "data.readers", "fingerprint read read_trajectory_file"),
    "data.readers.visible_files": "data.readers.paths.visible_files",
    "data.spill.Spill": "data.storage.disk_overflow.MemoryBudget",
    "data.survey.Survey": "data.readers.infer_spaces.SpaceInference",
    "data.survey.Tally": "data.readers.episode_stats.EpisodeStats",
    "data.survey.layout": "data.readers.infer_spaces.describe_layout",
    "encoders.attention.obstacle": "encoders.attention.unsupported_reason",
    "envs.host.Host": "envs.runner.EnvRunner",
    "envs.pool.Binding": "envs.pool.WorkerBinding",
    "experiments.arena.Arena": "experiments.training.collectors.PhaseCollectors",
    "experiments.engine.Engine": "experiments.runtime.distributed.DistributedRuntime",
    "experiments.journal.Journal": "experiments.metrics.logger.MetricsLogger",
    "experiments.phase.Context": "experiments.training.context.RunContext",
    "experiments.request.Request": "experiments.loading.request.ConfigRequest",
    "experiments.run.Run": "experiments.run_settings.Run",
    "experiments.saving.Saver": "experiments.storage.scheduler.CheckpointScheduler",
    "experiments.tracking.Record": "experiments.metrics.tracking.MetricsRecord",
}


# Settings


def is_old_config(file: Path | str) -> bool:
    """Whether a statement's source is the config.gin of a run in an old format."""
    if not (isinstance(file, Path) and file.name == "config.gin" and file.with_name("run.json").exists()):
        return False
    return read_json(file.with_name("run.json"), FORMAT)["format"] < FORMAT


def imports(statements: Sequence[Statement]) -> list[Import]:
    """The config's imports. An old run's gain this module, which marks every config that is written from them."""
    old = any(map(is_old_config, {each.place.source for each in statements}))
    own = [each for each in statements if isinstance(each, Import)]
    return [Import(__name__, Place(f"import {__name__}")), *own] if old else own


def is_from_old_run(imported: Sequence[str]) -> bool:
    """Whether these are the imports of a config that comes from an old run."""
    return __name__ in imported


def layer(statements: Sequence[Statement], names: Names) -> list[Statement]:
    """The statements, with those of an old run's config.gin in today's settings."""
    by_file = groupby(statements, lambda each: each.place.source)
    return [new for file, old in by_file for new in (_settings(list(old), names) if is_old_config(file) else old)]


def _settings(statements: Sequence[Statement], names: Names, with_defaults: bool = True) -> list[Statement]:
    statements = [_with_todays_names(each, names) for each in statements]
    stated = {each.key for each in statements if isinstance(each, Binding)}
    # A run states the defaults of what it built, which also shows a user's subclass of MultiTaskAgent.
    two_hot = "NCriticsTwoHot.dropout_p" in stated and not stated & {"NCritics.dropout_p", "ScoringCritics.d_hidden"}
    [statements] = as_agent([statements], names, two_hot)
    macros = {each.name: each.value for each in statements if isinstance(each, Definition)}
    bindings = {each.key: each for each in statements if isinstance(each, Binding)}

    def value_in(scope: str, name: str, parameter: str) -> Any:
        rivals = [b for b in bindings.values() if (b.name, b.parameter) == (name, parameter) and covers(b.scope, scope)]
        value = max(rivals, key=lambda b: len(b.scope)).value if rivals else None
        while isinstance(value, Macro) and value.name in macros:
            value = macros[value.name]
        return value

    for first in {each.name: each for each in bindings.values()}.values() if with_defaults else ():
        for setting, value in OLD_DEFAULTS.items():
            default = replace(first, scope="", parameter=setting.rpartition(".")[2], value=value)
            if _means(default, setting, names) and (default.key == setting or _is_declared(default, names)):
                bindings.setdefault(default.key, default)

    for default in OLD_BEHAVIOUR if with_defaults else ():
        bindings.setdefault(default.key, default)

    for setting, row in RENAMED.items():
        old = [each for each in bindings.values() if _means(each, setting, names)]
        new = []
        for name, target in ((name, target) for name in {each.name for each in old} for target in row.to):
            owner, _, parameter = target.rpartition(".")
            owner = name if setting.startswith(f"{owner}.") else owner  # a subclass keeps its own name
            both = [b for b in bindings.values() if b in old or (b.name, b.parameter) == (owner, parameter)]
            for scope in dict.fromkeys(each.scope for each in both):
                is_bound = any(each.name == name and covers(each.scope, scope) for each in old)
                if is_bound and (value := value_in(scope, name, old[0].parameter)) not in row.unless:
                    value = row.convert(value, value_in(scope, owner, parameter))
                    new.append(Binding(scope, owner, parameter, value, old[0].place))
        bindings = {key: each for key, each in bindings.items() if each not in old} | {each.key: each for each in new}

    kept = [each for each in bindings.values() if not REMOVED.keys() & _meanings(each, names)]
    return [*(each for each in statements if not isinstance(each, Binding)), *kept]


def _with_todays_names(statement: Statement, names: Names) -> Statement:
    """A configurable's full name began with its module of that time."""

    def today(name: str) -> str:
        module, _, last = name.rpartition(".")
        if not module or names.candidates(name):
            return name
        old_modules = [*MOVED_MODULES, *(each.rpartition(".")[0] for each in MOVED_NAMES)]
        if not any(f".ginrl.{old}".endswith(f".{module}") for old in old_modules):
            return name
        return next((names.short(each.selector) for each in names.candidates(last) if is_ours(each.wrapped)), last)

    if isinstance(statement, Binding):
        statement = replace(statement, name=today(statement.name))
    if isinstance(statement, Binding | Definition):
        statement = replace(statement, value=rename(statement.value, today))
    return statement


def _meanings(binding: Binding, names: Names) -> list[str]:
    """ginrl's settings that a binding may stand for. A user's subclass has those of its bases."""
    found = names.candidates(binding.name)
    if not found or is_ours(found[0].wrapped):
        return [f"{found[0].name if found else binding.name}.{binding.parameter}"]
    known = declared(found[0].selector)[0].get(binding.parameter)
    if known and not is_ours(known.owner):
        return []
    lineage = getattr(found[0].wrapped, "__mro__", [found[0].wrapped])
    return [f"{each.__name__}.{binding.parameter}" for each in lineage if is_ours(each)]


def _means(binding: Binding, setting: str, names: Names) -> bool:
    return setting.endswith(f".{binding.parameter}") and setting in _meanings(binding, names)


def _is_declared(binding: Binding, names: Names) -> bool:
    return any(binding.parameter in declared(each.selector)[0] for each in names.candidates(binding.name))


def refuse_old_settings(statements: Sequence[Statement], names: Names) -> None:
    """One error for all that a user's own files and bindings set under an old name, with the step for each."""
    steps = {}
    for each in statements:
        if isinstance(each, Binding | Definition) and (today := _with_todays_names(each, names)) != each:
            line = f"{today.key if isinstance(today, Binding) else each.name} = {to_gin(vars(today)['value'])}"
            steps[f"{each.place}: a module has moved. Leave it out of the name, as in {line}"] = None
        elif isinstance(each, Binding) and not _is_declared(each, names):
            for setting in _meanings(each, names):
                if row := RENAMED.get(setting):
                    steps[f"{each.place}: {setting} is gone. {row.step or f'Bind {_listed(row.to)}.'}"] = None
                elif row := REMOVED.get(setting):
                    steps[f"{each.place}: {setting} is gone. {row.step}"] = None
    if steps:
        raise UserError("\n".join(steps))


def _listed(settings: Sequence[str]) -> str:
    return " and ".join(settings)


def file_step(name: str) -> str | None:
    """What to do about a shipped gin file that is gone, or None if there never was one of that name."""
    steps = (step for pattern, step in REMOVED_FILES.items() if fnmatch(name.removesuffix(".gin"), pattern))
    return next((f"'{name}' is no longer shipped. {step}" for step in steps), None)


# Records and checkpoints


def _as_bindings(settings: dict[str, Any]) -> list[Binding]:
    parts = ((key.rpartition("/")[0], *key.rpartition("/")[2].rsplit(".", 1)) for key in settings)
    return [
        Binding(scope, name, parameter, from_json(value), Place("run.json"))
        for (scope, name, parameter), value in zip(parts, settings.values(), strict=True)
    ]


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of run.json, in today's form but for its 'format'. Its old checkpoints still need 'old_settings'."""
    if stored["format"] == FORMAT:
        return stored

    def flat(settings: dict[str, Any], with_defaults: bool = False) -> dict[str, Any]:
        upgraded = _settings(_as_bindings(settings), Names(()), with_defaults)
        return {each.key: to_json(each.value) for each in upgraded if isinstance(each, Binding)}

    resumes = [
        each | {key: flat(each[key]) for key in ("settings", "settings_before") if key in each}
        for each in stored["resumes"]
    ]
    stored = {"kept_files": {"Vocabulary": "vocabulary.json"}} | stored
    stored.pop("config_set", None)
    return stored | {"settings": flat(stored["settings"], True), "old_settings": stored["settings"], "resumes": resumes}


def earlier_release(upgraded: dict[str, Any]) -> str | None:
    """The release that began the run with this record, if the same settings trained differently there."""
    return "0.1.0" if "old_settings" in upgraded else None


def _phase_settings(stored: dict[str, Any], phase: str) -> dict[str, Any]:
    [bindings] = as_agent([_as_bindings(stored.get("old_settings", stored["settings"]))], Names(()))
    applying = [each for each in bindings if isinstance(each, Binding) and covers(each.scope, phase)]
    applying.sort(key=lambda each: len(each.scope))
    return OLD_DEFAULTS | {key: each.value for each in applying for key in _meanings(each, Names(()))}


def checkpoint(path: Path, tensors: "dict[str, dict[str, Tensor]]", state: dict[str, Any]) -> None:
    """Brings the content of the old checkpoint at `path` up to date, in place. Its files stay as they are."""
    run = path.parents[2]
    if "data" not in state:  # only environment steps add to the buffer, so the log has its sizes
        state["data"] = _logged_sizes(run / "metrics.jsonl", state["progress"]["env_steps"])
    state["dataset"] = (state.get("dataset") or {}) | {"split_seed": 0}  # its heldout episodes must stay unseen
    settings = _phase_settings(read_json(run / "run.json", FORMAT), path.parents[1].name)
    convert_checkpoint(tensors["weights"], tensors.get("optimizer", {}), state, settings)


def _logged_sizes(metrics: Path, env_steps: int) -> dict[str, float]:
    for line in metrics.read_bytes().splitlines() if metrics.exists() else ():
        with suppress(ValueError, LookupError, TypeError):  # a resume reports the damaged lines
            if (logged := json.loads(line))["env_steps"] == env_steps and "data/buffer_steps" in logged:
                return {key.removeprefix("data/"): logged[key] for key in logged if key.startswith("data/buffer_")}
    return {}


def changes(upgraded: dict[str, Any]) -> list[str]:
    """How the run with this record will behave differently from now on. Empty once it has been resumed."""
    if upgraded["format"] == FORMAT:
        return []
    built = {key.rpartition("/")[2].rpartition(".")[0] for key in upgraded["settings"]}
    lines = [text for name, text in CHANGED.items() if name in built]
    for phase in upgraded["phases"]:
        for setting, value in _phase_settings(upgraded, phase).items():
            row = REMOVED.get(setting)
            if row and row.alike is not None and value not in row.alike and setting.rpartition(".")[0] in built:
                lines.append(f"{setting} was {to_gin(value)}, and is gone. {row.step}")
    return list(dict.fromkeys(lines))


# Module paths


def _find(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"ginrl.{module}"), name)


def module_step(module: str | None) -> str:
    """A sentence on where an old module's names are now, or nothing if it is no old module."""
    homes = MOVED_MODULES.get((module or "").removeprefix("ginrl."), "") if module and "." in module else ""
    return f" It has moved to {_listed([f'ginrl.{home}' for home in homes.split()])}." if homes else ""


class OldModules(MetaPathFinder, Loader):
    """Imports an old path as an empty module that looks each name up in its new homes."""

    for_workers = True  # ginrl.envs.pool hands such a finder on to its workers

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, _, old = fullname.partition(".")
        if top != "ginrl" or old not in MOVED_MODULES:
            return None
        return ModuleSpec(fullname, self, is_package=any(other.startswith(f"{old}.") for other in MOVED_MODULES))

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("ginrl.")
        homes = [importlib.import_module(f"ginrl.{home}") for home in MOVED_MODULES[old].split()]
        vars(module).update({k: v for home in homes for k, v in vars(home).items() if not k.startswith("__")})
        for path, new in MOVED_NAMES.items():
            if path.rpartition(".")[0] == old:
                setattr(module, path.rpartition(".")[2], _find(new))


@contextmanager
def module_paths(imported: Sequence[str]) -> Iterator[None]:
    """Puts the old module paths into force, if these are the imports of a config that comes from an old run."""
    if not is_from_old_run(imported):
        yield
        return
    with ExitStack() as stack:
        sys.meta_path.insert(0, finder := OldModules())  # first, or a file of an older installation might be found
        stack.callback(sys.meta_path.remove, finder)
        for path, new in MOVED_NAMES.items():
            old, _, name = f"ginrl.{path}".rpartition(".")
            if old in sys.modules and not hasattr(sys.modules[old], name):
                setattr(sys.modules[old], name, _find(new))
                stack.callback(delattr, sys.modules[old], name)
        try:
            yield
        finally:
            for old in MOVED_MODULES:
                sys.modules.pop(f"ginrl.{old}", None)
