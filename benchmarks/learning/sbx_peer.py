"""Trains SBX (stable-baselines3 in JAX) online, and prints a dev score every 2,000 updates until it is stopped.

It runs in an environment of its own, without ginrl. Observations are standardised by the data, returns are of three
steps, and half of each batch is from the data, as in RLPD (Ball et al., arXiv 2302.02948). Actions lie in [-1, 1].
"""

from functools import partial
from pathlib import Path
from typing import Any

import click
import gymnasium as gym
import h5py
import numpy as np
import sbx
import torch
from peer_task import FIRST_TRAIN, Arrays, Scorer, Task, read_d4rl
from stable_baselines3.common.buffers import NStepReplayBuffer

INTERVAL = 2000  # updates between scores
N_STEP = 3
STEPS = 10  # between calls of the compiled loop of updates
NORMED = {"layer_norm": True}
SETTINGS = {
    "sac": partial(sbx.SAC, gradient_steps=2 * STEPS, policy_delay=2, policy_kwargs=NORMED),
    "droq": partial(sbx.SAC, gradient_steps=10 * STEPS, policy_delay=10, policy_kwargs=NORMED | {"dropout_rate": 0.01}),
    # Its default critics are too wide for a CPU.
    "crossq": partial(sbx.CrossQ, gradient_steps=STEPS, policy_kwargs={"net_arch": [256, 256]}),
}


def buffer_of(episodes: list[Arrays], model: Any) -> NStepReplayBuffer:
    """A timeout's last step is left out, since the file lacks the observation after it."""
    rows = []
    for observations, actions, rewards, terminated in episodes:
        count = len(actions) - (not terminated)
        last = np.arange(len(actions)) == count - 1
        columns = (observations, np.roll(observations, -1, 0), actions, rewards, last, last & (not terminated))
        rows.append([column[:count] for column in columns])
    columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
    spaces = (model.observation_space, model.action_space)
    buffer = NStepReplayBuffer(len(columns[0]) + 1, *spaces, "cpu", n_steps=N_STEP, gamma=model.gamma)
    buffer.pos = len(columns[0])
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    for name, column in zip(names, columns, strict=True):
        getattr(buffer, name)[:-1, 0] = column
    return buffer


def mix_in(data: NStepReplayBuffer, model: Any) -> None:
    """Interleaves the two buffers' rows, since SBX cuts one draw into the batches of several updates."""
    sources = (data.sample, model.replay_buffer.sample)

    def sample(count: int, env: Any = None) -> Any:
        fixed, fresh = (source(count // 2) for source in sources)
        return type(fixed)(*(torch.stack(pair, 1).flatten(0, 1) for pair in zip(fixed, fresh, strict=True)))

    model.replay_buffer.sample = sample


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(list(SETTINGS)))
@click.option("--env", "env_id", required=True)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True, help="In D4RL's layout.")
@click.option("--seed", type=int, default=0)
def main(name: str, env_id: str, data: Path, seed: int) -> None:
    with h5py.File(data) as file:
        episodes = read_d4rl(file)
        mean, std = file["observations"][:].mean(0), file["observations"][:].std(0)

    def standardized(observations: np.ndarray) -> np.ndarray:
        return (observations - mean) / std

    task = Task(env_id)
    score = Scorer(task)
    env = gym.wrappers.TransformObservation(task.make(), standardized, None)
    shared = {"learning_rate": 1e-3, "n_steps": N_STEP, "train_freq": STEPS, "ent_coef": "auto_0.1"}
    model = SETTINGS[name]("MlpPolicy", env, seed=FIRST_TRAIN + seed, **shared)
    mix_in(buffer_of([(standardized(observations), *rest) for observations, *rest in episodes], model), model)
    while True:
        model.learn(INTERVAL * STEPS // model.gradient_steps, reset_num_timesteps=False)
        score.report(lambda observations: model.predict(standardized(observations), deterministic=True)[0])


if __name__ == "__main__":
    main()
