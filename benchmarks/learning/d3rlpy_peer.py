"""Trains one of d3rlpy's algorithms (Seno and Imai, JMLR 2022) and scores it as ginrl scores itself.

It runs in an environment of its own, without ginrl, and prints one JSON line. SAC starts online at once. The others
pretrain on the data and then go on online. All keep the data in their replay buffer.

The algorithms have d3rlpy's defaults, with standardised observations, actions scaled to their bounds, batches of 256,
and for IQL the reward scaling of d3rlpy's own reproduction. The defaults for discrete actions are Atari's, under which
the target network would move three times in a run, so it moves every 100 updates, and CQL has the others' rate.
"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import d3rlpy
import gymnasium as gym
import h5py
import numpy as np
import torch
from d3rlpy import algos, preprocessing
from d3rlpy.dataset import Episode
from peer_task import DEV, FIRST_TRAIN, Scorer, Task, read_d4rl

BATCH_SIZE = 256
GAMMA = 0.99  # d3rlpy's default
STEPS_PER_UPDATE = 2
RACE_INTERVAL = 1000  # updates between scores
OFFLINE_EVALUATIONS = 5
ONLINE_EVALUATIONS = 10
QUIET = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}


def episode(observations: Any, actions: Any, rewards: Any, terminated: Any) -> Episode:
    """d3rlpy keeps one observation for each action, and rewards as a column."""
    observations = np.asarray(observations[: len(actions)], np.float32)
    rewards = np.asarray(rewards, np.float32).reshape(-1, 1)
    return Episode(observations, np.asarray(actions), rewards, bool(terminated))


def read_minari(file: h5py.File) -> list[Episode]:
    return [
        episode(group["observations"], group["actions"], group["rewards"], group["terminations"][-1])
        for group in file.values()
    ]


def read_collected(path: Path) -> Episode:
    with np.load(path) as stored:
        observations = next(stored[key] for key in stored if key.startswith("_OBS_KEY_"))
        return episode(observations, stored["raw_actions"], stored["rews"], stored["dones"].any())


def read_episodes(path: Path) -> list[Episode]:
    """Reads a file in D4RL's layout or in d3rlpy's first, a Minari dataset, or a folder that `ginrl collect` wrote."""
    if (path / "data/main_data.hdf5").exists():
        with h5py.File(path / "data/main_data.hdf5") as file:
            return read_minari(file)
    if path.is_dir():
        return [read_collected(file) for file in sorted(path.glob("*.npz"))]
    with h5py.File(path) as file:
        if "timeouts" in file:
            return [episode(*arrays) for arrays in read_d4rl(file)]
    with path.open("rb") as file:
        return list(d3rlpy.dataset.load_v1(file))


def build(name: str, env: gym.Env) -> tuple[Any, Any]:
    """Returns the algorithm and its explorer. Without an explorer, d3rlpy samples from the policy."""
    shared: dict[str, Any] = {"batch_size": BATCH_SIZE, "observation_scaler": preprocessing.StandardObservationScaler()}
    if isinstance(env.action_space, gym.spaces.Discrete) and name == "sac":
        return algos.DiscreteSACConfig(target_update_interval=100, **shared).create(), None
    if name == "cql":
        config = algos.DiscreteCQLConfig(learning_rate=3e-4, target_update_interval=100, **shared)
        return config.create(), algos.ConstantEpsilonGreedy(0.05)
    shared["action_scaler"] = preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high)
    if name == "sac":
        return algos.SACConfig(**shared).create(), None
    if name == "td3bc":
        return algos.TD3PlusBCConfig(**shared).create(), algos.NormalNoise(std=0.1)
    if name == "rebrac":  # Tarasov et al., arXiv 2305.09836
        layers = partial(d3rlpy.models.VectorEncoderFactory, [256] * 3)
        encoders = {"actor_encoder_factory": layers(), "critic_encoder_factory": layers(use_layer_norm=True)}
        return algos.ReBRACConfig(actor_beta=0.01, **encoders, **shared).create(), algos.NormalNoise(std=0.1)
    reward_scaler = preprocessing.ReturnBasedRewardScaler(multiplier=1000)
    return algos.IQLConfig(reward_scaler=reward_scaler, **shared).create(), None


def run_phase(algo: Any, score: Scorer, interval: int, fit: Callable[..., object], online: bool) -> dict[str, Any]:
    """Leaves the algorithm at its best on dev, with the incoming weights as the first candidate."""
    dev: list[float] = []
    dev_steps: list[int] = []
    with tempfile.NamedTemporaryFile() as best:

        def evaluate(_: Any, epoch: int, step: int) -> None:
            if step % interval == 0:
                dev.append(score(algo.predict, DEV)["mean_return"])
                dev_steps.append(step if online else 0)
                if dev[-1] == max(dev):
                    algo.save_model(best.name)

        evaluate(algo, 0, 0)
        fit(callback=evaluate, **QUIET)
        last = {"heldout_last": score(algo.predict, score.heldout)} if online else {}
        algo.load_model(best.name)
    return {"dev": dev, "dev_steps": dev_steps, "heldout": score(algo.predict, score.heldout), **last}


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(["cql", "iql", "rebrac", "sac", "td3bc"]))
@click.option("--env", "env_id", required=True)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--entries", type=click.IntRange(1), help="Show only so many of the observation's first entries.")
@click.option("--seed", type=int, default=0)
@click.option("--updates", type=click.IntRange(OFFLINE_EVALUATIONS), default=5000, help="Of pretraining.")
@click.option("--steps", type=click.IntRange(ONLINE_EVALUATIONS), default=50_000, help="Online.")
@click.option("--heldout", type=click.IntRange(1), default=50, help="Episodes.")
@click.option("--n-step", type=click.IntRange(1), default=1, help="Rewards in a TD target.")
@click.option("--race", is_flag=True, help="Only print a dev score every 1,000 updates.")
def main(
    name: str,
    env_id: str,
    data: Path,
    entries: int | None,
    seed: int,
    updates: int,
    steps: int,
    heldout: int,
    n_step: int,
    race: bool,
) -> None:
    torch.set_flush_denormal(True)  # numbers under 1e-38 would slow the updates
    d3rlpy.seed(seed)
    task = Task(env_id, entries)
    score = Scorer(task, heldout)
    env = task.make()
    env.reset(seed=FIRST_TRAIN + seed)
    episodes = [
        episode(it.observations[:, :entries], it.actions, it.rewards, it.terminated) for it in read_episodes(data)
    ]
    picker = d3rlpy.dataset.MultiStepTransitionPicker(n_step, GAMMA) if n_step > 1 else None
    buffer = d3rlpy.dataset.ReplayBuffer(d3rlpy.dataset.InfiniteBuffer(), picker, episodes=episodes, env=env)
    algo, explorer = build(name, env)
    algos.utility.build_scalers_with_transition_picker(algo, buffer)
    algo.build_with_dataset(buffer)

    def fit_offline(**options: Any) -> None:
        algo.fit(buffer, n_steps=updates, n_steps_per_epoch=updates, **options)

    def fit_online(**options: Any) -> None:
        algo.fit_online(env, buffer, explorer, steps, steps, update_interval=STEPS_PER_UPDATE, **options)

    if race:
        for fit, interval in ((fit_offline, RACE_INTERVAL), (fit_online, STEPS_PER_UPDATE * RACE_INTERVAL)):
            fit(callback=lambda _, __, step, every=interval: step % every or score.report(algo.predict), **QUIET)
        return
    phases = {}
    if name != "sac":
        phases["pretrain"] = run_phase(algo, score, updates // OFFLINE_EVALUATIONS, fit_offline, online=False)
        phases["pretrain"] |= {"env_steps": 0, "updates": algo.grad_step}
    phases["finetune"] = run_phase(algo, score, steps // ONLINE_EVALUATIONS, fit_online, online=True)
    phases["finetune"] |= {"env_steps": steps, "updates": algo.grad_step}
    click.echo(json.dumps({"peer": f"d3rlpy {d3rlpy.__version__}, gymnasium {gym.__version__}", "phases": phases}))


if __name__ == "__main__":
    main()
