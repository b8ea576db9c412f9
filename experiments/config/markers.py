"""Reads the markers of ginrl.data.markers from the parameters that a config binds."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from ...data.markers import Cancels, Marker
from . import gin_state
from .names import Names
from .parameters import declared

# 'Name.parameter', without a scope -> the values of its markers. This is the form that run.json holds.
Markers = dict[str, list[str]]


def markers_of(keys: Iterable[str], names: Names | None = None) -> Markers:
    """The markers of those settings, as far as their configurables are registered. Unmarked settings are left out."""
    names = names or Names(())
    found: Markers = {}
    for setting in dict.fromkeys(map(without_scope, keys)):
        name, _, parameter = setting.rpartition(".")
        candidates = names.candidates(name)
        if len(candidates) != 1:
            continue
        metadata = _metadata_of(candidates[0].selector, parameter)
        if values := list(dict.fromkeys(each.value for each in metadata if isinstance(each, Marker))):
            found[setting] = values
    return found


def marked(settings: dict[str, Any], markers: Markers, marker: Marker) -> dict[str, Any]:
    """Those of the settings that have this marker."""
    return {key: value for key, value in settings.items() if marker.value in markers.get(without_scope(key), ())}


def cancelled_by(selector: str, parameter: str) -> list[str]:
    """The parameters that a binding of this one sets back to None."""
    return [each.parameter for each in _metadata_of(selector, parameter) if isinstance(each, Cancels)]


def without_scope(key: str) -> str:
    return key.rpartition("/")[2]


def in_phase(settings: dict[str, Any], phase: str) -> dict[str, Any]:
    """The settings as that phase sees them, by their names without a scope."""
    unscoped = {key: value for key, value in settings.items() if "/" not in key}
    prefix = f"{phase}/"
    return unscoped | {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}


def _metadata_of(selector: str, parameter: str) -> list[Any]:
    return _metadata_by_parameter(selector, id(gin_state.configurable(selector).wrapped)).get(parameter, [])


@cache
def _metadata_by_parameter(selector: str, identity: int) -> dict[str, list[Any]]:
    """`identity` tells apart the classes that a notebook registers under one name."""
    return {name: list(_metadata(known.type_hint())) for name, known in declared(selector)[0].items()}


def _metadata(annotation: Any) -> Iterator[Any]:
    """Looks inside unions too, so that `Resumable[int] | None` counts."""
    if get_origin(annotation) is Annotated:
        yield from annotation.__metadata__
    else:
        for argument in get_args(annotation):
            yield from _metadata(argument)
