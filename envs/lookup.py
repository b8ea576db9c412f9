"""From an environment's name to something that makes it."""

import dataclasses
import filecmp
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from ..data.errors import UserError, import_extra


def split_name(name: str) -> tuple[str, str]:
    """'source:rest' -> (source, rest), where the source is a module, a .py file or empty."""
    source, _, rest = name.rpartition(":")
    if not source and rest.endswith(".py"):
        raise UserError(f"The environment '{name}' names a file but nothing in it. Write '{name}:MyEnv'.")
    return source, rest


def find_environment(name: str) -> EnvSpec | Callable[..., gym.Env]:
    """For a gymnasium id, 'module:id' or 'file.py:Factory'. A worker that unpickles the result imports only the
    module that defines the environment, wherever it was registered."""
    source, rest = split_name(name)
    if source.endswith(".py"):
        module = import_source(source)
        if callable(factory := getattr(module, rest, None)):
            return factory  # pyright: ignore[reportReturnType]
        if rest not in gym.registry:
            own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            raise UserError(f"{source} has no class, function or registered id '{rest}'. It defines {own}.")
    elif source:
        import_source(source)
    elif rest.startswith("popgym-"):
        import_extra("popgym", "memory")
    try:
        spec = gym.spec(rest)
        if isinstance(spec.entry_point, str):
            spec = dataclasses.replace(spec, entry_point=load_env_creator(spec.entry_point))
    except (gym.error.Error, ImportError) as error:
        raise UserError(
            f"Cannot make the environment '{name}': {error} Name a gymnasium id, 'module:id' or 'file.py:Factory'."
        ) from error
    return spec


def import_source(source: str) -> ModuleType:
    """A .py file or a module."""
    return import_file(Path(source).expanduser()) if source.endswith(".py") else _import_module(source)


def _import_module(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except Exception as error:
        raise UserError(f"Importing '{module}' for the environment failed: {type(error).__name__}: {error}") from error


def import_file(path: Path) -> ModuleType:
    """Imports under the file's own name, so that workers and a gin file's `import` mean the same module."""
    found = next((f for folder in (*sys.path, ".") if (f := Path(folder, path)).is_file()), None)
    if found is None:
        raise UserError(f"The environment's file {path} does not exist.")
    if (folder := str(found.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    module = _import_module(path.stem)
    origin = Path(module.__file__ or folder)
    # A run holds a copy of the file, and may have moved, or lost the original, since the module was imported.
    if origin.exists() and not filecmp.cmp(found, origin, shallow=False):
        raise UserError(f"{path} has the name of another module, {module.__file__ or path.stem}. Rename the file.")
    return module
