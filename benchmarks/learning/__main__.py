import sys
from fnmatch import fnmatchcase
from pathlib import Path

import click

from .figures import FIGURES
from .records import Records
from .verdicts import comparison, describe, misses

FOLDER = click.Path(exists=True, path_type=Path)


@click.command(epilog=f"The figures: {', '.join(FIGURES)}.")
@click.argument("patterns", nargs=-1)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, help="Default: those of the docs.")
@click.option("--out", type=click.Path(path_type=Path), default="runs/learning", show_default=True)
@click.option("--data", type=FOLDER, envvar="GINRL_TEST_DATA", help="The folder that holds data/offline/d3rlpy_v1/.")
@click.option("--d3rlpy", "peer", type=FOLDER, help="A virtual environment with benchmarks/learning/d3rlpy.txt.")
def main(patterns: tuple[str, ...], seeds: tuple[int, ...], out: Path, data: Path | None, peer: Path | None) -> None:
    """Repeats the figures that match PATTERNS, such as 'driving*', or all. Exits 1 if one misses its target.

    Each seed leaves a run in OUT and a record in OUT/records. What has a record is not run again. A figure is
    compared with its peers when they and its random policy are named too, as by 'hopper*'.
    """
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in FIGURES):
            raise click.UsageError(f"No figure matches '{pattern}'.")
    names = [name for name in FIGURES if any(fnmatchcase(name, pattern) for pattern in patterns or "*")]
    for name in names:
        words = FIGURES[name].words
        if data is None and any("{data}" in word for word in words):
            raise click.UsageError(f"{name} needs d3rlpy's files: give --data, or name other figures.")
        if peer is None and words[0] == "d3rlpy":
            raise click.UsageError(f"{name} needs d3rlpy's own environment: give --d3rlpy, or name other figures.")
    records, missed = Records(out, data, peer and peer / "bin/python"), False
    found = {name: [] for name in names}
    for name in names:
        figure = FIGURES[name]
        for seed in seeds or figure.seeds:
            record = records.get(name, seed)
            found[name].append(record)
            missed |= bool(misses(figure, record))
            click.echo(f"{name}, seed {seed}: {describe(figure, record)}")
    for name in names:
        peers, random = FIGURES[name].peers, f"{name}-random"
        if peers and {*peers, random} <= found.keys():
            line, behind = comparison(found[name], [found[peer] for peer in peers], found[random][0])
            missed |= behind
            click.echo(f"{name}: {line}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
