"""Films the best and the worst dev episode of a phase's selected checkpoint, for the report and for wandb."""

import copy
import io
import logging
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...data import UserError
from ...envs import MultiTask
from ...envs.scenarios import FixedScenarios
from ..loading.opponents import load_opponent
from ..metrics.tracking import Wandb
from ..rollout.camera import Camera
from ..rollout.evaluation import scenarios_to_score
from ..runtime.files import write_output
from ..storage.dev_episodes import DevEpisodes
from .phase import Phase

MOST_FRAMES = 80  # of a film; a longer episode is shown as a time-lapse
FRAME_MILLISECONDS = 100
SHORTEST_MILLISECONDS = 3000  # a film of few frames is slowed down


def is_filmed(phase: Phase) -> bool:
    """Whether the environment renders, and the phase is the last or logs to wandb."""
    parts = phase.task.tasks.values() if isinstance(phase.task, MultiTask) else [phase.task]
    if phase.settings.env_mode == "robot":  # it would have to be opened again, and to move
        return False
    if not (phase.runtime.writes and all(part and part.renders for part in parts)):
        return False
    return phase.settings.log_to_wandb or phase.name == phase.context.folder.record()["phases"][-1]


def film(phase: Phase) -> None:
    """Plays the two episodes again with the learner's present weights. A failure costs only the films."""
    try:
        _film(phase)
    except Exception as error:
        cause = str(error).strip().splitlines()[-1] if isinstance(error, UserError) else repr(error)
        logging.getLogger("ginrl").info("%s is not filmed: %s", phase.name, cause)


def _film(phase: Phase) -> None:
    stored = DevEpisodes(phase.context.folder, phase.name)
    if not (extremes := stored.extremes()):
        return
    with tempfile.TemporaryDirectory() as frames:
        _play(phase, list(extremes.values()), Path(frames))
        for number, path in enumerate(stored.films.values()):
            write_output(path, _animation(sorted(Path(frames).glob(f"{number}-*"))))
    for tracker in phase.context.trackers:
        if isinstance(tracker, Wandb):
            tracker.attach(stored.films, phase.name)
            phase.logger.log()  # the record that they go with


def _play(phase: Phase, rows: Sequence[dict[str, Any]], frames: Path) -> None:
    task = phase.settings.require_task("film")
    dev = {(each.seed, each.task): each for each in scenarios_to_score(task, "dev", phase.settings.dev_episodes)}
    scenarios = FixedScenarios([dev[row["seed"], row["task"]] for row in rows])
    shots = [set(np.linspace(0, row["length"], MOST_FRAMES).round().astype(int).tolist()) for row in rows]

    settings = copy.copy(phase.settings)
    settings.task = copy.copy(task)
    vars(settings.task)["make"] = partial(Camera, task, frames, shots)
    vars(settings).update(env_mode="async", eval_actors=1, env_restarts=0)
    with settings.collector("dev", phase.spaces, phase.context.bindings, load_opponent=load_opponent) as collector:
        collector.run(phase.learner.policy(False, task.seats), scenarios, greedy=settings.greedy(training=False))


def _animation(frames: Sequence[Path]) -> bytes:
    first, *rest = (Image.open(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    duration = max(FRAME_MILLISECONDS, SHORTEST_MILLISECONDS // len(frames))
    first.save(gif := io.BytesIO(), "gif", save_all=True, append_images=rest, duration=duration, loop=0)
    return gif.getvalue()
