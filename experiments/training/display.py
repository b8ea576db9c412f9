"""Shows how far a phase has come: as a bar in a terminal or a notebook, and elsewhere as a line at intervals."""

import logging
import math
import sys
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from tqdm import tqdm

from ..metrics.panels import SUCCESS

log = logging.getLogger("ginrl")
BAR_SECONDS = 0.5  # between two drawings
LINE_SECONDS = 30.0
SLOW_IN_A_ROW = 5  # updates or epochs, before their pace is warned of; fewer may be those that compile
COMPILE_SECONDS = 10.0  # one of the first few updates that take longer counts for no pace
VERY_LONG = 12 * 3600.0
TAKES_LONG = (
    "At this pace the phase '%s' takes %s more. For less, lower Experiment.epochs or Experiment.env_steps, or start "
    "from a recipe such as 'online' or 'offline_to_online'. `ginrl check` estimates a whole run."
)
# A label, and the metrics of which it shows the first that has been logged.
SHOWN = {
    "return": ["recent/mean_return"],
    "success": [f"{group}/{name}" for group in ("recent", "dev") for name in SUCCESS],
    "dev": ["dev/mean_return", "dev/action_nll"],
}


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"


class Mark(NamedTuple):
    time: float
    epochs: float  # that were done by then


class ProgressDisplay:
    """`latest` holds the last value of each metric. Of several processes, only one `shows` anything."""

    def __init__(self, phase: str, latest: Mapping[str, Any], shows: bool) -> None:
        self._phase = phase
        self._latest = latest
        self._shows = shows
        self._has_bar = _has_screen()
        self._has_warned = False
        self._bar: tqdm | None = None
        self.start(0, 1)

    def start(self, epochs: int, total: int) -> None:
        """Starts the clock, with that many of the phase's epochs done before."""
        self.total = total
        self._start = self._older = self._newer = Mark(time.monotonic(), epochs)
        self._shown_at = self._called_at = self._start.time
        self._long_updates = 0
        # The latest of each kind, and how many in a row have been slow.
        self._streaks: dict[str, tuple[Mark, int]] = dict.fromkeys(("epoch", "update"), (self._start, 0))

    def show(self, epochs: float) -> None:
        """Takes the epochs that are done, with the share of the current one. It may be called after every update."""
        now, total = Mark(time.monotonic(), epochs), self.total
        is_long = epochs % 1 > 0 and now.time - self._called_at > COMPILE_SECONDS
        self._called_at, self._long_updates = now.time, self._long_updates + is_long
        is_first = self._newer is self._start and epochs < self._start.epochs + 1  # it follows the epoch's play
        if is_first or (is_long and self._long_updates < SLOW_IN_A_ROW):
            self._older = self._newer = now
            self._shown_at = now.time
        # The pace is that of the run's later half or more, so that a warm-up or a compilation is soon forgotten.
        if now.time - self._start.time > 2 * (self._newer.time - self._start.time):
            self._older, self._newer = self._newer, now
        is_due = now.time - self._shown_at >= (BAR_SECONDS if self._has_bar else LINE_SECONDS)
        if not self._shows or epochs <= self._older.epochs:
            return
        left = (total - epochs) * (now.time - self._older.time) / (epochs - self._older.epochs)
        self._warn_if_slow(now)
        if not (is_due or epochs in (self._start.epochs + 1, total)):
            return

        self._shown_at = now.time
        ending = f"{duration(left)} left" if epochs < total else f"took {duration(now.time - self._start.time)}"
        status = ", ".join([f"epoch {int(epochs)}/{total}", *self._scores(), ending])
        if self._has_bar:
            self._draw(epochs / total, status)
        else:
            log.info("%s: %.0f%%, %s", self._phase, 100 * epochs / total, status)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _warn_if_slow(self, now: Mark) -> None:
        kind = "update" if now.epochs % 1 else "epoch"
        before, slow = self._streaks[kind]
        left = (self.total - now.epochs) * (now.time - before.time) / ((now.epochs - before.epochs) or math.inf)
        self._streaks[kind] = now, slow + 1 if left > VERY_LONG else 0
        if self._streaks[kind][1] == SLOW_IN_A_ROW and not self._has_warned:
            self._has_warned = True
            log.warning(TAKES_LONG, self._phase, duration(left))

    def _scores(self) -> list[str]:
        scores = []
        for label, names in SHOWN.items():
            values = [self._latest[name] for name in names if name in self._latest]
            scores += [f"{label} {value:{'.0%' if label == 'success' else '.4g'}}" for value in values[:1]]
        return scores

    def _draw(self, share: float, status: str) -> None:
        if self._bar is None:
            layout = "{desc} {percentage:3.0f}%|{bar}| {unit}"
            self._bar = tqdm(desc=self._phase, total=1, unit="", bar_format=layout, dynamic_ncols=sys.stderr.isatty())
        self._bar.n, self._bar.unit = share, status  # as a postfix, it would start with a comma
        self._bar.refresh()


def _has_screen() -> bool:
    """A notebook's stream is no terminal, but it can redraw a line."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
