"""Scripted shoppers that know the goal's product, which they read from the environment. An agent cannot see that."""

from collections.abc import Iterator, Sequence
from typing import Any

from .env import WebShop
from .pages import BUY, NEXT
from .scoring import similarity

CARE = 0.25  # how often the careless shopper makes a choice by the goal


def click(label: str) -> str:
    return f"click[{label.lower()}]"


def oracle(env: WebShop) -> Iterator[str]:
    """Searches for the title of the goal's product, pages to it, picks the goal's options and buys."""
    goal = env.goal
    yield f"search[{(goal.product.title.strip() or goal.instruction).lower()}]"
    while goal.product not in env.page.listed:
        yield click(NEXT)
    yield click(goal.product.asin)
    offered = [value for values in goal.product.options.values() for value in values]
    for name, value in goal.options:
        if name is None and offered and value not in offered:  # people spelt the values their own way
            value = max(offered, key=lambda each, wanted=value: similarity(each, wanted))
        yield click(value)
    yield click(BUY)


def careless(env: WebShop) -> Iterator[str]:
    """A poor demonstrator, whose likeliest choice does not depend on the goal.

    It searches for the goal's kind of product. One choice in four then follows the goal. The others take the first
    thing on offer or, just as often, a random one.
    """
    goal = env.goal
    rng = env.np_random

    def choose(offered: Sequence[str], wanted: str | None) -> str:
        if rng.random() < CARE and wanted is not None and wanted in offered:
            return click(wanted)
        return click(offered[0 if rng.random() < 0.5 else int(rng.integers(len(offered)))])

    yield f"search[{goal.product.query}]"
    while not env.page.listed:
        yield f"search[{goal.instruction.lower()}]"
    yield choose([product.asin for product in env.page.listed], goal.product.asin)
    for name, values in env.page.item.options.items():
        yield choose(values, dict(goal.options).get(name))
    yield click(BUY)


SHOPPERS = {"oracle": oracle, "careless": careless}


class Shopper:
    """Turns one of SHOPPERS into a scripted policy, which starts over in each episode."""

    def __init__(self, env: WebShop, name: str) -> None:
        self.env = env
        self.plan = SHOPPERS[name]
        self._actions = self.plan(env)

    def __call__(self, observation: Any) -> str:
        if self.env.steps == 0:
            self._actions = self.plan(self.env)
        return next(self._actions, "")
