"""Refuses a small file that would fill the memory, by what its headers claim and before any of that is read."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError
from ..storage.disk_overflow import GB

# What must be in memory at once gets a share of `max_expanded_gb`. An array is copied a few times as it is checked and
# stored, and parsed JSON takes up to 25 times the room of its text.
ARRAY_SHARE = 1 / 16
JSON_SHARE = 1 / 128
# Recorded data does not compress further than this. A run of zeros compresses about 1,000 times.
ARRAY_RATIO = 250
JSON_RATIO = 50


@dataclass(frozen=True)
class SizeLimit:
    """The limits for one file, which takes `stored` bytes. If it is `trusted`, only its total size is limited."""

    path: Path
    stored: int
    max_expanded_gb: float
    trusted: bool = False

    def check_total(self, claimed: int, is_json: bool = False) -> None:
        """`claimed` is the size of all that the file holds."""
        self._check("to hold", claimed, self.stored, share=1.0)
        ratio, share = (JSON_RATIO, JSON_SHARE) if is_json else (ARRAY_RATIO, ARRAY_SHARE)
        if not self.trusted:
            self._check("to hold", claimed, ratio * self.stored, share)

    def check_episode(self, claimed: int) -> None:
        """`claimed` is the size of an episode, or of whatever else has to be read in one piece."""
        if not self.trusted:
            self._check("that one episode or array holds", claimed, self.stored, ARRAY_SHARE)

    @property
    def longest_line(self) -> int:
        """The characters that a line of JSON may have."""
        return self.stored + int(min(self.max_expanded_gb, 2**20) * GB * JSON_SHARE)

    def _check(self, what: str, claimed: int, allowance: int, share: float) -> None:
        limit = allowance + self.max_expanded_gb * GB * share
        if claimed > limit:
            needed = math.ceil((claimed - allowance) / (GB * share))
            raise UserError(
                f"{self.path} takes {self.stored:,} bytes but claims {what} {claimed:,}, past the limit of "
                f"{int(limit):,}. If you trust the file, raise OfflineDataset.max_expanded_gb to {needed} "
                "(ReplayBuffer.max_expanded_gb for a file in the buffer)."
            )
