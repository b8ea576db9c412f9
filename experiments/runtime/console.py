"""Sends ginrl's messages to the terminal and to a run's log.txt."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from ...data.errors import FirstTimeOnly
from .files import append


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Formats rows as a table, with the first column aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


class Terminal(logging.Handler):
    """Prints messages above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger("ginrl")
        if logger.propagate and logger.root.handlers:  # added since the start, as by an environment that logs
            return
        with suppress(OSError):  # the terminal was closed, and log.txt still gets the message
            tqdm.write(("Warning: " if record.levelno >= logging.WARNING else "") + self.format(record), sys.stderr)


class LogFile(logging.Handler):
    """Appends to a file. A full disk raises a UserError, where logging's FileHandler would print a traceback."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        append(self.path, self.format(record) + "\n")


@contextmanager
def messages(log: Path | None = None, quiet: bool = False) -> Iterator[None]:
    """Shows ginrl's messages while it is open, and writes them to `log`. With `quiet`, only warnings.

    If the calling program has set up logging itself, the terminal is left to its handlers.
    """
    logger = logging.getLogger("ginrl")
    handlers: list[logging.Handler] = [] if logger.hasHandlers() else [Terminal()]
    if log:
        handlers.append(LogFile(log))
    level = logger.level
    logger.setLevel(logging.WARNING if quiet else level or logging.INFO)
    logger.handlers += handlers
    repeats = FirstTimeOnly()
    logger.addFilter(repeats)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeFilter(repeats)
        for handler in handlers:
            logger.removeHandler(handler)
            handler.close()
