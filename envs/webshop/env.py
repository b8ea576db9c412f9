"""The shop as a gymnasium environment."""

import re
from typing import Any

import gymnasium as gym

from ...data.text import FreeText
from .pages import Page
from .scoring import Nouns, content_words, score
from .shop import Shop

ACTION = re.compile(r"(search|click)\[(.+)\]", re.DOTALL)
SUCCESS_REWARD = 10.0


class WebShop(gym.Env[dict[str, str], str]):
    """Observations hold the goal ('task'), the page ('observation') and the admissible 'actions', one a line.

    The seed picks one of `goals`, which are places in the shop's list: a seed in that range picks its own place.
    """

    def __init__(
        self, shop: Shop, goals: range, max_episode_steps: int = 15, brief: bool = False, nouns: Nouns = content_words
    ) -> None:
        self.shop, self.goals, self.max_episode_steps, self.brief, self.nouns = (
            shop,
            goals,
            max_episode_steps,
            brief,
            nouns,
        )
        self.observation_space: gym.Space = gym.spaces.Dict(
            {key: FreeText() for key in ("task", "observation", "actions")}
        )
        self.action_space = FreeText()
        self.goal, self.page, self.steps = shop.goals[goals[0]], Page(), 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        super().reset(seed=seed)
        place = int(self.np_random.integers(len(self.goals))) if seed is None else seed - self.goals.start
        self.goal, self.page, self.steps = self.shop.goals[self.goals[place % len(self.goals)]], Page(), 0
        return self._observe(), {}

    def step(self, action: str) -> tuple[dict[str, str], float, bool, bool, dict[str, Any]]:
        """An action that is not admissible does nothing but use up a step."""
        self.steps += 1
        if match := ACTION.match(action.lower()):
            verb, argument = match.groups()
            page = self.page
            self.page = Page("results", tuple(self.shop.search(argument))) if verb == "search" else page.click(argument)
        bought, points = self.page.kind == "bought", 0.0
        if bought:
            product = self.page.item
            points = score(self.goal, product, self.shop.prices[product.asin], self.page.selected.values(), self.nouns)
        info = {"score": points, "success": points == 1}
        truncated = not bought and self.steps >= self.max_episode_steps
        return self._observe(), SUCCESS_REWARD * (points == 1), bought, truncated, info

    def _observe(self) -> dict[str, str]:
        page = self.page
        actions = [*["search[<words>]"] * (page.kind == "search"), *(f"click[{label}]" for label in page.labels)]
        if self.brief:
            task, text = self.goal.instruction, " ".join(page.brief())
        else:
            task, text = self.goal.text, " [SEP] ".join(f"'{s}'" for s in map(str.strip, page.strings()) if s)
        return {"task": task, "observation": text, "actions": "\n".join(actions)}
