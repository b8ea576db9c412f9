"""Runs a policy in an environment that is already vectorized. A step takes no Python for each of its members."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from ...agent.learner import Policy
from ...data import Timesteps, Trajectory, UserError
from ...data.readers.validation import LARGEST
from ...data.storage.disk_overflow import MemoryBudget
from ...data.trajectory import COST, COST_WEIGHT
from ...envs.scenarios import Episode, Scenario, Scenarios
from ...envs.vector import Observations, VectorRunner, VectorStep
from .episodes import SUCCESS_KEYS, SUCCESS_ONCE
from .recording import Outline, Rollout, outlined_steps
from .tape import Tape


class VectorCollector:
    """A Collector, with the same arguments, for a VectorRunner. A slot is one member.

    A vector restarts its members itself, and takes one seed for all. So a scenario's seed is used only when no episode
    is running. Other episodes continue the random stream of that seed.
    """

    def __init__(
        self,
        runner: VectorRunner,
        name: str,
        piece_length: Callable[[], float] | None = None,
        max_episode_steps: int | None = None,
        budget: MemoryBudget | None = None,
    ) -> None:
        self.spaces = runner.spaces
        self.max_episode_steps = max_episode_steps
        self.slots = size = runner.size
        self.numbers: Iterator[int] = itertools.count()  # labels the episodes
        self._runner = runner
        self._name = name
        self._piece_length = piece_length
        self._budget = budget
        self._seeded_by = Scenario(0)
        self._steps_since_seed = 0

        # What each member will act on.
        self._observations: Observations = {}
        self._rl2 = np.zeros((size, self.spaces.rl2_width), np.float32)
        self._actions = self.spaces.actions.decode(self._rl2[:, 1:])
        # Each member's episode.
        self._running = np.zeros(size, bool)
        self._labels: dict[int, tuple[Scenario, int]] = {}
        self._time = np.zeros(size, np.int64)
        self._returns = np.zeros(size)
        self._info: dict[str, np.ndarray] = {}  # NaN where there is no value yet
        self._cost_weights = np.full(size, np.nan, np.float32)
        # The piece of it that is being recorded.
        self._seen, self._steps, self._extras = Tape(size), Tape(size), Tape(size)
        self._first_step = np.zeros(size, np.int64)
        self._first_rl2 = np.zeros_like(self._rl2)
        self._limits = np.full(size, math.inf)

    def reset_opponents(self, seed: int) -> None:
        """A vector has none."""

    def run(
        self,
        policy: Policy,
        scenarios: Scenarios,
        steps: int | None = None,
        greedy: bool = False,
        on_episode: Callable[[Episode], object] = lambda episode: None,
        limit: float = math.inf,
        rollout: Rollout | None = None,
    ) -> Rollout:
        """As `Collector.run`. A step that only restarts a member does not count."""
        rollout = rollout or Rollout()
        limit = min(limit, math.inf if steps is None else steps * self.slots)
        while rollout.steps < limit:
            self._start_episodes(scenarios)
            if not self._running.any():
                break
            already_ended = len(rollout.episodes)
            self._step(policy, greedy, rollout)
            for episode in rollout.episodes[already_ended:]:
                on_episode(episode)
        return rollout

    def flush(self) -> list[Trajectory]:
        """Returns what the running episodes have recorded so far, as fragments. The episodes go on."""
        return self._cut(np.flatnonzero(self._running & (self._time > self._first_step)))

    def abandon(self) -> list[Trajectory]:
        """Ends the running episodes where they are, and returns what they have recorded as fragments."""
        fragments = self.flush()
        self._running[:] = False
        return fragments

    def _start_episodes(self, scenarios: Scenarios) -> None:
        source = iter(scenarios.next, None)
        if not self._running.any():
            if (first := next(source, None)) is None:
                return
            self._seeded_by, self._steps_since_seed = first, 0
            try:
                self._observations = self._runner.reset(first)
                _require_finite(self._observations, np.arange(self.slots))
            except UserError as error:
                raise self._located(error) from None
            source = itertools.chain([first], source)
        starting = dict(zip(np.flatnonzero(self._runner.at_start & ~self._running).tolist(), source, strict=False))
        if not starting:
            return
        for slot, scenario in starting.items():
            if scenario.parameters != self._seeded_by.parameters:
                raise UserError(f"The scenarios of {self._name} differ in their parameters. Use env_mode = 'async'.")
            self._labels[slot] = scenario, next(self.numbers)
        slots = np.array(list(starting))
        self._running[slots] = True
        self._time[slots] = self._returns[slots] = self._rl2[slots] = 0
        self._cost_weights[slots] = np.array([scenario.cost_weight for scenario in starting.values()], np.float32)
        for values in self._info.values():
            values[slots] = np.nan
        self._begin_pieces(slots)

    def _begin_pieces(self, slots: np.ndarray) -> None:
        self._first_step[slots] = self._time[slots]
        self._first_rl2[slots] = self._rl2[slots]
        self._seen.write(slots, 0, _rows(self._observations, slots))
        if self._piece_length:
            self._limits[slots] = [self._piece_length() for _ in range(len(slots))]

    def _step(self, policy: Policy, greedy: bool, rollout: Rollout) -> None:
        codec = self.spaces.actions
        slots = np.flatnonzero(self._running)
        inputs = Timesteps.of(_rows(self._observations, slots), self._rl2[slots], self._time[slots])
        decision = policy.act(slots, inputs, greedy)
        self._actions[slots] = actions = codec.decode(decision.actions)
        self._steps_since_seed += 1
        try:
            step = self._runner.step(self._actions)
            outcomes = self._checked_outcomes(step, slots)
        except UserError as error:
            raise self._located(error) from None
        self._observations = step.observations

        rewards = step.rewards[slots]
        at = self._time[slots] - self._first_step[slots]
        self._steps.write(slots, at, {"actions": actions, "rewards": rewards.astype(np.float32)})
        if self._piece_length:
            self._seen.write(slots, at + 1, outcomes)
            costs = {COST: step.info[COST][slots].astype(np.float32)} if self._weighs_costs(slots) else {}
            self._extras.write(slots, at, decision.extras | costs)
        elif len(early := np.flatnonzero(at < outlined_steps(outcomes))):
            self._seen.write(slots[early], at[early] + 1, _rows(outcomes, early))
        self._rl2[slots, 0] = rewards
        self._rl2[slots, 1:] = codec.encode(actions)
        self._time[slots] += 1
        self._returns[slots] += rewards
        self._note_info(step.info)
        rollout.steps += len(slots)

        ended = self._running & (step.terminated | step.truncated | (self._time == self.max_episode_steps))
        if ended.any():
            self._end_episodes(np.flatnonzero(ended), step, rollout)
        rollout.trajectories += self._cut(
            np.flatnonzero(self._running & (self._time - self._first_step >= self._limits))
        )

    def _weighs_costs(self, slots: np.ndarray) -> bool:
        return not np.isnan(self._cost_weights[slots]).all()

    def _checked_outcomes(self, step: VectorStep, slots: np.ndarray) -> Observations:
        """What those slots' steps led to. Where the vector kept that to itself, the observation before stands in."""
        outcomes = _rows(step.outcomes, slots)
        if (lost := step.lost[slots]).any():
            for key, rows in outcomes.items():
                rows[lost] = self._observations[key][slots[lost]]
        _require_finite({"reward": step.rewards, **step.observations}, slots)
        if step.outcomes is not step.observations:
            _require_finite(outcomes, slice(None))
        weighed = ~np.isnan(self._cost_weights) & self._running
        if weighed.any() and (COST not in step.info or np.isnan(step.info[COST][weighed]).any()):
            raise UserError(f"Its scenario weighs costs, so every step needs a finite info['{COST}'].")
        return outcomes

    def _note_info(self, info: dict[str, np.ndarray]) -> None:
        """Keeps each number's last value, but the sum of the costs."""
        for key, values in info.items():
            before = self._info.get(key, np.nan)
            values = values + np.nan_to_num(before) if key == COST else values
            self._info[key] = np.where(np.isnan(values), before, values)
            if key in SUCCESS_KEYS:
                self._info[SUCCESS_ONCE] = np.fmax(self._info.get(SUCCESS_ONCE, np.nan), np.heaviside(values, 0))

    def _end_episodes(self, slots: np.ndarray, step: VectorStep, rollout: Rollout) -> None:
        terminated = step.terminated[slots]
        capped = ~(terminated | step.truncated[slots])
        info = [(key, values[slots].tolist()) for key, values in self._info.items()]
        columns = (slots, self._returns[slots], self._time[slots], terminated, capped)
        for row, (slot, *results) in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            own = {key: values[row] for key, values in info if not math.isnan(values[row])}
            rollout.episodes.append(Episode(self._labels[slot][0], *results, info=own))
        if self._piece_length:
            # A truncated step is bootstrapped from its outcome, so it is not stored if that is unknown.
            lengths = self._time[slots] - self._first_step[slots] - (step.lost[slots] & ~terminated)
            rollout.trajectories += self._pieces(slots, lengths, terminated, ~terminated)
        else:
            rollout.outlines += map(self._outline, slots.tolist())
        self._running[slots] = False

    def _outline(self, slot: int) -> Outline:
        length = self._time.item(slot)
        seen = self._seen.read(slot, 1 + min(length, outlined_steps(self._observations)))
        first, *later = (dict(zip(seen, row, strict=True)) for row in zip(*seen.values(), strict=True))
        steps = self._steps.read(slot, length)
        return Outline(first, steps["rewards"].tolist(), list(steps["actions"]), later)

    def _cut(self, slots: np.ndarray) -> list[Trajectory]:
        """Ends a piece of each of those episodes, which go on."""
        if not (len(slots) and self._piece_length):
            return []
        goes_on = np.zeros(len(slots), bool)
        pieces = self._pieces(slots, self._time[slots] - self._first_step[slots], goes_on, goes_on)
        self._begin_pieces(slots)
        return pieces

    def _pieces(self, slots: np.ndarray, *lengths_and_flags: np.ndarray) -> list[Trajectory]:
        pieces = []
        columns = (slots, self._first_step[slots], *lengths_and_flags)
        for slot, first_step, length, terminated, truncated in zip(*(each.tolist() for each in columns), strict=True):
            if not length:
                continue
            scenario, number = self._labels[slot]
            observations, steps = self._seen.read(slot, length + 1), self._steps.read(slot, length)
            extras = self._extras.read(slot, length)
            if scenario.cost_weight is None:
                extras.pop(COST, None)
            else:
                extras[COST_WEIGHT] = np.full(length, scenario.cost_weight, np.float32)
            piece = Trajectory(
                self._budget.keep_while_used(observations) if self._budget else observations,
                steps["actions"],
                steps["rewards"],
                terminated,
                truncated,
                first_step=first_step,
                first_rl2=self._first_rl2[slot].copy() if first_step else None,
                scenario=scenario.seed,
                episode=number,
                extras=extras,
                group=scenario.group,
            )
            pieces.append(piece)
        return pieces

    def _located(self, error: UserError) -> UserError:
        when = f"step {self._steps_since_seed}" if self._steps_since_seed else "at its reset"
        return UserError(f"The environment {self._name} (seed {self._seeded_by.seed}, {when}): {error}")


def _rows(arrays: dict[str, np.ndarray], slots: np.ndarray) -> dict[str, np.ndarray]:
    return {key: array.take(slots, axis=0) for key, array in arrays.items()}


def _require_finite(arrays: dict[str, np.ndarray], slots: np.ndarray | slice) -> None:
    for key, array in arrays.items():
        if array.dtype.kind == "f" and not (valid := np.abs(rows := array[slots]) <= LARGEST).all():
            raise UserError(f"The '{key}' holds {rows[~valid][0]}.")
