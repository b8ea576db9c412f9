"""Draws a task's dev score against online steps from the records, as an SVG: each seed, the data and the controls."""

from pathlib import Path

import click
import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .figures import FIGURES, PEER_TITLES
from .records import COMMITTED, Record, read_seeds

# Okabe and Ito's colours, which colour-blind readers can tell apart.
OURS = "#0072b2"
CONTROLS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7"]
# Text stays text, which keeps the file small, and the same records give the same bytes.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "ginrl", "font.size": 9}


def plot_seeds(axes: Axes, records: list[Record], label: str, colour: str, width: float) -> None:
    for index, record in enumerate(records):
        phase = record["phases"]["finetune"]
        legend = None if index else label if len(records) == 1 else f"{label}, {len(records)} seeds"
        axes.plot(phase["dev_steps"], phase["dev"], color=colour, linewidth=width, label=legend)


def draw(name: str, folder: Path) -> Figure:
    ours = read_seeds(folder, name)
    if not ours or not {"pretrain", "finetune"} <= ours[0].get("phases", {}).keys():
        raise click.ClickException(f"{folder} has no record of {name} that pretrains and then fine-tunes.")
    figure = Figure(figsize=(6, 2.5), layout="constrained")
    metric = FIGURES[name].metric.removeprefix("mean_").replace("_", " ")
    axes = figure.add_subplot(title=name.capitalize(), xlabel="online steps", ylabel=f"dev {metric}")
    plot_seeds(axes, ours, "ginrl", OURS, width=2)
    controls = {f"{name}-scratch": "ginrl from scratch"}
    controls |= {peer: f"d3rlpy's {PEER_TITLES[FIGURES[peer].words[1]]}" for peer in FIGURES[name].peers}
    for (control, label), colour in zip(controls.items(), CONTROLS, strict=False):
        plot_seeds(axes, read_seeds(folder, control) if control in FIGURES else [], label, colour, width=1)
    if metric == "return":
        data_return = ours[0]["phases"]["pretrain"]["data_return"]
        axes.axhline(data_return, color="0.4", linestyle="--", linewidth=1, label="the data")
    axes.margins(x=0)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(list(FIGURES)), metavar="NAME")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True)
@click.option("--records", "folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=COMMITTED)
def main(name: str, out: Path, folder: Path) -> None:
    with mpl.rc_context(STYLE):
        draw(name, folder).savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    main()
