"""PPO beside stable-baselines3, with the same network and settings: steps per CPU second, and learning per step."""

import json
import statistics
import tempfile
import time
from pathlib import Path

from ginrl.data.errors import import_extra
from ginrl.experiments import train

from .timing import Rows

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


def theirs(seed: int, rollouts: int) -> float:
    """Its defaults are those of learners/ppo.gin, but for Adam's epsilon."""
    env = import_extra("stable_baselines3.common.env_util", "bench").make_vec_env(ENVIRONMENT, ACTORS, seed)
    options = {"n_steps": STEPS, "seed": seed, "device": "cpu", "policy_kwargs": {"optimizer_kwargs": {"eps": 1e-8}}}
    model = import_extra("stable_baselines3", "bench").PPO("MlpPolicy", env, **options).learn(rollouts * ACTORS * STEPS)
    return statistics.mean(episode["r"] for episode in model.ep_info_buffer)


def ppo(repeats: int, rollouts: int = 15) -> Rows:
    """Each repeat is a seed."""
    ours(0, 1), theirs(0, 1)  # imports, and first calls
    for seed in range(repeats):
        speeds, returns = {}, {}
        for name, learn in (("ginrl", ours), ("SB3", theirs)):
            started = time.process_time()
            returns[f"{name} return"] = learn(seed, rollouts)
            speeds[name] = rollouts * ACTORS * STEPS / (time.process_time() - started)
        yield f"seed {seed}", {**speeds, "x SB3": speeds["ginrl"] / speeds["SB3"], **returns}
