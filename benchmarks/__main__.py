"""Runs the benchmarks, and prints each part as a Markdown table."""

import inspect
import os
from pathlib import Path
from typing import Any

import click
import torch

from .acting import acting
from .collection import collection, vectorized
from .default_config import default_config
from .deployment import deployment
from .gpu import gpu
from .interfaces import interfaces
from .learning.records import machine
from .long_context import long_context, sliding_window
from .ppo import ppo
from .race import race
from .sampling import growth, sampling
from .table import print_table
from .timing import matmul, rates
from .updates import precision, updates

USUAL = (updates, acting, long_context, sliding_window, sampling, ppo)
OTHERS = (default_config, deployment, precision, growth, collection, vectorized, interfaces, race, gpu)
PARTS = {part.__name__: part for part in (*USUAL, *OTHERS)}
PATH = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--repeats", type=click.IntRange(1), help="For 'ppo', seeds. By default each part takes 3 or 5.")
@click.option("--rollouts", type=click.IntRange(1), help="For 'ppo': a run's length, in 2,048 steps. Default: 15.")
@click.option("--data", type=PATH, help="For 'race': medium data of Hopper-v5, in D4RL's layout.")
@click.option("--seed", type=click.IntRange(0), help="For 'race'.")
@click.option("--sbx", type=PATH, help="For 'race': a virtual environment with benchmarks/learning/sbx.txt.")
@click.option("--d3rlpy", type=PATH, help="For 'race': one with benchmarks/learning/d3rlpy.txt.")
@click.option("--cutoff", type=click.IntRange(1), help="For 'race': run only the peers, for so many CPU seconds.")
def main(parts: tuple[str, ...], **options: Any) -> None:
    """Measures PARTS on one thread, by default the first six. Use a quiet machine."""
    if "race" in parts and not options["data"]:
        raise click.UsageError("'race' needs --data.")
    if "gpu" not in parts:
        os.environ["ACCELERATE_USE_CPU"] = "true"
    elif len(parts) > 1 or not torch.cuda.is_available():
        raise click.UsageError("'gpu' runs on its own, and needs a CUDA device.")
    os.environ["KINETO_LOG_LEVEL"] = "6"  # keeps the profiler's notices out of the tables
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if "gpu" in parts:
        click.echo(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    else:
        click.echo(f"{machine()}, float32 matmuls at {rates({'matmul': matmul()}, 3)['matmul']:.0f} GFLOP/s")
    for part in [PARTS[name] for name in parts] or USUAL:
        given = {name: options[name] for name in inspect.signature(part).parameters if options.get(name) is not None}
        print_table(part.__name__, part(**given))


main()
