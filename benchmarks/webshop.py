"""Repeats the figures of docs/language.md: `python -m benchmarks.webshop --help`."""

import json
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np

from ginrl.envs.webshop import WebShop, WebShopTask
from ginrl.envs.webshop.scoring import matched_attributes, matched_options
from ginrl.envs.webshop.shoppers import oracle as oracle_plan

from .learning import measure

# The first arm is the shipped config as it is. The others start from its cloned weights.
ARMS = {"isotropic": [], "no-noise": ["LanguageAgent.noise_type = None"], "alpha-1": ["ChannelNoise.alpha = 1.0"]}
LEAST_LIFT, MOST_CPU_SECONDS = 0.5, 600

catalogue_option = click.option("--catalogue", required=True, help="The folder of WebShop's product files.")


@click.group()
def main() -> None:
    """WebShop's speed, its oracle, and the language agent's runs. Set OMP_NUM_THREADS=1."""


def whole_shop(catalogue: str) -> WebShop:
    shop = WebShopTask(catalogue).shop()
    return WebShop(shop, range(len(shop.goals)))


def play_oracle(env: WebShop, place: int) -> str:
    """'success', or the first cause of the miss."""
    env.reset(seed=place)
    for action in oracle_plan(env):
        *_, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            break
    goal = env.goal
    causes = {
        "success": info["success"],
        "the search does not find the product": env.page.product is None,
        "the score rejects the goal's own options": matched_options(goal, [v for _, v in goal.options])
        < len(goal.options),
        "the score rejects the product's own attributes": matched_attributes(goal, goal.product) < len(goal.attributes),
        "two options share a label, and a click sets only one": env.page.selected != dict(goal.options),
    }
    return next((cause for cause, holds in causes.items() if holds), "other")


@main.command()
@catalogue_option
def oracle(catalogue: str) -> None:
    """Plays every goal with a shopper who knows its product."""
    env = whole_shop(catalogue)
    outcomes = [play_oracle(env, place) for place in env.goals]
    click.echo(f"{len(outcomes):,} goals from {len({goal.product.asin for goal in env.shop.goals})} products")
    for name, part in (("all goals", outcomes), ("heldout", outcomes[:500])):
        for cause, count in Counter(part).most_common():
            click.echo(f"{name}: {cause}: {count:,} ({count / len(part):.1%})")


@main.command()
@catalogue_option
def speed(catalogue: str) -> None:
    """Steps per CPU second, resets included: the median of five passes over 500 goals."""
    started = time.process_time()
    env, rng = whole_shop(catalogue), np.random.default_rng(0)
    click.echo(f"loading: {time.process_time() - started:.2f} CPU seconds")

    def wander(env: WebShop, place: int) -> None:
        observation, ended = env.reset(seed=place)[0], False
        while not ended:
            choices = observation["actions"].split("\n")
            action = choices[rng.integers(len(choices))].replace("<words>", observation["task"])
            observation, _, terminated, truncated, _ = env.step(action)
            ended = terminated or truncated

    for name, play in (("oracle", play_oracle), ("random admissible actions", wander)):
        rates = []
        for _ in range(5):
            started, steps = time.process_time(), 0
            for place in env.goals[:500]:
                play(env, place)
                steps += env.steps
            rates.append(steps / (time.process_time() - started))
        click.echo(f"{name}: {statistics.median(rates):,.0f} steps per CPU second")


def flags(*bindings: str) -> list[str]:
    return [word for binding in bindings for word in ("-b", binding)]


def success(folder: Path, phase: str) -> float:
    return json.loads((folder / "summary.json").read_text())["phases"][phase]["heldout"]["mean_success"]


def column(folder: Path, name: str) -> list[Any]:
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [record[name] for record in records if record["phase"] == "gigpo" and name in record]


@main.command()
@click.option("--seed", "seeds", type=int, multiple=True, default=(0, 1, 2), show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="runs/webshop", show_default=True)
def learning(seeds: tuple[int, ...], out: Path) -> None:
    """webshop_tiny with and without noise. Runs that are done are not repeated. Exits 1 if one misses its target."""
    missed = False
    for seed in seeds:
        source = out / f"isotropic-seed{seed}"
        cloned = ["--init", str(source), *flags("Run.init_checkpoint = 'clone'", "clone/Experiment.epochs = 0")]
        for arm, bindings in ARMS.items():
            folder = out / f"{arm}-seed{seed}"
            record = folder.with_suffix(".json")
            if not record.exists():
                arguments = ["webshop_tiny", "--seed", str(seed), *flags(*bindings), *cloned * (folder != source)]
                record.write_text(json.dumps(measure(arguments, folder)))
            seconds = json.loads(record.read_text())["cpu_seconds"]
            before, after = success(source, "clone"), success(folder, "gigpo")
            sampled, stds = column(folder, "train/mean_success"), column(folder, "learn/noise_std") or [0.0]
            miss = after - before < LEAST_LIFT or seconds > MOST_CPU_SECONDS
            missed |= miss
            click.echo(
                f"{arm}, seed {seed}: heldout {before:.1%} -> {after:.1%}; sampled in training {sampled[0]:.1%} -> "
                f"{sampled[-1]:.1%}; s mean {np.mean(stds):.3f}, largest {max(stds):.3f}; {seconds} CPU seconds"
                + "  MISSES"
                * miss
            )
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
