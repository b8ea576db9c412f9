"""Films one episode."""

from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np

from ..data.dataset import Split
from ..data.errors import UserError, import_extra
from ..envs import Task
from .acting import TrainedPolicy
from .evaluation import first_scenarios


def _frame(env: gym.Env, task: Task) -> np.ndarray:
    try:
        frame = env.render()
    except (gym.error.DependencyNotInstalled, NotImplementedError) as error:
        raise UserError(f"{task.name} cannot draw itself: {error!r}") from error
    if not isinstance(frame, np.ndarray) or frame.ndim != 3:
        raise UserError(f"{task.name}'s `render` must return an RGB array when render_mode is 'rgb_array'.")
    return frame


def film(policy: TrainedPolicy, task: Task, split: Split, greedy: bool, max_steps: int, path: Path) -> None:
    """The split's first scenario, as .mp4 or .gif."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UserError(f"The video {path} must end in .mp4 or .gif.")
    imageio = import_extra("imageio.v2", "video")
    (scenario,) = first_scenarios(task, split, 1)
    with closing(task.make_rendered(split)) as env:
        observation, _ = env.reset(seed=scenario.seed, options=scenario.parameters)
        first, reward, fps = _frame(env, task), 0.0, env.metadata.get("render_fps", 30)
        pace = {"fps": fps, "macro_block_size": 2} if path.suffix.lower() == ".mp4" else {"duration": 1000 / fps}
        path.parent.mkdir(parents=True, exist_ok=True)
        with imageio.get_writer(path, mode="I", **pace) as writer:
            writer.append_data(first)
            for _ in range(max_steps):
                observation, reward, terminated, truncated, _ = env.step(policy.act(observation, float(reward), greedy))
                writer.append_data(_frame(env, task))
                if terminated or truncated:
                    break
