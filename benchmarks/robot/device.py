"""Makes any environment behave as a device does."""

import json
import os
import time
from pathlib import Path
from typing import Any

import gymnasium as gym

from ginrl.envs import GymTask

ENV = f"{__file__}:Device"


class Device(gym.Wrapper):
    """Takes a step in real time, and notes in the file `log` when it is opened and closed, and how each episode went.

    A wait is the time from the end of one step or reset to the start of the next.
    """

    def __init__(self, log: str, env_id: str, hertz: float, kwargs: Any = None, limit: int | None = None) -> None:
        self._log, self._period = Path(log), 1 / hertz if hertz else 0.0
        self._note("open")
        super().__init__(GymTask(env_id, kwargs, max_episode_steps=limit).make("train"))
        self._ready = time.monotonic()
        self._steps = 0

    def _note(self, event: str, **facts: Any) -> None:
        with self._log.open("a") as file:
            print(json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **facts}), file=file)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._episode = {"seed": seed, "rest": time.monotonic() - self._ready if self._steps else 0.0, "waits": []}
        result = self.env.reset(seed=seed, options=options)
        self._ready = time.monotonic()
        return result

    def step(self, action: Any) -> tuple[Any, ...]:  # pyright: ignore
        self._episode["waits"].append(time.monotonic() - self._ready)
        time.sleep(self._period)
        result = self.env.step(action)
        self._steps += 1
        if result[2] or result[3]:
            self._note("episode", **self._episode)
        self._ready = time.monotonic()
        return result

    def close(self) -> None:
        self.env.close()
        self._note("close", steps=self._steps)


def binding(log: Path, **arguments: Any) -> str:
    """Goes with `--env ENV`."""
    return f"GymTask.kwargs = {arguments | {'log': str(log.absolute())}!r}"


def events(log: Path, kind: str) -> list[dict[str, Any]]:
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == kind]
