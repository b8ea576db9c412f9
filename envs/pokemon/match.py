"""One battle between two sides, in terms of states and actions."""

import numpy as np

from ...data.pokemon import State
from .scripts import scripted_action
from .seat import Seat
from .simulator import BattleError, Lines, Simulator


class Match:
    """`teams` holds each side's packed teams to draw from; none in a random format."""

    def __init__(self, simulator: Simulator, battle_format: str, teams: list[list[str]], seed: int) -> None:
        self._simulator, self._rng = simulator, np.random.default_rng(seed)
        self._dice = self._rng.spawn(2)  # a side's own, so that its script plays alike against an agent or a script
        self.seats = [Seat(side, battle_format) for side in (0, 1)]
        self.illegal = [0, 0]  # each side's actions that had to be replaced
        self._watched = 0
        players = [{"team": own[self._rng.integers(len(own))]} if own else {"seed": self._seed()} for own in teams]
        self._id, lines = simulator.start(battle_format, self._seed(), players)
        self._hear(lines)

    def _seed(self) -> str:
        return ",".join(map(str, self._rng.integers(2**16, size=4)))

    def _hear(self, lines: Lines) -> None:
        for seat, own in zip(self.seats, lines, strict=True):
            seat.hear(own)
        self._states: dict[int, State] = {}
        if not (self.over or self.choosing):
            raise BattleError("The battle has not ended, but the simulator asks neither side for a choice.")

    @property
    def over(self) -> bool:
        return self.seats[0].battle.finished

    @property
    def choosing(self) -> list[int]:
        return [side for side, seat in enumerate(self.seats) if seat.must_choose]

    def state(self, side: int) -> State:
        if side not in self._states:
            self._states[side] = self.seats[side].state()
        return self._states[side]

    def legal(self, side: int) -> list[int]:
        return list(self.seats[side].choices(self.state(side)))

    def scripted(self, side: int, script: str) -> int:
        seed = int(self._dice[side].integers(2**32))
        return scripted_action(script, self.seats[side].battle, self.state(side), seed)

    def play(self, actions: dict[int, int]) -> None:
        """An action for each side that is choosing. A random legal one stands in for an illegal one."""
        chosen = {}
        for side, action in sorted(actions.items()):
            choices = self.seats[side].choices(self.state(side))
            if action not in choices:
                self.illegal[side] += 1
                action = list(choices)[self._dice[side].integers(len(choices))]
            chosen[side] = self.seats[side].commit(choices[action])
        self._hear(self._simulator.choose(self._id, chosen))

    def spectate(self) -> list[str]:
        """The lines that a spectator has seen since the last call."""
        answer = self._simulator.call("log", self._id, since=self._watched)
        self._watched = answer["length"]
        return answer["lines"]

    def close(self) -> None:
        self._simulator.forget(self._id)
