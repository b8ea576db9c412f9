"""Fits the shipped gin files to the run that reads them. A user's own statements are never changed."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from .files import read_config, shipped_folder
from .statements import Binding, Statement

PRIOR = ("Run.init", "OfflineDataset.path", "Experiment.dataset")  # with one of these, a run is not from scratch
PHASES = ("demonstrate", "pretrain", "finetune")


def fit_to_run(layers: Sequence[Sequence[Statement]]) -> list[list[Statement]]:
    """A run with data or weights to start from reads learners/selection.gin in place of learners/from_scratch.gin.

    A recipe's bindings for a phase that the run does not have are left out, so that it can go after any config.
    """
    recipes = shipped_folder() / "learners"
    bound = {
        f"{each.name.rpartition('.')[2]}.{each.parameter}": each.value
        for layer in layers
        for each in layer
        if isinstance(each, Binding)
    }
    has_prior = any(str(bound.get(key)) not in ("None", "@ReplayBuffer()") for key in PRIOR)
    phases = bound.get("Run.phases")
    absent = [phase for phase in PHASES if phase not in phases] if isinstance(phases, list | tuple) else []

    def fitted(source: Path | str, statements: list[Statement]) -> list[Statement]:
        if not (isinstance(source, Path) and source.parent == recipes):
            return statements
        if has_prior and source.stem == "from_scratch":
            return read_config(recipes / "selection.gin")
        return [each for each in statements if not (isinstance(each, Binding) and each.scope in absent)]

    by_file = (groupby(layer, lambda each: each.place.source) for layer in layers)
    return [[new for source, own in files for new in fitted(source, list(own))] for files in by_file]
