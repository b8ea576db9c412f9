"""Files that a run must keep, because its weights mean nothing without them."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from ..errors import UserError


class KeptFile(ABC):
    """The base class of a configurable that is read from such a file, as a tokenizer's vocabulary is.

    A task, dataset or encoder declares the file by building the configurable. The run then stores its `text` under
    `file_name`, binds `path` to that copy whenever it is loaded again, and refuses weights made with other content.
    A subclass's constructor takes the parameter `path: DataPath[str | None]`.
    """

    file_name: ClassVar[str]

    def __init__(self, path: str | None = None) -> None:
        self.path = path

    @abstractmethod
    def text(self) -> str:
        """The content, in a form that can be read from `path`. The same content must always give the same text."""

    def require_same(self, run: Path) -> None:
        """Refuses a run that keeps a copy with other content."""
        copy = run / self.file_name
        if copy.exists() and (theirs := type(self)(path=str(copy))).text() != self.text():
            raise UserError(
                f"The run {run} {self.difference(theirs)}. Bind {type(self).__name__}.path = {str(copy)!r}."
            )

    def difference(self, theirs: "KeptFile") -> str:
        """How another run's copy differs from this one, as words that follow 'The run RUN'."""
        return f"was made with another {self.file_name} than {self}"

    def __str__(self) -> str:
        return self.path or f"the default {self.file_name}"
