"""Saves and restores a phase. `_register_parts` lists all that a checkpoint holds."""

import logging
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from typing import Any

from torch import Tensor

from ...data import UserError
from ..metrics.metrics_file import read_records, rewind
from ..storage.checkpoints import PERMANENT, Checkpoint, Snapshot
from ..storage.scheduler import CheckpointScheduler
from ..storage.state import Stateful, StateRegistry
from ..storage.weights import load_weights
from .buffer_check import check_buffer
from .phase import Phase


class PhaseCheckpoints:
    """With `only_scores`, the phase has finished its training, so its optimiser's state is not needed."""

    def __init__(self, phase: Phase, only_scores: bool = False) -> None:
        self._phase = phase
        self._only_scores = only_scores
        self._latest = phase.checkpoints.latest(to_train=not only_scores)
        self._registry = StateRegistry(phase.runtime)
        self._scheduler = CheckpointScheduler(
            phase.checkpoints, phase.context.folder.metrics, phase.settings.ckpt_minutes, phase.runtime
        )
        self._register_parts()

    def _register_parts(self) -> None:
        phase, register = self._phase, self._registry.register
        register("weights", Stateful(phase.learner.state_dict, self._load_weights, "tensors"))
        register("optimizer", Stateful(phase.optim.state, None if self._only_scores else phase.optim.load, "tensors"))
        register("learner", Stateful(phase.learner.progress, phase.learner.resume))
        register(
            "progress", Stateful(partial(asdict, phase.progress), phase.progress.load, start=phase.progress.carry_over)
        )
        if phase.scenarios:
            register("scenarios", Stateful(phase.scenarios.state, phase.scenarios.resume, "json per rank"))
        else:
            register("scenarios", Stateful(lambda: None, kind="json per rank"))
        register("dataset", Stateful(phase.dataset.state, self._open_dataset, start=self._open_dataset))
        register("data", Stateful(phase.dataset.metrics))  # so that a resume can tell what the buffer has lost
        register("spaces", Stateful(phase.spaces.to_json))  # for loading the policy without its environment

    def restore(self, previous: Checkpoint | None) -> bool:
        """Resumes from the phase's latest checkpoint, and returns whether it has one.

        Otherwise the phase starts with the counters and the buffer of `previous`, the last one of the phase before.
        """
        phase = self._phase
        if self._latest:
            self._registry.restore(self._latest)
        else:
            self._registry.start(previous)
        phase.runtime.barrier()  # every rank has read the folder before one changes it
        if self._latest and not phase.finished:
            self._forget_damaged_best()
        if phase.runtime.writes:
            records = read_records(phase.context.folder.metrics)
            if (source := self._latest or previous) and not phase.finished:
                check_buffer(phase, source, records)
            self._drop_later_files(records)
        return self._latest is not None

    def is_due(self) -> bool:
        """Whether the epoch that has just ended gets a checkpoint, whatever its score."""
        phase = self._phase
        return phase.finished or phase.progress.epoch % phase.settings.ckpt_interval == 0 or self._is_permanent()

    def _is_permanent(self) -> bool:
        keep_interval = self._phase.settings.ckpt_keep_interval
        return keep_interval is not None and self._phase.progress.epoch % keep_interval == 0

    def snapshot(self) -> Snapshot | None:
        """The state at the end of this epoch, on the rank that writes."""
        snapshot = self._registry.snapshot(self._phase.progress.epoch)
        if snapshot and self._is_permanent():
            snapshot.state[PERMANENT] = True
        return snapshot

    def offer(self, snapshot: Snapshot | None) -> None:
        """The snapshot becomes a checkpoint now if it is due, it is the best, or the time is up."""
        progress = self._phase.progress
        if self._scheduler.offer(snapshot, due=self.is_due() or progress.best_epoch == progress.epoch):
            self._phase.dataset.commit()  # only now may it delete files, which an earlier checkpoint still counted on

    def saving_on_failure(self) -> AbstractContextManager[None]:
        return self._scheduler.saving_on_failure()

    def _load_weights(self, weights: dict[str, Tensor]) -> None:
        assert self._latest
        load_weights(self._phase.learner, weights, str(self._latest.path))

    def _open_dataset(self, state: Any) -> None:
        phase, folder = self._phase, self._phase.context.folder
        # A finished phase only reads, because later phases have added to the buffer since.
        writes = phase.runtime.writes and not (self._latest and phase.finished)
        storage = phase.settings.storage(phase.spaces, folder.buffer, folder.scratch, writes, phase.context.cache)
        phase.dataset.open(storage, phase.context.init_split if state is None and storage.hold_out else state)

    def _forget_damaged_best(self) -> None:
        progress = self._phase.progress
        try:
            if progress.best_epoch not in (None, progress.epoch):
                self._phase.checkpoints.at(progress.best_epoch)
        except UserError as error:
            logging.getLogger("ginrl").warning("%s It was the best, so one of those to come will be selected.", error)
            progress.best_epoch = progress.best_score = None

    def _drop_later_files(self, records: list[dict[str, Any]]) -> None:
        """Removes the checkpoints and the logged records that are newer than the state that was restored."""
        phase = self._phase
        phase.checkpoints.set_aside_after(phase.progress.epoch)
        lines = rewind(phase.context.folder.metrics, records, phase.name, phase.progress)
        for tracker in phase.context.trackers:
            tracker.seek(lines)
