"""WebShop as a Task."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import gin
import gymnasium as gym

from ...data import UserError
from ...data.dataset import Split
from ...data.markers import DataPath, Resumable
from ...data.ranges import Positive, PositiveInt
from ..scenarios import FixedScenarios, Scenario, Scenarios
from ..task import Task
from ..wrappers import Scripted
from .catalogue import find_files
from .env import WebShop
from .scoring import Nouns, content_words
from .shop import Shop, open_shop
from .shoppers import SHOPPERS, Shopper
from .teachers import HASTE, TEACHERS, Teacher


@gin.configurable
@dataclass
class WebShopTask(Task):
    """Find and buy what an instruction asks for. docs/language.md has the settings."""

    catalogue: DataPath[str | None] = None  # None: the generated shop
    goals: Literal["synthetic", "human"] = "synthetic"
    heldout_goals: PositiveInt | None = None  # None: WebShop's 500, or 64 of the generated shop's 256
    dev_goals: PositiveInt | None = None  # None: WebShop's 1,000, or 32
    max_episode_steps: PositiveInt = 15
    brief: bool = False  # pages show only what there is to choose between
    nouns: Nouns = content_words  # picks the words of a title that tell a product's kind
    max_file_mb: Resumable[Positive] = 256.0  # per catalogue file, since every worker holds them all

    headline = ("mean_success", "mean_score")

    def shop(self) -> Shop:
        return open_shop(self.catalogue, self.goals == "human", self.max_file_mb)

    def places(self, split: Split) -> range:
        """The indices of the split's goals in the shop's shuffled list."""
        default_heldout, default_dev = (64, 32) if self.catalogue is None else (500, 1000)
        heldout = self.heldout_goals or default_heldout
        dev = self.dev_goals or default_dev
        count = len(self.shop().goals)
        if count <= heldout + dev:
            raise UserError(
                f"{self.catalogue or 'The generated shop'} gives {count} {self.goals} goals, which leaves none to "
                f"train on after {heldout} heldout and {dev} dev. Lower WebShopTask.heldout_goals and dev_goals, or "
                "use a catalogue with more."
            )
        ends = {"heldout": (0, heldout), "dev": (heldout, heldout + dev), "train": (heldout + dev, count)}
        return range(*ends[split])

    def make(self, split: Split, script: str | None = None) -> gym.Env:
        self._require_script(script, [*SHOPPERS, *TEACHERS])
        env = WebShop(self.shop(), self.places(split), self.max_episode_steps, self.brief, self.nouns)
        if script is None:
            return env
        if script in SHOPPERS:
            return Scripted(env, Shopper(env, script))
        return Scripted(env, Teacher(TEACHERS[script], lambda: script == "hasty" and env.np_random.random() < HASTE))

    def fingerprints(self) -> dict[str, str]:
        files = () if self.catalogue is None else find_files(self.catalogue, self.goals == "human")
        return {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}

    def scenarios(self, split: Split) -> Scenarios:
        return super().scenarios(split) if split == "train" else FixedScenarios(map(Scenario, self.places(split)))
