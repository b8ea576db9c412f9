"""Follows the running episodes of a pool step by step, and turns them into trajectories."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ...data import Spaces, Timesteps, Trajectory
from ...data.readers.casting import Misfit, as_numbers, cast_exactly
from ...data.readers.validation import LARGEST
from ...data.storage.disk_overflow import MemoryBudget
from ...data.trajectory import COST, COST_WEIGHT
from ...envs.runner import Commands, Step
from ...envs.scenarios import Scenario
from .failures import BadStep
from .recording import AgentEpisode, Outline, Recording, Rollout, RunningEpisode, outlined_steps

SUCCESS_KEYS = {"success", "is_success"}  # the names that environments give it in `info`
SUCCESS_ONCE = "success_once"  # 1 if one of those was positive after any step of the episode


class EpisodeTracker:
    """Holds what each slot's policy will see next, and records what it did. A slot is one agent in one environment.

    `opponent_seats` are the places, among an environment's `agents`, of those that the learner does not play.
    """

    def __init__(
        self,
        spaces: Spaces,
        observations: dict[str, np.ndarray],
        agents: Sequence[str],
        opponent_seats: Collection[int],
        piece_length: Callable[[], float] | None,
        max_episode_steps: int | None,
        budget: MemoryBudget | None = None,
    ) -> None:
        self._spaces = spaces
        self._agents = agents
        self._seats = len(agents) or 1
        self._opponent_seats = opponent_seats
        self._piece_length = piece_length
        self._max_episode_steps = max_episode_steps
        self._budget = budget

        self.running: dict[int, RunningEpisode] = {}  # by environment
        self.to_act: dict[int, AgentEpisode] = {}  # by slot: the agents that have an observation to act on
        # A copy, because the pool overwrites its own while some agents still wait for their turn.
        self._observations = {key: np.zeros_like(array) for key, array in observations.items()}
        slots = len(next(iter(observations.values())))
        self._outlined_steps = outlined_steps(observations)
        self._rl2 = np.zeros((slots, spaces.rl2_width), np.float32)  # each slot's previous reward and action

    def inputs(self, slots: np.ndarray) -> Timesteps[np.ndarray]:
        """What a policy is given for those slots."""
        observations = {key: array[slots] for key, array in self._observations.items()}
        time = np.array([self.to_act[slot].steps for slot in slots.tolist()])
        return Timesteps.of(observations, self._rl2[slots], time)

    def note_actions(self, slots: np.ndarray, actions: np.ndarray, extras: dict[str, np.ndarray]) -> None:
        """Remembers the actions, in the environment's units, that are about to be sent."""
        # Encoded again from what will be stored, so that acting sees exactly what learning will.
        self._rl2[slots, 1:] = self._spaces.actions.encode(actions)
        for row, slot in enumerate(slots.tolist()):
            agent = self.to_act[slot]
            agent.action = actions[row]
            agent.extras = {name: values[row] for name, values in extras.items()}

    def copy_observations(self, source: dict[str, np.ndarray], slots: list[int]) -> None:
        """Takes those slots' new observations, and refuses numbers that are not finite or are too large."""
        for key, array in source.items():
            self._observations[key][slots] = rows = array[slots]
            if rows.dtype.kind == "f" and not (valid := np.abs(rows) <= LARGEST).all():
                slot = slots[np.argwhere(~valid)[0, 0]]
                raise BadStep(slot // self._seats, f"The observation '{key}' holds {rows[~valid][0]}.")

    def step(self, env: int, steps: dict[int, Step], commands: Commands, rollout: Rollout) -> None:
        """Takes one environment's answers to the commands, by slot. What ends is added to the rollout."""
        running = self.running[env]
        learner_acted = any(slot in commands and agent.is_learner for slot, agent in running.live.items())
        if learner_acted:
            running.waited = 0
            capped = running.episode.length + 1 == self._max_episode_steps
        else:
            running.waited += any(slot in commands for slot in running.live)
            capped = running.waited == self._max_episode_steps

        for slot, step in steps.items():
            if slot in running.live:
                self._advance_agent(slot, step, running, capped, rollout)
            elif not (step.terminated or step.truncated):  # some environments go on reporting agents that have ended
                self._start_agent(slot, step, running)
        running.episode.length += learner_acted
        rollout.steps += learner_acted

        if capped or (running.ended and not running.live):
            self._end_episode(env, rollout)
        elif self.to_act.keys().isdisjoint(running.live):
            raise BadStep(env, "The episode goes on, but no agent got an observation to act on.")

    def flush(self) -> list[Trajectory]:
        """Cuts off what each running episode has recorded so far."""
        return [
            self._cut_piece(slot, agent, running)
            for running in self.running.values()
            for slot, agent in running.live.items()
            if agent.recording and agent.recording.rewards
        ]

    def drop(self, env: int) -> RunningEpisode:
        """Stops following that environment's episode."""
        running = self.running.pop(env)
        for slot in running.live:
            self.to_act.pop(slot, None)
        return running

    def _start_agent(self, slot: int, step: Step, running: RunningEpisode) -> None:
        seat = slot % self._seats
        name = self._agents[seat] if self._agents else None
        agent = AgentEpisode(name, dict(step.info), is_learner=seat not in self._opponent_seats)
        running.live[slot] = self.to_act[slot] = agent
        self._rl2[slot] = 0
        if agent.is_learner and self._piece_length:
            agent.recording = Recording(self._observation(slot), 0, self._rl2[slot], self._piece_length(), self._budget)
        elif agent.is_learner:
            agent.outline = Outline(self._observation(slot), [], [], [])

    def _advance_agent(self, slot: int, step: Step, running: RunningEpisode, capped: bool, rollout: Rollout) -> None:
        agent = running.live[slot]
        ended = step.terminated or step.truncated
        if not abs(step.reward) <= LARGEST:
            raise BadStep(slot // self._seats, f"The reward is {step.reward}.")
        if step.action is not None:
            agent.action = self._taken_action(slot, step)

        agent.steps += 1
        agent.corrected += step.corrected
        agent.total_reward += step.reward
        agent.terminated = step.terminated
        total_cost = {COST: agent.info.get(COST, 0.0) + step.info[COST]} if COST in step.info else {}
        agent.info.update(step.info, **total_cost)
        for key in SUCCESS_KEYS & step.info.keys():
            agent.info[SUCCESS_ONCE] = max(agent.info.get(SUCCESS_ONCE, 0.0), float(step.info[key] > 0))
        self._rl2[slot, 0] = step.reward

        if agent.outline:
            agent.outline.rewards.append(step.reward)
            agent.outline.actions.append(agent.action)
            if len(agent.outline.later) < self._outlined_steps:
                agent.outline.later.append(self._observation(slot))
        if recording := agent.recording:
            extras = agent.extras | self._cost_extras(slot, step, running.episode.scenario)
            recording.corrected += [len(recording.rewards)] * step.corrected
            recording.add(agent.action, step.reward, self._observation(slot), extras)
            if ended or capped:
                rollout.trajectories.append(self._finish_piece(agent, running, step.terminated, not step.terminated))
            elif len(recording.rewards) >= recording.limit:
                rollout.trajectories.append(self._cut_piece(slot, agent, running))

        if ended:
            running.ended.append(running.live.pop(slot))
        else:
            self.to_act[slot] = agent

    def _end_episode(self, env: int, rollout: Rollout) -> None:
        running = self.drop(env)
        for agent in running.live.values():  # these were stopped by the cap while they waited
            if agent.recording and agent.recording.rewards:
                rollout.trajectories.append(self._finish_piece(agent, running, terminated=False, truncated=True))
        rollout.episodes.append(running.conclude())
        rollout.outlines += [agent.outline for agent in running.learners() if agent.outline]

    def _cost_extras(self, slot: int, step: Step, scenario: Scenario) -> dict[str, Any]:
        """The step's cost and its weight, which are stored if the scenario weighs costs."""
        if scenario.cost_weight is None:
            return {}
        if not abs(step.info.get(COST, np.nan)) <= LARGEST:
            raise BadStep(
                slot // self._seats, f"Its scenario weighs costs, so every step needs a finite info['{COST}']."
            )
        return {COST: np.float32(step.info[COST]), COST_WEIGHT: np.float32(scenario.cost_weight)}

    def _taken_action(self, slot: int, step: Step) -> np.ndarray | str:
        """Checks the action that the environment's script or a person took, and makes it the slot's previous action."""
        codec, action, who = self._spaces.actions, step.action, "A person" if step.corrected else "Its script"
        if self._spaces.text:
            if not isinstance(action, str):
                raise BadStep(slot // self._seats, f"{who} chose {action!r}, which is not text.")
            return action
        try:
            array = cast_exactly("it", as_numbers("it", action), codec.dtype, codec.space)
        except Misfit:
            array = None
        if step.corrected and isinstance(codec.space, Box) and array is not None and array.shape == codec.shape:
            array = np.clip(array, codec.space.low, codec.space.high)  # a joystick may overshoot
        if array is None or array.shape != codec.shape or not codec.space.contains(array):
            raise BadStep(slot // self._seats, f"{who} chose {action!r}, which is not in {codec.space}.")
        self._rl2[slot, 1:] = codec.encode(array[None])[0]
        return array.copy()  # the script may reuse its array

    def _observation(self, slot: int) -> dict[str, np.ndarray]:
        return {key: array[slot, ...].copy() for key, array in self._observations.items()}

    def _finish_piece(
        self, agent: AgentEpisode, running: RunningEpisode, terminated: bool, truncated: bool
    ) -> Trajectory:
        assert agent.recording
        labels = {"scenario": running.episode.scenario.seed, "episode": running.number, "agent": agent.name}
        labels["task"] = running.episode.scenario.task
        piece = agent.recording.finish(self._spaces, terminated=terminated, truncated=truncated, **labels)
        piece.group = running.episode.scenario.group
        agent.recording = None
        return piece

    def _cut_piece(self, slot: int, agent: AgentEpisode, running: RunningEpisode) -> Trajectory:
        """Ends a piece of an episode that goes on, and starts recording the next."""
        assert self._piece_length
        piece = self._finish_piece(agent, running, terminated=False, truncated=False)
        # Taken from the piece, because the `_rl2` of an agent that waits for its answer holds its next action already.
        rl2 = np.concatenate([piece.rewards[-1:], self._spaces.actions.encode(piece.actions[-1:])[0]])
        agent.recording = Recording(self._observation(slot), agent.steps, rl2, self._piece_length(), self._budget)
        return piece
