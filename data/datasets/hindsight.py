"""Hindsight relabelling (Andrychowicz et al., arXiv 1707.01495): a goal that was reached stands in for the one set."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gin
import numpy as np

from ..batch import Window
from ..dataset import Storage
from ..errors import UserError
from ..ranges import Fraction
from ..readers.validation import REWARD_MISSING
from ..trajectory import Trajectory

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
GOAL_DRAWS = 4  # before a window that starts at every goal drawn for it is left as it is
STEPS_TO_CHECK = 6  # of a trajectory, spread evenly, besides its best
TRAJECTORIES_TO_CHECK = 400  # in all. No more than half are stored ones, so the environment's own are checked too.


class GoalRules(NamedTuple):
    """An environment's two functions of (achieved goal, desired goal, info), as gymnasium-robotics defines them."""

    compute_reward: Callable[[Any, Any, dict[str, Any]], Any]
    compute_terminated: Callable[[Any, Any, dict[str, Any]], Any]

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> float:
        return np.asarray(self.compute_reward(achieved, desired, {})).item()

    def ends(self, achieved: np.ndarray, desired: np.ndarray) -> bool:
        return bool(self.compute_terminated(achieved, desired, {}))


@gin.configurable
class Hindsight:
    """A transform that gives a window a goal which its trajectory reached later, with the rewards and the ending that
    the environment computes for that goal.

    share  the share of windows that are relabelled
    """

    def __init__(self, share: Fraction = 0.8) -> None:
        self.share = share
        self._rules: dict[str | None, GoalRules] = {}  # by task; the key of a run's only task is None
        self._checked = 0

    def open(self, storage: Storage) -> None:
        """Makes one environment of each task, to ask it for rewards."""
        spaces = storage.spaces
        if not {ACHIEVED, DESIRED} <= spaces.shapes.keys() or spaces.shapes[ACHIEVED] != spaces.shapes[DESIRED]:
            raise UserError(
                f"Hindsight needs a Dict observation whose '{ACHIEVED}' and '{DESIRED}' are arrays of one shape, "
                f"but the observations are {spaces.observation_space}."
            )
        if storage.make_env is None:
            raise UserError("Hindsight asks the environment for a new goal's rewards. Give --env.")
        for task in storage.tasks or [None]:
            env = storage.make_env(task)
            weakref.finalize(self, env.close)
            self._rules[task] = _rules_of(env, np.zeros(spaces.shapes[DESIRED], spaces.dtypes[DESIRED]))

    def __call__(self, window: Window, rng: np.random.Generator) -> Window:
        if rng.random() >= self.share:
            return window
        t, start, stop = window
        rules = self._rules_for(t)
        last = len(t) - _lacks_last_observation(t)
        if start >= last:
            return window
        for _ in range(GOAL_DRAWS):
            goal = _row(t, ACHIEVED, int(rng.integers(start + 1, last + 1)))
            if not rules.ends(_row(t, ACHIEVED, start), goal):
                return relabel(Window(t, start, min(stop, last)), goal, rules)
        return window

    def _rules_for(self, t: Trajectory) -> GoalRules:
        rules = self._rules.get(None) or self._rules.get(t.task)
        if rules is None:
            raise UserError(f"Hindsight has no environment for a trajectory of the task {t.task!r}.")
        return rules

    def check_data(self, trajectories: Sequence[Trajectory]) -> None:
        """Compares recorded steps with the environment's rules, since relabelled and stored windows share a batch."""
        rewarded = [t for t in trajectories if t.has_rewards and len(t)]
        if not self.share or self._checked >= TRAJECTORIES_TO_CHECK:
            return
        self._checked += len(rewarded)
        for task in dict.fromkeys(t.task for t in rewarded):
            own = [t for t in rewarded if t.task == task]
            _compare(own, self._rules_for(own[0]))


def _compare(trajectories: Sequence[Trajectory], rules: GoalRules) -> None:
    """Steps at the goal are counted apart, because a sparse reward agrees everywhere else whatever its size."""
    pairs: dict[bool, list[tuple[float, float]]] = {False: [], True: []}  # (stored, computed), by being at the goal
    ends_at_goal = []
    for t in trajectories:
        known = len(t) - _lacks_last_observation(t)
        spread = np.linspace(0, len(t) - 1, STEPS_TO_CHECK, dtype=int).tolist()
        for step in sorted({*spread, int(t.rewards.argmax())}):
            goal = _row(t, DESIRED, step)  # the next one may already be a new goal
            achieved = _row(t, ACHIEVED, step + 1)
            if step < known:
                computed = [rules.reward(achieved, each) for each in (goal, _row(t, DESIRED, step + 1))]
                nearest = min(computed, key=lambda reward: abs(reward - t.rewards[step]))
                pairs[rules.ends(achieved, goal) or nearest == rules.reward(goal, goal)].append(
                    (t.rewards[step], nearest)
                )
            if np.isclose(t.rewards[step], rules.reward(goal, goal)) and not rules.ends(goal, goal):
                ends_at_goal.append(t.terminated and step == len(t) - 1)
    for compared in pairs.values():
        wrong = [pair for pair in compared if not np.isclose(*pair, rtol=1e-3, atol=1e-4)]
        if 4 * len(wrong) > len(compared):  # rounding at a goal's edge explains a few
            raise UserError(
                f"A step has the stored reward {wrong[0][0]:g}, where the environment's compute_reward gives "
                f"{wrong[0][1]:g}, and {len(wrong)} of {len(compared)} such steps differ. Hindsight needs the "
                "environment that recorded the data, and a wrapper that changes rewards must change compute_reward too."
            )
    if ends_at_goal and all(ends_at_goal):
        raise UserError(
            "Stored episodes end when they reach their goal, but the environment's compute_terminated says that a "
            "goal ends nothing. Make the environment as the data's was. For gymnasium-robotics' mazes, that is "
            "GymTask.kwargs = {'continuing_task': False}."
        )


def relabel(window: Window, goal: np.ndarray, rules: GoalRules) -> Window:
    """The window as it would have been with that goal. It is cut short where the goal ends the episode."""
    t, start, stop = window
    first = max(start - 1, 0)  # the step before the window gives its first row's previous reward
    achieved = t.observations[ACHIEVED][first : stop + 1]
    ending = next((row for row in range(start + 1, stop + 1) if rules.ends(achieved[row - first], goal)), None)
    if ending is None:
        # An episode that ended for another cause than its goal, such as a fall, ends there whatever the goal.
        terminated = t.terminated and stop == len(t) and not rules.ends(achieved[-1], _row(t, DESIRED, stop))
    else:
        terminated = True
        stop = ending

    observations = {key: rows[first : stop + 1] for key, rows in t.observations.items()}
    observations[DESIRED] = np.repeat(goal[None], stop + 1 - first, axis=0).astype(observations[DESIRED].dtype)
    first_rl2 = None
    if first == 0 and t.first_step > 0 and t.first_rl2 is not None:
        first_rl2 = np.array([rules.reward(achieved[0], goal), *t.first_rl2[1:]], np.float32)
    piece = replace(
        t,
        observations=observations,
        actions=t.actions[first:stop],
        rewards=np.array([rules.reward(row, goal) for row in observations[ACHIEVED][1:]], np.float32),
        terminated=terminated,
        # The record ends here whatever the goal, also where it was the old goal that ended it.
        truncated=not terminated and (t.terminated or t.truncated) and stop >= len(t) - _lacks_last_observation(t),
        action_known=None if t.action_known is None else t.action_known[first:stop],
        first_step=t.first_step + first,
        first_rl2=first_rl2,
        extras={name: values[first:stop] for name, values in t.extras.items() if name != REWARD_MISSING},
    )
    return Window(piece, start - first, stop - first)


def _rules_of(env: Any, some_goal: np.ndarray) -> GoalRules:
    try:
        rules = GoalRules(*map(env.get_wrapper_attr, GoalRules._fields))
        rules.reward(some_goal, some_goal)
        rules.ends(some_goal, some_goal)
    except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise UserError(
            "Hindsight needs the environment's compute_reward and compute_terminated, each of (achieved_goal, "
            f"desired_goal, info) and working with an empty `info`: {error!r}"
        ) from error
    return rules


def _row(t: Trajectory, key: str, row: int) -> np.ndarray:
    return t.observations[key][row : row + 1][0]  # rows that are kept on disk can only be sliced


def _lacks_last_observation(t: Trajectory) -> bool:
    """Whether the last row only repeats the one before, as it does where a file stores no terminal observation."""
    last = len(t)
    return t.terminated and all(np.array_equal(_row(t, key, last - 1), _row(t, key, last)) for key in t.observations)
