"""Gin's private registry and global state. Nothing else in the package reaches into them."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import gin.config

from ...data.errors import UserError
from .statements import Binding
from .values import Macro, Reference, map_leaves, scoped

Configurable = gin.config.Configurable
_gin: Any = gin.config


def configurables() -> list[Configurable]:
    return [entry for _, entry in _gin._REGISTRY.items()]


def configurable(selector: str) -> Configurable:
    return _gin._REGISTRY[selector]


def matching(name: str) -> list[Configurable]:
    return _gin._REGISTRY.get_all_matches(name)


def constants(name: str) -> list[Any]:
    return _gin._CONSTANTS.get_all_matches(name)


@dataclass
class Built:
    """What has been called under one config."""

    calls: set[tuple[str, str]] = field(default_factory=set)  # scope and selector
    defaults: dict[tuple[str, str], Any] = field(default_factory=dict)  # of parameters that a caller left to gin
    singletons: dict[str, Any] = field(default_factory=dict)


class _Recorder(dict[tuple[str, str], dict[str, Any]]):
    """Stands in for gin's operative config, which every configurable updates through `setdefault` when called."""

    def __init__(self, built: Built) -> None:
        super().__init__()
        self.built = built

    def setdefault(self, key: tuple[str, str], default: Any = None) -> dict[str, Any]:
        # Gin's record drops the defaults that it cannot print (infinity, a class) just as it drops the arguments that
        # the caller gave. Only its wrapper's locals tell the two apart.
        call = sys._getframe(1).f_locals
        supplied = {*call["arg_names"], *call["kwargs"]} - {
            *call["required_arg_names"],
            *call["caller_required_kwargs"],
        }
        self.built.calls.add(key)
        for name, value in _defaults(call["signature_fn"]):
            if name not in supplied:
                self.built.defaults[key[1], name] = value
        return super().setdefault(key, default)


def _defaults(function: Callable[..., Any]) -> Iterable[tuple[str, Any]]:
    # A constructor inherited from a configurable shows no defaults here, and rightly: stated under the subclass's
    # name, they would beat the parent's bindings.
    inherited = inspect.isfunction(function) and function.__code__.co_name == "gin_wrapper"
    return () if inherited else _gin._get_kwarg_defaults(function).items()


@contextmanager
def installed(bindings: Iterable[Binding], built: Built) -> Iterator[None]:
    """Makes `bindings` gin's whole config for a while. It is unlocked, so that modules can still register."""
    state = {
        "_CONFIG": {},
        "_OPERATIVE_CONFIG": _Recorder(built),
        "_SINGLETONS": built.singletons,
        "_IMPORTS": set(),
        "_CONFIG_IS_LOCKED": False,
    }
    before = {name: getattr(_gin, name) for name in state}
    vars(_gin).update(state)
    try:
        for binding in bindings:
            gin.bind_parameter((binding.scope, binding.name, binding.parameter), map_leaves(binding.value, _live))
        yield
    except (UserError, RuntimeError) as error:
        # Gin appends its call stack to the text of every error that passes through a configurable.
        message, passed, _ = str(error).partition("\n  In call to configurable")
        if message.startswith("Required bindings for"):
            raise UserError(f"{message}. Bind them in a config, or with -b.") from None
        if passed and isinstance(error, UserError):
            raise UserError(message).with_traceback(error.__traceback__) from None
        raise
    finally:
        vars(_gin).update(before)


def _live(leaf: Any) -> Any:
    if isinstance(leaf, Reference):
        return _gin.ConfigurableReference(scoped(leaf.scope, leaf.name), leaf.called)
    return _gin.ParserDelegate().macro(leaf.name) if isinstance(leaf, Macro) else leaf
