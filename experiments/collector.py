"""Plays a policy in a pool of environments, and records what happens."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ..agent.learner import Policy
from ..data import Spaces, Timesteps, Trajectory, UserError
from ..data.validation import LARGEST
from ..envs.host import Answers, Failure, Step
from ..envs.pool import Pool
from ..envs.scenarios import Episode, Scenario, Scenarios


@dataclass
class Rollout:
    trajectories: list[Trajectory] = field(default_factory=list)  # ended episodes, and finished pieces of long ones
    episodes: list[Episode] = field(default_factory=list)
    steps: int = 0


class Recording:
    """The piece of an episode that is being written."""

    def __init__(self, observation: dict[str, np.ndarray], first_step: int, rl2: np.ndarray, limit: float) -> None:
        self.observations, self.first_step, self.limit = [observation], first_step, limit
        self.first_rl2 = rl2.copy() if first_step else None
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.extras: list[dict[str, np.ndarray]] = []

    def finish(self, spaces: Spaces, **labels: Any) -> Trajectory:
        return Trajectory(
            {key: np.stack([row[key] for row in self.observations]) for key in spaces.leaves},
            np.array(self.actions, spaces.actions.dtype).reshape(len(self.actions), *spaces.actions.shape),
            np.array(self.rewards, np.float32),
            first_step=self.first_step,
            first_rl2=self.first_rl2,
            extras={name: np.stack([row[name] for row in self.extras]) for name in self.extras[0]},
            **labels,
        )


class Collector:
    """Each environment is a slot. Episodes go on from one `run` to the next.

    `piece_length` gives the steps after which a recording is cut, anew for each piece; without it nothing is recorded.
    An episode whose environment fails is played again from its start, up to `max_restarts` times.
    """

    def __init__(
        self,
        pool: Pool,
        spaces: Spaces,
        name: str,
        piece_length: Callable[[], float] | None = None,
        max_episode_steps: int | None = None,
        max_restarts: int = 3,
    ) -> None:
        self.pool, self.spaces, self.name = pool, spaces, name
        self.piece_length, self.max_episode_steps, self.max_restarts = piece_length, max_episode_steps, max_restarts
        self._starting: dict[int, Scenario] = {}
        self._episodes: dict[int, Episode] = {}
        self._recordings: dict[int, Recording] = {}
        self._observations = {key: np.zeros_like(array) for key, array in pool.observations.items()}
        self._rl2 = np.zeros((pool.size, spaces.rl2_width), np.float32)
        self._restarts = Counter[int]()  # of each slot's present episode

    def run(
        self,
        policy: Policy,
        scenarios: Scenarios,
        steps: int | None = None,
        greedy: bool = False,
        on_episode: Callable[[Episode], object] = lambda episode: None,
    ) -> Rollout:
        """Takes `steps` steps in each environment, or, without a number, plays the scenarios to their ends."""
        rollout, taken = Rollout(), 0
        while taken != steps:
            self._start_idle(scenarios)
            if not self._episodes:
                if not self._starting:
                    break
                continue
            ended = len(rollout.episodes)
            self._step(policy, greedy, rollout)
            taken += 1
            for episode in rollout.episodes[ended:]:
                scenarios.observe(episode)
                on_episode(episode)
        return rollout

    def abandon(self) -> list[Trajectory]:
        """Ends the open episodes where they are, and returns what they have recorded as fragments."""
        fragments = [self._cut(slot) for slot, recording in list(self._recordings.items()) if recording.rewards]
        self._episodes.clear()
        self._restarts.clear()
        self._recordings.clear()
        return fragments

    def _start_idle(self, scenarios: Scenarios) -> None:
        if len(self._episodes) == self.pool.size:
            return
        for slot in range(self.pool.size):
            if slot not in self._episodes and slot not in self._starting and (scenario := scenarios.next()):
                self._starting[slot] = scenario
        if self._starting:
            self._accept(self.pool.run(dict(sorted(self._starting.items()))))

    def _step(self, policy: Policy, greedy: bool, rollout: Rollout) -> None:
        live = sorted(self._episodes)
        slots, codec = np.array(live), self.spaces.actions
        observations = {key: array[slots] for key, array in self._observations.items()}
        time = np.array([self._episodes[slot].length for slot in live])
        decision = policy.act(slots, Timesteps.of(observations, self._rl2[slots], time), greedy)
        actions = codec.decode(decision.actions)
        commands = actions.tolist() if codec.kind == "discrete" else actions.copy()
        answers = self._accept(self.pool.run(dict(zip(live, commands, strict=True))))
        for row, slot in enumerate(live):
            if slot in answers and answers[slot].action is not None:
                actions[row] = self._scripted(slot, answers[slot].action)
        # Encoded from what is stored, so that acting sees exactly what learning will.
        self._rl2[slots, 1:] = codec.encode(actions)
        for row, slot in enumerate(live):
            if slot in answers:
                extras = {name: values[row] for name, values in decision.extras.items()}
                self._advance(slot, answers[slot], actions[row], extras, rollout)

    def _scripted(self, slot: int, action: Any) -> np.ndarray:
        codec = self.spaces.actions
        if np.shape(action) != codec.shape or not codec.space.contains(array := np.asarray(action, codec.dtype)):
            self._refuse(slot, f"Its script chose {action!r}, which is not in {codec.space}.")
        return array

    def _accept(self, answers: Answers) -> dict[int, Step]:
        """Deals with failures and first observations, and returns the steps of running episodes."""
        steps = {slot: answer for slot, answer in answers.items() if isinstance(answer, Step)}
        if len(steps) < len(answers):
            self._restart({slot: answer for slot, answer in answers.items() if isinstance(answer, Failure)})
        slots = list(steps)
        for key, shared in self.pool.observations.items():
            self._observations[key][slots] = rows = shared[slots]
            if rows.dtype.kind == "f" and not (sound := np.abs(rows) <= LARGEST).all():
                self._refuse(slots[np.argwhere(~sound)[0, 0]], f"The observation '{key}' holds {rows[~sound][0]}.")
        for slot in [slot for slot in slots if slot in self._starting]:
            self._episodes[slot] = Episode(self._starting.pop(slot), info=dict(steps.pop(slot).info))
            self._rl2[slot] = 0
            self._record_from_here(slot)
        return steps

    def _advance(self, slot: int, step: Step, action: Any, extras: dict[str, np.ndarray], rollout: Rollout) -> None:
        if not abs(step.reward) <= LARGEST:
            self._refuse(slot, f"The reward is {step.reward}.")
        episode = self._episodes[slot]
        episode.length += 1
        episode.total_reward += step.reward
        episode.info.update(step.info)
        episode.terminated = step.terminated
        episode.capped = episode.length == self.max_episode_steps and not (step.terminated or step.truncated)
        ended = step.terminated or step.truncated or episode.capped
        self._rl2[slot, 0] = step.reward
        rollout.steps += 1
        if recording := self._recordings.get(slot):
            recording.observations.append(self._observation(slot))
            recording.actions.append(action)
            recording.rewards.append(step.reward)
            recording.extras.append(extras)
            if ended or len(recording.rewards) >= recording.limit:
                rollout.trajectories.append(self._cut(slot, step.terminated, ended and not step.terminated))
                if not ended:
                    self._record_from_here(slot)
        if ended:
            rollout.episodes.append(self._episodes.pop(slot))
            del self._restarts[slot]

    def _observation(self, slot: int) -> dict[str, np.ndarray]:
        return {key: array[slot].copy() for key, array in self._observations.items()}

    def _record_from_here(self, slot: int) -> None:
        if self.piece_length:
            first_step = self._episodes[slot].length
            self._recordings[slot] = Recording(
                self._observation(slot), first_step, self._rl2[slot], self.piece_length()
            )

    def _cut(self, slot: int, terminated: bool = False, truncated: bool = False) -> Trajectory:
        seed = self._episodes[slot].scenario.seed
        return self._recordings.pop(slot).finish(self.spaces, terminated=terminated, truncated=truncated, scenario=seed)

    def _restart(self, failures: dict[int, Failure]) -> None:
        failures = {slot: cause for slot, cause in failures.items() if slot in self._episodes or slot in self._starting}
        self._restarts.update(failures.keys())
        slot, failure = max(failures.items(), key=lambda item: (item[1].fatal, self._restarts[item[0]]))
        if failure.fatal:
            self._refuse(slot, failure.cause)
        if self._restarts[slot] > self.max_restarts:
            self._refuse(
                slot, f"It failed after {self.max_restarts} restarts (Experiment.env_restarts).\n{failure.cause}"
            )
        logging.getLogger("ginrl").warning("%s failed, and starts again.\n%s", self._place(slot), failure.cause)
        for slot in failures.keys() & self._episodes.keys():
            self._starting[slot] = self._episodes.pop(slot).scenario
            self._recordings.pop(slot, None)

    def _place(self, slot: int) -> str:
        if episode := self._episodes.get(slot):
            return f"The environment {self.name} (seed {episode.scenario.seed}, step {episode.length + 1})"
        return f"The environment {self.name} (seed {self._starting[slot].seed}, at its reset)"

    def _refuse(self, slot: int, cause: str) -> NoReturn:
        raise UserError(f"{self._place(slot)}: {cause}")
