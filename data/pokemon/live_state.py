"""One player's view of a live battle, which holds more of the public log than a state of Metamon's replays does."""

from dataclasses import dataclass
from typing import NamedTuple

from .state import State, plain_word


class Seen(NamedTuple):
    """A living Pokémon on the opponent's bench, as it was when it left the field."""

    name: str
    hp_pct: float
    status: str


class Condition(NamedTuple):
    """What the log has said of an active Pokémon, beyond its status."""

    effects: frozenset[str] = frozenset()  # on it and on its side, as plain words
    recharging: bool = False
    turns_asleep: int = 0


@dataclass(slots=True)
class LiveState(State):
    gen: int
    player_condition: Condition
    opponent_condition: Condition
    opponent_moves: tuple[str, ...]  # those that the active opponent has been seen to choose
    opponent_bench: list[Seen]  # without those that have not yet been sent out
    opponent_protected_from: frozenset[str]  # 'slp' or 'frz', where a clause allows the team no second such victim
    can_pick_move: bool  # False where the simulator offers only Fight, Recharge or Struggle

    @property
    def opponents_unseen(self) -> int:
        return self.opponents_remaining - len(self.opponent_bench) - (self.opponent_active_pokemon.hp_pct > 0)

    @property
    def opponent_team_health(self) -> float:
        """The sum of the team's shares of health."""
        bench = sum(pokemon.hp_pct for pokemon in self.opponent_bench)
        return self.opponent_active_pokemon.hp_pct + bench + self.opponents_unseen

    def opponent_can_take(self, status: str) -> bool:
        """Whether it has no status yet, and no clause protects it from this one."""
        healthy = plain_word(self.opponent_active_pokemon.status) == "nostatus"
        return healthy and status not in self.opponent_protected_from

    @property
    def opponent_can_fall_asleep(self) -> bool:
        return self.opponent_can_take("slp")
