"""Records a video of one episode."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ...data import Spaces
from ...data.dataset import Split
from ...data.errors import UserError, import_extra
from ...envs import EnvAdapter, Scenario, Task
from ...envs.teams import Team
from ..loading.acting import TrainedPolicy
from ..rollout.evaluation import first_scenarios


def _frame(env: Any, task: Task) -> np.ndarray:
    try:
        frame = env.render()
    except (gym.error.DependencyNotInstalled, NotImplementedError) as error:
        raise UserError(f"{task.name} cannot draw itself: {error!r}") from error
    if not isinstance(frame, np.ndarray) or frame.ndim != 3:
        raise UserError(f"{task.name}'s `render` must return an RGB array when render_mode is 'rgb_array'.")
    return frame


def _play(
    env: Any,
    task: Task,
    spaces: Spaces,
    scenario: Scenario,
    policy: Callable[[str | None], TrainedPolicy],
    greedy: bool,
) -> Iterator[None]:
    """Plays the scenario to its end. Yields after the reset and after each step, so that a frame can be drawn."""
    observation, info = env.reset(seed=scenario.seed, options=scenario.options)
    team = Team(env) if task.agents else None
    policies = [policy(agent) for agent in task.agents or [None]]
    outcomes = team.reset_outcomes(observation, info) if team else [(0, (observation, 0.0, False, False, info))]
    with_mask = EnvAdapter().mask_mover(spaces)
    yield
    while actions := {
        seat: policies[seat].act(with_mask(seen, info, env, ended=False), float(reward), greedy)
        for seat, (seen, reward, terminated, truncated, info) in outcomes
        if not (terminated or truncated)
    }:
        outcomes = team.step_outcomes(*team.step(actions)) if team else [(0, env.step(actions[0]))]
        yield


def record_video(
    policy: Callable[[str | None], TrainedPolicy],
    task: Task,
    spaces: Spaces,
    split: Split,
    greedy: bool,
    max_steps: int,
    path: Path,
) -> None:
    """Writes the split's first scenario as .mp4 or .gif. `policy(agent)` makes each agent's policy."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UserError(f"The video {path} must end in .mp4 or .gif.")
    imageio = import_extra("imageio.v2", "video")
    (scenario,) = first_scenarios(task, split, 1)
    with closing(EnvAdapter().adapt(task.make_rendered(split), task.name)) as env:
        frames = (_frame(env, task) for _ in _play(env, task, spaces, scenario, policy, greedy))
        first = next(frames)  # before the file is opened, so that a task that cannot draw leaves none
        fps = getattr(env, "metadata", {}).get("render_fps", 30)
        options = {"fps": fps, "macro_block_size": 2} if path.suffix.lower() == ".mp4" else {"duration": 1000 / fps}
        path.parent.mkdir(parents=True, exist_ok=True)
        with imageio.get_writer(path, mode="I", **options) as writer:
            writer.append_data(first)
            for frame in islice(frames, max_steps):
                writer.append_data(frame)
