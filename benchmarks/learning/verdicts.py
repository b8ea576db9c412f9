"""Judges a figure's records against its targets."""

from itertools import accumulate
from statistics import mean

from .figures import Figure
from .records import Record

SEED_TOLERANCE = 0.2  # how far one seed may fall under the target of a mean, as a share of that target


def heldout_scores(record: Record) -> list[dict[str, float]]:
    """The selected checkpoint's metrics in each phase that has them."""
    return [phase["heldout"] for phase in record.get("phases", {}).values() if "heldout" in phase]


def is_rejected(record: Record) -> bool:
    """Whether the task rejected every checkpoint of the run's last phase, which therefore has no heldout score."""
    return any("rejected" in phase for phase in record.get("phases", {}).values())


def mean_final_score(records: list[Record], metric: str = "mean_return") -> float:
    return mean(heldout_scores(record)[-1][metric] for record in records)


def task_scores(metrics: dict[str, float], metric: str) -> dict[str, float]:
    """Each task's own score, from metrics named TASK/METRIC."""
    suffix = f"/{metric}"
    return {name.removesuffix(suffix): score for name, score in metrics.items() if name.endswith(suffix)}


def deepest_dip(dev: list[float]) -> float:
    """The furthest that dev ever fell under its best so far. The first score is that of the incoming weights."""
    return max(best - score for best, score in zip(accumulate(dev, max), dev, strict=True))


def misses(figure: Figure, record: Record) -> list[str]:
    """The targets that one seed misses."""
    if is_rejected(record):
        return ["the task's conditions on dev, with every checkpoint"]
    heldout = heldout_scores(record)
    scores = [metrics[figure.metric] for metrics in heldout]
    missed = []
    if figure.target is not None and scores[-1] < figure.target:
        missed.append(f"the target of {figure.target}")
    if figure.target is not None and figure.per_task:
        for task, score in task_scores(heldout[-1], figure.metric).items():
            if score < figure.target:
                missed.append(f"the target of {figure.target} on {task}")
    if figure.first_target is not None and scores[0] < figure.first_target:
        missed.append(f"the first phase's target of {figure.first_target}")
    if figure.times_data is not None:
        data_return = list(record["phases"].values())[-1]["data_return"]
        if scores[-1] < figure.times_data * data_return:
            missed.append(f"{figure.times_data:g} times the data's {data_return:.4g}")
    if figure.lift is not None and scores[-1] - scores[0] < figure.lift:
        missed.append(f"the lift of {figure.lift}")
    for metric, target in figure.mean_targets.items():
        floor = target - SEED_TOLERANCE * abs(target)
        if heldout[-1][metric] < floor:
            missed.append(f"the floor of {floor:g} on {metric}")
    if figure.cpu_limit and record.get("cpu_seconds", 0) > figure.cpu_limit:
        missed.append(f"the limit of {figure.cpu_limit} s")
    return missed


def describe_phase(name: str, phase: Record, metric: str) -> str:
    dev = phase["dev"]
    details = [f"dev from {dev[0]:.4g}", f"lowest {min(dev):.4g}", f"deepest dip {deepest_dip(dev):.4g}"]
    if "rejected" in phase:
        return f"{name} rejected (last on dev {dev[-1]:.4g}, {', '.join(details)})"
    if "heldout_last" in phase:
        details.insert(0, f"last {phase['heldout_last'][metric]:.4g}")
    if metric != "mean_success" and "mean_success" in phase["heldout"]:
        details.insert(0, f"success {phase['heldout']['mean_success']:.0%}")
    return f"{name} {phase['heldout'][metric]:.4g} ({', '.join(details)})"


def describe(figure: Figure, record: Record) -> str:
    """One line on one seed."""
    phases = record.get("phases", {})
    scored = {name: phase for name, phase in phases.items() if "heldout" in phase or "rejected" in phase}
    parts = [describe_phase(name, phase, figure.metric) for name, phase in scored.items()]
    if "collected" in record:
        parts.append(f"{record['collected'][figure.metric]:.4g}")
    if "cpu_seconds" in record:
        parts.append(f"{record['cpu_seconds']} CPU seconds")
    return "; ".join([*parts, *(f"MISSES {what}" for what in misses(figure, record))])


def judge_means(figure: Figure, records: list[Record], peers: list[list[Record]]) -> list[tuple[str, bool]]:
    """For each bar that the mean over seeds should reach: a line, and whether it is missed."""
    bars = [(metric, target, "the target of") for metric, target in figure.mean_targets.items()]
    if peers:
        bars.append(("mean_return", max(map(mean_final_score, peers)), "the best peer's"))
    verdicts = []
    for metric, bar, what in bars:
        reached = mean_final_score(records, metric)
        verdicts.append(
            (f"{metric} {reached:.4g} {'MISSES' if reached < bar else 'reaches'} {what} {bar:.4g}", reached < bar)
        )
    return verdicts
