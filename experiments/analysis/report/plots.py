"""Draws the report's figures, each with a panel for every phase. Arms are shown by colour and number."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from .history import History, confidence_band, mean_curve

ACTIVITIES = {"collect": "#252525", "learn": "#8c8c8c", "evaluate": "#d4d4d4"}
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType, since many publishers refuse matplotlib's default, Type 3
    "svg.hashsalt": "ginrl",  # so that the same runs give the same file
    "text.parse_math": False,
}


@dataclass
class ArmCurves:
    """What is drawn of one arm."""

    colour: str
    seeds: list[History]
    data_return: float | None  # the mean return of its offline data or demonstrations

    def reached(self, phase: str) -> list[History]:
        """The seeds that have logged something in that phase."""
        return [run for run in self.seeds if phase in run.phases]


def colours(count: int) -> list[str]:
    shades = mpl.colormaps["tab10"](range(count)) if count <= 10 else mpl.colormaps["turbo"](np.linspace(0, 1, count))
    return [to_hex(shade) for shade in shades]


def _panels(figure: Figure, phases: Sequence[str], label: str) -> Iterator[tuple[str, Axes]]:
    (row,) = figure.subplots(1, len(phases), sharey=True, squeeze=False)
    row[0].set_ylabel(label)
    for phase, axes in zip(phases, row, strict=True):
        axes.set_title(phase)
        axes.set_axisbelow(True)
        axes.grid(axis="y", color="#ececec")
        yield phase, axes


def _figure(wide: bool = True) -> Figure:
    return Figure((10, 2.9) if wide else (5, 2.4), layout="constrained")


def curves(
    arms: Sequence[ArmCurves],
    phases: Sequence[str],
    label: str,
    styles: Mapping[str, str],
    with_data: bool = False,
    wide: bool = True,
) -> Figure:
    """Draws each seed as a thin line, and their mean as a thick one within its 95% confidence band.

    `styles` maps each metric to its line style. With `with_data`, a dotted line marks the data's mean return.
    """
    figure = _figure(wide)
    bands = []
    levels = {arm.data_return for arm in arms if with_data and arm.data_return is not None}
    for phase, axes in _panels(figure, phases, label):
        by_steps = all(any(run.collects(phase) for run in arm.seeds) for arm in arms if arm.reached(phase))
        axes.set_xlabel("environment steps" if by_steps else "updates")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(4 if wide else 3, integer=True))
        for arm in arms:
            for name, style in styles.items():
                seeds = [curve for run in arm.seeds if len((curve := run.curve(phase, name, by_steps)).x)]
                for curve in seeds:
                    axes.plot(*curve, color=arm.colour, linestyle=style, linewidth=0.6, alpha=0.4)
                if seeds:
                    mean = mean_curve(seeds)
                    dots = "." if len(mean.x) <= 30 else ""
                    axes.plot(*mean, color=arm.colour, linestyle=style, linewidth=2, marker=dots)
                if len(seeds) > 1:
                    bands.append((axes, confidence_band(seeds), arm.colour))
            if with_data and arm.data_return is not None:
                axes.axhline(arm.data_return, color=arm.colour if len(levels) > 1 else "black", linestyle=":")
        end = max(axes.dataLim.x1, 1)
        axes.set_xlim(-0.03 * end, 1.03 * end)

    # The lines alone set the range. With few seeds a band can be many times as high as they are.
    figure.axes[0].set_ylim(figure.axes[0].get_ylim())
    for axes, band, colour in bands:
        axes.fill_between(*band, color=colour, alpha=0.13, linewidth=0)

    keys = {name: style for name, style in styles.items() if len(styles) > 1}
    keys |= {"the data": ":"} if levels else {}
    if keys:
        lines = [Line2D([], [], color="black", linestyle=style) for style in keys.values()]  # pyright: ignore[reportArgumentType]
        figure.legend(lines, keys, loc="outside upper right", ncols=len(keys))
    return figure


def time_spent(arms: Sequence[ArmCurves], phases: Sequence[str]) -> Figure:
    """Draws each arm's mean seconds of collecting, learning and evaluating as a stacked bar."""
    figure = _figure()
    for phase, axes in _panels(figure, phases, "seconds"):
        places = np.arange(1, len(arms) + 1)
        below = np.zeros(len(arms))
        for activity, shade in ACTIVITIES.items():
            name = f"seconds/{activity}"
            totals = [[run.values(phase, name).sum() for run in arm.reached(phase)] for arm in arms]
            sums = np.array([np.mean(each or [0]) for each in totals])
            axes.bar(places, sums, 0.6, below, color=shade, label=activity)
            below = below + sums
        axes.set(xticks=places, xlim=(0.2, len(arms) + 0.8), xlabel="arm")
        for tick, arm in zip(axes.get_xticklabels(), arms, strict=True):
            tick.set(color=arm.colour, fontweight="bold")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=len(ACTIVITIES))
    return figure


def interquartile_means(summary: dict[str, Any], colours: Mapping[str, str]) -> Figure:
    """Draws each method's interquartile mean as a dot on its interval. `summary` is from `across_tasks`."""
    estimates = {name: method["iqm"] for name, method in summary["methods"].items() if method["iqm"]}
    figure = Figure((10, 0.8 + 0.3 * len(estimates)), layout="constrained")
    axes = figure.subplots()
    for row, (name, iqm) in enumerate(estimates.items()):
        if iqm["low"] is not None:
            axes.hlines(row, iqm["low"], iqm["high"], color=colours[name], linewidth=7, alpha=0.35)
        axes.plot(iqm["mean"], row, "o", color=colours[name])
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set(ylim=(len(estimates) - 0.4, -0.6), xlabel=f"interquartile mean of heldout {summary['metric']}")
    axes.grid(axis="x", color="#ececec")
    return figure


def add_legend(figure: Figure, colours: Mapping[str, str]) -> None:
    """Names the colours below the panels, for a figure that is shown without the page's key."""
    across = int(13 * figure.get_figwidth())  # characters
    columns = max(1, min(len(colours), across // (max(map(len, colours)) + 8)))
    figure.set_figheight(figure.get_figheight() + 0.2 * np.ceil(len(colours) / columns))
    lines = [Line2D([], [], color=colour, linewidth=2) for colour in colours.values()]
    figure.legend(lines, list(colours), loc="outside lower center", ncols=columns)


def to_pdf(figure: Figure) -> bytes:
    figure.savefig(drawing := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return drawing.getvalue()


def to_svg(figure: Figure) -> bytes:
    figure.savefig(drawing := io.BytesIO(), format="svg", metadata={"Date": None})
    return drawing.getvalue()
