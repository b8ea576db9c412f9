"""The shop as a gymnasium environment."""

import re
from typing import Any

import gymnasium as gym

from ...data.text import FreeText
from .pages import Page
from .scoring import Nouns, content_words, score
from .shop import Shop

ACTION = re.compile(r"(search|click)\[(.+)\]", re.DOTALL)
SEARCH = "search[<words>]"  # among the admissible actions of the search page
SUCCESS_REWARD = 10.0


class WebShop(gym.Env[dict[str, str], str]):
    """Observations hold the goal ('task'), the page ('observation') and the admissible 'actions', one a line.

    `goals` is a range of indices into the shop's goals. A seed inside that range picks the goal with that index, and
    any other seed wraps around it.
    """

    def __init__(
        self, shop: Shop, goals: range, max_episode_steps: int = 15, brief: bool = False, nouns: Nouns = content_words
    ) -> None:
        self.shop = shop
        self.goals = goals
        self.max_episode_steps = max_episode_steps
        self.brief = brief
        self.nouns = nouns
        self.observation_space: gym.Space = gym.spaces.Dict(
            {key: FreeText() for key in ("task", "observation", "actions")}
        )
        self.action_space = FreeText()
        self.goal = shop.goals[goals[0]]
        self.page = Page()
        self.steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        super().reset(seed=seed)
        position = int(self.np_random.integers(len(self.goals))) if seed is None else seed - self.goals.start
        self.goal = self.shop.goals[self.goals[position % len(self.goals)]]
        self.page = Page()
        self.steps = 0
        return self._observe(), {}

    def step(self, action: str) -> tuple[dict[str, str], float, bool, bool, dict[str, Any]]:
        """An action that is not admissible does nothing but use up a step."""
        self.steps += 1
        if match := ACTION.match(action.lower()):
            verb, argument = match.groups()
            if verb == "search":
                self.page = Page("results", tuple(self.shop.search(argument)))
            else:
                self.page = self.page.click(argument)
        bought = self.page.kind == "bought"
        points = 0.0
        if bought:
            product = self.page.item
            points = score(self.goal, product, self.shop.prices[product.asin], self.page.selected.values(), self.nouns)
        info = {"score": points, "success": points == 1}
        truncated = not bought and self.steps >= self.max_episode_steps
        return self._observe(), SUCCESS_REWARD * (points == 1), bought, truncated, info

    def _observe(self) -> dict[str, str]:
        page = self.page
        actions = [SEARCH] if page.kind == "search" else []
        actions += [f"click[{label}]" for label in page.labels]
        if self.brief:
            task = self.goal.instruction
            text = " ".join(page.brief())
        else:
            task = self.goal.text
            text = " [SEP] ".join(f"'{string}'" for string in map(str.strip, page.strings()) if string)
        return {"task": task, "observation": text, "actions": "\n".join(actions)}
