import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr

from ginrl.experiments import load_policy, train
from ginrl.experiments.commands.from_logs import estimate, replayed

from ..learning.figures import HOPPER_DATA, PENDULUM_DATA
from ..table import print_table
from .detour import Detour, demonstrations

DISCOUNT = 0.993  # the recipe's
KEEP_ALL = {"Experiment.ckpt_interval": 1, "Experiment.ckpt_keep_interval": 1}
DEFAULT_RUN = ({}, (20, 40, 60, 80))
FOLDER = click.Path(exists=True, path_type=Path)


def short_run(updates: int, epochs: tuple[int, ...]) -> tuple[dict[str, int], tuple[int, ...]]:
    settings = {"epochs": epochs[-1], "train_batches_per_epoch": updates, "val_interval": 1}
    return {f"Experiment.{name}": value for name, value in settings.items()}, epochs


@dataclass
class Case:
    make_env: Callable[[], gym.Env]
    episodes: int  # that give a policy's true return
    data: str | None  # or Detour's demonstrations
    runs: list[tuple[dict[str, int], tuple[int, ...]]]  # of `offline`: bindings, and the epochs that are policies


CASES = {
    "pendulum": Case(
        partial(gym.make, "Pendulum-v1"), 100, PENDULUM_DATA, [short_run(200, (0, 1, 2, 3, 4, 6, 10, 16))]
    ),
    "hopper": Case(partial(gym.make, "Hopper-v5"), 20, HOPPER_DATA, [short_run(50, (0, 2, 4, 8)), DEFAULT_RUN]),
    "detour": Case(Detour, 200, None, [DEFAULT_RUN]),
}


def true_returns(run: Path, epoch: int, case: Case) -> dict[str, float]:
    policy, envs = load_policy(run, f"epoch-{epoch}"), [case.make_env() for _ in range(case.episodes)]
    observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    rewards, ended, paid = np.zeros(len(envs)), np.zeros(len(envs), bool), []
    while not ended.all():
        actions = policy.act_batch(observations, rewards, np.full(len(envs), not paid), greedy=True)
        rewards = np.zeros(len(envs))
        for i in np.flatnonzero(~ended):
            observations[i], rewards[i], terminated, truncated, _ = envs[i].step(actions[i])
            ended[i] = terminated or truncated
        paid.append(rewards.mean())
    return {"return": float(np.sum(paid)), "discounted": float(np.dot(paid, DISCOUNT ** np.arange(len(paid))))}


def measure(run: Path, epoch: int, case: Case, data: str | None) -> dict[str, Any]:
    """One policy's figures, which are kept beside its run with its replay."""
    record = run.with_name(f"{run.name}-epoch{epoch}.json")
    if not record.exists():
        logs, _ = replayed(run, [data or str(next(run.glob("*/episodes-*")))], (), f"epoch-{epoch}", greedy=True)
        np.savez(record.with_suffix(".npz"), **logs._asdict())
        lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        dev = next((line for line in lines if line["epoch"] == epoch and "dev/action_error" in line), {})
        held_out = {name: dev.get(f"dev/{name}", np.nan) for name in ("action_nll", "action_error")}
        record.write_text(json.dumps(true_returns(run, epoch, case) | estimate(logs, DISCOUNT) | held_out))
    return json.loads(record.read_text()) | {"replay": record.with_suffix(".npz")}


@click.command()
@click.argument("name", type=click.Choice(list(CASES)))
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, default=[0])
@click.option("--out", type=click.Path(path_type=Path), default="runs/logs", show_default=True)
@click.option("--data", "shared", type=FOLDER, envvar="GINRL_TEST_DATA", help="The folder with data/control/.")
@click.option("--d3rlpy", "peer", type=FOLDER, help="A virtual environment with benchmarks/learning/d3rlpy.txt.")
def main(name: str, seeds: tuple[int, ...], out: Path, shared: Path | None, peer: Path | None) -> None:
    """Trains with no environment, and sets what the logs say of each checkpoint beside its true return."""
    case = CASES[name]
    if case.data and not shared:
        raise click.UsageError(f"{name} needs a dataset: give --data.")
    data = case.data and case.data.format(data=shared)
    for seed in seeds:
        policies, candidates, selected = {}, {}, 0
        for number, (bindings, epochs) in enumerate(case.runs):
            run = out / f"{name}{number}-seed{seed}"
            result = train("offline", KEEP_ALL | bindings, run, data=data or demonstrations(seed), seed=seed)
            selected = int(result["phases"]["pretrain"]["checkpoint"].rpartition("-")[2])
            candidates = {epoch: measure(run, epoch, case, data) for epoch in sorted({*epochs, selected})}
            policies |= {f"run {number}, epoch {epoch}": candidates[epoch] for epoch in epochs}

        estimators = ["estimated_return"]
        if peer:
            replays = [row["replay"] for row in policies.values()]
            command = [peer / "bin/python", Path(__file__).with_name("d3rlpy_fqe.py"), str(DISCOUNT), *replays]
            for row, value in zip(policies.values(), json.loads(subprocess.check_output(command)), strict=True):
                row["d3rlpy"] = value
            estimators.append("d3rlpy")
        shown = ["return", "discounted", *estimators, "low", "high", "unsupported", "action_nll", "action_error"]
        print_table(f"{name}, seed {seed}", ((key, {k: row[k] for k in shown}) for key, row in policies.items()))

        column = {key: [row[key] for row in policies.values()] for key in shown}
        ranks = {a: {b: spearmanr(column[a], column[b])[0] for b in ("discounted", "return")} for a in estimators}
        print_table("rank correlation", iter(ranks.items()))

        trained = {epoch: row for epoch, row in candidates.items() if epoch}  # of the last run
        signs = {"return": 1, "action_nll": -1, "action_error": -1, "estimated_return": 1}
        chosen = {key: max((sign * row[key], e) for e, row in trained.items())[1] for key, sign in signs.items()}
        chosen |= {"last": max(trained), "ginrl": selected}
        print_table("selected by", ((key, {"epoch": e, "return": trained[e]["return"]}) for key, e in chosen.items()))


if __name__ == "__main__":
    main()
