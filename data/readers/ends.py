"""Interprets the flags that end episodes, and notices when the resulting episodes are unlikely to be real."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from ..trajectory import Trajectory
from .quirks import Quirks

ROUND = 50  # time limits are nearly always multiples of this, and a task's own horizon seldom is


class HorizonSigns:
    """Looks at the longest terminated episodes for what a time limit would not leave: a last reward that stands out,
    or an entry of the observations that counts the steps."""

    def __init__(self) -> None:
        self._jumps = np.zeros(0)  # for each step but the first, the summed changes of the reward
        self._first = np.zeros((0, 0))  # the first such episode's vectors
        self._counts = np.zeros(0, bool)  # which of their entries only rise or only fall, and alike in every episode

    def add(self, episode: Trajectory) -> None:
        if not episode.terminated or len(episode) % ROUND or len(episode) < max(len(self._first), 1):
            return
        leaves = [np.asarray(leaf[: len(episode)]) for leaf in episode.observations.values()]
        vectors = [leaf.astype(float) for leaf in leaves if leaf.ndim <= 2 and leaf.dtype.kind in "fiu"]
        entries = np.column_stack([np.zeros(len(episode)), *vectors])
        jumps = np.abs(np.diff(episode.rewards))
        if len(episode) > len(self._first):
            self._jumps, self._first = jumps, entries
            self._counts = np.abs(np.sign(np.diff(entries, axis=0)).sum(0)) == len(jumps)
        elif entries.shape == self._first.shape:  # other shapes are refused later
            self._jumps = self._jumps + jumps
            self._counts &= (entries == self._first).all(0)

    def found(self) -> bool:
        return bool(self._counts.any() or (self._jumps[-1:] > 2 * self._jumps[:-1].max(initial=0)).any())


@dataclass
class EpisodeEnds:
    """Counts over all the files behind one path, since each file of a folder may hold a single episode."""

    quirks: Quirks = field(default_factory=Quirks)
    bound_limit: int | None = None  # OfflineDataset.max_episode_steps
    task_limit: int | None = None  # the environment's
    survey: Callable[[], int | None] | None = None  # gives `likely_limit` of all the path's episodes

    def __post_init__(self) -> None:
        self._flagged: Counter[int] = Counter()  # by length, the terminations that may stand for a time limit
        self._longest = 0  # of all episodes whose flags were interpreted
        self._cut: Counter[int] = Counter()  # by length, the episodes that were cut out of a run of rows
        self._gaps = 0  # how many of those end because the next row does not follow on
        self._flag_roles: dict[str, None] = {}

    def terminated(self, flag: bool, steps: int, named: bool = False) -> bool:
        """Whether an episode ended by its own rules, where its last step's flag may also stand for the time limit.

        `named` says that the file has another flag for that, though it never sets it alone.
        """
        self._longest = max(self._longest, steps)
        if not flag or steps == self.bound_limit:
            return False
        if not (self.bound_limit or named or self.quirks.get("time_limit") is False):
            may_be_limit = steps == self._longest and steps % ROUND == 0
            if steps == self.task_limit or (may_be_limit and self.survey and steps == self.survey()):
                return False
        self._flagged[steps] += not named or steps == self.task_limit or steps % ROUND == 0
        return True

    def piled_at(self) -> int | None:
        """The longest episode's length, if more are flagged there than chance explains."""
        longest, count = self._longest, self._flagged[self._longest]
        nearby = max(self._flagged[longest - 1 - less] for less in range(2 + longest // 20))
        by_chance = max(nearby, 1) * (1 if longest % ROUND == 0 else 2)
        return longest if longest > 1 and count > by_chance else None

    def likely_limit(self) -> int | None:
        """`piled_at`, if it is round. Not if the environment states another, and no episode ends sooner: that is just
        how a task's own horizon looks."""
        length = self.piled_at()
        if not length or length % ROUND or (self.task_limit and self._flagged.total() == self._flagged[length]):
            return None
        return length

    def note_cut(self, steps: int, at_gap: bool, flag_roles: Iterable[str] = ()) -> None:
        """Notes an episode that was cut out of a run of rows. `flag_roles` are those of the flags that may end it."""
        self._cut[steps] += 1
        self._gaps += at_gap
        self._flag_roles.update(dict.fromkeys(flag_roles))

    def check(self, where: object) -> None:
        """Call it after the last episode. Each cause distorts the counts of those after it, so only one is given."""
        episodes, single = self._cut.total(), self._cut[1]
        steps = sum(length * count for length, count in self._cut.items())
        others = episodes - single
        if 2 * self._gaps > steps:
            self.quirks.suspect(
                "shuffled_rows",
                f"{where}: the rows seem to be out of order: after {self._gaps:,} of {steps:,} steps, the next "
                "observation is not that of the next row, so the agent would get no context. Store each episode's rows "
                "together and in order, or add the columns 'episode' and 'step', or 'env_id' for several environments.",
            )
        # In a game such as blackjack, most episodes do have one step, but the rest are short too.
        elif self._flag_roles and single >= max(others, 4) and 0 < others <= max((steps - single) / 4, single / 6):
            self.quirks.suspect(
                "flag_stays_on",
                f"{where}: {single:,} of {episodes:,} episodes have one step, because the flag that ends an episode is "
                "set on consecutive rows. If the rows interleave several environments, add a column 'env_id'. If the "
                "flag marks success and stays on, as in D4RL's antmaze files, bind OfflineDataset.columns = "
                f"{ ({**self._flag_roles, 'terminals': None}) }, and max_episode_steps if nothing else marks the ends.",
            )
        elif not self.bound_limit and (length := self.piled_at()):
            self.quirks.suspect(
                "time_limit",
                f"{where}: {self._flagged[length]} episodes are done after exactly {length} steps, and would count as "
                f"terminated. If that is a time limit, bind OfflineDataset.max_episode_steps = {length}.",
            )
