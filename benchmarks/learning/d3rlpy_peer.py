"""d3rlpy (Seno and Imai, JMLR 2022), offline and then online, judged as ginrl judges itself. Prints one JSON line.

It runs in an environment of its own, without ginrl. The algorithms have d3rlpy's defaults, with standardised
observations, actions scaled to their bounds, and for IQL the reward scaling of d3rlpy's own reproduction. Discrete
CQL's defaults are Atari's, under which its target would not move in a phase, so it has a faster rate and target.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import d3rlpy
import gymnasium as gym
import numpy as np
from d3rlpy import algos, preprocessing

DEV, HELDOUT, TRAIN = range(32), range(1_000_000, 1_000_100), 2_000_000  # ginrl's seeds
QUIET = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}


def episodes_in(path: Path) -> list[Any]:
    """One of d3rlpy's first files, or a folder that `ginrl collect` wrote."""
    if path.is_file():
        with path.open("rb") as file:
            return list(d3rlpy.dataset.load_v1(file))
    episodes = []
    for file in sorted(path.glob("*.npz")):
        with np.load(file) as stored:
            observations = next(stored[key] for key in stored if key.startswith("_OBS_KEY_"))[:-1].astype(np.float32)
            ended = bool(stored["dones"].any())
            episodes.append(d3rlpy.dataset.Episode(observations, stored["raw_actions"], stored["rews"], ended))
    return episodes


def build(name: str, env: gym.Env) -> tuple[Any, Any]:
    """The algorithm, and its explorer."""
    scalers: dict[str, Any] = {"observation_scaler": preprocessing.StandardObservationScaler()}
    if name == "cql":
        return algos.DiscreteCQLConfig(
            learning_rate=3e-4, target_update_interval=100, **scalers
        ).create(), algos.ConstantEpsilonGreedy(0.05)
    scalers["action_scaler"] = preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high)
    if name == "td3bc":
        return algos.TD3PlusBCConfig(**scalers).create(), algos.NormalNoise(std=0.1)
    return algos.IQLConfig(
        reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000), **scalers
    ).create(), None


def score(algo: Any, env_id: str, seeds: range) -> float:
    """The mean greedy return, with all episodes in one batch."""
    envs, total = [gym.make(env_id) for _ in seeds], 0.0
    live = [(env, env.reset(seed=seed)[0]) for env, seed in zip(envs, seeds, strict=True)]
    while live:
        actions = algo.predict(np.array([observation for _, observation in live], np.float32))
        steps = [(env, env.step(action)) for (env, _), action in zip(live, actions, strict=True)]
        total += sum(float(step[1]) for _, step in steps)
        live = [(env, step[0]) for env, step in steps if not (step[2] or step[3])]
    return total / len(seeds)


def phase(algo: Any, env_id: str, interval: int, fit: Callable[[Callable[..., None]], object]) -> dict[str, Any]:
    """Leaves the algorithm at its best on dev, with the incoming weights as the first candidate."""
    dev: list[float] = []
    with tempfile.NamedTemporaryFile() as best:

        def judge(_: Any, epoch: int, step: int) -> None:
            if step % interval == 0:
                dev.append(score(algo, env_id, DEV))
                if dev[-1] == max(dev):
                    algo.save_model(best.name)

        judge(algo, 0, 0)
        fit(judge)
        algo.load_model(best.name)
    return {"dev": dev, "heldout": {"mean_return": score(algo, env_id, HELDOUT)}}


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(["cql", "iql", "td3bc"]))
@click.option("--env", "env_id", required=True)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--seed", type=int, default=0)
@click.option("--updates", type=int, default=8000, help="In each phase.")
@click.option("--steps", type=int, default=32_000, help="Online.")
def main(name: str, env_id: str, data: Path, seed: int, updates: int, steps: int) -> None:
    d3rlpy.seed(seed)
    env = gym.wrappers.DtypeObservation(gym.make(env_id), np.float32)
    env.reset(seed=TRAIN + seed)
    buffer = d3rlpy.dataset.create_fifo_replay_buffer(1_000_000, episodes_in(data), env=env)
    algo, explorer = build(name, env)
    algos.utility.build_scalers_with_transition_picker(algo, buffer)
    algo.build_with_dataset(buffer)

    def offline(judge: Callable[..., None]) -> None:
        algo.fit(buffer, updates, updates, callback=judge, **QUIET)

    def online(judge: Callable[..., None]) -> None:
        algo.fit_online(env, buffer, explorer, steps, steps, steps // updates, callback=judge, **QUIET)

    # As many dev scores as `offline_to_online` has.
    phases = {"pretrain": phase(algo, env_id, updates // 6, offline) | {"env_steps": 0, "updates": updates}}
    phases["finetune"] = phase(algo, env_id, steps // 10, online) | {"env_steps": steps, "updates": 2 * updates}
    click.echo(json.dumps({"peer": f"d3rlpy {d3rlpy.__version__}, gymnasium {gym.__version__}", "phases": phases}))


if __name__ == "__main__":
    main()
