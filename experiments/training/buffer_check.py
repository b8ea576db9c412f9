"""Checks that the replay buffer on disk is the one that a checkpoint was made with."""

import logging
from typing import Any

from ...data import UserError
from ..storage.checkpoints import Checkpoint
from .phase import Phase

log = logging.getLogger("ginrl")


def check_buffer(phase: Phase, checkpoint: Checkpoint, records: list[dict[str, Any]]) -> None:
    """Refuses to train on from `checkpoint` with less than its buffer held. `records` are the run's logged metrics."""
    then = checkpoint.state["data"]
    now = phase.dataset.metrics()
    if "buffer_steps" not in then or "buffer_steps" not in now:
        return
    capacity = phase.settings.dset_max_size
    if _in_fifo(then) > capacity:  # this phase keeps fewer than the one before
        whole = _in_fifo(now) == capacity
    elif _in_fifo(then) == capacity and now["buffer_trajectories"] == then["buffer_trajectories"]:
        whole = now["buffer_steps"] == then["buffer_steps"]  # older files may have taken the place of missing ones
    else:
        whole = now["buffer_steps"] >= then["buffer_steps"]
    if whole and now["buffer_protected"] >= then["buffer_protected"]:
        return

    loss = (
        f"Part of the replay buffer is missing or damaged: {phase.context.folder.buffer} holds {now['buffer_steps']:,} "
        f"steps in {now['buffer_trajectories']:,} trajectories, and at the checkpoint {checkpoint.path} it held "
        f"{then['buffer_steps']:,} steps in {then['buffer_trajectories']:,}."
    )
    if _was_overtaken(phase, checkpoint, records):
        log.warning("%s The buffer had been full since, and had dropped its oldest.", loss)
    elif phase.settings.allow_missing_buffer:
        log.warning("%s Going on without it.", loss)
    else:
        raise UserError(
            f"{loss} Copy the rest back; or to go on without it, add -b 'Experiment.allow_missing_buffer = True'."
        )


def _in_fifo(sizes: dict[str, float]) -> float:
    return sizes["buffer_trajectories"] - sizes["buffer_protected"]


def _sizes(record: dict[str, Any]) -> dict[str, float]:
    return {name.removeprefix("data/"): value for name, value in record.items() if name.startswith("data/buffer_")}


def _was_overtaken(phase: Phase, checkpoint: Checkpoint, records: list[dict[str, Any]]) -> bool:
    """Whether a later checkpoint, now damaged or gone, may have let a full buffer delete files that this one needs."""
    paths = phase.checkpoints.paths()
    if paths and paths[-1] == checkpoint.path:
        return False
    steps = checkpoint.state["progress"]["env_steps"]
    later = filter(None, (_sizes(record) for record in records if record["env_steps"] > steps))
    return any(_in_fifo(sizes) >= phase.settings.dset_max_size for sizes in later)
