"""What reading Pokémon data needs beyond any other format: which replays to keep, a vocabulary and a reward."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import gin

from ..errors import UserError
from ..ranges import Count
from ..readers.record import Record
from ..spaces import Spaces
from .observation import battle_spaces, vocabulary_size
from .reward import BattleReward
from .state import name_word
from .vocabulary import Vocabulary

FORMAT = "metamon"  # the name of this format in a Record
FILE_NAME = re.compile(r"(?P<id>[^_]+)_(?P<rating>\d{1,5}|Unrated)_.*_(?P<result>WIN|LOSS)\.json(\.lz4)?")
UNRATED = 1000  # the rating that an unrated battle counts as


@gin.configurable
@dataclass
class ReplayFilter:
    """Which of the Pokémon replays in the data are kept. None keeps all."""

    battle_format: str | list[str] | None = None
    """That format, or those in a list."""
    min_rating: Count | None = None
    """By the rating in the file's name. Unrated counts as 1000."""
    max_rating: Count | None = None
    battle_result: Literal["win", "loss"] | None = None
    """By the file's name."""

    def keeps_format(self, battle_format: str) -> bool:
        wanted = [self.battle_format] if isinstance(self.battle_format, str) else self.battle_format
        return not wanted or name_word(battle_format) in map(name_word, wanted)

    def keeps_file(self, where: str, name: str) -> bool:
        """Whether the replay may be wanted, going by its file's name alone."""
        facts = FILE_NAME.fullmatch(name)
        if facts is None:
            if self.min_rating is None and self.max_rating is None and self.battle_result is None:
                return True
            raise UserError(
                f"{where} cannot be filtered by rating or result, which only a replay's name gives. Name it "
                "BATTLE_RATING_PLAYER_vs_OPPONENT_DATE_WIN.json or ..._LOSS.json, or remove the filter."
            )
        rating = UNRATED if facts["rating"] == "Unrated" else int(facts["rating"])
        named_format = re.search(r"gen\d[a-z0-9]+(?=-)", facts["id"])  # if there is one, it saves parsing the file
        return (
            (self.min_rating is None or rating >= self.min_rating)
            and (self.max_rating is None or rating <= self.max_rating)
            and self.battle_result in (None, facts["result"].lower())
            and (named_format is None or self.keeps_format(named_format[0]))
        )


@dataclass
class ReplayReading:
    """The state of one pass over a dataset's files.

    The vocabulary and the reward are built when the first replay needs them, so other runs' configs do not list them.
    """

    filter: ReplayFilter = field(default_factory=lambda: ReplayFilter(None, None, None, None))
    left_out: int = 0  # replays that the filter has rejected

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary()

    @cached_property
    def reward(self) -> BattleReward:
        return BattleReward()

    @cached_property
    def spaces(self) -> Spaces:
        return battle_spaces(self.vocabulary)

    def check_vocabulary(self, record: Record) -> None:
        """Refuses stored tokens that another vocabulary numbered.

        A converted file names its vocabulary by a digest. A collected one gives only its size.
        """
        size = record.spaces and vocabulary_size(record.spaces)
        if size and (size != len(self.vocabulary) or record.vocabulary not in (None, self.vocabulary.digest)):
            raise UserError(
                f"{record.where} was written with another vocabulary ({size:,} words) than {self.vocabulary}. "
                "Bind Vocabulary.path to the one that it was written with."
            )

    def refuse_if_filtered(self, path: str) -> None:
        """For a path that gave no episode: raises if the filter is the cause."""
        if self.left_out:
            raise UserError(
                f"The filters leave out all {self.left_out:,} replays in {path}. Loosen "
                "ReplayFilter.battle_format, min_rating, max_rating or battle_result."
            )


def reward_in_force(formats: Collection[str]) -> BattleReward | None:
    """The reward that data of those formats would be read with now. Only a replay's rewards are computed on reading."""
    return BattleReward() if FORMAT in formats else None
