"""From what a user asked for (configs, flags and bindings) or stored (a run) to a loaded Config."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data import UserError
from ..envs.lookup import split_name
from . import config
from .folder import RunFolder

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    """The flags stand for bindings, which `bindings` override."""

    configs: Sequence[PathLike] = ()
    bindings: Sequence[str] = ()
    env: str | None = None
    data: Sequence[PathLike] = ()
    init: PathLike | None = None
    seed: int | None = None

    def code_folders(self) -> list[Path]:
        """Where the user's own modules are looked for."""
        folders = [Path(name).parent for name in self.configs if Path(name).is_file()]
        return list(dict.fromkeys(folder.resolve() for folder in (*self._env_folder(), *folders, Path.cwd())))

    def _env_folder(self) -> list[Path]:
        source = split_name(self.env)[0] if self.env else ""
        return [Path(source).expanduser().parent] if source.endswith(".py") else []

    def load(self, run: RunFolder | None = None) -> config.Config:
        """With `run`, its settings come first. Its modules are imported from where they were, or else from its copy."""
        from . import run as _  # noqa: F401  (registers every configurable)

        configs, flags, modules, folders = list(self.configs), [], [], self.code_folders()
        if run:
            configs.insert(0, run.config)
            folders = [*self._env_folder(), *map(Path, run.record()["code_folders"]), run.code, *folders]
        if self.env:
            source, rest = split_name(self.env)
            file = Path(source).expanduser()
            if source.endswith(".py") and not file.is_file():
                raise UserError(f"The environment's file {file} does not exist.")
            # Imported before the bindings are read, which may configure it; and again from the run's config.gin.
            module = file.stem if source.endswith(".py") else source
            modules = [module] if all(part.isidentifier() for part in module.split(".")) else []
            name = f"{file.name}:{rest}" if source.endswith(".py") else self.env
            flags += ["Experiment.task = @GymTask()", f"GymTask.env_id = {name!r}"]
        if self.data:
            # A name that is no file may be the id of a Minari dataset.
            paths = [os.path.abspath(path) if os.path.exists(path) else os.fspath(path) for path in self.data]
            flags.append(f"OfflineDataset.path = {paths[0] if len(paths) == 1 else paths!r}")
        if self.init is not None:
            flags.append(f"Run.init = {os.path.abspath(self.init)!r}")
        if self.seed is not None:
            flags.append(f"Run.seed = {self.seed}")
        folders = [folder.resolve() for folder in folders]
        sys.path.extend(name for name in dict.fromkeys(map(str, folders)) if name not in sys.path)
        return config.load(configs, [*flags, *self.bindings], folders, modules)
