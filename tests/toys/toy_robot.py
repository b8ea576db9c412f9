"""A stand-in for a device, which notes in a file all that happens to it."""

import json
import os
import time
from pathlib import Path

import gin
import gymnasium as gym
import numpy as np
from filelock import FileLock

LENGTH = 7  # steps of an episode


@gin.configurable
class Device(gym.Env):
    """Its last step succeeds. A person takes steps 2 and 3 of every other episode."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Box(-1, 1, (2,))
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, folder=None, corrected=False, has_port=True):
        self.folder, self.corrected, self.steps = Path(folder), corrected, 0
        self.port = FileLock(self.folder / "port")
        if has_port:
            self.port.acquire(timeout=0)
        self.note("open", os.getpid())

    def note(self, *event):
        with (self.folder / "events").open("a") as file:
            print(json.dumps(event), file=file)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        if (hold := self.folder / "hold").exists() and self.steps == int(hold.read_text()):
            self.note("held")
            time.sleep(600)
        self.time, self.steps = self.time + 1, self.steps + 1
        self.note("step", action.tolist())
        info = {"success": self.time == LENGTH}
        if self.corrected and self.steps // LENGTH % 2 and self.time in (3, 4):
            info["intervene_action"] = np.array([0.5, 1.25])
        return np.float32([self.time]), float(self.time == LENGTH), self.time == LENGTH, False, info

    def close(self):
        self.note("close")
        self.port.release()


def events(folder):
    path = folder / "events"
    return [json.loads(line)[0] for line in path.read_text().split("\n")[:-1]] if path.exists() else []
