"""Short runs of every learner, each with two phases, and how to start them."""

import os
import socket
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

BUFFER = 30  # trajectories, so that old ones are evicted throughout
EVERY = f"""
Run.threads = 1
Experiment.epochs = 10
Experiment.ckpt_interval = 3
Experiment.val_interval = 4
Experiment.dev_episodes = 4
Experiment.heldout_episodes = 4
Experiment.parallel_actors = 4
Experiment.eval_actors = 4
Experiment.env_workers = 1
Experiment.dset_max_size = {BUFFER}
"""
AGENT = "Experiment.train_batches_per_epoch = 4\nExperiment.batch_size = 4\nExperiment.log_interval = 2\n"
CARTPOLE = "GymTask.env_id = 'CartPole-v1'\n"
DATA = "OfflineDataset.path = '../data'\n"
CLONE = """
Run.phases = ['clone', 'improve']
Experiment.train_batches_per_epoch = 10
clone/Experiment.train_timesteps_per_epoch = 0
PPO.epochs = 2
"""
LANGUAGE = """
clone/Experiment.epochs = 4
clone/Experiment.train_scenarios_per_epoch = 16
clone/Experiment.train_batches_per_epoch = 40
gigpo/Experiment.train_scenarios_per_epoch = 2
gigpo/Experiment.group_size = 4
gigpo/Experiment.epochs = 6
"""
POKEMON = """
Run.phases = ['demonstrate', 'pretrain', 'finetune']
Experiment.epochs = 4
Experiment.dev_episodes = 2
Experiment.heldout_episodes = 2
Experiment.train_batches_per_epoch = 2
Experiment.batch_size = 4
demonstrate/Experiment.train_batches_per_epoch = 0
demonstrate/Experiment.train_timesteps_per_epoch = 20
finetune/Experiment.train_timesteps_per_epoch = 20
"""


@dataclass(frozen=True)
class Case:
    """`exact` names the phases that a resume must repeat bit for bit."""

    config: str
    bindings: str
    exact: tuple[str, ...]
    helpers: tuple[str, ...] = ("worker",)
    ranks: int = 1

    def start(self, folder: Path) -> subprocess.Popen[bytes]:
        """Trains in folder/run. What it prints is added to folder/output.txt."""
        folder.mkdir(exist_ok=True)
        (folder / "short.gin").write_text(EVERY + self.bindings)
        launcher, environment = [], {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        if self.ranks > 1:
            with socket.socket() as free:
                free.bind(("127.0.0.1", 0))
                address = ["--main_process_ip", "127.0.0.1", "--main_process_port", str(free.getsockname()[1])]
            launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", str(self.ranks), *address]
            environment |= {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, *launcher, "-m", "ginrl.experiments", "train", self.config, "short.gin"]
        with (folder / "output.txt").open("ab") as output:
            return subprocess.Popen(
                [*command, "--dir", "run"], cwd=folder, env=os.environ | environment, stdout=output, stderr=output
            )


_ONE_RANK = {
    "offline": Case(
        "offline_to_online", AGENT + DATA + "Experiment.train_timesteps_per_epoch = 0", ("pretrain", "finetune"), ()
    ),
    "agent": Case("offline_to_online", AGENT + DATA + CARTPOLE, ("pretrain",)),
    "ppo": Case("ppo", CLONE + DATA + CARTPOLE, ("clone",)),
    "language": Case("webshop_tiny", LANGUAGE, ("clone", "gigpo")),
}
CASES = {
    **_ONE_RANK,
    **{f"{name}-two-ranks": replace(case, ranks=2) for name, case in _ONE_RANK.items()},
    "pokemon": Case("pokemon_cpu", POKEMON, (), ("simulator", "simulator", "worker")),
}


def record_data(out: Path) -> None:
    """The random CartPole episodes that the cases in the folders of `out` learn from."""
    command = [sys.executable, "-m", "ginrl.experiments", "collect", "online", "--env", "CartPole-v1"]
    options = ["--policy", "random", "--episodes", "60", "--out", str(out / "data")]
    subprocess.run([*command, *options], check=True, capture_output=True)
