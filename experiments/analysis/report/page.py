"""Gathers what the report shows, and fills in its template."""

import base64
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from ....data import UserError
from ...metrics.normalized import NORMALIZED, RETURN
from ...metrics.panels import PANELS, Panel
from ...runtime.files import write_output
from ...runtime.privacy import shareable
from ...storage.dev_episodes import ENDINGS
from ..across_tasks import across_tasks
from ..intervals import interval
from ..naming import numbered
from ..run_groups import Arm, Result, arms_of
from ..tables import cell, task_rows
from . import plots
from .history import History
from .overview import Overview

TEMPLATE = Path(__file__).with_name("template.html")


class Plot(NamedTuple):
    section: str  # of the template
    description: str
    figure: Figure
    legend: dict[str, str]  # name -> colour, for its PDF
    look_for: str = ""


def differences(arms: Sequence[Arm]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Two tables from a setting to its values in each arm: where runs disagree, and where some merely lack it."""
    runs = [[_facts(run) for run in arm.runs.values()] for arm in arms]
    names = sorted({name for arm in runs for facts in arm for name in facts} - {"Run.seed"})
    rows = {name: [dict.fromkeys(facts.get(name, "") for facts in arm) for arm in runs] for name in names}
    disputed, lacked = {}, {}
    for name, row in rows.items():
        if len(values := set().union(*row)) > 1:
            (disputed if len(values - {""}) > 1 else lacked)[name] = ["\n".join(each) for each in row]
    return disputed, lacked


def _facts(run: Result) -> dict[str, str]:
    """A run's settings, versions and inputs, as text."""
    record = run.record
    facts = shareable(record["settings"]) | {
        f"version of {name}": version for name, version in record["versions"].items()
    }
    facts |= {name: record.get(name) for name in ("git_commit", "device", "ranks", "task_files")}
    facts |= {"digest of the --init weights": (run.init or "none")[:12], "resumes": len(record["resumes"])}
    facts["digests of the data"] = sorted(digest[:12] for digest in record["data"].values())
    return {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in facts.items()}


def _metrics(runs: Sequence[Result], logged: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The dev metrics to draw: those that are wanted, or else the task's headline and the return.

    On a robot, those of the recent training episodes stand in.
    """
    group = "dev/" if any(name.startswith("dev/") for name in logged) else "recent/"
    known = [name.removeprefix(group) for name in logged if name.startswith(group)]
    if not known:
        raise UserError(f"The run {runs[0].path} has logged no dev score yet, so there is nothing to draw.")
    if unknown := [name for name in wanted if name not in known]:
        raise UserError(f"No run has the dev metric '{unknown[0]}'. Give --metric one of: {', '.join(known)}.")
    headlines = [name for run in runs for phase in run.phases.values() for name in phase.get("headline", [])[:1]]
    by_task = [name for name in known if name.endswith(f"/{RETURN}")]
    usual = [name for name in (*headlines, RETURN, NORMALIZED, *by_task, "action_nll") if name in known] or known[:1]
    return list(dict.fromkeys(wanted or usual))


def _scores(arm: Arm, metric: str, normalized: bool) -> Iterator[list[str]]:
    """A row for each phase: the seeds that have finished it, and their selected checkpoints' scores."""
    for phase in arm.first.record["phases"]:
        done = {seed: run.phases[phase] for seed, run in arm.runs.items() if phase in run.phases}
        dev = [summary.get("dev", {}).get(metric) for summary in done.values()]
        heldout = [summary.get("heldout", {}).get(metric) for summary in done.values()]
        means = [interval(values) if values and None not in values else None for values in (dev, heldout)]
        by_seed = ", ".join(f"{value:.4g}" for value in heldout) if means[1] else "-"
        row = [phase, ", ".join(map(str, done)) or "unfinished", *map(cell, means), by_seed]
        if normalized:
            scores = [summary.get("heldout", {}).get(NORMALIZED) for summary in done.values()]
            row.append(cell(interval(scores) if scores and None not in scores else None))
        yield row


def _curves(drawn: Sequence[plots.ArmCurves], phases: Sequence[str], metrics: Sequence[str]) -> Iterator[Plot]:
    """The dev metrics, and then the panels of the table that these runs have logged."""
    group = "dev" if any(_phases_with(f"dev/{metric}", drawn, phases) for metric in metrics) else "recent"
    dev = [Panel("Score", f"{group}/{metric}", (f"{group}/{metric}",), "") for metric in metrics]
    for panel in [*dev, *(panel for panel in PANELS if panel.section != "Time")]:
        names = [name for name in panel.metrics if _phases_with(name, drawn, phases)]
        runs = [run for arm in drawn for run in arm.seeds]
        is_idle = not any(run.values(phase, name).any() for run in runs for phase in phases for name in names)
        is_drawn = panel not in dev and any(each.title in names for each in dev)
        if not names or is_drawn or (is_idle and panel.section == "Training"):
            continue
        shown = [phase for phase in phases if any(_phases_with(name, drawn, [phase]) for name in names)]
        styles = dict(zip(names, ("-", "--"), strict=False))
        is_return = names[0].partition("/")[2] == RETURN
        figure = plots.curves(drawn, shown, panel.title, styles, with_data=is_return, wide=panel in dev)
        yield Plot("dev" if panel in dev else panel.section, " and ".join(names), figure, {}, panel.look_for)


def _phases_with(name: str, drawn: Sequence[plots.ArmCurves], phases: Sequence[str]) -> list[str]:
    return [phase for phase in phases if any(len(run.values(phase, name)) for arm in drawn for run in arm.seeds)]


def _plots(
    arms: Sequence[Arm], drawn: Sequence[plots.ArmCurves], metrics: Sequence[str], summary: dict[str, Any] | None
) -> Iterator[Plot]:
    """All figures. Where methods were run on several tasks, each task has curves of its own."""
    # The longest list first, so that a run which lacks the early phases does not put its own before them.
    orders = sorted((run.record["phases"] for arm in arms for run in arm.runs.values()), key=len, reverse=True)
    phases = list(dict.fromkeys(phase for order in orders for phase in order))
    pairs = list(zip(arms, drawn, strict=True))

    if summary and any(method["iqm"] for method in summary["methods"].values()):
        colours = {arm.method or arm.name: each.colour for arm, each in pairs}
        yield Plot("tasks", "interquartile mean", plots.interquartile_means(summary, colours), {})
    for task in dict.fromkeys(arm.task for arm in arms):
        legend = {arm.method or arm.name: each.colour for arm, each in pairs if arm.task == task}
        for plot in _curves([each for arm, each in pairs if arm.task == task], phases, metrics):
            if task:
                plot.figure.suptitle(task, x=0.01, horizontalalignment="left", fontweight="bold")
            yield plot._replace(description=f"{task} {plot.description}".lstrip(), legend=legend)
    legend = {f"{number}: {arm.name}": each.colour for number, (arm, each) in enumerate(pairs, 1)}
    yield Plot("time", "seconds by activity", plots.time_spent(drawn, _phases_with("updates", drawn, phases)), legend)


def _read_curves(arms: Sequence[Arm], overviews: Sequence[Overview]) -> list[plots.ArmCurves]:
    """A method has the same colour on every task."""
    methods = list(dict.fromkeys(arm.method or arm.name for arm in arms))
    colours = dict(zip(methods, plots.colours(len(methods)), strict=True))
    drawn = []
    for arm, overview in zip(arms, overviews, strict=True):
        seeds = [History(run.path) for run in arm.runs.values()]
        returns = [log.data_return for log in overview.logs.values() if log.data_return is not None]
        drawn.append(
            plots.ArmCurves(colours[arm.method or arm.name], seeds, float(np.mean(returns)) if returns else None)
        )
    return drawn


def _write_pdfs(shown: Sequence[Plot], folder: Path) -> None:
    stems = [re.sub(r"\W+", "-", plot.description).strip("-")[-60:] for plot in shown]
    for plot, stem in zip(shown, numbered(stems), strict=True):
        if plot.legend:
            plots.add_legend(plot.figure, plot.legend)
        write_output(folder / f"{stem}.pdf", plots.to_pdf(plot.figure))


def write_report(
    runs: Sequence[str | os.PathLike[str]], out: Path | None, metrics: Sequence[str] = (), figures: Path | None = None
) -> None:
    """Writes one HTML page about the runs, finished or not, and each of its plots as a PDF into `figures`."""
    if out is None and figures is None:
        raise UserError("Say where the report goes: give --out F.html, --figures DIR or both.")
    if out and out.suffix.lower() != ".html":
        raise UserError(f"The report is a web page, so --out must end in .html, and {out} does not.")
    arms = arms_of(runs, allow_repeats=True)
    overviews = list(map(Overview, arms))
    drawn = _read_curves(arms, overviews)
    summary = across_tasks([arm for arm in arms if not arm.base], metrics[0] if metrics else None)
    logged = dict.fromkeys(name for arm in drawn for run in arm.seeds for name in run.names())
    metrics = _metrics([run for arm in arms for run in arm.runs.values()], list(logged), metrics)

    images: dict[str, list[tuple[Plot, str]]] = {}
    with matplotlib.style.context(["default", plots.STYLE]):
        shown = list(_plots(arms, drawn, metrics, summary))
        for plot in shown if out else ():
            svg = base64.b64encode(plots.to_svg(plot.figure)).decode()
            images.setdefault(plot.section, []).append((plot, svg))
        if figures:
            _write_pdfs(shown, figures)
    if out is None:
        return

    normalized = f"dev/{NORMALIZED}" in logged and metrics[0] != NORMALIZED
    page = jinja2.Template(TEMPLATE.read_text(encoding="utf-8"), autoescape=True).render(
        arms=[(arm, each, list(_scores(arm, metrics[0], normalized))) for arm, each in zip(arms, drawn, strict=True)],
        overviews=overviews,
        endings=ENDINGS,
        metric=metrics[0],
        normalized=normalized,
        task_rows=summary and task_rows(summary),
        task_notes=summary and summary["notes"],
        images=images,
        differences=differences(arms),
    )
    write_output(out, page.encode(errors="backslashreplace"))
