"""WebShop without a learner: `python -m benchmarks.webshop --help`."""

import itertools
import statistics
import time
from collections import Counter

import click
import gymnasium as gym
import numpy as np

from ginrl.envs.webshop import WebShopTask
from ginrl.envs.webshop.env import WebShop
from ginrl.envs.webshop.scoring import matched_attributes, matched_options
from ginrl.envs.webshop.shoppers import oracle as oracle_plan
from ginrl.envs.webshop.teachers import TEACHERS

catalogue_option = click.option("--catalogue", required=True, help="The folder of WebShop's product files.")


@click.group()
def main() -> None:
    """WebShop's speed and its scripted shoppers. Set OMP_NUM_THREADS=1."""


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
def teachers(catalogue: str) -> None:
    """Plays the dev and the heldout goals with each shopper who sees only what an agent sees."""
    task = WebShopTask(catalogue)
    for name, split in itertools.product(TEACHERS, ("dev", "heldout")):
        env = task.make(split, name)
        ends = [play_script(env, place) for place in task.places(split)]
        success, score, steps = np.mean(ends, axis=0)
        click.echo(f"{name}, {len(ends):,} {split} goals: success {success:.1%}, score {score:.3f}, {steps:.1f} steps")


def play_script(env: gym.Env, place: int) -> tuple[bool, float, int]:
    """Returns an episode's success, its score and its length."""
    env.reset(seed=place)
    steps = 0
    while True:
        *_, terminated, truncated, info = env.step("")  # the script chooses the action
        steps += 1
        if terminated or truncated:
            return info["success"], info["score"], steps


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


if __name__ == "__main__":
    main()
