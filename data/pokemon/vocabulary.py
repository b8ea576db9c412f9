"""The tokenizer: a fixed numbering of words."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import gin
import numpy as np

from ..errors import UserError
from .dex import dex_words

UNKNOWN, BLANK = -1, "<blank>"
RUN_COPY = "vocabulary.json"  # in a run's folder
MAX_BYTES = 2**21


@gin.configurable
class Vocabulary:
    """A battle's words. `path` is a JSON object that numbers them 0 to V - 1; None takes generations 1 to 4."""

    def __init__(self, path: str | None = None) -> None:
        self.path = path

    @cached_property
    def ids(self) -> dict[str, int]:
        if self.path is None:
            return {word: number for number, word in enumerate(dex_words())}
        return _read(Path(self.path).expanduser())

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.ids, sort_keys=True).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self.ids)

    def __str__(self) -> str:
        return f"{self.path or 'the default vocabulary'} ({len(self):,} words)"

    def tokens(self, words: Iterable[str]) -> np.ndarray:
        ids = self.ids
        return np.array([ids.get(word, UNKNOWN) for word in words], np.int32)

    def require_same(self, run: Path) -> None:
        """Weights mean nothing under another numbering, even one of the same size."""
        if (run / RUN_COPY).exists() and (theirs := Vocabulary(str(run / RUN_COPY))).ids != self.ids:
            raise UserError(
                f"The run {run} numbers its {len(theirs):,} words differently from {self}. "
                f"Bind Vocabulary.path = {theirs.path!r}."
            )


def _read(path: Path) -> dict[str, int]:
    def refusal(cause: str) -> UserError:
        return UserError(f"{path} {cause}. Vocabulary.path must name a JSON object that numbers words from 0.")

    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise refusal(f"is past the limit of {MAX_BYTES // 2**20} MB")
        ids = json.loads(content)
    except OSError as error:
        raise refusal(f"cannot be read ({error.strerror})") from error
    except (ValueError, RecursionError) as error:
        raise refusal(f"is not JSON ({error})") from error
    if not isinstance(ids, dict):
        raise refusal("holds no JSON object")
    seen = set()
    for word, number in ids.items():
        if type(number) is not int or not 0 <= number < len(ids) or number in seen:
            raise refusal(f"gives {word[:40]!r} {str(number)[:40]!r}, not a number of its own below {len(ids)}")
        seen.add(number)
    if BLANK not in ids:
        raise refusal(f"lacks the word {BLANK}, so it is no vocabulary of battles")
    return ids
