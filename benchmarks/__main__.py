"""Runs the benchmarks, and prints each part as a Markdown table."""

import os
import platform
from pathlib import Path

import click
import torch

from .acting import acting
from .collection import collection, startup
from .compiled import compiled
from .gpu import gpu
from .ppo import ppo
from .sampling import growth, sampling
from .updates import profile, updates

USUAL = {part.__name__: part for part in (updates, profile, acting, sampling, growth, collection, startup)}
PARTS = USUAL | {"compiled": compiled, "gpu": gpu, "ppo": ppo}


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if os.path.exists("/proc/cpuinfo") else []
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--repeats", type=click.IntRange(1), default=7, show_default=True)
def main(parts: tuple[str, ...], repeats: int) -> None:
    """Measures PARTS, on one thread: all but 'compiled', 'gpu' and 'ppo' by default. Use a quiet machine."""
    if "gpu" not in parts:
        os.environ["ACCELERATE_USE_CPU"] = "true"
    elif len(parts) > 1 or not torch.cuda.is_available():
        raise click.UsageError("'gpu' runs on its own, and needs a CUDA device.")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    machine = torch.cuda.get_device_name() if "gpu" in parts else f"{processor()}, {os.cpu_count()} cores"
    click.echo(f"{machine}; torch {torch.__version__}")
    for part in parts or USUAL:
        for number, (name, row) in enumerate(PARTS[part](repeats)):
            if number == 0:
                click.echo(f"\n| {part} | {' | '.join(row)} |\n|{'---|' * (len(row) + 1)}")
            click.echo(f"| {name} | {' | '.join(f'{v:,.0f}' if v >= 100 else f'{v:.3g}' for v in row.values())} |")


main()
