"""Prints a benchmark's figures as a Markdown table."""

from collections.abc import Iterator

import click

Rows = Iterator[tuple[str, dict[str, float]]]  # each row's name and figures


def print_table(title: str, rows: Rows) -> None:
    """Prints each row as soon as it is measured."""
    for number, (name, row) in enumerate(rows):
        if number == 0:
            click.echo(f"\n| {title} | {' | '.join(row)} |\n|{'---|' * (len(row) + 1)}")
        click.echo(f"| {name} | {' | '.join(f'{v:,.0f}' if v >= 100 else f'{v:.3g}' for v in row.values())} |")
