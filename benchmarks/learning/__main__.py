import sys
from fnmatch import fnmatchcase
from pathlib import Path

import click

from .figures import FIGURES, Figure
from .records import Record, Records

FOLDER = click.Path(exists=True, path_type=Path)


def misses(figure: Figure, record: Record) -> list[str]:
    scores = [phase["heldout"][figure.metric] for phase in record.get("phases", {}).values() if "heldout" in phase]
    checks = {
        f"the target of {figure.target}": figure.target is not None and scores[-1] < figure.target,
        f"the lift of {figure.lift}": figure.lift is not None and scores[-1] - scores[0] < figure.lift,
        f"the limit of {figure.cpu_limit} s": figure.cpu_limit and record.get("cpu_seconds", 0) > figure.cpu_limit,
    }
    return [what for what, missed in checks.items() if missed]


def describe(figure: Figure, record: Record) -> str:
    parts = [
        f"{name} {phase['heldout'][figure.metric]:.4g} (dev from {phase['dev'][0]:.4g}, lowest {min(phase['dev']):.4g})"
        for name, phase in record.get("phases", {}).items()
        if "heldout" in phase
    ]
    parts += [f"{record['collected'][figure.metric]:.4g}"] if "collected" in record else []
    parts += [f"{record['cpu_seconds']} CPU seconds"] if "cpu_seconds" in record else []
    return "; ".join([*parts, *(f"MISSES {what}" for what in misses(figure, record))])


@click.command(epilog=f"The figures: {', '.join(FIGURES)}.")
@click.argument("patterns", nargs=-1)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, help="Default: those of the docs.")
@click.option("--out", type=click.Path(path_type=Path), default="runs/learning", show_default=True)
@click.option("--data", type=FOLDER, envvar="GINRL_TEST_DATA", help="The folder that holds data/offline/d3rlpy_v1/.")
@click.option("--d3rlpy", "peer", type=FOLDER, help="A virtual environment with benchmarks/learning/d3rlpy.txt.")
def main(patterns: tuple[str, ...], seeds: tuple[int, ...], out: Path, data: Path | None, peer: Path | None) -> None:
    """Repeats the figures that match PATTERNS, such as 'driving*', or all. Exits 1 if one misses its target.

    Each seed leaves a run in OUT and a record in OUT/records. What has a record is not run again.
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
    for name in names:
        figure = FIGURES[name]
        for seed in seeds or figure.seeds:
            record = records.get(name, seed)
            missed |= bool(misses(figure, record))
            click.echo(f"{name}, seed {seed}: {describe(figure, record)}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
