"""The `ginrl` command. Each command imports what it needs, so that `--help` and `configs` answer without torch."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from ..data import UserError
from .result import Result
from .runtime.console import messages
from .runtime.files import to_json
from .runtime.signals import end_with_launcher, terminable

Command = Callable[..., None]
PATH = click.Path(path_type=Path)

bindings_option = click.option(
    "-b", "bindings", multiple=True, metavar="'Name.param = value'", help="Overrides all configs."
)
env_option = click.option(
    "--env", multiple=True, help="A gymnasium id, module:id or file.py:Factory. Repeat it for several tasks."
)
seed_option = click.option("--seed", type=click.IntRange(0), help="The run's seed.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
greedy_option = click.option("--greedy", is_flag=True, help="Take the likeliest action.")
data_option = click.option("--data", multiple=True, metavar="[TASK=]PATH", help="Offline data. May be repeated.")
init_option = click.option("--init", metavar="RUN", help="Start from this run's weights.")


def run_options(command: Command) -> Command:
    """Adds the arguments and flags that `train` and `check` share."""
    folder = click.option("--dir", "folder", metavar="RUN", help="The run's folder. Default: under runs/.")
    configs = click.argument("configs", nargs=-1)
    for option in (bindings_option, folder, seed_option, init_option, data_option, env_option, configs):
        command = option(command)
    return command


@contextlib.contextmanager
def reporting(as_json: bool) -> Iterator[dict[str, Any]]:
    """Yields a dict for a command's result, and prints it on exit. Whatever else is printed goes to stderr."""
    result: dict[str, Any] = {}
    with contextlib.redirect_stdout(sys.stderr), messages():
        yield result
    if as_json:
        click.echo(to_json(result), nl=False)
    else:
        width = max([20, *map(len, result)])
        for name, value in result.items():
            click.echo(f"{name:<{width}} {f'{value:.6g}' if isinstance(value, float) else value}")


class Commands(click.Group):
    """Exits with status 130 on Ctrl-C, as the shell's convention is, where click would exit with 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="ginrl")
def cli() -> None:
    """Pretrain a transformer agent on offline data and fine-tune it online, from one gin file."""


@cli.command()
@run_options
def train(folder: str | None, **request: Any) -> None:
    """Train, or resume the run in --dir.

    Each of CONFIGS is a gin file or the name of a shipped one; later ones override earlier ones.
    """
    from accelerate import PartialState

    from .loading.request import ConfigRequest
    from .run import run_phases

    summary = run_phases(ConfigRequest(**request), folder)
    if PartialState().is_main_process:
        click.echo(str(summary))
    PartialState().destroy_process_group()


@cli.command()
@run_options
def check(folder: str | None, **request: Any) -> None:
    """Build and try everything, print the full config, and estimate time and memory. Writes nothing."""
    from . import run
    from .loading.request import ConfigRequest

    with contextlib.redirect_stdout(sys.stderr):
        text, lines = run.check(ConfigRequest(**request), folder)
    click.echo(text)
    click.echo("\n".join(lines), err=True)


@cli.command()
@click.argument("configs", nargs=-1, required=True)
@env_option
@data_option
@init_option
@bindings_option
@click.option("--vary", multiple=True, metavar="'Name.param = [a, b]'", help="A setting's values. May be repeated.")
@click.option("--seeds", required=True, metavar="0,1,2", help="The seeds of each arm, listed or as 0-4.")
@click.option("--dir", "folder", metavar="STUDY", required=True, help="The folder that holds the runs.")
@click.option("--jobs", type=click.IntRange(1), help="Runs at once. Default: 1 here, and all on SLURM.")
@click.option("--slurm", multiple=True, metavar="KEY=VALUE", help="Submit to SLURM, with this option of sbatch.")
@click.option("--skip-trial", is_flag=True, help="Only load the configs first, as on a login node without a GPU.")
def sweep(
    vary: tuple[str, ...],
    seeds: str,
    folder: str,
    jobs: int | None,
    slurm: tuple[str, ...],
    skip_trial: bool,
    **request: Any,
) -> None:
    """Train every combination of the varied settings on each seed, and compare them.

    The same command resumes the runs that are unfinished. The exit status is 1 if any run failed.
    """
    from .commands.sweep.running import run_sweep
    from .loading.request import ConfigRequest

    with contextlib.redirect_stdout(sys.stderr), messages():
        outcome = run_sweep(ConfigRequest(**request), vary, seeds, folder, jobs, slurm, trial=not skip_trial)
    click.echo(outcome.summary())
    sys.exit(1 if outcome.failed else 0)


@cli.command()
def configs() -> None:
    """List the shipped experiments."""
    from .config import shipped

    width = max(map(len, listed := shipped()))
    for name, description in listed.items():
        click.echo(f"{name:<{width}}  {description}")


@cli.command()
@click.argument("run")
@click.option("--split", type=click.Choice(["dev", "heldout"]), default="dev", show_default=True)
@click.option("--episodes", type=click.IntRange(1), help="Default: as many as the run's config says.")
@greedy_option
@env_option
@click.option("--checkpoint", help="PHASE, [PHASE/]best, [PHASE/]last or [PHASE/]epoch-N. Default: the selected one.")
@click.option("--video", type=PATH, help="Film the first episode, as .mp4 or .gif.")
@click.option("--data", multiple=True, metavar="PATH", help="Estimate the return from these logs, and play nothing.")
@click.option("--discount", type=float, help="Of that estimate. Default: the run's.")
@bindings_option
@json_option
def evaluate(
    run: str, data: tuple[str, ...], discount: float | None, bindings: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Score a run's checkpoint on a fixed list of episodes, or estimate its return from logged ones."""
    source = click.get_current_context().get_parameter_source
    for name in ("split", "episodes", "env", "video") if data else ("discount",):
        if source(name) is not click.core.ParameterSource.DEFAULT:
            raise UserError(f"--{name} has no effect {'with' if data else 'without'} --data. Leave it out.")

    from .commands import from_logs, playback
    from .loading.request import ConfigRequest

    with reporting(as_json) as result:
        if data:
            result.update(from_logs.evaluate(run, data, bindings, options["checkpoint"], options["greedy"], discount))
        else:
            result.update(playback.evaluate(run, ConfigRequest(bindings=bindings, env=options.pop("env")), **options))


@cli.command()
@click.argument("sources", nargs=-1, metavar="(RUN | CONFIG...)")
@click.option("--policy", help="'random', or one of the task's scripted policies.")
@env_option
@click.option("--episodes", type=click.IntRange(1), required=True)
@click.option("--out", type=PATH, required=True, help="A new folder.")
@greedy_option
@seed_option
@bindings_option
@json_option
def collect(
    sources: tuple[str, ...], policy: str | None, episodes: int, out: Path, greedy: bool, as_json: bool, **request: Any
) -> None:
    """Record episodes of a run's policy, or of --policy, as a dataset."""
    from .commands import playback
    from .loading.request import ConfigRequest

    if policy is None and (len(sources) != 1 or not Path(sources[0]).is_dir()):
        raise UserError("Name one run's folder, or configs and --policy NAME.")
    run, configs = (sources[0], ()) if policy is None else (None, sources)
    with reporting(as_json) as result:
        result.update(playback.collect(run, ConfigRequest(configs, **request), policy, episodes, out, greedy))


@cli.command()
@click.argument("runs", nargs=-1, required=True)
@click.option("--metric", "metrics", multiple=True, help="A column; the first decides. Default: the task's own.")
@click.option("--lower", is_flag=True, help="A lower value of the first metric is better.")
@click.option("--csv", type=PATH, metavar="F.csv", help="Also write every estimate, at full precision.")
@click.option("--latex", type=PATH, metavar="F.tex", help="Also write the table as a LaTeX tabular.")
@json_option
def compare(
    runs: tuple[str, ...], metrics: tuple[str, ...], lower: bool, csv: Path | None, latex: Path | None, as_json: bool
) -> None:
    """Show methods side by side on heldout. Runs that differ only in their seeds form an arm.

    Each of RUNS is a run's folder or a sweep's.
    """
    from .analysis import comparison, tables

    result = comparison.compare(runs, metrics, lower)
    tables.write_files(result, csv, latex)
    click.echo(to_json(result).rstrip() if as_json else tables.table(result))


@cli.command()
@click.argument("runs", nargs=-1, required=True)
@click.option("--out", type=PATH, metavar="F.html")
@click.option("--figures", type=PATH, metavar="DIR", help="Write each plot there as a PDF.")
@click.option("--metric", "metrics", multiple=True, help="A dev curve. Default: the task's own, and the return.")
def report(runs: tuple[str, ...], out: Path | None, figures: Path | None, metrics: tuple[str, ...]) -> None:
    """Draw runs, finished or not, into one self-contained page. Those that differ only in their seeds form an arm."""
    from .analysis.report import write_report

    write_report(runs, out, metrics, figures)
    if out:
        click.echo(f"The report is in {out}")
    if figures:
        click.echo(f"The figures are in {figures}")


@cli.command()
@click.option("--project", default="ginrl", show_default=True)
@click.option("--entity", help="The user or team. Default: that of whoever is logged in.")
def dashboard(project: str, entity: str | None) -> None:
    """Save a view in a wandb project, with sections for score, training, critic and time, and seeds grouped."""
    from .metrics.dashboard import save_dashboard

    click.echo(f"The dashboard is at {save_dashboard(project, entity)}")


@cli.command()
@click.argument("run")
@click.option("--out", type=PATH, required=True, metavar="F.onnx")
@click.option("--checkpoint", help="PHASE, [PHASE/]best, [PHASE/]last or [PHASE/]epoch-N. Default: the selected one.")
@json_option
def export(run: str, out: Path, checkpoint: str | None, as_json: bool) -> None:
    """Write a run's greedy policy as ONNX, after checking that it acts alike."""
    from .export import export_policy

    with reporting(as_json) as result:
        result.update(export_policy(run, out, checkpoint))


@cli.command("import")
@click.argument("policy", type=PATH)
@click.argument("configs", nargs=-1, required=True)
@env_option
@click.option("--dir", "folder", metavar="RUN", required=True, help="A new folder.")
@bindings_option
def import_(policy: Path, folder: str, **request: Any) -> None:
    """Make a run of an AMAGO or Metamon state dict, whose model CONFIGS describe."""
    from .commands.amago import import_policy
    from .loading.request import ConfigRequest

    click.echo(Result(import_policy(policy, ConfigRequest(**request), folder)))


@cli.command()
@click.argument("simulator", type=click.Choice(["showdown"]))
def install(simulator: str) -> None:
    """Install a simulator that pip cannot: Pokémon Showdown, with npm."""
    from ..envs.pokemon import install as showdown

    click.echo(f"{showdown.PACKAGE} {showdown.VERSION} is in {showdown.install()}")


@cli.group()
def data() -> None:
    """Inspect and convert datasets."""


@contextlib.contextmanager
def _dataset(path: str, bindings: tuple[str, ...]) -> Iterator[Any]:
    """Opens a dataset, and keeps the bindings in force while it is read, since a reader may build configurables."""
    from ..data import OfflineDataset
    from . import config

    with config.load([], bindings).active():
        yield OfflineDataset(path=path)


@data.command()
@click.argument("path")
@bindings_option
@json_option
def info(path: str, bindings: tuple[str, ...], as_json: bool) -> None:
    """Show a dataset's format, spaces, size, mean return and endings."""
    from ..data.datasets.inspection import describe

    with reporting(as_json) as result, _dataset(path, bindings) as dataset:
        result.update(describe(dataset))


@data.command()
@click.argument("path")
@click.argument("out", type=PATH)
@bindings_option
@json_option
def convert(path: str, out: Path, bindings: tuple[str, ...], as_json: bool) -> None:
    """Write a dataset in ginrl's own format, into the new folder OUT."""
    from ..data.datasets.inspection import convert

    with reporting(as_json) as result, _dataset(path, bindings) as dataset:
        result.update(convert(dataset, out))


def main() -> None:
    """Runs the command. A mistake in the input prints one message and exits with status 2."""
    end_with_launcher()
    try:
        with terminable():
            cli(prog_name="ginrl")
    except (UserError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
