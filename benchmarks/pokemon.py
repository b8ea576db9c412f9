"""Battles on the real simulator: `python -m benchmarks.pokemon {soak,speed,pairings,mark} TEAMS`.

TEAMS holds files named *.gen1ou_team to *.gen4ou_team. Speeds are per CPU second of this process and Node together.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from poke_env.data import GenData

from ginrl.data.pokemon.live_state import LiveState
from ginrl.data.pokemon.matchups import matchups
from ginrl.data.pokemon.observation import NUMBERS, OPPONENT_WORDS, TOKENS
from ginrl.data.pokemon.state import move_word, name_word, plain_word
from ginrl.data.spaces import ILLEGAL
from ginrl.envs.pokemon import ShowdownTask
from ginrl.envs.pokemon.match import Match
from ginrl.envs.pokemon.seat import Seat
from ginrl.envs.pokemon.task import wilson_interval

FORMATS = [f"gen{gen}{tier}" for gen in (1, 2, 3, 4) for tier in ("randombattle", "ou")]
PAIRINGS = [("max_base_power", "random"), ("heuristic", "random"), ("heuristic", "max_base_power")]
OBSERVATIONS = ("metamon", "matchups")
OPPONENT_FIELDS = [field.name for field in fields(LiveState) if field.name.startswith("opponent")]
UNLIMITED = 10_000  # decisions; Showdown itself calls a tie at turn 1,000


class Spectator:
    """Finds what an observation says of the opponent that neither the public log nor the player's own team does."""

    def __init__(self, match: Match) -> None:
        self.match, self.said = match, {"noitem", "unknownitem", "noability", "unknownability", "nomove"}
        self.species, self.health, self.moves = "", 1.0, {"nomove"}
        self.seat = Seat(0, match.seats[0].format)  # which hears only the public log and the player's requests
        self.unheard: list[str] = []
        for pokemon in match.seats[0].request["side"]["pokemon"]:  # Trick and Transform hand these to the opponent
            self.said |= {plain_word(pokemon["item"]), plain_word(pokemon.get("baseAbility", ""))}

    def watch(self) -> None:
        for line in self.match.spectate():
            self.unheard.append(line)
            _, kind, *parts = [*line.split("|"), "", ""]
            self.said |= {plain_word(part.rpartition(": ")[2]) for part in parts}
            if not parts[0].startswith("p2a"):
                continue
            if kind in ("switch", "drag"):
                self.species = name_word(parts[1].partition(",")[0])
            if kind in ("switch", "drag", "-damage", "-heal", "-sethp"):
                left, _, full = parts[1 if kind.startswith("-") else 2].split()[0].partition("/")
                self.health = int(left) / int(full or 1)
            if kind == "move":
                self.moves.add(move_word(parts[1]))
            if kind == "faint":
                self.health = 0.0

    def leaks(self, words: list[str], numbers: np.ndarray) -> list[str]:
        self.watch()
        species, item, ability, *_, move = (words[place] for place in OPPONENT_WORDS)
        abilities = GenData.from_gen(self.match.seats[0].gen).pokedex[self.species]["abilities"].values()
        public = {
            f"species {species}": species == self.species,
            f"item {item}": item in self.said,
            f"ability {ability}": ability in self.said or [*map(plain_word, abilities)] == [ability],
            f"move {move}": move in self.moves,
            f"health {numbers[33]}": abs(numbers[33] - self.health) < 1e-6,
        }
        return [fact for fact, known in public.items() if not known]

    def matchup_leaks(self, observation: dict[str, np.ndarray]) -> list[str]:
        """The keys that change when all facts about the opponent are taken from the public log. Call `leaks` first."""
        if not self.match.over:  # no request follows the last turn, and the one before it is out of date
            self.unheard.append(f"|request|{json.dumps(self.match.seats[0].request)}")
        self.seat.receive(self.unheard)
        self.unheard.clear()
        public = self.seat.state()
        state = replace(self.match.state(0), **{name: getattr(public, name) for name in OPPONENT_FIELDS})
        return [key for key, expected in matchups(state).items() if not np.array_equal(observation[key], expected)]


@contextmanager
def cpu_seconds(counts: Counter[str]) -> Iterator[None]:
    """Node's share is counted once it has ended."""
    started = sum(os.times()[:4])
    yield
    counts["steps per CPU second"] = round(counts["steps"] / (sum(os.times()[:4]) - started))


def soak(task: ShowdownTask, seeds: range, audit: bool = True) -> Counter[str]:
    """Random legal actions against each scripted opponent in turn. With `audit`, every observation is audited."""
    counts, rng, names = Counter[str](), np.random.default_rng(seeds.start), [*task.vocabulary.ids, "?"]
    with cpu_seconds(counts), closing(task.make("dev")) as env:
        for seed in seeds:
            observation, _ = env.reset(seed=seed)
            match, terminated, truncated = env.battles.match, False, False
            spectator = Spectator(match)
            while True:
                if audit:
                    words = [names[token] for token in observation[TOKENS]]
                    counts["leaks"] += len(spectator.leaks(words, observation[NUMBERS]))
                if audit and task.observation == "matchups":
                    counts["leaks"] += len(spectator.matchup_leaks(observation))
                counts["unknown words"] += int((observation[TOKENS] < 0).sum())
                if terminated or truncated:
                    break
                observation, _, terminated, truncated, _ = env.step(rng.choice(np.flatnonzero(~observation[ILLEGAL])))
                counts["steps"] += 1
            counts["battles"] += 1
            counts["unfinished"] += truncated
            counts["illegal choices"] += sum(match.illegal)
            counts["asked again"] += sum(seat.refusals for seat in match.seats)
        del match, spectator  # which hold the simulator
    return counts


def pairing(task: ShowdownTask, script: str, seeds: range) -> Counter[str]:
    counts = Counter[str](wins=0, losses=0, ties=0)
    with cpu_seconds(counts), closing(task.make("dev", script)) as env:
        for seed in seeds:
            _, info = env.reset(seed=seed)
            while "won" not in info:
                info = env.step(0)[-1]
                counts["steps"] += 1
            counts["wins" if info["won"] else "losses" if info["lost"] else "ties"] += 1
    return counts


def make_task(battle_format: str, teams: Path, **settings: Any) -> ShowdownTask:
    folder = None if battle_format.endswith("randombattle") else str(teams)
    return ShowdownTask(battle_format, folder, max_episode_steps=UNLIMITED, **settings)


def show(name: str, counts: Counter[str]) -> None:
    click.echo(f"{name:<46}" + ", ".join(f"{what} {count:,}" for what, count in counts.items()))


@click.command(help=__doc__)
@click.argument("benchmark", type=click.Choice(["soak", "speed", "pairings", "mark"]))
@click.argument("teams", type=click.Path(exists=True, path_type=Path))
@click.option("--battles", type=click.IntRange(1), help="For each row. Default: 125, 200 for a pairing, 2,000 to mark.")
@click.option("--observation", type=click.Choice(OBSERVATIONS), default="metamon", help="The one that `soak` audits.")
def main(benchmark: str, teams: Path, battles: int | None, observation: str) -> None:
    if benchmark == "soak":
        for name in FORMATS:
            show(name, soak(make_task(name, teams, observation=observation), range(battles or 125)))
        return
    if benchmark == "speed":  # the same battles under each observation, twice in turn, without the audit
        for each in OBSERVATIONS * 2:
            task = make_task(FORMATS[0], teams, observation=each)
            show(f"{FORMATS[0]}, {each}", soak(task, range(battles or 125), audit=False))
        return
    if benchmark == "mark":  # three_rules is the opponent, so its wins are the heuristic's losses
        battles = battles or 2000
        counts = pairing(make_task(FORMATS[0], teams, eval_opponents=["three_rules"]), "heuristic", range(battles))
        show(f"{FORMATS[0]}, heuristic v three_rules", counts)
        low, high = wilson_interval(counts["losses"], battles)
        click.echo(f"three_rules wins {counts['losses'] / battles:.1%} ({low:.1%} to {high:.1%})")
        return
    for name in FORMATS[:2]:
        for script, opponent in PAIRINGS:
            task = make_task(name, teams, eval_opponents=[opponent])
            show(f"{name}, {script} v {opponent}", pairing(task, script, range(battles or 200)))


if __name__ == "__main__":
    main()
