"""Runs a config's `import` lines, and tells the user's own modules from installed ones."""

import filecmp
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from ...data.errors import Terminated
from ..storage import upgrade
from .files import shipped_folder
from .statements import Import, suggest


def run_imports(imports: Sequence[Import], search: Sequence[Path]) -> list[Path]:
    """Imports each module, and returns the files and package folders of those that are the user's own."""
    own: list[Path] = []
    for statement in imports:
        if statement.module.startswith("__gin__"):
            raise statement.place.error(
                "dynamic registration is not supported. Remove this line and mark your classes @gin.configurable."
            )
        if not all(part.isidentifier() for part in statement.module.split(".")):
            raise statement.place.error("this is not a module's name. Write it as in Python, with no folder or .py.")
        source = statement.place.source
        beside = [source.parent] if isinstance(source, Path) else []
        paths = dict.fromkeys(Path(folder).resolve() for folder in [*beside, Path.cwd(), *search])
        folders = [str(path) for path in paths if not path.is_relative_to(shipped_folder())]
        # They go last, so that they hide no installed package. They stay, since workers and later imports need them.
        sys.path.extend(folder for folder in folders if folder not in sys.path)
        importlib.invalidate_caches()
        _refuse_name_clash(statement, folders)
        _import(statement, folders)
        own += _own_source(statement.module, folders)
    return list(dict.fromkeys(own))


def _refuse_name_clash(statement: Import, folders: list[str]) -> None:
    """Refuses a user's module whose name another module has, which Python would silently import in its place."""
    top = statement.module.partition(".")[0]
    wanted = PathFinder.find_spec(top, folders)
    if wanted is None or wanted.origin is None:
        return
    found = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else importlib.util.find_spec(top)
    origin = found.origin if found else None
    if origin and Path(origin).is_file():
        offered = (spec.origin for folder in folders if (spec := PathFinder.find_spec(top, [folder])))
        if any(file and filecmp.cmp(file, origin, shallow=False) for file in offered):  # a run holds copies
            return
    elif origin and Path(origin).is_absolute():
        return  # imported from a file that has since moved with its run
    raise statement.place.error(
        f"{wanted.origin} cannot be imported, because the name '{top}' is taken by {origin or 'another module'}. "
        "Rename your module."
    )


def _import(statement: Import, folders: list[str]) -> None:
    """Imports the module, and turns any failure into an error that names the config's line."""
    module = statement.module
    try:
        importlib.import_module(module)
    except Terminated:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and (step := upgrade.module_step(error.name)):
            where = _error_location(error, folders)
            raise statement.place.error(f"importing '{module}' failed{where} as {error.name} is gone.{step}") from None
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            near = suggest(module, [file.stem for folder in folders for file in Path(folder).glob("*.py")])
            raise statement.place.error(
                f"there is no module '{module}'.{near} Name a module, without .py, that is installed or lies in: "
                f"{', '.join(folders)}."
            ) from None
        raise statement.place.error(
            f"importing '{module}' failed{_error_location(error, folders)} with {type(error).__name__}: {error}. "
            "Fix the module, or remove the import."
        ) from error


def _error_location(error: BaseException, folders: list[str]) -> str:
    """The deepest line of the user's own code in the traceback, or else of a module that was being imported."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" at {error.filename}, line {error.lineno},"
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in frames if _own_source(frame.f_globals.get("__name__", ""), folders)]
    lines = own or [(frame, line) for frame, line in frames if frame.f_code.co_name == "<module>"]
    return f" at {lines[-1][0].f_code.co_filename}, line {lines[-1][1]}," if lines else ""


def _own_source(module: str, folders: list[str]) -> list[Path]:
    """The file or package folder of a module that lies in one of the user's folders. Empty for any other module."""
    top = module.partition(".")[0]
    spec = PathFinder.find_spec(top, folders) if top != "ginrl" else None
    if spec is None:
        return []
    if spec.origin is None:  # a folder without __init__.py, which loses to an installed package of its name
        return [
            Path(path) for path in getattr(sys.modules.get(top), "__path__", []) if str(Path(path).parent) in folders
        ]
    return [Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)]
