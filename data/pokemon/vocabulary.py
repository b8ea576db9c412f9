"""The tokenizer: a fixed numbering of words."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import gin
import numpy as np

from ..errors import UserError
from ..markers import DataPath
from ..storage.kept_file import KeptFile
from .dex import dex_words

UNKNOWN = -1  # the token of a word that the vocabulary lacks
BLANK = "<blank>"  # the word for something absent
MAX_BYTES = 2**21


@gin.configurable
class Vocabulary(KeptFile):
    """Numbers a battle's words. `path` is a JSON object from word to number; None takes generations 1 to 4."""

    file_name = "vocabulary.json"

    def __init__(self, path: DataPath[str | None] = None) -> None:
        super().__init__(path)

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
        """Each word's number, or UNKNOWN."""
        ids = self.ids
        return np.array([ids.get(word, UNKNOWN) for word in words], np.int32)

    def text(self) -> str:
        return json.dumps(dict(sorted(self.ids.items(), key=lambda item: item[1])))

    def difference(self, theirs: KeptFile) -> str:
        assert isinstance(theirs, Vocabulary)
        return f"numbers its {len(theirs):,} words differently from {self}"


def _read(path: Path) -> dict[str, int]:
    """Reads a vocabulary's file, and refuses one that does not number its words from 0 without gaps."""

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
