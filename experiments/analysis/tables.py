"""Writes the result of `compare` for the terminal, as CSV and as LaTeX. An arm's name stays text in each."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...data import UserError
from ..runtime.console import aligned
from ..runtime.files import write_output

Figure = dict[str, Any]  # an estimate: its 'mean', and the 'low' and 'high' of its interval
Rows = list[Sequence[str]]

MOST_DIFFERENCES = 6  # past this, the terminal shows only those against the leading arm
CSV_COLUMNS = ("arm", "minus", "task", "checkpoint", "metric", "seeds", "mean", "low", "high")
# What a spreadsheet would take for a formula, a number, a date or a truth value.
NOT_TEXT = re.compile(r"[\W\d]|(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d", re.I)
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "{}$&#_%"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ they would be read as its arguments
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "`": r"\`{}", '"': r'\texttt{"}', "'": "'{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "-{}"}  # {} prevents ligatures
)


def _digits(figure: Figure) -> int:
    return 3 if abs(figure["mean"]) < 10 else 1


def cell(figure: Figure | None) -> str:
    """Formats an `interval` as 'mean ± radius'."""
    if figure is None:
        return "-"
    digits = _digits(figure)
    spread = "" if figure["high"] is None else f" ± {figure['high'] - figure['mean']:.{digits}f}"
    return f"{figure['mean']:.{digits}f}{spread}"


def bounded_cell(figure: Figure | None) -> str:
    """Formats an estimate whose interval is not symmetric as 'mean [low, high]'."""
    if figure is None or figure["high"] is None:
        return cell(figure)
    return "{mean:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]".format(**figure, digits=_digits(figure))


def _row(label: str, seeds: Sequence[int], figures: dict[str, Figure], metrics: Sequence[str]) -> list[str]:
    return [label, str(len(seeds)), *(cell(figures.get(metric)) for metric in metrics)]


def _arm_rows(comparison: dict[str, Any], corner: str) -> Rows:
    """A header, and the rows of each arm's checkpoints."""
    metrics = comparison["metrics"]
    rows: Rows = [(corner, "seeds", *(name.removeprefix("mean_") for name in metrics))]
    for name, arm in comparison["arms"].items():
        rows.append(_row(f"{name} (base)" if arm["base"] else name, arm["seeds"], arm["selected"], metrics))
        if "last" in arm:
            rows.append(_row(f"{name}, last", arm["seeds"], arm["last"], metrics))
    return rows


def task_rows(summary: dict[str, Any]) -> Rows:
    """The result of `across_tasks`: a header, and a row for each method with a column for each task."""
    tasks, methods = summary["tasks"], summary["methods"]
    with_iqm = any(method["iqm"] for method in methods.values())
    rows: Rows = [[summary["metric"].removeprefix("mean_"), *tasks, *["IQM"] * with_iqm]]
    for name, method in methods.items():
        means = [cell(method["tasks"].get(task)) for task in tasks]
        rows.append([name, *means, *[bounded_cell(method["iqm"])] * with_iqm])
    return rows


def _shown_differences(comparison: dict[str, Any]) -> list[dict[str, Any]]:
    differences = comparison["differences"]
    if len(differences) <= MOST_DIFFERENCES:
        return differences
    metric = comparison["metrics"][0]
    rivals = {name: arm for name, arm in comparison["arms"].items() if not arm["base"]}
    worst_first = sorted(rivals, key=lambda name: rivals[name]["selected"][metric]["mean"], reverse=comparison["lower"])
    leaders = {rivals[name].get("task"): name for name in worst_first}.values()
    return [each for each in differences if each["arm"] in leaders or each["minus"] in leaders]


def table(comparison: dict[str, Any]) -> str:
    """Formats the result of `compare` for the terminal."""
    rows = _arm_rows(comparison, "heldout, ± 95%")
    shown = _shown_differences(comparison)
    for each in shown:
        rows.append(_row(f"{each['arm']} - {each['minus']}", each["seeds"], each["selected"], comparison["metrics"]))
    lines = aligned(rows)
    if len(shown) < len(comparison["differences"]):
        lines.append("Only the differences from the leading arm are shown. --csv and --json have all.")
    if summary := comparison["across_tasks"]:
        lines += ["", *aligned(task_rows(summary)), *summary["notes"], ""]
    for name, arm in comparison["arms"].items():
        if not arm["base"] and (unchanged := arm["selected_epochs"].count(0)):
            lines.append(f"{name} selected its incoming weights in {unchanged} of {len(arm['seeds'])} seeds.")
    lines += [f"Warning: {text}" for text in comparison["warnings"]]
    return "\n".join([*lines, comparison["verdict"]])


def write_files(comparison: dict[str, Any], csv_file: Path | None, latex_file: Path | None) -> None:
    """Writes those that are named. The suffix is checked, so that a forgotten name does not overwrite another file."""
    # Without the byte order mark, Excel reads a CSV file in the system's code page.
    formats = [(csv_file, "--csv", ".csv", to_csv, "utf-8-sig"), (latex_file, "--latex", ".tex", to_latex, "utf-8")]
    for path, flag, suffix, _, _ in formats:
        if path and path.suffix.lower() != suffix:
            raise UserError(f"{flag} must name a file that ends in {suffix}, not {path}.")
    for path, _, _, convert, encoding in formats:
        if path:
            write_output(path, convert(comparison).encode(encoding, errors="backslashreplace"))


def to_csv(comparison: dict[str, Any]) -> str:
    """One line for each estimate, at full precision. A name that a spreadsheet would misread gets a leading '."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(CSV_COLUMNS)
    for *names, seeds, figure in _estimates(comparison):
        names = [f"'{name}" if NOT_TEXT.match(name) else name for name in names]
        writer.writerow([*names, seeds, figure["mean"], figure["low"], figure["high"]])
    return text.getvalue()


def _estimates(comparison: dict[str, Any]) -> Iterator[tuple[str, str, str, str, str, int, Figure]]:
    """Each estimate, after the values of the first six CSV_COLUMNS."""
    arms = comparison["arms"]
    for name, arm in arms.items():
        for checkpoint in ("selected", "last"):
            for metric, figure in arm.get(checkpoint, {}).items():
                yield name, "", arm.get("task", ""), checkpoint, metric, len(arm["seeds"]), figure
    for each in comparison["differences"]:
        task = arms[each["arm"]].get("task", "")
        for metric, figure in each["selected"].items():
            yield each["arm"], each["minus"], task, "selected", metric, len(figure["values"]), figure
    if summary := comparison["across_tasks"]:
        for name, method in summary["methods"].items():
            seeds = 0
            for task, figure in method["tasks"].items():
                seeds = len(figure["values"])
                if "task" not in arms.get(name, {"task": None}):  # otherwise an arm of its own has given this line
                    yield name, "", task, "selected", summary["metric"], seeds, figure
            if method["iqm"]:
                yield name, "", "IQM", "selected", summary["metric"], seeds, method["iqm"]


def to_latex(comparison: dict[str, Any]) -> str:
    """A tabular that needs no package: the arms, or with several tasks the methods on each task."""
    summary = comparison["across_tasks"]
    header, *rows = task_rows(summary) if summary else _arm_rows(comparison, "")
    cells = [[_latex_text(name), *map(_latex_number, numbers)] for name, *numbers in rows]
    remarks = [*(summary["notes"] if summary else ()), *comparison["warnings"], comparison["verdict"]]
    return "\n".join(
        [
            "% Heldout means over seeds, with 95% intervals.",
            *(f"% {line}" for remark in remarks for line in remark.splitlines()),
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            r"\hline",
            " & ".join(map(_latex_text, header)) + r" \\",
            r"\hline",
            *(" & ".join(row) + r" \\" for row in cells),
            r"\hline",
            r"\end{tabular}",
            "",
        ]
    )


def _latex_text(name: str) -> str:
    return "".join(character if character.isprintable() else " " for character in name).translate(LATEX_ESCAPES)


def _latex_number(text: str) -> str:
    return "--" if text == "-" else "$" + text.replace("±", r"\pm").replace(" [", r"\ [") + "$"
