"""Collection with a random policy, in steps per wall second, and how long the commands take to start."""

import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial

import gymnasium as gym

from ginrl.agent.policy import RandomPolicy
from ginrl.envs import GymTask, Task
from ginrl.envs.pool import AsyncPool
from ginrl.experiments.rollout.collector import Collector

from .environments import Synthetic
from .table import Rows
from .timing import REPEATS, Work, rates, wall_clock

ENVIRONMENTS, STEPS = 8, 20
TASKS = {
    "2 ms a step": GymTask(Synthetic, {"seconds": 0.002, "shape": (4,)}),
    "84x84x3 images": GymTask(Synthetic, {"seconds": 0.0, "shape": (84, 84, 3)}),
    "CartPole-v1": GymTask("CartPole-v1"),
}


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


def startup(repeats: int = REPEATS) -> Rows:
    commands = {
        "ginrl --help": ["-m", "ginrl.experiments", "--help"],
        "ginrl configs": ["-m", "ginrl.experiments", "configs"],
        "import torch": ["-c", "import torch"],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    works = {name: lambda words=words: bool(run([sys.executable, *words])) for name, words in commands.items()}
    yield "seconds", {name: 1 / rate for name, rate in rates(works, min(repeats, 3), wall_clock).items()}
