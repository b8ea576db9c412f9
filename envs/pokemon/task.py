"""The Task: which formats, teams and opponents are played, and how often each opponent is beaten."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import gin

from ...data import Spaces, UserError
from ...data.dataset import Split
from ...data.errors import import_extra
from ...data.markers import DataPath
from ...data.pokemon import BattleReward, Vocabulary
from ...data.ranges import PositiveInt
from ..scenarios import SEEDS, Episode
from ..task import Task
from .install import package, program
from .simulator import Simulator
from .teams import load_teams

POKE_ENV_SCRIPTS = ("random", "max_base_power", "heuristic")
SCRIPTS = (*POKE_ENV_SCRIPTS, "three_rules")  # these can play either side


@gin.configurable
class ShowdownTask(Task):
    """Singles battles of generations 1 to 4. docs/pokemon.md has the settings.

    An opponent is one of `SCRIPTS`, or a name that `saved_runs` maps to a run's folder. A scenario's seed
    picks the opponent and the format in turn, and draws the teams.
    """

    headline = ("mean_won", "mean_return")

    def __init__(
        self,
        battle_format: str | list[str] = "gen1randombattle",
        teams: DataPath[str | None] = None,
        opponent_teams: DataPath[str | None] = None,
        train_opponents: Sequence[str] = POKE_ENV_SCRIPTS,
        eval_opponents: Sequence[str] = POKE_ENV_SCRIPTS,
        saved_runs: dict[str, str] | None = None,
        max_episode_steps: PositiveInt = 200,
        mask_actions: bool = True,
        observation: Literal["metamon", "matchups"] = "metamon",
        reward_type: Callable[[], Callable[..., float]] = BattleReward,
    ) -> None:
        self.formats = [battle_format] if isinstance(battle_format, str) else list(battle_format)
        self.teams = teams
        self.opponent_teams = opponent_teams or teams
        self.train_opponents = list(train_opponents)
        self.eval_opponents = list(eval_opponents)
        self.saved_runs = saved_runs or {}
        self.max_episode_steps = max_episode_steps
        self.mask_actions = mask_actions
        self.vocabulary = Vocabulary()  # a KeptFile, so the run stores a copy of it
        for run in (saved_runs or {}).values():  # an opponent reads the same tokens
            self.vocabulary.require_same(Path(run))
        self.observation: str = observation
        self.reward = reward_type()
        self._check_settings()

    def _check_settings(self) -> None:
        if not (self.formats and self.train_opponents and self.eval_opponents):
            raise UserError(
                "ShowdownTask.battle_format, train_opponents and eval_opponents each need at least one entry."
            )
        if self.observation not in ("metamon", "matchups"):
            raise UserError(f"ShowdownTask.observation is {self.observation!r}. Choose 'metamon' or 'matchups'.")
        opponents = [*SCRIPTS, *(name for name in self.saved_runs if name not in SCRIPTS)]
        for name in self.saved_runs:
            if name in (*POKE_ENV_SCRIPTS, "player") or not name.isidentifier():
                raise UserError(
                    f"ShowdownTask.saved_runs cannot use the name {name!r}. Choose a word such as 'earlier'."
                )
            if name not in (*self.train_opponents, *self.eval_opponents):
                raise UserError(f"Nobody plays the saved run {name!r}. Add it to ShowdownTask.train_opponents.")
        for name in (*self.train_opponents, *self.eval_opponents):
            if name not in opponents:
                raise UserError(
                    f"ShowdownTask has no opponent {name!r}. Choose from {opponents}, or name a run "
                    "with ShowdownTask.saved_runs = {'earlier': 'runs/earlier'}."
                )

    @cached_property
    def lineups(self) -> dict[str, list[list[str]]]:
        """For each format, each side's teams in Showdown's packed form. Checked once, and sent to the workers."""
        program("node")  # these two raise if Node.js or the simulator is missing
        package()
        simulator = Simulator.shared()  # this reference keeps one Node process alive for all the checks
        lineups = {}
        for name in self.formats:
            if _has_random_teams(name):
                lineups[name] = [[], []]
            elif self.teams is None or self.opponent_teams is None:
                raise UserError(f"{name} needs teams. Bind ShowdownTask.teams to a folder of Showdown's export text.")
            else:
                lineups[name] = [load_teams(folder, name) for folder in (self.teams, self.opponent_teams)]
        del simulator
        if self.opponent_teams and not any(sides[0] for sides in lineups.values()):
            raise UserError(
                f"{self.formats[0]} deals its own teams. Bind ShowdownTask.battle_format, or name no teams."
            )
        return lineups

    def make(self, split: Split, script: str | None = None) -> Any:
        self._require_script(script, (*SCRIPTS, "varied"))
        import_extra("poke_env", "pokemon")
        from .env import Battles, ScriptedBattles

        battles = Battles(self, self.train_opponents if split == "train" else self.eval_opponents, script)
        return battles if self.opponents() else ScriptedBattles(battles)

    def spaces(self, script: str | None = None, vector: bool = False) -> Spaces:
        for folder in self.saved_runs.values():
            self.vocabulary.require_same(Path(folder).expanduser())
        return super().spaces(script, vector)

    def fingerprints(self) -> dict[str, str]:
        return {self.teams: hashlib.sha256(json.dumps(self.lineups).encode()).hexdigest()} if self.teams else {}

    def opponents(self) -> dict[str, str]:
        return self.saved_runs

    def pairing(self, seed: int, opponents: Sequence[str]) -> tuple[str, str]:
        """The opponent and the format of the battle with that seed. Consecutive seeds go through every pair."""
        rounds, place = divmod(seed, len(opponents))
        return opponents[place], self.formats[rounds % len(self.formats)]

    def metrics(self, episode: Episode) -> dict[str, float]:
        return {"won": 0.0, "lost": 0.0, **super().metrics(episode)}

    def summary(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """The win rate against each opponent with its interval, and the share of chances to use a sleep move that
        were taken. A tie or a truncated battle is not a win."""
        results: dict[str, list[float]] = defaultdict(list)
        for episode in episodes:
            seed = episode.scenario.seed
            opponents = self.train_opponents if seed in SEEDS["train"] else self.eval_opponents
            results[self.pairing(seed, opponents)[0]].append(episode.info.get("won", 0.0))
        figures = {}
        for name, won in sorted(results.items()):
            low, high = wilson_interval(sum(won), len(won))
            rates = {"win_rate": sum(won) / len(won), "win_low": low, "win_high": high, "battles": len(won)}
            figures |= {f"{name}_{figure}": value for figure, value in rates.items()}
        if chances := sum(episode.info.get("sleep_chances", 0) for episode in episodes):
            figures["sleep_move_rate"] = sum(episode.info.get("sleep_moves", 0) for episode in episodes) / chances
        return figures

    def score(self, metrics: dict[str, float]) -> float:
        return metrics["mean_won"]


def wilson_interval(wins: float, battles: int, z: float = 1.959964) -> tuple[float, float]:
    """Wilson's confidence interval for a win rate. The default `z` gives 95%."""
    middle = wins + z * z / 2
    radius = z * math.sqrt(wins * (battles - wins) / battles + z * z / 4)
    scale = battles + z * z
    return max((middle - radius) / scale, 0.0), min((middle + radius) / scale, 1.0)


@cache
def _has_random_teams(name: str) -> bool:
    """Whether the format deals its own teams. Refuses a format that the observation cannot describe."""
    found = re.fullmatch("gen[1-4][a-z0-9]+", name) and Simulator.shared().call("format", format=name)
    if not (found and found["plain"]):
        raise UserError(
            f"ShowdownTask.battle_format = {name!r} is not a singles format of generations 1 to 4 with hidden teams. "
            "Use one such as 'gen1randombattle' or 'gen3ou'."
        )
    return found["random"]
