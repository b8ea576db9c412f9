"""The values of bindings: literals, references and macros, nested in lists, tuples and dicts."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

MAX_NESTING = 20


@dataclass(frozen=True)
class Reference:
    """`@scope/name`, or `@scope/name()` if called."""

    scope: str
    name: str
    called: bool

    def __str__(self) -> str:
        return f"@{scoped(self.scope, self.name)}{'()' if self.called else ''}"


@dataclass(frozen=True)
class Macro:
    """`%name`. One that is left after expansion names a `gin.constant`."""

    name: str

    def __str__(self) -> str:
        return f"%{self.name}"


def scoped(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def covers(scope: str, inner: str) -> bool:
    """Whether a binding under `scope` applies to a call made under `inner`."""
    return not scope or f"{inner}/".startswith(f"{scope}/")


def leaves(value: Any) -> Iterator[Any]:
    """All that a value holds, at any depth, other than lists, tuples and dicts."""
    if type(value) in (list, tuple, dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied to each of its leaves."""
    if type(value) is dict:
        return {map_leaves(key, change): map_leaves(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(item, change) for item in value)
    return change(value)


def references(value: Any) -> list[Reference]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Reference)]


def rename(value: Any, name: Callable[[str], str]) -> Any:
    """The value with `name` applied to the name in each reference."""
    return map_leaves(
        value, lambda leaf: Reference(leaf.scope, name(leaf.name), leaf.called) if isinstance(leaf, Reference) else leaf
    )


def writable(leaf: Any) -> bool:
    """Whether `to_gin` gives text that parses back to it. Types are exact: a numpy scalar or an enum would not."""
    if type(leaf) is float:
        return not math.isnan(leaf)
    if type(leaf) is int:
        return leaf.bit_length() < 1024  # so that it can stand for a float
    return leaf is None or type(leaf) in (bool, str, bytes, Reference, Macro)


def to_gin(value: Any) -> str:
    """The value in gin's syntax."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_gin(key)}: {to_gin(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_gin, value)) + "]"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(to_gin, value)) + (",)" if len(value) == 1 else ")")
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"  # gin has no word for infinity, but this overflows to it
    return str(value) if isinstance(value, Reference | Macro) else repr(value)


def to_json(value: Any) -> Any:
    """The value as JSON can hold it. References, infinity, bytes and keys that are not strings become gin text."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else to_gin(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return to_gin(value)


def from_json(value: Any) -> Any:
    """Undoes `to_json` for references."""

    def leaf(text: Any) -> Any:
        match = re.fullmatch(r"@(?:([\w/]+)/)?([\w.]+)(\(\))?", text) if isinstance(text, str) else None
        return Reference(match[1] or "", match[2], bool(match[3])) if match else text

    return map_leaves(value, leaf)
