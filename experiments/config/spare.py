"""Finds the statements of a config that may apply to nothing without being a mistake."""

from collections.abc import Sequence
from pathlib import Path

from .statements import Binding, Definition, Place, Statement
from .translations import is_amago_s
from .values import Macro, leaves

# The ends of such settings' names.
CHOOSE_PARTS = ("_type", "_func", "fake_filter", "dataset", "datasets", "transforms", "phases")
IN_EVERY_RECORD = {"Run.init", "Run.init_partial", "Run.seed"}  # a run's config.gin binds them all, wherever it lies


def spare_places(layers: Sequence[Sequence[Statement]]) -> set[Place]:
    """Those of a file written for AMAGO or by a run, which binds whatever might be needed; those of a file after which
    another file or a flag chooses other parts; and those of a macro whose user has been overridden."""
    statements = [each for layer in layers for each in layer if isinstance(each.place.source, Path)]
    bindings = [each for layer in layers for each in layer if isinstance(each, Binding)]
    keys: dict[Path | str, set[str]] = {}
    for binding in bindings:
        keys.setdefault(binding.place.source, set()).add(binding.key)
    whole = {each.place.source for each in statements if is_amago_s(each)}
    whole |= {source for source, own in keys.items() if own >= IN_EVERY_RECORD}
    spare = {each.place for each in statements if each.place.source in whole}

    choosers: set[Path | str] = set()
    for binding in reversed(bindings):
        if isinstance(binding.place.source, Path) and choosers - {binding.place.source}:
            spare.add(binding.place)
        if binding.parameter.endswith(CHOOSE_PARTS):
            choosers.add(binding.place.source)

    values = [each.value for each in statements if isinstance(each, Binding | Definition)]
    used = {leaf.name for leaf in leaves(values) if isinstance(leaf, Macro)}
    return spare | {each.place for each in statements if isinstance(each, Definition) and each.name in used}
