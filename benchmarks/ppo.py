"""PPO beside stable-baselines3, with the same network and settings: steps per CPU second, and learning per step."""

import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ginrl.data.errors import import_extra
from ginrl.experiments import train

from .table import Rows
from .timing import cpu_seconds

ENVIRONMENT, ACTORS, STEPS = "CartPole-v1", 8, 256


def ours(seed: int, rollouts: int) -> float:
    """A whole run, with its checks, checkpoints and logs. Returns the mean of the last 100 training episodes."""
    settings = {"epochs": rollouts, "parallel_actors": ACTORS, "train_timesteps_per_epoch": STEPS, "env_mode": "sync"}
    settings |= {"val_interval": rollouts, "dev_episodes": 1, "score_heldout": False}
    bindings = [f"Experiment.{name} = {value!r}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        train("learners/ppo.gin", [*bindings, f"GymTask.env_id = {ENVIRONMENT!r}", f"Run.seed = {seed}"], folder)
        records = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    return [record["recent/mean_return"] for record in records if "recent/mean_return" in record][-1]


def their_model(seed: int) -> Any:
    """Its defaults are those of learners/ppo.gin, but for Adam's epsilon."""
    env = import_extra("stable_baselines3.common.env_util", "bench").make_vec_env(ENVIRONMENT, ACTORS, seed)
    options = {"n_steps": STEPS, "seed": seed, "device": "cpu", "policy_kwargs": {"optimizer_kwargs": {"eps": 1e-8}}}
    return import_extra("stable_baselines3", "bench").PPO("MlpPolicy", env, **options)


def theirs(seed: int, rollouts: int) -> float:
    model = their_model(seed).learn(rollouts * ACTORS * STEPS)
    return statistics.mean(episode["r"] for episode in model.ep_info_buffer)


def timed(run: Callable[[int, int], float], seed: int, rollouts: int) -> tuple[float, float]:
    """Returns the steps per CPU second of one run, with the compiler's time, and its return."""
    started = cpu_seconds()
    mean_return = run(seed, rollouts)
    return rollouts * ACTORS * STEPS / (cpu_seconds() - started), mean_return


def ppo(repeats: int = 3, rollouts: int = 15) -> Rows:
    """Each repeat is a seed. A side's speed is the median over the seeds, and so is its ratio to SB3's."""
    sides = {"SB3": theirs, "ginrl": ours}
    for run in sides.values():
        run(0, 1)  # imports, and first calls
    seeds = [{side: timed(run, seed, rollouts) for side, run in sides.items()} for seed in range(repeats)]
    for side in sides:
        row = {
            "steps per CPU second": statistics.median(each[side][0] for each in seeds),
            "x SB3": statistics.median(each[side][0] / each["SB3"][0] for each in seeds),
        }
        yield side, row | {f"return, seed {seed}": each[side][1] for seed, each in enumerate(seeds)}
