"""Fills in the tables of docs/results.md from the records.

In a row that opens with a figure's name, it writes each cell whose heading is in `COLUMNS`. The other cells stay, and
so does the row of a figure that has no record.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean

import click

from .figures import FIGURES
from .records import COMMITTED, Record, read_seeds
from .verdicts import deepest_dip, mean_final_score

PAGE = Path(__file__).parents[2] / "docs/results.md"


def number(value: float) -> str:
    """Whole from 100 on, and to three digits below."""
    return (f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}").replace("-", "−")


def scores(name: str, heldouts: Iterable[Record | None]) -> str:
    """The figure's metric on each seed."""
    return ", ".join(number(heldout[FIGURES[name].metric]) for heldout in heldouts if heldout)


def phases(name: str, folder: Path) -> list[list[Record]]:
    """Each seed's phases, in order."""
    return [list(record["phases"].values()) for record in read_seeds(folder, name)] if name in FIGURES else []


def data(name: str, folder: Path) -> str:
    """The dataset's mean return, where the figure is a return too."""
    returns = [phase["data_return"] for phase in phases(name, folder)[0] if "data_return" in phase]
    return number(returns[0]) if returns and FIGURES[name].metric == "mean_return" else ""


def pretrained(name: str, folder: Path) -> str:
    """The phase before the last, if it learnt or started from weights that had. A script's phase has neither.

    Its last weights count, if they were scored.
    """
    before = [seed[-2] for seed in phases(name, folder) if len(seed) > 1]
    learnt = [phase for phase in before if phase["updates"] or not phase["env_steps"]]
    return scores(name, (phase.get("heldout_last", phase.get("heldout")) for phase in learnt))


def heldout(name: str, folder: Path) -> str:
    return scores(name, (seed[-1].get("heldout") for seed in phases(name, folder)))


def last(name: str, folder: Path) -> str:
    return scores(name, (seed[-1].get("heldout_last") for seed in phases(name, folder)))


def dip(name: str, folder: Path) -> str:
    return ", ".join(number(deepest_dip(seed[-1]["dev"])) for seed in phases(name, folder))


def best_peer(name: str, folder: Path) -> str:
    peers = [records for peer in FIGURES[name].peers if (records := read_seeds(folder, peer))]
    return number(max(map(mean_final_score, peers))) if peers else ""


def cpu_minutes(name: str, folder: Path) -> str:
    """The mean over seeds. A run that was resumed has no time."""
    seconds = [record["cpu_seconds"] for record in read_seeds(folder, name) if "cpu_seconds" in record]
    return f"{mean(seconds) / 60:.1f}" if seconds else ""


COLUMNS: dict[str, Callable[[str, Path], str]] = {
    "data": data,
    "pretrained": pretrained,
    "heldout": heldout,
    "last": last,
    "deepest dip": dip,
    "from scratch": lambda name, folder: heldout(f"{name}-scratch", folder),
    "d3rlpy": best_peer,
    "CPU minutes": cpu_minutes,
}


def filled(page: str, folder: Path) -> str:
    lines, headings = [], []
    for line in page.split("\n"):
        cells = [cell.strip() for cell in line.split("|")[1:-1]] if line.startswith("|") else []
        headings = (headings or cells) if cells else []
        name = cells[0].strip("`") if cells else ""
        if name in FIGURES and read_seeds(folder, name):
            pairs = zip(headings, cells, strict=True)
            cells = [COLUMNS[heading](name, folder) if heading in COLUMNS else cell for heading, cell in pairs]
            line = "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)
        lines.append(line)
    return "\n".join(lines)


@click.command(help=__doc__)
def main() -> None:
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), COMMITTED), encoding="utf-8")


if __name__ == "__main__":
    main()
