"""Steps until the cube is placed without help, with and without OGBench's oracle in a person's place."""

import math
from pathlib import Path
from typing import Any

import click
import gymnasium as gym
import numpy as np

from ginrl.data import Trajectory, save_trajectory
from ginrl.envs.manipulation import CubeTask
from ginrl.envs.scenarios import SEEDS
from ginrl.experiments import load_policy, train

DEMONSTRATIONS = 10
NOISE = 0.1  # of the oracle's actions, as in OGBench's play data
DISAGREEMENT = 1.0  # the distance between two actions from which the oracle counts the policy's as wrong
PATIENCE = 3  # wrong steps in a row, after which it takes over
HOLD = 10  # steps for which it then keeps control
TRIALS, MOST_FAILURES = 30, 3  # 90%
PRETRAINING = "pretrain/Experiment.epochs = 4"  # 1,000 updates
CHECK_EVERY = 3  # epochs, of 100 steps


class Cube(gym.Wrapper):
    """With `corrected`, the oracle takes over for a moment whenever the policy keeps doing something else."""

    def __init__(self, corrected: bool = False) -> None:
        super().__init__(CubeTask().make("train"))
        from ogbench.manipspace.oracles.markov.cube_markov import CubeMarkovOracle

        self._oracle = CubeMarkovOracle(env=self.env)
        self._corrected = corrected

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**options)
        self._oracle.reset(None, None)
        self._wrong = self._held = 0
        return result

    def advice(self) -> np.ndarray:
        simulator: Any = self.unwrapped
        state = simulator.compute_ob_info()
        target = {"": 0, "_pos": simulator.cur_task_info["goal_xyzs"][0], "_yaw": state["privileged/block_0_yaw"]}
        action = self._oracle.select_action(None, state | {f"privileged/target_block{k}": v for k, v in target.items()})
        return np.clip(action + self.np_random.normal(0, NOISE, 5), -1, 1).astype(np.float32)

    def step(self, action: Any) -> tuple[Any, ...]:  # pyright: ignore
        if not self._corrected:
            return self.env.step(action)
        advice = self.advice()
        self._wrong = self._wrong + 1 if not self._held and np.linalg.norm(advice - action) > DISAGREEMENT else 0
        self._held = HOLD if self._wrong == PATIENCE else max(self._held - 1, 0)
        if not self._held:
            return self.env.step(action)
        *outcome, info = self.env.step(advice)
        return *outcome, info | {"intervene_action": advice}


def demonstrate(env: Cube, seed: int, out: Path) -> None:
    for number in range(DEMONSTRATIONS):
        seen, actions, rewards = [env.reset(seed=10**7 + DEMONSTRATIONS * seed + number)[0]], [], []
        terminated = truncated = False
        while not (terminated or truncated):
            actions.append(env.advice())
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            seen.append(observation)
            rewards.append(reward)
        save_trajectory(out / f"{number}.npz", Trajectory.from_arrays(np.array(seen), actions, rewards, terminated))


def is_reliable(env: Cube, run: Path) -> bool:
    """Whether the run's last checkpoint reaches 90% with no help. These episodes are no part of the run."""
    policy, failures = load_policy(run, "last"), 0
    for played, seed in enumerate(SEEDS["dev"][:TRIALS], 1):
        policy.reset()
        observation, reward, terminated, truncated = env.reset(seed=seed)[0], 0.0, False, False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation, reward, greedy=True))
        if (failures := failures + (not terminated)) > MOST_FAILURES or played == TRIALS:
            click.echo(f"  {run.name}: {played - failures} of {played}", err=True)
            break
    return failures <= MOST_FAILURES


def steps_needed(env: Cube, folder: Path, seed: int, corrected: bool, most: float, bindings: tuple[str, ...]) -> float:
    """The steps of the first checkpoint that is reliable, or infinity if there is none within `most`."""
    run, checkpoint_steps, needed = folder / ("corrected" if corrected else "alone"), 0, math.inf

    def check(record: dict[str, Any]) -> bool:
        """An epoch's record comes before its checkpoint, so that is scored an epoch later."""
        nonlocal checkpoint_steps, needed
        if "data/buffer_steps" not in record:
            return False
        if record["epoch"] % CHECK_EVERY == 0:
            checkpoint_steps = record["env_steps"]
        elif record["epoch"] % CHECK_EVERY == 1 and checkpoint_steps:
            needed = checkpoint_steps if is_reliable(env, run) else needed
            return needed < math.inf or checkpoint_steps >= most
        return False

    own = [
        "pretrain/Experiment.epochs = 0",
        f"GymTask.kwargs = {{'corrected': {corrected}}}",
        "Experiment.env_steps = 20000",
    ]
    own += [f"finetune/Experiment.{name}_interval = {CHECK_EVERY}" for name in ("val", "ckpt")]
    inputs = {"env": f"{__file__}:Cube", "data": folder / "data", "init": folder / "pretrained", "seed": seed}
    train("robot", [*bindings, *own], run, callback=check, **inputs)
    return needed


@click.command()
@click.argument("seeds", nargs=-1, type=int)
@click.option("-b", "bindings", multiple=True, help="A gin binding for all runs.")
@click.option("--most", default=9000, show_default=True, help="Steps after which corrections are given up.")
@click.option("--out", type=click.Path(path_type=Path), default="runs/corrections", show_default=True)
def corrections(seeds: tuple[int, ...], bindings: tuple[str, ...], most: int, out: Path) -> None:
    """Both arms start from one policy, which is pretrained on ten of the oracle's episodes. SEEDS default to 0, 1, 2.

    The arm without corrections is given up after twice the steps that the other took.
    """
    env = Cube()
    for seed in seeds or range(3):
        folder = out / f"seed{seed}"
        if folder.exists():
            raise click.ClickException(f"{folder} exists already.")
        demonstrate(env, seed, folder / "data")
        inputs = {"env": f"{__file__}:Cube", "data": folder / "data", "seed": seed}
        train("robot", [PRETRAINING, *bindings, "Experiment.env_steps = 0"], folder / "pretrained", **inputs)
        if is_reliable(env, folder / "pretrained"):
            click.echo(f"seed {seed}: the pretrained policy is reliable already")
            continue
        helped = steps_needed(env, folder, seed, True, most, bindings)
        if helped == math.inf:
            click.echo(f"seed {seed}: more than {most:,} steps with corrections")
            continue
        alone = steps_needed(env, folder, seed, False, 2 * helped, bindings)
        without = f"{alone:,}" if alone < math.inf else f"more than {2 * helped:,}"
        click.echo(f"seed {seed}: {helped:,} steps with corrections, and {without} without")
