"""Finds the reference returns that a run's data states, and warns where its scores cannot be normalised."""

import logging
from collections.abc import Collection

from ...data import OfflineDataset
from ...data.datasets.mixture import members_of
from ..experiment import Experiment
from ..metrics.normalized import References, references_of

log = logging.getLogger("ginrl")
DISPUTED = "The datasets state different reference returns for %s, so none is used. Bind Experiment.reference_returns."
LACKING = (
    "%s gets no normalised score: there are reference returns only for %s. Bind Experiment.reference_returns = "
    "{%r: (LOW, HIGH)}."
)


def data_references(experiments: Collection[Experiment]) -> References:
    """What the Minari datasets of those phases state, by their environments' ids."""
    members = [member for experiment in experiments for member in members_of(experiment.data)]
    offline = [member for member in members if isinstance(member, OfflineDataset)]
    # A subclass that reads in its own way may have paths that are no files.
    offline = [dataset for dataset in offline if type(dataset).records is OfflineDataset.records]
    stated: dict[str, set[tuple[float, float]]] = {}
    for named in (named for dataset in offline for named in dataset._recorded_in()):
        if named.references:
            stated.setdefault(named.id, set()).add(named.references)
    agreed = {environment: min(pairs) for environment, pairs in stated.items() if len(pairs) == 1}

    for experiment in experiments:
        known = experiment.references(agreed)
        for name, returns in references_of(experiment.task, known).items() if experiment.task else ():
            if returns is None and name in stated:
                log.warning(DISPUTED, name)
            elif returns is None and known:
                log.warning(LACKING, name, ", ".join(map(repr, known)), name)
    return agreed
