"""A run's scores as a table, for a terminal and for a notebook."""

from html import escape
from typing import Any

from .runtime.console import aligned

SUCCESS_METRICS = ("mean_success", "mean_is_success")  # from the two keys of `info` that environments use for it


class Result(dict[str, Any]):
    """The content of summary.json, and the run's folder under 'dir'. It prints as a table."""

    def __str__(self) -> str:
        rows, notes = self._table()
        return "\n".join([*aligned(rows), *notes])

    def _repr_html_(self) -> str:
        (head, *body), notes = self._table()
        rows = [_row("th", head), *(_row("td", row) for row in body)]
        return f"<table>{''.join(rows)}</table>" + "".join(f"<p>{escape(note)}</p>" for note in notes)

    def _table(self) -> tuple[list[tuple[str, ...]], list[str]]:
        """A row for each phase, and the lines that go below them."""
        phases = self["phases"]
        choices = [*list(phases.values())[-1].get("headline", []), "mean_return"]
        scored = [phase["dev"] for phase in phases.values() if phase["dev"]]
        metric = next((name for name in choices if all(name in dev for dev in scored)), "action_nll")
        successes = [name for name in SUCCESS_METRICS if any(name in phase["dev"] for phase in phases.values())]
        columns = [(split, name) for name in dict.fromkeys([metric, *successes[:1]]) for split in ("dev", "heldout")]
        if any("reference_returns" in phase for phase in phases.values()):
            columns.append(("heldout", "normalized_score"))
        rows = [("phase", "updates", "env steps", *(f"{split} {name}" for split, name in columns), "selected epoch")]
        notes = []
        for name, phase in phases.items():
            selected = int(phase["checkpoint"].rpartition("-")[2])
            counts = (f"{phase['updates']:,}", f"{phase['env_steps']:,}")
            rows.append((name, *counts, *_scores(phase, columns), f"{selected} of {phase['epochs']}"))
            for task in phase.get("tasks", []):
                rows.append((f"{name}: {task}", "", "", *_scores(phase, columns, f"{task}/"), ""))
            if phase.get("dev_is_recent") and (count := phase["dev"].get("episodes")):
                notes.append(f"'{name}' played no dev episodes. Those scores are of {count} recent training episodes.")
            if selected == 0 and phase["epochs"]:
                notes.append(
                    f"The scores of '{name}' are those of its incoming weights: no later epoch beat them on dev."
                )
        data = {key: value for phase in phases.values() for key, value in phase["data"].items()}
        for key, value in data.items():
            task, _, name = key.rpartition("/")
            if "offline_mean_return" in name:
                notes.append(f"The data's mean return{f' on {task}' if task else ''}: {value:.4g}")
        return rows, [*notes, f"The run is in {self['dir']}"]


def _scores(phase: dict[str, Any], columns: list[tuple[str, str]], prefix: str = "") -> list[str]:
    values = [phase.get(split, {}).get(prefix + metric) for split, metric in columns]
    return ["-" if value is None else f"{value:.4g}" for value in values]


def _row(tag: str, cells: tuple[str, ...]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
