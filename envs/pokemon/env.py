"""Battles as environments: with PettingZoo's parallel API, and with gymnasium's when every opponent is a script."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from ...data.pokemon import Vocabulary, battle_spaces, observe
from ...data.pokemon.actions import ACTIONS, move_slots
from ...data.pokemon.live_state import LiveState
from ...data.pokemon.matchups import matchups, with_matchups
from ...data.pokemon.tables import puts_to_sleep
from ..wrappers import SCRIPTED_ACTION
from .match import Match
from .simulator import Simulator

PLAYER = "player"
# In each battle, the script 'varied' is one of these, and makes a share of random choices that is drawn up to the most.
VARIED_PLAYERS = ("max_base_power", "heuristic", "three_rules")
MOST_RANDOM_SHARE = 0.4
Observation = dict[str, np.ndarray]


class BattleRules(Protocol):
    """What the environments need of a ShowdownTask."""

    vocabulary: Vocabulary
    observation: str
    reward: Callable[[LiveState, LiveState], float]
    saved_runs: dict[str, str]
    max_episode_steps: int
    mask_actions: bool

    @cached_property
    def lineups(self) -> dict[str, list[list[str]]]: ...

    def pairing(self, seed: int, opponents: Sequence[str]) -> tuple[str, str]: ...


class Battles:
    """The agent 'player' is side 0. Side 1 is a script, or an agent under its opponent's name.

    An agent that has no choice to make is left out of a step's results; its reward comes with its next observation.
    """

    def __init__(self, task: BattleRules, opponents: Sequence[str], script: str | None = None) -> None:
        self.task = task
        self.opponents = opponents
        self.script = script
        self.possible_agents = [PLAYER, *task.saved_runs]
        self._spaces = battle_spaces(task.vocabulary)
        if task.observation == "matchups":
            self._spaces = with_matchups(self._spaces)
        self._teams = task.lineups
        self._simulator: Simulator | None = None
        self._rng = np.random.default_rng()
        self.match: Match | None = None

    def observation_space(self, agent: str) -> gym.Space:
        return self._spaces.observation_space

    def action_space(self, agent: str) -> gym.Space:
        return self._spaces.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Observation], dict[str, Any]]:
        if seed is None:
            seed = int(self._rng.integers(2**31))
        self._rng = np.random.default_rng(seed)
        self._opponent, battle_format = self.task.pairing(seed, self.opponents)
        if self.script == "varied":
            self._varied = VARIED_PLAYERS[self._rng.integers(len(VARIED_PLAYERS))]
            self._random_share = self._rng.uniform(0, MOST_RANDOM_SHARE)
        self._simulator = self._simulator or Simulator.shared()
        self._close_match()
        self.match = Match(self._simulator, battle_format, self._teams[battle_format], seed)
        self._agents = {0: PLAYER} | ({1: self._opponent} if self._opponent in self.task.saved_runs else {})
        self._shown: dict[int, LiveState] = {}  # the state that each side last observed
        self._decisions = 0  # the player's
        self._sleep_counts = {"sleep_chances": 0, "sleep_moves": 0}  # the player's too
        observations, *_, infos = self._results(self.match)
        return observations, infos

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        match = self.match
        if match is None or self._ended:
            raise gym.error.ResetNeeded("The battle is over, or has not begun. Call reset.")
        chosen = {side: self._action(match, side, actions) for side in match.choosing}
        self._decisions += 0 in chosen
        if 0 in chosen:
            self._player_action = chosen[0]
            self._count_sleep_moves(match, chosen[0])
        match.play(chosen)
        # A scripted opponent may have several choices to make before an agent has one.
        while match.choosing and not any(side in self._agents for side in match.choosing):
            match.play({1: match.scripted(1, self._opponent)})
        return self._results(match)

    def _action(self, match: Match, side: int, actions: dict[str, Any]) -> int:
        if side not in self._agents:
            return match.scripted(side, self._opponent)
        if side == 0 and self.script == "varied":
            return match.scripted(side, "random" if self._rng.random() < self._random_share else self._varied)
        if side == 0 and self.script:
            return match.scripted(side, self.script)
        return int(actions[self._agents[side]])

    def _count_sleep_moves(self, match: Match, action: int) -> None:
        """Counts the decisions at which a legal move could put the opponent to sleep, and those at which it is used."""
        state = match.state(0)
        moves = move_slots(state.player_active_pokemon)
        slots = {slot for slot, move in enumerate(moves) if puts_to_sleep(state.gen, move.name)}
        if slots and state.can_pick_move and state.opponent_can_fall_asleep and slots & set(match.legal(0)):
            self._sleep_counts["sleep_chances"] += 1
            self._sleep_counts["sleep_moves"] += action in slots

    def _results(self, match: Match) -> tuple[dict[str, Any], ...]:
        """A step's five results, for each agent that has a choice to make or whose battle has ended."""
        task = self.task
        choosing = match.choosing
        truncated = 0 in choosing and self._decisions >= task.max_episode_steps
        observations, rewards, infos = {}, {}, {}
        for side, agent in self._agents.items():
            if not (match.over or truncated or side in choosing):
                continue
            state = match.state(side)
            legal = match.legal(side) if task.mask_actions else range(ACTIONS)
            observations[agent] = observe(state, legal, task.vocabulary)
            if task.observation == "matchups":
                observations[agent] |= matchups(state)
            rewards[agent] = task.reward(self._shown.get(side, state), state)
            infos[agent] = (
                {SCRIPTED_ACTION: self._player_action} if side == 0 and self.script and self._decisions else {}
            )
            if match.over or truncated:
                result = {"won": state.battle_won, "lost": state.battle_lost}
                infos[agent] |= {**result, "illegal_choices": match.illegal[side]}
                infos[agent] |= self._sleep_counts if side == 0 else {}
            self._shown[side] = state
        self._ended = match.over or truncated
        return observations, rewards, dict.fromkeys(rewards, match.over), dict.fromkeys(rewards, truncated), infos

    def _close_match(self) -> None:
        if self.match:
            self.match.close()
        self.match = None

    def close(self) -> None:
        self._close_match()
        self._simulator = None


class ScriptedBattles(gym.Env):
    """Battles against scripts only, as a gymnasium environment with one agent."""

    def __init__(self, battles: Battles) -> None:
        self.battles = battles
        self.observation_space = battles.observation_space(PLAYER)
        self.action_space = battles.action_space(PLAYER)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        observations, infos = self.battles.reset(seed, options)
        return observations[PLAYER], infos[PLAYER]

    def step(self, action: Any) -> Any:
        return tuple(part[PLAYER] for part in self.battles.step({PLAYER: action}))

    def close(self) -> None:
        self.battles.close()
