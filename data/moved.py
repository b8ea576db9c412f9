"""Keeps released module paths importable after their files have moved.

A user's program or gin file may import any module of a release. When a file moves or is split, add a row to `MOVED`.
A configurable that moves also keeps its full gin name, with `@gin.configurable

The table lies in `data` because every other package imports that one.
"""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Moved:
    """The modules that now hold an old module's names, and the new name of each that was renamed."""

    def __init__(self, *homes: str, **renamed: str) -> None:
        self.homes = [f"ginrl.{home}" for home in homes]
        self.renamed = renamed

    def find(self, name: str) -> Any:
        modules = [importlib.import_module(home) for home in self.homes]
        if name == "__all__":  # for `from old import *`
            return [*self.renamed, *(each for module in modules for each in vars(module) if not each.startswith("_"))]
        name = self.renamed.get(name, name)
        for module in modules:
            if not name.startswith("__") and hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"This module has moved to {' and '.join(self.homes)}, where there is no {name!r}.")


MOVED = {
    "agent.actor": Moved("agent.offpolicy.heads.actors"),
    "agent.agent": Moved("agent.offpolicy.agent", OffPolicyLearner="Agent"),
    "agent.averaging": Moved("agent.offpolicy.averaging"),
    "agent.critics": Moved("agent.offpolicy.heads.critics"),
    "agent.exploration": Moved("agent.offpolicy.exploration"),
    "agent.filters": Moved("agent.offpolicy.objectives.filters", pin="bind_filter"),
    "agent.targets": Moved("agent.offpolicy.heads.targets"),
    "data.archive": Moved("data.storage.store", Archive="TrajectoryStore"),
    "data.conform": Moved("data.readers.fit_to_spaces", conform="fit_to_spaces"),
    "data.spill": Moved("data.storage.disk_overflow", Spill="MemoryBudget"),
    "data.survey": Moved(
        "data.readers.infer_spaces", Survey="SpaceInference", Tally="EpisodeStats", layout="describe_layout"
    ),
    "envs.host": Moved("envs.runner", Host="EnvRunner"),
    "experiments.acting": Moved("experiments.loading.acting"),
    "experiments.amago": Moved("experiments.commands.amago"),
    "experiments.arena": Moved("experiments.training.collectors", Arena="PhaseCollectors"),
    "experiments.arms": Moved("experiments.analysis.run_groups", "experiments.analysis.fairness"),
    "experiments.checkpoints": Moved("experiments.storage.checkpoints"),
    "experiments.collector": Moved("experiments.rollout.collector"),
    "experiments.comparison": Moved("experiments.analysis.comparison", "experiments.analysis.tables"),
    "experiments.console": Moved("experiments.runtime.console"),
    "experiments.engine": Moved("experiments.runtime.distributed", Engine="DistributedRuntime"),
    "experiments.evaluation": Moved("experiments.rollout.evaluation"),
    "experiments.files": Moved("experiments.runtime.files"),
    "experiments.folder": Moved("experiments.storage.folder"),
    "experiments.journal": Moved("experiments.metrics.logger", Journal="MetricsLogger"),
    "experiments.opponents": Moved("experiments.loading.opponents"),
    "experiments.optim": Moved("experiments.runtime.optim"),
    "experiments.phase": Moved("experiments.training.phase", "experiments.training.context", Context="RunContext"),
    "experiments.playback": Moved("experiments.commands.playback"),
    "experiments.preflight": Moved("experiments.training.preflight", "experiments.training.rehearsal"),
    "experiments.provenance": Moved("experiments.storage.provenance"),
    "experiments.recording": Moved("experiments.rollout.recording", Part="AgentEpisode", Opening="Outline"),
    "experiments.report": Moved("experiments.analysis.report"),
    "experiments.report.history": Moved("experiments.analysis.report.history"),
    "experiments.report.page": Moved("experiments.analysis.report.page"),
    "experiments.report.plots": Moved("experiments.analysis.report.plots", Drawn="ArmCurves"),
    "experiments.request": Moved("experiments.loading.request", Request="ConfigRequest"),
    "experiments.resuming": Moved("experiments.training.resuming"),
    "experiments.saving": Moved("experiments.storage.scheduler", Saver="CheckpointScheduler"),
    "experiments.signals": Moved("experiments.runtime.signals"),
    "experiments.stopping": Moved("experiments.metrics.stopping"),
    "experiments.tracking": Moved("experiments.metrics.tracking", Record="MetricsRecord"),
    "experiments.video": Moved("experiments.commands.video", film="record_video"),
    "experiments.vocabulary": Moved("experiments.storage.kept_files"),
    "experiments.weights": Moved("experiments.storage.weights", layout="network_shapes"),
}


class _MovedModules(MetaPathFinder, Loader):
    """Imports an old path as an empty module that looks each name up in its new homes."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, _, rest = fullname.partition(".")
        if top != "ginrl" or rest not in MOVED:
            return None
        is_package = any(other.startswith(f"{rest}.") for other in MOVED)
        return ModuleSpec(fullname, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        moved = MOVED[module.__name__.removeprefix("ginrl.")]
        for home in moved.homes:
            importlib.import_module(home)  # a gin file imports a module to register its configurables
        vars(module)["__getattr__"] = moved.find


sys.meta_path.insert(0, _MovedModules())  # first, so that no file left by an older installation is found instead
