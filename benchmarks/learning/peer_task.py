"""What the peers share: the data, the environment, and scoring as ginrl scores itself. It needs no ginrl."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import h5py
import numpy as np

# ginrl's seeds.
DEV = range(10)
FIRST_HELDOUT = 1_000_000
FIRST_TRAIN = 2_000_000

Predict = Callable[[np.ndarray], np.ndarray]  # the greedy actions for a batch of observations
Arrays = tuple[Any, Any, Any, Any]  # an episode's observations, actions and rewards, and whether it terminated


def read_d4rl(file: h5py.File) -> list[Arrays]:
    ends = np.flatnonzero(file["terminals"][:] | file["timeouts"][:]) + 1
    columns = [np.split(file[key][:], ends)[:-1] for key in ("observations", "actions", "rewards", "terminals")]
    return [(*arrays, terminals[-1]) for *arrays, terminals in zip(*columns, strict=True)]


@dataclass
class Task:
    """An environment, of whose observation only the first `entries` are shown. None shows all."""

    env_id: str
    entries: int | None = None

    def make(self) -> gym.Env:
        env = gym.make(self.env_id)
        box = env.observation_space
        shown = gym.spaces.Box(box.low[: self.entries].astype(np.float32), box.high[: self.entries].astype(np.float32))
        return gym.wrappers.TransformObservation(env, lambda whole: whole[: self.entries].astype(np.float32), shown)


class Scorer:
    """Plays greedy episodes side by side. As in ginrl, an episode's success is that of its last step."""

    def __init__(self, task: Task, heldout_episodes: int = 0) -> None:
        self.envs = [task.make() for _ in DEV]
        self.heldout = range(FIRST_HELDOUT, FIRST_HELDOUT + heldout_episodes)

    def __call__(self, predict: Predict, seeds: range) -> dict[str, float]:
        total = 0.0
        successes = []
        for start in range(0, len(seeds), len(self.envs)):
            live = [(env, env.reset(seed=seed)[0]) for env, seed in zip(self.envs, seeds[start:], strict=False)]
            while live:
                actions = predict(np.array([observation for _, observation in live]))
                going_on = []
                for (env, _), action in zip(live, actions, strict=True):
                    observation, reward, terminated, truncated, info = env.step(action)
                    total += float(reward)
                    if not (terminated or truncated):
                        going_on.append((env, observation))
                    elif "success" in info:
                        successes.append(info["success"])
                live = going_on
        return {"mean_return": total / len(seeds)} | ({"mean_success": float(np.mean(successes))} if successes else {})

    def report(self, predict: Predict) -> None:
        """Prints the dev score as a line of ginrl's metrics, for the race to read."""
        print(json.dumps({"dev/mean_return": self(predict, DEV)["mean_return"]}), flush=True)
