"""Turns what a user asked for (configs, flags and bindings), or a stored run, into a loaded Config."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...data import UserError
from ...envs.lookup import import_file, split_name
from .. import config, experiment, run_settings  # noqa: F401  (the last two register every configurable with gin)
from ..storage import kept_files
from ..storage.folder import RunFolder
from ..storage.provenance import default_folder
from .from_python import Kept

PathLike = str | os.PathLike[str]
CONSENTS = ("Run.allow_changed_code", "Experiment.allow_missing_buffer")


def run_of(file: Path) -> RunFolder | None:
    """The run whose config.gin this file is, if it is one."""
    run = RunFolder(file.parent)
    return run if run.config.name == file.name and run.exists else None


def _withdrawn_consents(run: RunFolder) -> list[str]:
    """Leave to go on despite a loss or an edit holds for one command, although the run records it."""
    return [f"{key} = False" for key, value in run.record()["settings"].items() if value and key.endswith(CONSENTS)]


def _file_of(env: str) -> Path | None:
    """The file in `--env file.py:Factory`."""
    source = split_name(env)[0]
    return Path(source).expanduser() if source.endswith(".py") else None


def _task_and_path(data: PathLike) -> tuple[str | None, str]:
    """Splits `--data TASK=PATH`. A path that exists is taken whole, whatever signs it holds."""
    text = os.fspath(data)
    task, _, path = text.partition("=")
    if not (task and path) or task.startswith(("/", ".", "~")) or os.path.exists(os.path.expanduser(text)):
        return None, text
    return task, os.path.expanduser(path)


@dataclass(frozen=True)
class ConfigRequest:
    """A command's configs and flags. The flags stand for bindings that override `configs`. `bindings` override all."""

    configs: Sequence[PathLike] = ()
    bindings: Sequence[str] = ()
    env: str | Sequence[str] | None = None
    data: Sequence[PathLike] = ()
    init: PathLike | None = None
    seed: int | None = None
    kept: Sequence[Kept] = ()  # objects from a Python program, in place of `env` and `data`
    home: Path = Path()  # the run's folder, which holds them
    only_acting: bool = False  # then the modules of the environment and the data may be absent

    def on(self, run: RunFolder) -> "ConfigRequest":
        """This request, applied on top of that run's settings."""
        run.record()  # raises if it is no run
        return replace(self, configs=[run.config, *self.configs])

    def plan(self, path: PathLike | None) -> "RunPlan":
        """Loads the config of a command that trains in `path`, or in the default folder if that is None."""
        request = self
        if not self.configs:
            if path is None or not RunFolder(path).exists:
                nothing = "" if path is None else f"{path} holds no run to resume. "
                raise UserError(
                    f"{nothing}Name a CONFIG, or a run to resume with --dir. `ginrl configs` lists the shipped ones."
                )
            request = self.on(RunFolder(path))
        loaded = request.load()
        folder = default_folder(loaded, Path(request.configs[0]).stem) if path is None else Path(path)
        if request.kept:
            request = replace(request, home=RunFolder(folder).path)
            loaded = request.load()
        return RunPlan(request, loaded, folder)

    def code_folders(self) -> list[Path]:
        """Where the user's own modules are looked for. A stored run's are where they were, or else in its copy."""
        folders = [file.parent for file in self._env_files]
        for file in filter(Path.is_file, map(Path, self.configs)):
            if run := run_of(file):
                folders += [*map(Path, run.record()["code_folders"]), run.code]
            folders.append(file.parent)
        return list(dict.fromkeys(folder.resolve() for folder in (*folders, Path.cwd())))

    def load(self, run: RunFolder | None = None) -> config.Config:
        """Reads and checks the config. With a `run`, on top of that run's settings."""
        if run:
            loaded = self.on(run).load()
            kept_files.check_bound_paths(loaded, run)
            return loaded

        folders = self.code_folders()
        stored = run_of(Path(self.configs[-1])) if self.configs else None
        bindings = [*kept_files.bindings_to_copies(stored), *_withdrawn_consents(stored)] if stored else []
        bindings += [*self._env_bindings(), *self._other_flag_bindings(), *self.bindings]
        sys.path.extend(name for name in map(str, folders) if name not in sys.path)
        loaded = config.load(self.configs, bindings, folders, self._env_modules(), self.only_acting)
        for file in self._env_files:
            import_file(file.absolute())  # refuses it if another module of its name comes first on the path
        return loaded

    @property
    def _envs(self) -> list[str]:
        return [name for name in ([self.env] if isinstance(self.env, str) else self.env or ()) if name]

    @property
    def _env_files(self) -> list[Path]:
        return [file for name in self._envs if (file := _file_of(name))]

    def _env_modules(self) -> list[str]:
        """The modules that --env names. They are imported before the bindings are read, which may configure them."""
        modules = [file.stem if (file := _file_of(name)) else split_name(name)[0] for name in self._envs]
        return [module for module in dict.fromkeys(modules) if all(part.isidentifier() for part in module.split("."))]

    def _env_bindings(self) -> list[str]:
        for file in self._env_files:
            if not file.is_file():
                raise UserError(f"The environment's file {file} does not exist.")
        names = [f"{file.name}:{split_name(name)[1]}" if (file := _file_of(name)) else name for name in self._envs]
        if len(names) > 1:
            return ["Experiment.task = @MultiTask()", f"MultiTask.tasks = {names!r}"]
        return ["Experiment.task = @GymTask()", f"GymTask.env_id = {names[0]!r}"] if names else []

    def _other_flag_bindings(self) -> list[str]:
        bindings = []
        for each in self.kept:
            bindings += [*each.bindings, f"{each.owner}.path = {str(self.home / each.path)!r}"]
        if self.data:
            tasks, given = zip(*map(_task_and_path, self.data), strict=True)
            # A name that is no file may be the id of a Minari dataset.
            paths = [os.path.abspath(path) if os.path.exists(path) else path for path in given]
            bindings.append(f"OfflineDataset.path = {paths[0] if len(paths) == 1 else paths!r}")
            if any(tasks):
                bindings.append(f"OfflineDataset.task = {list(tasks)!r}")
        if self.init is not None:
            bindings.append(f"Run.init = {os.path.abspath(self.init)!r}")
        if self.seed is not None:
            bindings.append(f"Run.seed = {self.seed}")
        return bindings


@dataclass(frozen=True)
class RunPlan:
    request: ConfigRequest  # for a resume with no configs, on top of the run's own
    config: config.Config
    path: Path
