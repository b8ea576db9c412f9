"""What the phases of a run share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gymnasium.spaces import Box

from ...data import Spaces
from ...envs.pool import WorkerBinding
from ..experiment import Experiment
from ..metrics.normalized import References
from ..metrics.tracking import Tracker
from ..runtime.distributed import DistributedRuntime
from ..storage.folder import RunFolder


@dataclass
class RunContext:
    folder: RunFolder
    runtime: DistributedRuntime
    seed: int
    bindings: Sequence[WorkerBinding]  # the config, as the environments' worker processes receive it
    trackers: list[Tracker] = field(default_factory=list)
    finished: dict[str, dict[str, Any]] = field(default_factory=dict)  # summaries of the phases that need no training
    cache: dict[Any, Any] = field(default_factory=dict)  # offline data that has been read, so that it is read once
    references: References = field(default_factory=dict)  # the reference returns that the data states
    action_units: dict[str, Box] = field(default_factory=dict)  # of each phase whose weights learnt in another Box
    to_compile: dict[str, tuple[Experiment, Spaces]] = field(default_factory=dict)  # the phases with a compiled Agent
    init_split: dict[str, int] | None = None  # `Run.init_split`, in a run that has no checkpoint yet
    has_callback: bool = False
    asked_to_stop: Callable[[], bool] = lambda: False  # by the callback of `train`, which only the first process calls
