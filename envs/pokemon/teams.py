"""Reads a folder of teams in Showdown's export text, and has the simulator check them."""

import logging
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ...data import UserError
from ...data.readers.paths import visible_files
from .simulator import BattleError, Simulator

MAX_FILE_BYTES = 2**22
MAX_TEAM_CHARACTERS = 20_000
HEADING = re.compile(r"^[ \t]*===[ \t]*(?:\[(\w+)\])?(.*)$", re.MULTILINE)  # of each team in a teambuilder's backup
SHOWN = 10  # illegal teams that one message lists
# What Showdown's importer reads after a Pokémon's first line. It silently drops any other line.
STAT = r"\d+ (?i:hp|atk|def|spa|spd|spe|spc)"
DETAIL = re.compile(
    r"[-~].*|[A-Za-z]+ [Nn]ature.*|(Trait|Ability|Level|Happiness|Pokeball|Hidden Power|Tera Type):( .*)?"
    rf"|(Shiny|Gigantamax): (Yes|No)|[EI]Vs:( {STAT}( */ *{STAT})*)?"
)


def load_teams(folder: str, battle_format: str) -> list[str]:
    """The folder's legal teams, in Showdown's packed form. The illegal ones are named in one warning."""
    path = Path(folder).expanduser()
    suffixes = (".txt", f".{battle_format}_team")
    if not path.exists():
        raise UserError(
            f"There is no folder of teams at {path}. Check ShowdownTask.teams and ShowdownTask.opponent_teams."
        )
    files = [file for file in visible_files(path) if file.suffix.lower() in suffixes] if path.is_dir() else [path]
    texts = tuple(team for file in files for team in _texts(file, battle_format))
    if not texts:
        raise UserError(f"{path} holds no team for {battle_format}. Save each as NAME{suffixes[1]} or NAME.txt.")
    return _validated(path, battle_format, texts)


class _Text(NamedTuple):
    """One team's export text, or why it could not be read."""

    where: str
    text: str = ""
    fault: str | None = None


def _texts(file: Path, battle_format: str) -> Iterator[_Text]:
    """The teams in a file: one, or those of this format in a teambuilder's backup."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            yield _Text(str(file), fault=f"It is past the limit of {MAX_FILE_BYTES // 2**20} MB.")
            return
        first, *rest = HEADING.split(file.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        yield _Text(str(file), fault=f"It cannot be read as UTF-8 text ({error}).")
        return
    if first.strip() or not rest:
        yield _Text(str(file), first)
    for tag, title, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if tag in (None, battle_format):
            yield _Text(f"{file}, team {title.strip(' =')[:60]!r}", text)


@lru_cache(maxsize=16)  # every phase builds the task anew
def _validated(path: Path, battle_format: str, texts: tuple[_Text, ...]) -> list[str]:
    simulator = Simulator.shared()
    packed, faults = [], []
    for where, text, fault in texts:
        answer = {"problems": [fault]} if fault else _check(simulator, battle_format, text)
        if "packed" in answer:
            packed.append(answer["packed"])
        else:
            problems = " ".join(" ".join(answer["problems"]).split())[:300]
            faults.append(f"\n  {where}: {problems if problems.isprintable() else ascii(problems)}")
    listed = "".join(faults[:SHOWN]) + f"\n  and {len(faults) - SHOWN} more" * (len(faults) > SHOWN)
    if not packed:
        raise UserError(f"No team in {path} is legal in {battle_format}. Repair one, or name others:{listed}")
    if faults:
        warning = "Set aside %d of the %d teams in %s, which are not legal in %s:%s"
        logging.getLogger("ginrl").warning(warning, len(faults), len(texts), path, battle_format, listed)
    return packed


def _check(simulator: Simulator, battle_format: str, text: str) -> dict[str, Any]:
    """The simulator's verdict: {'packed': team} if it is legal, and otherwise {'problems': [...]}."""
    if len(text) > MAX_TEAM_CHARACTERS:
        return {"problems": [f"It is past the limit of {MAX_TEAM_CHARACTERS:,} characters."]}
    # A team that was copied from a web page or a word processor has no-break spaces and long dashes.
    lines = [re.sub("^[\u2010-\u2015\u2212]", "-", " ".join(line.split())) for line in text.strip().split("\n")]
    for before, line in pairwise(lines):
        if line and before not in ("", "---") and not DETAIL.fullmatch(line) and not lines[0].startswith("["):
            return {"problems": [f"Showdown cannot read the line {line[:80]!r}."]}
    try:
        return simulator.call("team", format=battle_format, text="\n".join(lines))
    except BattleError as error:
        return {"problems": [f"It is not Showdown's export text. {error}"]}
