"""Where only a file's values show that something is off, ginrl neither guesses nor warns: it stops and asks."""

from collections.abc import Mapping
from typing import Literal

from ..errors import UserError

# The keys of `OfflineDataset.quirks`. docs/data.md describes each.
Quirk = Literal[
    "datagen_info",
    "flag_stays_on",
    "late_actions",
    "late_rewards",
    "lost_columns",
    "missing_files",
    "other_environment",
    "reset_observations",
    "reset_steps",
    "scaled_actions",
    "several_tasks",
    "shuffled_rows",
    "stray_actions",
    "time_first",
    "time_limit",
    "unfilled_rows",
    "unread_tables",
    "whole_floats",
]


class Quirks(dict[Quirk, bool]):
    """What the user has said of the files. False always reads them as they are."""

    def binding(self, answers: Mapping[Quirk, bool]) -> str:
        return f"OfflineDataset.quirks = { ({**self, **answers}) }"

    def suspect(self, name: Quirk, finding: str) -> None:
        """Raises, unless the user has denied it. `finding` names the cause and what mends it."""
        if self.get(name) is not False:
            raise UserError(f"{finding} To read the data as it is, bind {self.binding({name: False})}.")

    def ask(self, answers: Mapping[Quirk, bool], finding: str) -> None:
        """For what ginrl can mend itself: raises, unless the user has answered. `answers` are the likely ones."""
        if not answers.keys() & self.keys():
            self.suspect(next(iter(answers)), f"{finding} If so, bind {self.binding(answers)}.")
