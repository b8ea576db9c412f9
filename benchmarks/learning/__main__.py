import sys
from fnmatch import fnmatchcase
from pathlib import Path

import click

from .figures import FIGURES, Figure
from .records import Records
from .verdicts import describe, is_rejected, judge_means, misses

FOLDER = click.Path(exists=True, path_type=Path)


def reads_data(figure: Figure) -> bool:
    """Whether it needs --data, itself or through the figure that prepares its input."""
    return any("{data}" in word for word in figure.words) or bool(figure.needs and reads_data(FIGURES[figure.needs]))


@click.command(epilog=f"The figures: {', '.join(FIGURES)}.")
@click.argument("patterns", nargs=-1)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, help="Default: those of the docs.")
@click.option("--out", type=click.Path(path_type=Path), default="runs/learning", show_default=True)
@click.option("--data", type=FOLDER, envvar="GINRL_TEST_DATA", help="The folder with data/control/ and data/offline/.")
@click.option("--d3rlpy", "peer", type=FOLDER, help="A virtual environment with benchmarks/learning/d3rlpy.txt.")
def main(patterns: tuple[str, ...], seeds: tuple[int, ...], out: Path, data: Path | None, peer: Path | None) -> None:
    """Repeats the figures that match PATTERNS, such as 'driving*', or all. Exits 1 if one misses its target.

    Each seed leaves a run in OUT and a record in OUT/records. What has a record is not run again. A figure is
    compared with its peers when they are named too, as by 'door*'.
    """
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in FIGURES):
            raise click.UsageError(f"No figure matches '{pattern}'.")
    names = [name for name in FIGURES if any(fnmatchcase(name, pattern) for pattern in patterns or "*")]
    for name in names:
        figure = FIGURES[name]
        if data is None and reads_data(figure):
            raise click.UsageError(f"{name} needs a dataset: give --data, or name other figures.")
        if peer is None and figure.words[0] == "d3rlpy":
            raise click.UsageError(f"{name} needs d3rlpy's own environment: give --d3rlpy, or name other figures.")
    records = Records(out, data, peer and peer / "bin/python")
    found = {name: [] for name in names}
    missed = False
    for name in names:
        figure = FIGURES[name]
        for seed in seeds or figure.seeds:
            record = records.get(name, seed)
            found[name].append(record)
            missed |= bool(misses(figure, record))
            click.echo(f"{name}, seed {seed}: {describe(figure, record)}")
    for name in names:
        figure = FIGURES[name]
        peers = [found[peer] for peer in figure.peers if peer in found]
        if any(map(is_rejected, found[name])):
            click.echo(f"{name}, over its seeds: no mean is judged, since a run has no heldout score")
            continue
        for line, behind in judge_means(figure, found[name], peers):
            missed |= behind
            click.echo(f"{name}, over its seeds: {line}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
