"""Collection with a random policy, in steps per wall second."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ginrl.agent.learner import Policy
from ginrl.agent.policy import RandomPolicy
from ginrl.data import Dataset, Spaces, Timesteps
from ginrl.data.spaces import BARE
from ginrl.envs import GymTask, Task
from ginrl.envs.pool import AsyncPool
from ginrl.experiments import Experiment
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.rollout.collector import Collector
from ginrl.experiments.rollout.recording import Rollout

from .environments import Synthetic
from .table import Rows
from .timing import REPEATS, Work, rates, wall_clock

ENVIRONMENTS, STEPS = 8, 20
TASKS = {
    "2 ms a step": GymTask(Synthetic, {"seconds": 0.002, "shape": (4,)}),
    "84x84x3 images": GymTask(Synthetic, {"seconds": 0.0, "shape": (84, 84, 3)}),
    "CartPole-v1": GymTask("CartPole-v1"),
}


class Masses(gym.vector.VectorEnv):
    """Point masses in tensors, as a GPU simulator gives them. An episode ends after 200 steps on average."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = gym.spaces.Box(-np.inf, np.inf, (24,)), gym.spaces.Box(-1, 1, (12,))

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.state = torch.zeros(num_envs, 24)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.state.normal_(), {}

    def step(self, actions: Any) -> tuple[Any, ...]:
        final = self.state + 0.05 * torch.cat([self.state[:, 12:], actions], 1)
        ended = torch.rand(self.num_envs) < 1 / 200
        self.state = torch.where(ended[:, None], torch.randn_like(final), final)
        return self.state, -final.square().mean(1), torch.zeros_like(ended), ended, {"final_obs": final}


MEMBERS = 1024
VECTORS = {"tensors, 200 steps an episode": GymTask(Masses), "CartPole-v1, 22 steps an episode": GymTask("CartPole-v1")}


def collecting(task: Task, workers: int, stack: ExitStack) -> Work:
    spaces = task.spaces()
    pool = stack.enter_context(closing(AsyncPool(task, "train", None, spaces, ENVIRONMENTS, workers)))
    collector, scenarios = Collector(pool, spaces, task.name, lambda: 1000), task.scenarios("train")
    return lambda: collector.run(RandomPolicy(spaces, 0), scenarios, STEPS).steps


def collecting_plainly(task: Task, stack: ExitStack) -> Work:
    """Gymnasium's own process per environment, with each step appended to a list."""
    envs = stack.enter_context(closing(gym.vector.AsyncVectorEnv([partial(task.make, "train")] * ENVIRONMENTS)))
    envs.reset(seed=0)
    return lambda: ENVIRONMENTS * len([envs.step(envs.action_space.sample()) for _ in range(STEPS)])


def collection(repeats: int = REPEATS) -> Rows:
    for name, task in TASKS.items():
        with ExitStack() as stack:
            plain = collecting_plainly(task, stack)  # first: its forks must not inherit our workers' sockets
            works = {"1 worker": collecting(task, 1, stack), "2 workers": collecting(task, 2, stack), "plain": plain}
            row = rates(works, repeats, wall_clock, 0.5)
        yield name, row | {"x 1 worker": row["2 workers"] / row["1 worker"], "x plain": row["2 workers"] / row["plain"]}


def vectorized(repeats: int = REPEATS) -> Rows:
    """Steps per CPU second from 1,024 environments and an untrained default agent, beside the two of them alone."""
    for name, task in VECTORS.items():
        with ExitStack() as stack:
            stack.enter_context(ConfigRequest(["online"]).load().active())
            experiment = Experiment(task=task, env_mode="already_vectorized", parallel_actors=MEMBERS)
            spaces = experiment.find_spaces()
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            experiment.data.open(experiment.storage(spaces, folder / "buffer", folder / "scratch", True, {}))
            learner = experiment.make_learner(spaces)
            collector = stack.enter_context(experiment.collector("train", spaces, (), None, lambda: 1000, capped=False))
            collect = partial(collector.run, learner.policy(False, MEMBERS), task.scenarios("train"), STEPS)
            envs = stack.enter_context(closing(task.make_vector("train", MEMBERS)))
            works = {
                "alone": stepping(envs, learner.policy(False, MEMBERS), spaces),
                "collected": lambda collect=collect: collect().steps,
                "stored too": partial(storing, collect, experiment.data),
            }
            row = rates(works, repeats, seconds=0.5)
        yield name, row | {f"cost {key}": row["alone"] / row[key] for key in ("collected", "stored too")}


def stepping(envs: gym.vector.VectorEnv, policy: Policy, spaces: Spaces) -> Work:
    """The environments' steps and the network's, with nothing checked or kept."""
    slots, time = np.arange(MEMBERS), np.zeros(MEMBERS, np.int64)
    rl2 = np.zeros((MEMBERS, spaces.rl2_width), np.float32)
    observations = envs.reset(seed=0)[0]
    like = torch.as_tensor if isinstance(observations, torch.Tensor) else np.asarray

    def work() -> int:
        nonlocal observations, time
        for _ in range(STEPS):
            decision = policy.act(slots, Timesteps.of({BARE: np.asarray(observations)}, rl2, time), False)
            observations, _, terminated, truncated, _ = envs.step(like(spaces.actions.decode(decision.actions)))
            time = np.where(np.asarray(terminated | truncated), 0, time + 1)
        return STEPS * MEMBERS

    return work


def storing(collect: Callable[[], Rollout], dataset: Dataset) -> int:
    rollout = collect()
    dataset.add(rollout.trajectories)
    return rollout.steps
