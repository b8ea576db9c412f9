"""Battles on the real simulator: `python -m benchmarks.pokemon {soak,pairings} TEAMS`.

TEAMS holds files named *.gen1ou_team to *.gen4ou_team. Speeds are per CPU second of this process and Node together.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
from poke_env.data import GenData

from ginrl.data.pokemon.observation import NUMBERS, OPPONENT_WORDS, TOKENS
from ginrl.data.pokemon.state import move_word, name_word, plain_word
from ginrl.data.spaces import ILLEGAL
from ginrl.envs.pokemon import ShowdownTask
from ginrl.envs.pokemon.match import Match

FORMATS = [f"gen{gen}{tier}" for gen in (1, 2, 3, 4) for tier in ("randombattle", "ou")]
PAIRINGS = [("max_base_power", "random"), ("heuristic", "random"), ("heuristic", "max_base_power")]
UNLIMITED = 10_000  # decisions; Showdown itself calls a tie at turn 1,000


class Spectator:
    """Finds what an observation says of the opponent that neither the public log nor the player's own team does."""

    def __init__(self, match: Match) -> None:
        self.match, self.said = match, {"noitem", "unknownitem", "noability", "unknownability", "nomove"}
        self.species, self.health, self.moves = "", 1.0, {"nomove"}
        for pokemon in match.seats[0].request["side"]["pokemon"]:  # Trick and Transform hand these to the opponent
            self.said |= {plain_word(pokemon["item"]), plain_word(pokemon.get("baseAbility", ""))}

    def watch(self) -> None:
        for line in self.match.spectate():
            _, kind, *fields = [*line.split("|"), "", ""]
            self.said |= {plain_word(field.rpartition(": ")[2]) for field in fields}
            if not fields[0].startswith("p2a"):
                continue
            if kind in ("switch", "drag"):
                self.species = name_word(fields[1].partition(",")[0])
            if kind in ("switch", "drag", "-damage", "-heal", "-sethp"):
                left, _, full = fields[1 if kind.startswith("-") else 2].split()[0].partition("/")
                self.health = int(left) / int(full or 1)
            if kind == "move":
                self.moves.add(move_word(fields[1]))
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


@contextmanager
def cpu_seconds(counts: Counter[str]) -> Iterator[None]:
    """Node's share is counted once it has ended."""
    started = sum(os.times()[:4])
    yield
    counts["steps per CPU second"] = round(counts["steps"] / (sum(os.times()[:4]) - started))


def soak(task: ShowdownTask, seeds: range) -> Counter[str]:
    """Random legal actions against each scripted opponent in turn, with every observation audited."""
    counts, rng, names = Counter[str](), np.random.default_rng(seeds.start), [*task.vocabulary.ids, "?"]
    with cpu_seconds(counts), closing(task.make("dev")) as env:
        for seed in seeds:
            observation, _ = env.reset(seed=seed)
            match, terminated, truncated = env.battles.match, False, False
            spectator = Spectator(match)
            while True:
                counts["leaks"] += len(spectator.leaks([names[i] for i in observation[TOKENS]], observation[NUMBERS]))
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
@click.argument("benchmark", type=click.Choice(["soak", "pairings"]))
@click.argument("teams", type=click.Path(exists=True, path_type=Path))
@click.option("--battles", type=click.IntRange(1), help="For each row. Default: 125 to soak, 200 for a pairing.")
def main(benchmark: str, teams: Path, battles: int | None) -> None:
    if benchmark == "soak":
        for name in FORMATS:
            show(name, soak(make_task(name, teams), range(battles or 125)))
        return
    for name in FORMATS[:2]:
        for script, opponent in PAIRINGS:
            task = make_task(name, teams, eval_opponents=[opponent])
            show(f"{name}, {script} v {opponent}", pairing(task, script, range(battles or 200)))


if __name__ == "__main__":
    main()
