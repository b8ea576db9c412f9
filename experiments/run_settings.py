"""The settings that belong to a whole run, and not to one of its phases."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import gin

from ..agent.learner import Learner
from ..data import Spaces, UserError
from ..data.markers import Resumable
from ..data.ranges import Count, Positive, PositiveInt
from .storage.checkpoints import Checkpoint
from .storage.folder import RESERVED, RunFolder
from .storage.weights import load_weights


@gin.configurable
@dataclass
class Run:
    """A run's phases, its random seed, and the weights that it starts from."""

    phases: Sequence[str] = ("train",)
    """The names of the phases, in order. Each is an Experiment that is built under a gin scope of that name."""
    seed: Count = 0
    """The random seed, from which all of the run's others follow."""
    init: str | None = None
    """The folder of a run whose weights the first phase starts from."""
    init_checkpoint: str | None = None
    """Which of that run's checkpoints. None is its selected one."""
    init_partial: bool = False
    """Takes those weights although the observations or actions differ. Where shapes do, loads the layers that fit."""
    threads: Resumable[PositiveInt | None] = None
    """torch's CPU threads. None leaves its default."""
    device: Resumable[Literal["auto", "cpu", "cuda"]] = field(default="auto", kw_only=True)
    """Where the networks run. 'auto' takes a GPU if there is one."""
    rank_timeout: Resumable[Positive | None] = field(default=None, kw_only=True)
    """Seconds for which one of several processes waits for the others. None is an hour, plus the time that an
    episode may lose to `Experiment.env_timeout` and `env_restarts`."""
    allow_changed_code: Resumable[bool] = field(default=False, kw_only=True)
    """Lets this one command go on with a run or a sweep although your own modules have been edited since."""

    def __post_init__(self) -> None:
        names = list(self.phases)
        if not names or len(set(names)) < len(names) or any(not n.isidentifier() or n in RESERVED for n in names):
            raise UserError(
                f"Run.phases = {names} must be one or more different names of letters, digits and underscores, "
                f"none of them among {sorted(RESERVED)}."
            )

    @property
    def init_folder(self) -> RunFolder | None:
        return None if self.init is None else RunFolder(self.init)

    @cached_property
    def _source(self) -> Checkpoint | None:
        return self.init_folder and self.init_folder.find(self.init_checkpoint)[1]

    def init_digest(self) -> str | None:
        """The digest of the weights that the run starts from."""
        return self._source and self._source.weights_digest

    def init_spaces(self) -> Spaces | None:
        """The spaces that those weights were trained on."""
        return self._source and Spaces.from_json(self._source.state["spaces"])

    def init_split(self) -> dict[str, int] | None:
        """The dataset's state that keeps those weights' dev and heldout episodes, unless their content alone does."""
        seed = (self._source.state.get("dataset") or {}).get("split_seed") if self._source else None
        return None if seed is None else {"split_seed": seed}

    def initialise(self, learner: Learner, report: bool = True) -> None:
        """Loads those weights, if there are any. With `report`, a partial load lists what it took."""
        if checkpoint := self._source:
            load_weights(learner, checkpoint.weights(), str(checkpoint.path), self.init_partial, report)
