"""Digests of live Python objects that are the same in another process, and of the user's modules behind them."""

import ast
import dis
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from ...data import Trajectory

MAIN = "__main__"  # a script or a notebook


def _sha(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Contents:
    """Walks through an object. A class or function counts by its name if it can be imported, and else by its code."""

    def __init__(self, thing: Any) -> None:
        self.modules: set[str] = set()  # that define its classes and functions
        self.unimportable: dict[str, Any] = {}  # the digest of each class or function that counts by its code -> it
        self._seen: dict[int, tuple[Any, str]] = {}  # holds each object, so that no other gets its id
        self.digest = _sha(self._text(thing).encode())

    def _text(self, thing: Any) -> str:
        if thing is None or isinstance(thing, str | bytes | int | float | np.generic | Path | range | gym.Space):
            return repr(thing)
        if isinstance(thing, np.ndarray):
            return self._text(thing.tolist()) if thing.dtype.hasobject else f"{thing.shape}{_sha(thing.tobytes())}"
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, "a cycle"
            self._seen[id(thing)] = thing, self._compound(thing)
        return self._seen[id(thing)][1]

    def _compound(self, thing: Any) -> str:
        if isinstance(thing, Mapping):
            return self._text([(key, thing[key]) for key in sorted(thing, key=self._text)])
        if isinstance(thing, list | tuple | set | frozenset):
            parts = list(map(self._text, thing))
            return _sha(repr(parts if isinstance(thing, list | tuple) else sorted(parts)).encode())
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
            return thing.__name__
        if isinstance(thing, type | FunctionType):
            return self._definition(thing)
        if isinstance(thing, CodeType):
            return self._text([thing.co_code, thing.co_consts, thing.co_names])
        if isinstance(thing, staticmethod | classmethod | property):
            return self._text(thing.fget if isinstance(thing, property) else thing.__func__)
        try:
            parts = np.asarray(thing) if hasattr(thing, "__array__") else thing.__reduce_ex__(4)
        except Exception:  # such as a lock or a connection, which holds no setting
            parts = type(thing)
        return self._text(parts)

    def _definition(self, thing: Any) -> str:
        if is_importable(thing) or not is_users(thing.__module__ or "builtins"):
            self.modules.update(each.__module__ or "builtins" for each in getattr(thing, "__mro__", [thing]))
            return f"{thing.__module__}.{thing.__qualname__}"
        if isinstance(thing, type):
            own = {k: v for k, v in vars(thing).items() if callable(v) or not k.startswith(("__", "_abc_"))}
            text = self._text([thing.__name__, thing.__bases__, own])
        elif (wrapped := inspect.unwrap(thing)) is not thing:  # gin's wrapper refers to all of gin's state
            text = self._text(wrapped)
        else:
            used = {name: thing.__globals__.get(name) for name in _names_in(thing.__code__)}
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            text = self._text([thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, used])
        self.unimportable[text] = thing
        return text


def _names_in(code: CodeType) -> set[str]:
    """The global names that it reads. `co_names` has the attributes too, which a notebook's variables may share."""
    own = (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return {*own, *(name for c in code.co_consts if isinstance(c, CodeType) for name in _names_in(c))}


def is_importable(thing: Any) -> bool:
    """Whether another process finds this class or function under its name."""
    module = getattr(thing, "__module__", MAIN)
    return module != MAIN and getattr(sys.modules.get(module), getattr(thing, "__qualname__", ""), None) is thing


def is_users(module: str) -> bool:
    """Whether a module is neither ginrl nor part of Python or of an installed package."""
    return module == MAIN or _own_file(module) is not None


def _own_file(module: str) -> Path | None:
    """The source file of one of the user's modules. It need not have been imported, and is not."""
    top, *inner = module.split(".")
    if top == MAIN or top in sys.stdlib_module_names:
        return None
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else PathFinder.find_spec(top)
    if spec is None:
        return None
    places = [Path(folder, *inner) for folder in spec.submodule_search_locations or ()]
    files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
    files = files or ([Path(spec.origin)] if spec.origin and not inner else [])
    found = next((file for file in files if file.suffix == ".py" and file.is_file()), None)
    return None if top == "ginrl" or found is None or any(map(found.is_relative_to, _libraries())) else found


@cache
def _libraries() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]


def of_modules(modules: Iterable[str]) -> dict[str, str]:
    """The digest of each of those that is the user's own, and of their own that they import, at any depth."""
    digests: dict[str, str] = {}
    waiting = list(dict.fromkeys(modules))
    for module in waiting:  # the list grows as it is walked
        if file := _own_file(module):
            package = module if file.name == "__init__.py" else module.rpartition(".")[0]
            digests[module], imported = _read(file.read_bytes(), package)
            waiting += [name for name in dict.fromkeys([package, *imported]) if name and name not in waiting]
    return digests


def of_episodes(episodes: Iterable[Trajectory]) -> str:
    """Stored runs hold these digests, so the fields that count must stay the same."""
    parts = (
        (t.observations, t.actions, t.rewards, t.terminated, t.truncated, t.action_known, t.task) for t in episodes
    )
    return _sha("".join(Contents(part).digest for part in parts).encode())


def of_copies(folder: Path) -> dict[str, str]:
    """The same digests, of a run's copies of the modules."""
    names = {file: ".".join(file.relative_to(folder).with_suffix("").parts) for file in folder.rglob("*.py")}
    return {name.removesuffix(".__init__"): _read(file.read_bytes(), "")[0] for file, name in names.items()}


def of_task(task: Any) -> dict[str, str]:
    """The digests of the user's code in a task. What a script or a notebook defines stands under '__main__'."""
    contents = Contents(task)
    in_main = {MAIN: _sha(repr(sorted(contents.unimportable)).encode())} if contents.unimportable else {}
    return of_modules(sorted(contents.modules)) | in_main


@cache
def _read(source: bytes, package: str) -> tuple[str, list[str]]:
    """A module's digest, which comments, docstrings and layout do not change, and the names that it may import."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # it is not imported yet, or importing it would have said so
        return _sha(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return _sha(ast.unparse(tree).encode()), list(_imports(tree, package))


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
