"""One side of a battle: what the simulator has told it, and what it may choose. Needs poke-env."""

import json
import logging
from functools import cache
from typing import Any

from poke_env import battle as poke

from ...data.pokemon.actions import bench_slots, move_slots
from ...data.pokemon.live_state import Condition, LiveState, Seen
from ...data.pokemon.state import MOVES, NO_MOVE, Move, Pokemon, State, move_word, name_word, plain_word
from ...data.pokemon.tables import move_facts
from .simulator import BattleError

# "-message" and "-hint" are prose; poke-env would log the first as a surprise.
SKIPPED = {"", "t:", "debug", "bigerror", "-message", "-hint"}
STAND_INS = ("fight", "recharge", "struggle")  # what the simulator offers when no move can be picked
CLAUSES = {"Sleep Clause Mod": "slp", "Freeze Clause Mod": "frz"}  # each allows a team one victim of that status
STATS = ("atk", "spa", "def", "spd", "spe")


class Battle(poke.Battle):
    """poke-env's Battle, reading only those Pokémon of a request that have changed.

    Every request repeats the whole team, and this halves the time that poke-env takes for a turn.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.entries: dict[str, dict[str, Any]] = {}  # each Pokémon's entry in the latest request, by 'p1: Name'
        self.bench_cache: dict[str, Pokemon] = {}  # an inactive Pokémon's state, until its entry changes

    def _update_team_from_request(self, side: dict[str, Any], strict_battle_tracking: bool = False) -> None:
        changed = [entry for entry in side["pokemon"] if entry["active"] or entry != self.entries.get(entry["ident"])]
        for entry in changed:
            self.entries[entry["ident"]] = entry
            self.bench_cache.pop(entry["ident"], None)
        super()._update_team_from_request({**side, "pokemon": changed}, strict_battle_tracking)


class Seat:
    """It receives only its own side's lines, so its state cannot reveal hidden information."""

    def __init__(self, side: int, battle_format: str) -> None:
        self.name = f"p{side + 1}"
        self.format = battle_format
        self.gen = int(battle_format[3])
        self.battle = Battle(f"battle-{battle_format}-0", self.name, logging.getLogger("poke-env"), self.gen)
        self.request: dict[str, Any] = {}  # the simulator's latest request for a choice
        self.must_choose = False
        self.refusals = 0  # choices that met a trap or a ban that the request could not show
        self._refused: set[str] = set()  # such choices at this decision
        self._chosen = ""
        self._previous: dict[str, Move] = {}  # each Pokémon's last move, which poke-env forgets at a switch
        self._used: dict[str, tuple[str, ...]] = {}  # the moves that each Pokémon has been seen to choose
        self._recharging: set[str] = set()  # sides; poke-env keeps its own flag for a turn too long
        self._limited: set[str] = set()  # the statuses for which this format has a clause
        self._rested: dict[str, bool] = {}  # whether each Pokémon's latest status came from its own Rest
        self._opponent_team_size = 0

    def receive(self, lines: list[str]) -> None:
        """Updates the battle from lines of Showdown's protocol."""
        refused = False
        for line in lines:
            parts = line.split("|")
            kind = parts[1] if len(parts) > 1 else ""
            if kind in SKIPPED:
                continue
            if kind == "request":
                self.request = json.loads(line.removeprefix("|request|"))
                self.battle.parse_request(self.request)
                self.must_choose = not self.request.get("wait")
                if not refused:
                    self._refused.clear()
            elif kind == "error":
                if not parts[2].startswith("[Unavailable choice]"):
                    raise BattleError(f"The simulator refused '{self._chosen}' in {self.format}: {parts[2]}")
                # A fresh request follows. Each refusal rules one choice out, so they cannot go on for ever.
                refused = True
                self.refusals += 1
                self._refused.add(self._chosen)
            elif kind == "win":
                self.battle.won_by(parts[2])
            elif kind == "tie":
                self.battle.tied()
            else:
                self._follow_recharging(kind, parts)
                self._preprocess(kind, parts)
                self.battle.parse_message(parts)

    def _follow_recharging(self, kind: str, parts: list[str]) -> None:
        if kind == "-mustrecharge":
            self._recharging.add(parts[2][:2])
        elif kind in ("move", "cant", "switch", "drag", "faint"):
            self._recharging.discard(parts[2][:2])
        # In generation 1 sleep cancels a recharge, and so does a trapping move, even if it misses.
        if self.gen == 1 and kind == "-status" and parts[3] == "slp":
            self._recharging.discard(parts[2][:2])
        if self.gen == 1 and kind == "move" and move_facts(1, move_word(parts[3])).traps:
            self._recharging.clear()

    def _preprocess(self, kind: str, parts: list[str]) -> None:
        """Keeps what poke-env would lose of a line, and rewrites in place what it would not understand."""
        if kind == "move":
            ident = _ident(parts[2])
            move = self._previous[ident] = _move(parts[3], self.gen)
            used = self._used.get(ident, ())
            if move.name not in used and not any(part.startswith("[from]") for part in parts[4:]):
                self._used[ident] = (*used, move.name)[-MOVES:]
            # A move that goes on from the last turn, or that Metronome called. poke-env knows such lines by one tag.
            unchosen = {f"[from] {parts[3]}", "[from] Metronome"}
            parts[4:] = ["[from] lockedmove" if part in unchosen else part for part in parts[4:]]
        elif kind == "-status":
            self._rested[_ident(parts[2])] = "[from] move: Rest" in parts
        elif kind == "rule" and (status := CLAUSES.get(parts[2].partition(":")[0])):
            self._limited.add(status)
        elif kind == "teamsize" and parts[2] != self.name:
            self._opponent_team_size = int(parts[3])
        elif kind in ("-start", "-end") and name_word(parts[3]) == "lightscreen":
            parts[3] = "Unknown"  # poke-env has no such effect, which only generation 1 puts on a Pokémon

    def commit(self, choice: str) -> str:
        """Notes that this choice is about to be sent."""
        self._chosen = choice
        self.must_choose = False
        return choice

    def state(self) -> LiveState:
        """The battle as this side sees it: the fields of Metamon's replays, and more of what the log has said."""
        battle = self.battle
        # The request names the moves as they are now, after Transform or Mimic.
        moves = {ident: entry["moves"] for ident, entry in battle.entries.items()}
        own = next(ident for ident, pokemon in battle.team.items() if pokemon.active)
        opponent = next(ident for ident, pokemon in battle.opponent_team.items() if pokemon.active)
        bench = [ident for ident, pokemon in battle.team.items() if not (pokemon.active or pokemon.fainted)]
        for ident in bench:
            if ident not in battle.bench_cache:
                battle.bench_cache[ident] = self._pokemon(battle.team[ident], moves[ident])
        opponent_bench = {ident: p for ident, p in battle.opponent_team.items() if not (p.active or p.fainted)}
        inflicted = {plain_word(_status(p)) for ident, p in opponent_bench.items() if not self._rested.get(ident)}
        offered = self.request.get("active", [{}])[0].get("moves", [])
        return LiveState(
            self.format,
            self._pokemon(battle.team[own], moves[own]),
            self._pokemon(battle.opponent_team[opponent], []),
            [battle.bench_cache[ident] for ident in bench],
            self._previous.get(own, NO_MOVE),
            self._previous.get(opponent, NO_MOVE),
            self._opponent_team_size - sum(pokemon.fainted for pokemon in battle.opponent_team.values()),
            _latest(battle.side_conditions, "noconditions"),
            _latest(battle.opponent_side_conditions, "noconditions"),
            _latest(battle.weather, "noweather"),
            self.must_choose and "forceSwitch" in self.request,
            battle.won is True,
            battle.won is False,
            gen=self.gen,
            player_condition=self._condition(own, battle.team[own], battle.side_conditions),
            opponent_condition=self._condition(
                opponent, battle.opponent_team[opponent], battle.opponent_side_conditions
            ),
            opponent_moves=self._used.get(opponent, ()),
            opponent_bench=[Seen(p.species, p.current_hp_fraction, _status(p)) for p in opponent_bench.values()],
            opponent_protected_from=frozenset(inflicted & self._limited),
            can_pick_move=any(move["id"] not in STAND_INS for move in offered),
        )

    def _condition(self, ident: str, pokemon: poke.Pokemon, side_conditions: dict[Any, int]) -> Condition:
        effects = frozenset(self._effect_word(effect.name) for effect in (*pokemon.effects, *side_conditions))
        turns_asleep = pokemon.status_counter if pokemon.status is poke.Status.SLP else 0
        return Condition(effects, ident[:2] in self._recharging, turns_asleep)

    def _effect_word(self, name: str) -> str:
        return "lightscreen" if name == "UNKNOWN" and self.gen == 1 else plain_word(name)

    def _pokemon(self, pokemon: poke.Pokemon, moves: list[str]) -> Pokemon:
        effects = pokemon.effects
        boosts = pokemon.boosts
        base = pokemon.base_stats
        effect = min(effects, key=effects.__getitem__).name if effects else "noeffect"
        return Pokemon(
            pokemon.species,
            pokemon.current_hp_fraction,
            " ".join(kind.name for kind in pokemon.types),
            pokemon.item or "noitem",
            "noability" if self.gen <= 2 else pokemon.ability or "unknownability",
            pokemon.level,
            _status(pokemon),
            "lightscreen" if effect == "UNKNOWN" and self.gen == 1 else effect,
            [_move(name, self.gen) for name in moves],
            *(boosts[stat] for stat in (*STATS, "accuracy", "evasion")),
            *(base[stat] for stat in (*STATS, "hp")),
        )

    def choices(self, state: State) -> dict[int, str]:
        """Each legal action, with the simulator's command for it."""
        if not self.must_choose:
            return {}
        active = self.request.get("active", [{}])[0]
        choices = self._moves(state, active.get("moves", []))
        if not active.get("trapped"):
            team = self.request["side"]["pokemon"]
            places = {self.battle.team[entry["ident"]].species: place for place, entry in enumerate(team, 1)}
            choices |= {MOVES + slot: f"switch {places[p.name]}" for slot, p in enumerate(bench_slots(state))}
        choices = {action: choice for action, choice in choices.items() if choice not in self._refused}
        if not choices:
            raise BattleError(f"The simulator leaves no choice in {self.format}: {json.dumps(active)}")
        return choices

    def _moves(self, state: State, offered: list[dict[str, Any]]) -> dict[int, str]:
        """The legal move actions, given the moves that the request offers."""
        slots = [move_word(move.name) for move in move_slots(state.player_active_pokemon)]
        usable = {move_word(move["id"]): place for place, move in enumerate(offered, 1) if not move.get("disabled")}
        if len(offered) == 1 and not usable.keys() & slots:
            # Fight, Struggle or a borrowed move: every slot stands for it. Replays record recharging as action 0.
            return dict.fromkeys(range(1 if "recharge" in usable else len(slots)), "move 1")
        return {slot: f"move {usable[name]}" for slot, name in enumerate(slots) if name in usable}


@cache
def _move(name: str, gen: int) -> Move:
    move = poke.Move(poke.Move.retrieve_id(name), gen)
    if "priority" not in move.entry:  # the stand-ins Fight and Recharge
        return NO_MOVE
    # A request gives Hidden Power's type in its name. Metamon's observation drops that, but the match-ups need it.
    move_id = plain_word(name) if move.id == "hiddenpower" else move.id
    return Move(move_id, move.type.name, move.category.name, move.base_power, move.accuracy, move.priority)


def _ident(position: str) -> str:
    """A Pokémon's key in its team, as 'p1: Name' for a log line's 'p1a: Name'."""
    return position[:2] + position[3:]


def _status(pokemon: poke.Pokemon) -> str:
    return pokemon.status.name if pokemon.status else "nostatus"


def _latest(conditions: dict[Any, int], default: str) -> str:
    """The word for the condition with the highest counter, which for most is the turn on which it began."""
    return plain_word(max(conditions, key=conditions.__getitem__).name) if conditions else default
