"""Access to gin's private registry and global state. setup.py pins gin's exact version for this.

Each use serves a need that gin's public functions cannot:

- The registry is read to check a config's names, types and ranges before anything is built, and to suggest names.
- The global state is swapped, so that a run can build an opponent from another run's config, and so that `train` and
  `load_policy` leave the gin config of the calling program as it was. gin itself can only clear it.
- The calls are recorded from gin's stack frame, so that a run's config.gin states every default. See `_Recorder`.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import gin.config

from ...data.errors import UserError
from .statements import Binding, Place
from .values import Macro, Reference, map_leaves, scoped

Configurable = gin.config.Configurable
_gin: Any = gin.config


def configurables() -> list[Configurable]:
    """All registered configurables."""
    return [entry for _, entry in _gin._REGISTRY.items()]


def subclasses(base: type) -> list[Configurable]:
    """The registered classes that derive from `base`."""
    return [entry for entry in configurables() if base in getattr(entry.wrapped, "__mro__", ())]


def configurable(selector: str) -> Configurable:
    """The configurable with that full name."""
    return _gin._REGISTRY[selector]


def matching(name: str) -> list[Configurable]:
    """The configurables whose full names end in `name`."""
    return _gin._REGISTRY.get_all_matches(name)


def constants(name: str) -> list[Any]:
    """The values of the `gin.constant`s whose names end in `name`."""
    return _gin._CONSTANTS.get_all_matches(name)


def bindings_in_force() -> list[Binding]:
    """What is bound now. A reference or a macro stays gin's own object."""
    return [
        Binding(scope, selector, parameter, value, Place("gin's own config"))
        for (scope, selector), values in _gin._CONFIG.items()
        for parameter, value in values.items()
    ]


@dataclass
class Built:
    """What has been called under one config."""

    calls: set[tuple[str, str]] = field(default_factory=set)  # scope and selector
    defaults: dict[tuple[str, str], Any] = field(default_factory=dict)  # of parameters that a caller left to gin
    singletons: dict[str, Any] = field(default_factory=dict)


class _Recorder(dict[tuple[str, str], dict[str, Any]]):
    """Replaces gin's operative config, on which every configurable calls `setdefault` when it is called.

    gin's own record leaves out the defaults that it cannot print, such as a class or infinity, in the same way as the
    arguments that the caller passed. Only its wrapper's local variables tell the two apart. Without them a stored run
    would not state `Experiment.agent_type`, or would state values that were never used.
    """

    def __init__(self, built: Built) -> None:
        super().__init__()
        self.built = built

    def setdefault(self, key: tuple[str, str], default: Any = None) -> dict[str, Any]:
        call = sys._getframe(1).f_locals  # of gin's wrapper around the configurable that is being called
        left_to_gin = {*call["required_arg_names"], *call["caller_required_kwargs"]}  # passed as gin.REQUIRED
        supplied = {*call["arg_names"], *call["kwargs"]} - left_to_gin
        self.built.calls.add(key)
        for name, value in _defaults(call["signature_fn"]):
            if name not in supplied:
                self.built.defaults[key[1], name] = value
        return super().setdefault(key, default)


def _defaults(function: Callable[..., Any]) -> Iterable[tuple[str, Any]]:
    # A constructor that is inherited from a configurable counts as having no defaults. If they were written under the
    # subclass's name, they would override the bindings of its parent.
    inherited = inspect.isfunction(function) and function.__code__.co_name == "gin_wrapper"
    return () if inherited else _gin._get_kwarg_defaults(function).items()


@contextmanager
def installed(bindings: Iterable[Binding], built: Built) -> Iterator[None]:
    """Makes `bindings` gin's whole config for a while, and records in `built` what is called meanwhile.

    The config is left unlocked, so that modules can still register configurables.
    """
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
            gin.bind_parameter(
                (binding.scope, binding.name, binding.parameter), map_leaves(binding.value, _to_gin_object)
            )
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


def _to_gin_object(leaf: Any) -> Any:
    """gin's own object for one of our references or macros."""
    if isinstance(leaf, Reference):
        return _gin.ConfigurableReference(scoped(leaf.scope, leaf.name), leaf.called)
    return _gin.ParserDelegate().macro(leaf.name) if isinstance(leaf, Macro) else leaf
