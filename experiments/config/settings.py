"""A loaded config: puts it into force in gin, and writes it out as text or as JSON."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ..storage import upgrade
from . import gin_state
from .markers import Markers, cancelled_by, in_phase, markers_of, without_scope
from .names import Names
from .parameters import check_parameter, default_in_gin
from .statements import Binding, Definition, Place, clip, suggest
from .values import Macro, Reference, covers, leaves, map_leaves, references, rename, to_gin, to_json


class Config:
    """Made by `load`. Internally each configurable has its full name, and output uses the shortest."""

    def __init__(
        self,
        names: Names,
        written: Sequence[Binding],
        expanded: Sequence[Binding],
        macros: Mapping[str, Definition],
        macro_values: Mapping[str, Any],
        user_files: Sequence[Path],
        spare: Collection[Place],
    ) -> None:
        self._names = names
        self._written = written
        self._expanded = expanded  # the same bindings, with their macros replaced by values
        self._macros = macros
        self._macro_values = macro_values
        self._user_files = user_files
        self._spare = spare  # the places of the statements that may apply to nothing
        self._built = gin_state.Built()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes this gin's global config, and puts the previous one back on exit. The current scope is kept."""
        # Gin evaluates a macro under a scope of the macro's name, so a reference in one would lose its phase. Hence
        # the expanded bindings; the macros themselves are there only for `gin.query_parameter`.
        macros = [Binding(name, "gin.macro", "value", value, Place(name)) for name, value in self._macro_values.items()]
        with gin_state.installed([*macros, *self._expanded], self._built), upgrade.module_paths(self._names.modules):
            yield

    def check_scopes(self, phases: Sequence[str]) -> None:
        """Refuses a binding under a scope that nothing will enter."""
        entered = {*phases, *(ref.scope for binding in self._expanded for ref in references(binding.value))} - {""}
        for binding in self._expanded:
            if not binding.scope or any(covers(binding.scope, scope) for scope in entered):
                continue
            outer, _, inner = binding.scope.partition("/")
            if outer in phases and inner in entered:
                fix = f" @{inner}/Name replaces the phase's scope: drop '{outer}/', or refer to @{binding.scope}/Name."
            else:
                fix = suggest(binding.scope, entered) or " Add it to Run.phases, or remove it."
            raise binding.place.error(
                f"the scope '{binding.scope}' is neither a phase ({', '.join(phases) or 'there are none'}) "
                f"nor part of a reference such as @{binding.scope}/Name.{fix}"
            )

    def unused(self) -> list[str]:
        """The bindings that have applied to no call so far, and the macros that nothing refers to."""
        return list(self._unused())

    def unused_without_cause(self, packages: tuple[str, ...]) -> dict[str, Place]:
        """Those of `unused` that are not spare: any macro, and the bindings of those packages' configurables."""
        return {
            key: each.place
            for key, each in self._unused().items()
            if each.place not in self._spare and (isinstance(each, Definition) or each.name.startswith(packages))
        }

    def _unused(self) -> dict[str, Binding | Definition]:
        idle = {self._shortened(binding).key: binding for binding in self._written if not self._has_applied(binding)}
        values = [statement.value for statement in (*self._written, *self._macros.values())]
        used = {leaf.name for leaf in leaves(values) if isinstance(leaf, Macro)}
        return idle | {name: macro for name, macro in self._macros.items() if name not in used}

    def _has_applied(self, binding: Binding) -> bool:
        return any(name == binding.name and covers(binding.scope, scope) for scope, name in self._built.calls)

    def ignored(self, outside: Sequence[Binding]) -> list[str]:
        """Those of the calling program's own gin bindings that would have changed a call under this config."""
        settings = self.flat()
        shown = [self._shortened(binding) for binding in outside if self._has_applied(binding)]
        return [b.key for b in shown if to_json(b.value) != in_phase(settings, b.scope).get(without_scope(b.key), ())]

    def place(self, key: str) -> Place:
        """Where the setting with that key in `flat` was bound."""
        return next((b.place for b in self._written if self._shortened(b).key == key), Place("default"))

    @property
    def modules(self) -> Sequence[str]:
        """Those that the config imports."""
        return self._names.modules

    def overridden(self) -> list[str]:
        """A message for each binding that has lost in every call so far to scoped ones that were written before it."""
        messages = []
        for position, binding in enumerate(self._written):
            rivals = [b for b in self._written if (b.name, b.parameter) == (binding.name, binding.parameter)]
            scopes = sorted(scope for scope, name in self._built.calls if name == binding.name and scope)
            winners = [
                max((rival for rival in rivals if covers(rival.scope, scope)), key=lambda rival: len(rival.scope))
                for scope in scopes
                if covers(binding.scope, scope)
            ]
            if not winners or any(w.value == binding.value or w not in self._written[:position] for w in winners):
                continue
            shown = self._shortened(binding)
            value = clip(to_gin(shown.value))
            by_key = {self._shortened(winner).key: winner for winner in winners}
            causes = " and ".join(f"{key} ({winner.place})" for key, winner in by_key.items())
            lines = "".join(f"\n  {key} = {value}" for key in by_key)
            messages.append(
                f"{binding.place}: {shown.key} = {value} acts in no phase, because a scoped binding wins: {causes}. "
                f"Write:{lines}"
            )
        return messages

    def markers(self) -> Markers:
        """The markers of the settings in `flat`."""
        return markers_of(self.flat(), self._names)

    def subclasses(self, base: type) -> dict[str, Any]:
        """The configurable subclasses of `base`, by their short names."""
        return {self._names.short(entry.selector): entry.wrapper for entry in gin_state.subclasses(base)}

    def has_built(self, name: str) -> bool:
        """Whether that configurable has been called under this config."""
        return self._names.complete(name, Place(name)) in {selector for _, selector in self._built.calls}

    def text(self) -> str:
        """One gin file that repeats the run: every binding, and the defaults of all that has been built."""
        sections = [
            [f"import {module}" for module in self._names.modules],
            [
                f"{name} = {to_gin(rename(self._macros[name].value, self._names.short))}"
                for name in sorted(self._macros)
            ],
        ]
        for _, group in groupby(self._with_defaults(self._written), key=lambda binding: binding.name):
            sections.append([f"{binding.key} = {to_gin(binding.value)}" for binding in group])
        return "\n".join("\n".join(lines) + "\n" for lines in sections if lines)

    def flat(self) -> dict[str, Any]:
        """The settings of `text`, with macros expanded, as values that JSON can hold."""
        return {binding.key: to_json(binding.value) for binding in self._with_defaults(self._expanded)}

    def value(self, key: str, default: Any = None) -> Any:
        """What the config binds to `Name.parameter` or `scope/Name.parameter`. A reference comes as its text."""
        scope, _, unscoped = key.rpartition("/")
        name, _, parameter = unscoped.rpartition(".")
        wanted = Binding("", self._names.complete(name, Place(key)), parameter, None, Place(key))
        check_parameter(wanted, name)
        found = [b for b in self._expanded if replace(b, scope="").key == wanted.key and covers(b.scope, scope)]
        if not found:
            return default
        return map_leaves(self._shortened(max(found, key=lambda binding: len(binding.scope))).value, _plain)

    def user_files(self) -> list[Path]:
        """The files, or package folders, of the imported modules that are the user's own."""
        return list(self._user_files)

    def for_workers(self) -> list[tuple[str, str, tuple[str, ...]]]:
        """The bindings for worker processes: each as its selector, a gin line, and the modules that the line needs."""
        lines = []
        for binding in self._expanded:
            modules = [gin_state.configurable(ref.name).wrapped.__module__ for ref in references(binding.value)]
            if any(isinstance(leaf, Macro) for leaf in leaves(binding.value)):
                modules += self._names.modules  # gin does not record which module defined a constant
            lines.append((binding.name, f"{binding.key} = {to_gin(binding.value)}", tuple(dict.fromkeys(modules))))
        return lines

    def _with_defaults(self, explicit: Sequence[Binding]) -> list[Binding]:
        """Those bindings and the defaults of all that has been built, under short names and sorted."""
        defaults = [
            Binding("", selector, parameter, value, Place("default"))
            for (selector, parameter), default in list(self._built.defaults.items())
            for value in default_in_gin(selector, parameter, default)
        ]
        bindings = {binding.key: binding for binding in (*defaults, *explicit)}.values()
        # A parameter that another cancels is written after it, so that it keeps its value when the text is loaded.
        cancelled = {
            (self._names.short(binding.name), parameter)
            for binding in bindings
            for parameter in cancelled_by(binding.name, binding.parameter)
        }
        return sorted(
            map(self._shortened, bindings),
            key=lambda b: (b.name.lower(), b.name, (b.name, b.parameter) in cancelled, b.scope, b.parameter),
        )

    def _shortened(self, binding: Binding) -> Binding:
        return replace(binding, name=self._names.short(binding.name), value=rename(binding.value, self._names.short))


def _plain(leaf: Any) -> Any:
    """A constant's value, a reference's text, or any other value as it is."""
    if isinstance(leaf, Macro):
        return gin_state.constants(leaf.name)[0]
    return str(leaf) if isinstance(leaf, Reference) else leaf
