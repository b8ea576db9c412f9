"""The update of the config that people run first: `offline_to_online`'s fine-tuning phase, sampling included."""

import tempfile
import time
from pathlib import Path

import gin
import gymnasium as gym
import h5py
import numpy as np

from ginrl.data import Spaces, Trajectory
from ginrl.experiments.experiment import experiment_of
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.runtime.distributed import DistributedRuntime

from .table import Rows
from .timing import REPEATS, rates

CONFIG = "offline_to_online"
ENVIRONMENTS = ("Pendulum-v1", "CartPole-v1")  # one of each kind of action
UPDATES = 100  # in an epoch
EPISODES = 100  # in the fixed data, and as many in the replay buffer
EPISODE_STEPS = 200


def made_up_episodes(spaces: Spaces, rng: np.random.Generator) -> list[Trajectory]:
    episodes = []
    for _ in range(EPISODES):
        observations = rng.uniform(-0.2, 0.2, (EPISODE_STEPS + 1, *spaces.shapes["observation"])).astype(np.float32)
        actions = spaces.actions.decode(spaces.actions.random(rng, EPISODE_STEPS))
        rewards = rng.standard_normal(EPISODE_STEPS, np.float32)
        episodes.append(Trajectory({"observation": observations}, actions, rewards, terminated=True))
    return episodes


def write_d4rl(path: Path, episodes: list[Trajectory]) -> None:
    with h5py.File(path, "w") as file:
        file["observations"] = np.concatenate([episode.observations["observation"][:-1] for episode in episodes])
        file["actions"] = np.concatenate([episode.actions for episode in episodes])
        file["rewards"] = np.concatenate([episode.rewards for episode in episodes])
        file["timeouts"] = np.concatenate([np.arange(len(episode)) == len(episode) - 1 for episode in episodes])
        file["terminals"] = np.zeros(len(file["rewards"]), bool)


class FineTuning:
    """Work in updates: one epoch's learning, with all parts built from the config as a run builds them."""

    def __init__(self, env: str, compile: bool, precision: str = "no") -> None:
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self._scratch.name)
        self._rng = np.random.default_rng(0)
        with gym.make(env) as made:
            spaces = Spaces(made.observation_space, made.action_space)
        write_d4rl(folder / "data.h5", made_up_episodes(spaces, self._rng))

        bindings = (f"finetune/Experiment.train_batches_per_epoch = {UPDATES}", f"finetune/Agent.compile = {compile}")
        with ConfigRequest([CONFIG], bindings, env, [folder / "data.h5"]).load().active():
            experiment = experiment_of("finetune")
            spaces = experiment.find_spaces()
            runtime = DistributedRuntime(precision)
            with gin.config_scope(["finetune"]):
                self.learner = experiment.make_learner(spaces, runtime)
                self.optim = experiment.make_optim(self.learner, runtime)
                experiment.data.open(experiment.storage(spaces, folder / "buffer", folder / "scratch", True, {}), None)
        self.optim.updates = 10**6  # as late in a run, past any warm-up
        self.learner.begin_epoch(0, self._rng)
        experiment.data.begin_epoch(0)
        self._fresh = made_up_episodes(spaces, self._rng)

    def __call__(self) -> float:
        updates = sum(1 for _ in self.learner.learn(self._fresh, self.optim))
        self._fresh = []
        return updates


def default_config(repeats: int = REPEATS) -> Rows:
    """The shipped update over the eager one in float32. It needs a C++ compiler, and takes minutes."""
    for env in ENVIRONMENTS:
        works = {"eager": FineTuning(env, compile=False), "compiled": FineTuning(env, compile=True, precision="auto")}
        started = time.perf_counter()  # wall time, which covers the compiler's own processes
        works["compiled"]()
        row = {"seconds for the first epoch": time.perf_counter() - started} | rates(dict(works), repeats)
        yield f"{env}, updates/s", row | {"x eager": row["compiled"] / row["eager"]}
