"""Finds the parameters that a configurable accepts, from its signature and those of its base classes."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from . import gin_state
from .names import is_ours
from .statements import Binding, suggest
from .values import Reference, leaves, map_leaves, writable

_Kind = inspect.Parameter


class Declared(NamedTuple):
    """A parameter, and the class or function whose source declares it."""

    parameter: inspect.Parameter
    owner: Any

    def annotation(self) -> Any:
        """The type that a bound value must have. `Any` for other people's code, whose annotations may be inexact."""
        return self.type_hint() if is_ours(self.owner) else Any

    def type_hint(self) -> Any:
        """The evaluated annotation, or `Any` if there is none that can be evaluated."""
        module = sys.modules.get(getattr(self.owner, "__module__", ""))
        if module is None or self.parameter.annotation is _Kind.empty:
            return Any
        # Evaluated on its own, so that a name imported only for type checkers does not affect the other parameters.
        holder = SimpleNamespace(__annotations__={"it": self.parameter.annotation})
        try:
            return typing.get_type_hints(holder, vars(module), include_extras=True)["it"]
        except (NameError, AttributeError, SyntaxError, TypeError):  # a user's annotation may be any text
            return Any


def declared(selector: str) -> tuple[dict[str, Declared], bool]:
    """The parameters that gin may bind, and whether any other name is accepted too, through `**kwargs`."""
    return _declared(selector, gin_state.configurable(selector).wrapped)


@cache
def _declared(selector: str, target: Any) -> tuple[dict[str, Declared], bool]:
    found: dict[str, Declared] = {}
    takes_any = False
    for owner, parameters in _signatures(target):
        for parameter in parameters:
            named = parameter.kind in (_Kind.POSITIONAL_OR_KEYWORD, _Kind.KEYWORD_ONLY)
            # ginrl passes its own parameters that have no default, and that would override a binding.
            supplied = parameter.default is _Kind.empty and is_ours(owner)
            if named and not supplied and allowed(selector, parameter.name):
                found.setdefault(parameter.name, Declared(parameter, _field_owner(owner, parameter.name)))
        takes_any = any(parameter.kind is _Kind.VAR_KEYWORD for parameter in parameters)
        if not takes_any:
            break
    return found, takes_any


def allowed(selector: str, parameter: str) -> bool:
    """Whether the configurable's allowlist and denylist let gin bind the parameter."""
    entry = gin_state.configurable(selector)
    return parameter not in (entry.denylist or ()) and parameter in (entry.allowlist or [parameter])


def check_parameter(binding: Binding, short_name: str) -> None:
    """Refuses a binding of a parameter that its configurable does not have."""
    known, takes_any = declared(binding.name)
    if binding.parameter in known or (takes_any and allowed(binding.name, binding.parameter)):
        return
    fix = suggest(binding.parameter, known) or f" It has: {', '.join(known) or 'none'}."
    raise binding.place.error(f"{short_name} has no parameter '{binding.parameter}' that a config can set.{fix}")


def default_in_gin(selector: str, parameter: str, default: Any) -> list[Any]:
    """A list that holds the default as a gin value, or is empty if gin has no syntax for it."""
    target = gin_state.configurable(selector).wrapped
    fields = dataclasses.fields(target) if dataclasses.is_dataclass(target) else ()
    for field in fields:
        # A dataclass's signature shows a marker in place of what the factory makes.
        if (
            field.name == parameter
            and field.default_factory is not dataclasses.MISSING
            and repr(default) == "<factory>"
        ):
            factory = as_reference(field.default_factory)
            default = dataclasses.replace(factory, called=True) if isinstance(factory, Reference) else factory()
    value = map_leaves(default, as_reference)
    return [value] if allowed(selector, parameter) and all(map(writable, leaves(value))) else []


def as_reference(leaf: Any) -> Any:
    """`@Name` for a configurable class or function. Anything else is returned as it is."""
    entries = gin_state.configurables() if callable(leaf) else []
    return next((Reference("", entry.selector, False) for entry in entries if entry.wrapper is leaf), leaf)


def _signatures(target: Any) -> Iterator[tuple[Any, list[inspect.Parameter]]]:
    """A function's parameters, or those of each constructor in a class's hierarchy, with their owner."""
    if not inspect.isclass(target):
        yield target, list(inspect.signature(target).parameters.values())
        return
    for base in target.__mro__[:-1]:
        constructor = next((getattr(base, name) for name in ("__init__", "__new__") if name in vars(base)), None)
        # Gin gives a class without a constructor a wrapper around the inherited one, which its own class yields.
        inherited = (inspect.unwrap(later.__init__) for later in base.__mro__[1:])
        if constructor and inspect.unwrap(constructor) not in inherited:
            yield base, list(inspect.signature(constructor).parameters.values())[1:]


def _field_owner(owner: Any, name: str) -> Any:
    """The class that declares a parameter. A dataclass's constructor lists the fields of its base classes too."""
    if inspect.isclass(owner) and "__dataclass_fields__" in vars(owner):
        return next((base for base in owner.__mro__ if name in inspect.get_annotations(base)), owner)
    return owner
