"""Saves an environment's frames. This runs in a worker, so that a graphics driver cannot take the run down with it."""

import os
import time
from collections.abc import Iterable
from ctypes.util import find_library
from pathlib import Path
from typing import Any

from PIL import Image

from ...data.dataset import Split
from ...envs import Task

LONGEST_SIDE = 320  # pixels
DRAWING_SECONDS = 3.0  # for an episode; a slow renderer, such as MuJoCo's without a GPU, leaves frames out


def draw_without_display() -> None:
    """Lets MuJoCo draw through EGL where there is no display. It reads this choice when it is first imported."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a screen, and complains
    if not os.environ.get("DISPLAY") and find_library("EGL"):
        os.environ.setdefault("MUJOCO_GL", "egl")


class Camera:
    """One of the task's environments, which saves frames as FOLDER/EPISODE-STEP.bmp.

    `shots` gives the steps to draw, for each episode in turn. The last two arguments are those of `Task.make`.
    """

    def __init__(self, task: Task, folder: Path, shots: Iterable[set[int]], split: Split, script: None) -> None:
        draw_without_display()
        self.env: Any = task.make_rendered(split)
        self._folder = folder
        self._episodes = enumerate(shots)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **start: Any) -> Any:
        self._episode, self._shots = next(self._episodes)
        self._step, self._spent = 0, 0.0
        return self._drawn(self.env.reset(**start))

    def step(self, action: Any) -> Any:
        self._step += 1
        return self._drawn(self.env.step(action))

    def _drawn(self, result: Any) -> Any:
        if self._step in self._shots and self._spent * max(self._shots) <= DRAWING_SECONDS * self._step:
            started = time.monotonic()
            frame = Image.fromarray(self.env.render())
            frame.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BOX)
            frame.save(self._folder / f"{self._episode}-{self._step:09d}.bmp")
            self._spent += time.monotonic() - started if self._step else 0.0  # the first frame starts the renderer
        return result
