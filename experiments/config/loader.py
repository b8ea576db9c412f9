"""Turns gin files and bindings into one checked Config."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..storage import upgrade
from . import gin_state, shipped_parts
from .absent import is_absent, without_absent
from .annotations import problem
from .files import find_config, read_binding, read_config
from .imports import run_imports
from .macros import Expander
from .markers import cancelled_by
from .names import Names
from .parameters import check_parameter, declared, default_in_gin
from .settings import Config
from .spare import spare_places
from .statements import Binding, Definition, Import, Place, Statement, clip
from .translations import translate
from .values import Macro, covers, leaves, map_leaves, rename, to_gin


def load(
    configs: Sequence[str | os.PathLike[str]],
    bindings: Sequence[str] = (),
    search: Sequence[Path] = (),
    modules: Sequence[str] = (),
    only_acting: bool = False,
) -> Config:
    """Reads `configs` (paths or shipped names) and then `bindings`, each overriding those before it.

    `modules` are imported first, and `search` holds more folders to import from.
    With `only_acting`, the modules of the environment and the data may be absent. Gin's own bindings do not change.
    """
    paths = [find_config(config) for config in configs]
    layers = shipped_parts.fit_to_run([*map(read_config, paths), *map(read_binding, bindings)])
    spare = spare_places(layers)

    imports = [Import(module, Place(f"import {module}")) for module in modules]
    imports += upgrade.imports([statement for layer in layers for statement in layer])
    # AMAGO's own gin files import it, and ginrl has the names that they bind.
    imports = [statement for statement in imports if statement.module.partition(".")[0] != "amago"]
    absent = [statement for statement in imports if only_acting and is_absent(statement)]
    imports = [statement for statement in imports if statement not in absent]
    names = Names(tuple(dict.fromkeys(statement.module for statement in imports)))
    # A module may register, or even bind, as it is imported.
    with gin_state.installed([], gin_state.Built()), upgrade.module_paths(names.modules):
        user_files = run_imports(imports, [*search, *(path.parent for path in paths)])

    layers = translate([upgrade.layer(layer, names) for layer in layers], names)
    if absent:
        layers = [without_absent(layer, names, absent) for layer in layers]
    upgrade.refuse_old_settings([statement for layer in layers for statement in layer], names)
    written, macros = _merge(layers, names)
    expander = Expander(macros)
    expanded = [replace(binding, value=expander.expand(binding.value, binding.place)) for binding in written]
    macro_values = {name: expander.expand(Macro(name), macro.place) for name, macro in macros.items()}
    for before, after in zip(written, expanded, strict=True):
        _check_value(before, after, macros, names)
    return Config(names, written, expanded, macros, macro_values, user_files, spare)


def _merge(layers: Sequence[Sequence[Statement]], names: Names) -> tuple[list[Binding], dict[str, Definition]]:
    """The bindings and macros that remain once every layer is applied, with each name replaced by its full selector."""
    bindings: dict[str, Binding] = {}
    macros: dict[str, Definition] = {}
    for layer in layers:
        added: dict[str, Binding] = {}
        for statement in layer:
            complete = partial(names.complete, place=statement.place)
            if isinstance(statement, Definition):
                macros[statement.name] = replace(statement, value=rename(statement.value, complete))
            elif isinstance(statement, Binding):
                binding = replace(statement, name=complete(statement.name), value=rename(statement.value, complete))
                check_parameter(binding, names.short(binding.name))
                added = {key: old for key, old in added.items() if not _revives(binding, old, added)}
                for each in (binding, *_cancellations(binding, (bindings | added).values())):
                    added.pop(each.key, None)  # so that the bindings stay in the order in which they were written
                    added[each.key] = each
        # In gin a scoped binding always wins, so a later unscoped one can override it only by removing it.
        bindings = {key: old for key, old in bindings.items() if replace(old, scope="").key not in added} | added
    return list(bindings.values()), macros


def _cancellations(binding: Binding, earlier: Iterable[Binding]) -> Iterator[Binding]:
    """A binding to None, in the same scope, for each parameter that this one cancels and that is bound there."""
    for parameter in cancelled_by(binding.name, binding.parameter):
        rivals = [old for old in earlier if (old.name, old.parameter) == (binding.name, parameter)]
        if any(covers(old.scope, binding.scope) or covers(binding.scope, old.scope) for old in rivals):
            yield replace(binding, parameter=parameter, value=None)


def _revives(binding: Binding, old: Binding, added: Mapping[str, Binding]) -> bool:
    """Whether `old` is a cancellation of the parameter that `binding` now sets again, in a scope that it covers."""
    if (old.name, old.parameter, old.value) != (binding.name, binding.parameter, None):
        return False
    # A cancellation has the place of the binding that caused it.
    generated = any(other.place == old.place and other is not old for other in added.values())
    return generated and covers(binding.scope, old.scope)


def _check_value(written: Binding, expanded: Binding, macros: Mapping[str, Definition], names: Names) -> None:
    """Refuses a value that does not fit its parameter's annotation."""
    known = declared(written.name)[0].get(written.parameter)
    if known is None:
        return
    value = map_leaves(expanded.value, lambda x: gin_state.constants(x.name)[0] if isinstance(x, Macro) else x)
    found = problem(value, known.annotation())
    if found is None:
        return
    # A run's config states every default, and has to load even where a default breaks its own annotation.
    if to_gin(value) in map(to_gin, default_in_gin(written.name, written.parameter, known.parameter.default)):
        return
    used = dict.fromkeys(leaf for leaf in leaves(written.value) if isinstance(leaf, Macro) and leaf.name in macros)
    origins = "".join(f" {macro} is set in {macros[macro.name].place}." for macro in used)
    key = replace(written, name=names.short(written.name)).key
    raise written.place.error(f"{key} = {clip(to_gin(rename(expanded.value, names.short)))} {found}{origins}")
