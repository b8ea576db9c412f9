"""The models and data that are measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gin
import numpy as np
from gymnasium.spaces import Box, Discrete

from ginrl.agent import Agent
from ginrl.agent.learner import Setup
from ginrl.data import Dataset, Sampling, Spaces, Storage, Trajectory, Window
from ginrl.encoders import FFTstepEncoder, FlashAttention, TformerTrajEncoder
from ginrl.experiments.runtime.distributed import DistributedRuntime
from ginrl.experiments.runtime.optim import Optim

INPUTS = 32
DISCRETE = Spaces(Box(-np.inf, np.inf, (INPUTS,)), Discrete(9))
CONTINUOUS = Spaces(Box(-np.inf, np.inf, (INPUTS,)), Box(-1, 1, (6,)))


@dataclass(frozen=True)
class Size:
    d_model: int
    d_ff: int
    heads: int
    layers: int
    d_head: int  # the width of the actor and critics
    windows: int
    steps: int


SIZES = {"small": Size(128, 512, 4, 2, 128, 16, 64), "reference": Size(512, 2048, 8, 3, 300, 8, 128)}


def coefficients(spaces: Spaces) -> dict[str, float]:
    return (
        {"online_coeff": 0.0, "offline_coeff": 1.0}
        if spaces is DISCRETE
        else {"online_coeff": 1.0, "offline_coeff": 0.1}
    )


def episode(spaces: Spaces, steps: int, rng: np.random.Generator) -> Trajectory:
    observations = {"observation": rng.standard_normal((steps + 1, INPUTS), np.float32)}
    actions = spaces.actions.decode(spaces.actions.random(rng, steps))
    return Trajectory(observations, actions, rng.standard_normal(steps, np.float32), terminated=True)


class OneBatch(Dataset):
    """The same windows at every draw, so that every repeat does the same work. Ragged ones are 16 steps or more."""

    def __init__(self, spaces: Spaces, size: Size, ragged: bool) -> None:
        lengths = np.linspace(16, size.steps, size.windows).round() if ragged else [size.steps] * size.windows
        self.windows = [
            Window(episode(spaces, int(n), np.random.default_rng(i)), 0, int(n)) for i, n in enumerate(lengths)
        ]

    def open(self, storage: Storage, state: dict[str, Any] | None = None) -> None:
        pass

    def steps(self, split: str = "train") -> int:
        return sum(window.stop for window in self.windows)

    def sample(self, rng: np.random.Generator, count: int, sampling: Sampling, split: str = "train") -> list[Window]:
        return self.windows


def make_agent(
    spaces: Spaces,
    size: Size,
    data: Dataset,
    runtime: DistributedRuntime,
    attention: Callable[..., Any] = FlashAttention,
    **settings: Any,
) -> Agent:
    gin.parse_config([f"Actor.d_hidden = {size.d_head}", f"NCritics.d_hidden = {size.d_head}"])
    sizes = {"d_model": size.d_model, "d_ff": size.d_ff, "n_heads": size.heads, "n_layers": size.layers}
    traj = partial(TformerTrajEncoder, **sizes, attention_type=attention)
    machine = {"device": runtime.device, "autocast": runtime.autocast}
    setup = Setup(
        spaces, data, FFTstepEncoder, traj, Sampling(size.steps), size.windows, updates_per_epoch=10**9, **machine
    )
    return Agent(setup, **coefficients(spaces), **settings).to(runtime.device)


def updating(agent: Agent, runtime: DistributedRuntime) -> Callable[[], float]:
    """Work in real steps: one whole update, from packing the batch to moving the targets."""
    updates, steps = agent.learn([], Optim(agent, runtime, 1e-4, 500, 1e-3, 1.0)), agent.setup.dataset.steps()
    return lambda: (next(updates), steps)[1]


def storage_in(folder: Path, spaces: Spaces = DISCRETE) -> Storage:
    return Storage(spaces, folder / "buffer", folder / "scratch")
