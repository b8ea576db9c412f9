"""How long a run keeps a device waiting, how often it opens it, and how far it moves it."""

import json
from pathlib import Path

import click
import numpy as np

from ginrl.experiments import train
from ginrl.experiments.commands.playback import collect
from ginrl.experiments.loading.request import ConfigRequest

from . import device


@click.command()
@click.option("--env", default="Pendulum-v1", show_default=True, help="As `ginrl train` takes it.")
@click.option("--kwargs", default="{}", help="The environment's, as JSON.")
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="By default ten random episodes.")
@click.option("--hertz", default=40.0, show_default=True, help="0 for an environment that runs in real time itself.")
@click.option("--seed", default=0, show_default=True)
@click.option("-b", "bindings", multiple=True, help="A gin binding.")
@click.option("--out", type=click.Path(path_type=Path), default="runs/waits", show_default=True, help="A new folder.")
def waits(
    env: str, kwargs: str, data: Path | None, hertz: float, seed: int, bindings: tuple[str, ...], out: Path
) -> None:
    """Trains the config `robot`, and reports what the device saw of it."""
    out.mkdir(parents=True)
    if data is None:
        collect(None, ConfigRequest(["online"], env=env), "random", 10, data := out / "data")
    log = out / "device.jsonl"
    own = device.binding(log, env_id=env, hertz=hertz, kwargs=json.loads(kwargs))
    summary = train("robot", [own, *bindings], out / "run", env=device.ENV, data=data, seed=seed)["phases"]["finetune"]

    episodes = device.events(log, "episode")
    click.echo(f"Opened {len(device.events(log, 'open'))} time(s).")
    click.echo(
        f"{sum(each['steps'] for each in device.events(log, 'close')):,} steps, {summary['env_steps']:,} counted."
    )
    within = [wait for episode in episodes for wait in episode["waits"]]
    for name, seconds in {"within an episode": within, "between episodes": [e["rest"] for e in episodes[1:]]}.items():
        median, high, longest = 1000 * np.quantile(seconds, [0.5, 0.99, 1])
        click.echo(f"Waits {name}: median {median:.1f} ms, 99th percentile {high:.1f}, longest {longest:.1f}.")
    click.echo("Selected: " + ", ".join(f"{name} {value:.3g}" for name, value in summary["dev"].items()))
