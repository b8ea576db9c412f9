"""Scripted shoppers that are given only the agent's observations, so a model that clones them can do as they do."""

import re
from collections.abc import Callable, Mapping

from .env import SEARCH
from .pages import BACK, BUY, NEXT, PREVIOUS
from .shoppers import click

PRICE_LIMIT = re.compile(r", and price lower than [\d.]+ dollars$")
OPTION_VALUE = re.compile(r": (.+?)(?=, and [^:,]+: |$)")  # as in '... with color: navy, and size: large'

# Each teacher's number of candidates. Five of them and a purchase with three options fit into WebShop's 15 steps.
TEACHERS = {"hasty": 1, "first_result": 1, "thorough": 5}
HASTE = 0.6  # how often the hasty one buys when it should choose an option


class Teacher:
    """Searches for the instruction, and opens the results in order until one offers all the options that it names.

    It buys that product with those options, or else the last of its `candidates`. Instructions that people wrote name
    their options in free text, which it cannot read. Before each option it asks `hurries` whether to buy at once.
    """

    def __init__(self, candidates: int, hurries: Callable[[], bool] = lambda: False) -> None:
        self.candidates = candidates
        self.hurries = hurries
        self._opened = 0  # how many of the results it has looked at
        self._is_last_candidate = False
        self._options_left: list[str] = []  # as clicks

    def __call__(self, observation: Mapping[str, str]) -> str:
        admissible = observation["actions"].split("\n")
        if SEARCH in admissible:  # every episode starts on this page
            instruction = PRICE_LIMIT.sub("", observation["task"].lower())
            self._opened = 0
            self._options_left = [click(value) for value in OPTION_VALUE.findall(instruction)]
            return f"search[{instruction}]"
        if click(BUY) not in admissible:
            return self._open_next_result(admissible)
        if not (self._is_last_candidate or set(self._options_left) <= set(admissible)):
            return click(PREVIOUS)
        return self._options_left.pop(0) if self._options_left and not self.hurries() else click(BUY)

    def _open_next_result(self, admissible: list[str]) -> str:
        products = [action for action in admissible if action not in map(click, (BACK, PREVIOUS, NEXT))]
        if not products:
            return click(BACK)
        self._opened += 1
        self._is_last_candidate = self._opened == min(self.candidates, len(products))
        return products[self._opened - 1]
