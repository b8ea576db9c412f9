"""One battle between two sides, in terms of states and actions."""

import numpy as np

from ...data.pokemon.live_state import LiveState
from .scripts import scripted_action
from .seat import Seat
from .simulator import BattleError, Lines, Simulator


class Match:
    """`teams` holds each side's packed teams to draw from; none in a random format."""

    def __init__(self, simulator: Simulator, battle_format: str, teams: list[list[str]], seed: int) -> None:
        self._simulator = simulator
        self._rng = np.random.default_rng(seed)
        # Each side has its own generator, so that its script plays alike against an agent and against a script.
        self._side_rngs = self._rng.spawn(2)
        self.seats = [Seat(side, battle_format) for side in (0, 1)]
        self.illegal = [0, 0]  # how many of each side's actions had to be replaced
        self._watched = 0  # how much of the battle's log `spectate` has returned
        players = [{"team": own[self._rng.integers(len(own))]} if own else {"seed": self._seed()} for own in teams]
        self._id, lines = simulator.start(battle_format, self._seed(), players)
        self._deliver(lines)

    def _seed(self) -> str:
        """A seed in the simulator's form: four 16-bit numbers."""
        return ",".join(map(str, self._rng.integers(2**16, size=4)))

    def _deliver(self, lines: Lines) -> None:
        """Gives each seat its own lines of the simulator's output."""
        for seat, own in zip(self.seats, lines, strict=True):
            seat.receive(own)
        self._states: dict[int, LiveState] = {}
        if not (self.over or self.choosing):
            raise BattleError("The battle has not ended, but the simulator asks neither side for a choice.")

    @property
    def over(self) -> bool:
        return self.seats[0].battle.finished

    @property
    def choosing(self) -> list[int]:
        """The sides that have a choice to make now."""
        return [side for side, seat in enumerate(self.seats) if seat.must_choose]

    def state(self, side: int) -> LiveState:
        """What that side knows of the battle."""
        if side not in self._states:
            self._states[side] = self.seats[side].state()
        return self._states[side]

    def legal(self, side: int) -> list[int]:
        return list(self.seats[side].choices(self.state(side)))

    def scripted(self, side: int, script: str) -> int:
        """The action that the script would take for that side."""
        seed = int(self._side_rngs[side].integers(2**32))
        return scripted_action(script, self.seats[side].battle, self.state(side), seed)

    def play(self, actions: dict[int, int]) -> None:
        """Plays an action for each side that is choosing. An illegal action is replaced by a random legal one."""
        chosen = {}
        for side, action in sorted(actions.items()):
            choices = self.seats[side].choices(self.state(side))
            if action not in choices:
                self.illegal[side] += 1
                action = list(choices)[self._side_rngs[side].integers(len(choices))]
            chosen[side] = self.seats[side].commit(choices[action])
        self._deliver(self._simulator.choose(self._id, chosen))

    def spectate(self) -> list[str]:
        """The lines that a spectator has seen since the last call."""
        answer = self._simulator.call("log", self._id, since=self._watched)
        self._watched = answer["length"]
        return answer["lines"]

    def close(self) -> None:
        self._simulator.forget(self._id)
