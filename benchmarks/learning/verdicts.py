"""What records say of a figure's targets."""

from statistics import mean

from .figures import Figure
from .records import Record

DIP_LIMIT = 0.1


def misses(figure: Figure, record: Record) -> list[str]:
    scores = [phase["heldout"][figure.metric] for phase in record.get("phases", {}).values() if "heldout" in phase]
    checks = {
        f"the target of {figure.target}": figure.target is not None and scores[-1] < figure.target,
        f"the lift of {figure.lift}": figure.lift is not None and scores[-1] - scores[0] < figure.lift,
        f"the limit of {figure.cpu_limit} s": figure.cpu_limit and record.get("cpu_seconds", 0) > figure.cpu_limit,
    }
    return [what for what, missed in checks.items() if missed]


def describe(figure: Figure, record: Record) -> str:
    parts = [
        f"{name} {phase['heldout'][figure.metric]:.4g} (dev from {phase['dev'][0]:.4g}, lowest {min(phase['dev']):.4g})"
        for name, phase in record.get("phases", {}).items()
        if "heldout" in phase
    ]
    parts += [f"{record['collected'][figure.metric]:.4g}"] if "collected" in record else []
    parts += [f"{record['cpu_seconds']} CPU seconds"] if "cpu_seconds" in record else []
    return "; ".join([*parts, *(f"MISSES {what}" for what in misses(figure, record))])


def final(records: list[Record]) -> float:
    return mean(record["phases"]["finetune"]["heldout"]["mean_return"] for record in records)


def dip(record: Record, random: Record) -> float:
    """How far dev ever falls after the switch, as a share of the way from the pretrained score to random play's."""
    dev, floor = record["phases"]["finetune"]["dev"], random["phases"]["finetune"]["dev"][0]
    return (dev[0] - min(dev)) / (dev[0] - floor) if dev[0] > floor else 0.0


def comparison(ours: list[Record], peers: list[list[Record]], random: Record) -> tuple[str, bool]:
    """A line on the means over seeds and the deepest dip, and whether either misses."""
    best, deepest = max(map(final, peers)), max(dip(record, random) for record in ours)
    checks = {"the best peer's return": final(ours) < best, f"the dip's limit of {DIP_LIMIT:.0%}": deepest > DIP_LIMIT}
    parts = [f"mean {final(ours):.4g}, the best peer's {best:.4g}", f"deepest dip {deepest:.1%}"]
    return "; ".join([*parts, *(f"MISSES {what}" for what, missed in checks.items() if missed)]), any(checks.values())
