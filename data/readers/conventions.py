"""Notices recordings whose rows are not the steps that they seem to be."""

from collections import Counter

import numpy as np

from .flat import Table
from .quirks import Quirks
from .streams import zero_rows
from .transitions import Observations

RESET_STEPS = "each episode but the first opens with a step that pays 0, and may only be a vector environment's reset."


def blank_rows(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether its action is all zeros, and whether its reward is."""
    idle = zero_rows(table.columns["actions"][:])
    return idle, zero_rows(table.columns["rewards"][:]) if "rewards" in table else np.ones(table.rows, bool)


def check_first_rows(table: Table, stops: np.ndarray, quirks: Quirks) -> None:
    """Dreamer and ExORL store with an observation the action and reward that led to it, and zeros with the first."""
    if "next_observations" in table or table.surplus or table.rows < 3 * len(stops):
        return
    starts = np.append(0, stops[:-1])
    idle, unpaid = blank_rows(table)
    actions = table.columns["actions"]
    zero_is_rare = np.prod(actions.shape[1:]) > 1 or (actions.dtype.kind == "f" and idle.mean() < 0.25)
    only_first_unpaid = np.array_equal(np.flatnonzero(unpaid), starts)
    only_first_idle = zero_is_rare and np.array_equal(np.flatnonzero(idle), starts)
    late_actions = bool((idle & unpaid)[starts].all() and (only_first_unpaid or only_first_idle))
    if late_actions or (only_first_unpaid and (len(stops) > 2 or "last_rows" in table)):
        quirks.ask(
            {"late_rewards": True, "late_actions": late_actions},
            f"{table.where}: an episode's first row has zeros for its reward{' and action' * late_actions}. By "
            "Dreamer's and ExORL's convention, a row holds those that led to its observation, so they are a step late.",
        )
    elif "last_rows" in table and (table.flags("last_rows") & ~unpaid).any():
        quirks.ask(
            {"late_rewards": True},
            f"{table.where}: an episode's last row should hold only the final observation, but has a reward, which "
            "would be lost. If that row is a whole step, bind its flag as OfflineDataset.columns = {'dones': NAME}. "
            "Or each row holds the reward that led to its observation, as in DreamerV3.",
        )
    elif len(stops) > 2 and np.array_equal(np.flatnonzero(unpaid), starts[1:]):
        quirks.ask({"reset_steps": True}, f"{table.where}: {RESET_STEPS}")


class Seams:
    """Notices that episodes begin where the one before ended, as a vector environment's automatic resets make them."""

    def __init__(self) -> None:
        self._final: Observations | None = None
        self._terminated = False
        self._seen: Counter[tuple[bool, bool, bool]] = Counter()  # (goes on, first step pays, after a termination)

    def begin(self, observations: Observations, rewards: np.ndarray | None) -> None:
        if self._final is not None:
            goes_on = all(np.array_equal(rows[0], self._final[key]) for key, rows in observations.items())
            self._seen[goes_on, rewards is not None and bool(rewards[0].any()), self._terminated] += 1

    def end(self, observations: Observations, following: Observations, terminated: bool) -> None:
        moved = any(not np.array_equal(rows[-1], following[key][-1]) for key, rows in observations.items())
        self._final = {key: rows[-1] for key, rows in following.items()} if moved else None
        self._terminated = terminated

    def check(self, where: str, quirks: Quirks) -> None:
        if not self._seen or {"reset_steps", "reset_observations"} & quirks.keys():
            return
        same_step = "the next observation at a time limit is the following episode's first, left by an automatic reset"
        if all(goes_on and not pays for goes_on, pays, _ in self._seen):
            other = f"Or that step is real, and {same_step}: {quirks.binding({'reset_observations': True})}."
            finding = f"{where}: {RESET_STEPS} If so, bind {quirks.binding({'reset_steps': True})}. {other}"
            quirks.suspect("reset_steps", finding)
        elif {goes_on for goes_on, _, terminated in self._seen if not terminated} == {True}:
            quirks.ask({"reset_observations": True}, f"{where}: {same_step}.")
