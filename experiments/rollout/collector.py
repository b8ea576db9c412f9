"""Runs a policy in a pool of environments: starts episodes, asks for actions, and sends them."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ...agent.learner import Policy
from ...agent.policy import require_finite
from ...data import Spaces, Trajectory, UserError
from ...data.storage.disk_overflow import MemoryBudget
from ...envs.pool import Pool
from ...envs.runner import Answers, Commands, Failure, Step
from ...envs.scenarios import Episode, Scenario, Scenarios
from .episodes import EpisodeTracker
from .failures import BadStep, RestartLimit
from .recording import Rollout, RunningEpisode

PolicyFactory = Callable[[int], Policy]  # takes a random seed


class Collector:
    """Episodes go on from one call of `run` to the next. A slot is one agent in one environment.

    name               the task's, for messages
    piece_length       gives the steps after which the next piece of an episode is stored; without it, none is recorded
    max_episode_steps  a longer episode is stopped
    max_restarts       how often an episode whose environment fails is played again from its start
    opponents          the policies for the agents of those names
    budget             recorded observations past it are kept in scratch files
    """

    def __init__(
        self,
        pool: Pool,
        spaces: Spaces,
        name: str,
        piece_length: Callable[[], float] | None = None,
        max_episode_steps: int | None = None,
        max_restarts: int = 3,
        opponents: Mapping[str, PolicyFactory] | None = None,
        budget: MemoryBudget | None = None,
    ) -> None:
        self.pool = pool
        self.spaces = spaces
        self.name = name
        self.max_episode_steps = max_episode_steps
        self.seats = len(pool.agents) or 1  # slots in each environment
        self.slots = pool.size * self.seats
        self.numbers: Iterator[int] = itertools.count()  # labels the episodes

        self._opponent_factories = {pool.agents.index(agent): make for agent, make in (opponents or {}).items()}
        self.reset_opponents(seed=0)
        self._starting: dict[int, Scenario] = {}  # by environment: those that have yet to answer their reset
        self._restarts = RestartLimit(max_restarts)
        opponent_seats = self._opponent_factories.keys()
        self._episodes = EpisodeTracker(
            spaces, pool.observations, pool.agents, opponent_seats, piece_length, max_episode_steps, budget
        )

    def reset_opponents(self, seed: int) -> None:
        """Makes the opponents' policies anew. Call it only between episodes, since they lose their memory."""
        self._opponents = {seat: make(seed) for seat, make in self._opponent_factories.items()}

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
        """Takes `steps` steps in each environment, or, without a number, plays the scenarios to their ends.

        It stops sooner if all environments together reach `limit` steps. A `rollout` that is given is added to.
        """
        rollout = rollout or Rollout()
        taken = 0
        while taken != steps and rollout.steps < limit:
            self._start_episodes(scenarios, rollout)
            if not self._episodes.running:
                if not self._starting:
                    break
                continue
            already_ended = len(rollout.episodes)
            self._exchange(self._choose_actions(policy, greedy), rollout)
            taken += 1
            for episode in rollout.episodes[already_ended:]:
                on_episode(episode)
        return rollout

    @property
    def is_playing(self) -> bool:
        """Whether an episode is open."""
        return bool(self._episodes.running)

    def flush(self) -> list[Trajectory]:
        """Returns what the running episodes have recorded so far, as fragments. The episodes go on."""
        return self._episodes.flush()

    def abandon(self) -> list[Trajectory]:
        """Ends the running episodes where they are, and returns what they have recorded as fragments."""
        fragments = self.flush()
        for env in list(self._episodes.running):
            self._episodes.drop(env)
        self._restarts.forget_all()
        return fragments

    def _start_episodes(self, scenarios: Scenarios, rollout: Rollout) -> None:
        """Resets each idle environment with the next scenario."""
        running = self._episodes.running
        if len(running) == self.pool.size:
            return
        for env in range(self.pool.size):
            if env not in running and env not in self._starting and (scenario := scenarios.next()):
                self._starting[env] = scenario
        if self._starting:
            self._exchange({env * self.seats: self._starting[env] for env in sorted(self._starting)}, rollout)

    def _choose_actions(self, policy: Policy, greedy: bool) -> Commands:
        """An action for every slot that has an observation, from the learner's policy or from an opponent's."""
        to_act = self._episodes.to_act
        slots = sorted(to_act)
        commands: Commands = {}
        if own := [slot for slot in slots if to_act[slot].is_learner]:
            commands = self._ask(policy, own, greedy)
        for seat, opponent in self._opponents.items():
            if theirs := [slot for slot in slots if slot % self.seats == seat]:
                commands |= self._ask(opponent, theirs, greedy=False)
        to_act.clear()
        return commands

    def _ask(self, policy: Policy, slots: list[int], greedy: bool) -> Commands:
        codec = self.spaces.actions
        indices = np.array(slots)
        decision = policy.act(indices, self._episodes.inputs(indices), greedy)
        if codec.kind != "text":
            require_finite(decision.actions)
        actions = codec.decode(decision.actions)
        self._episodes.note_actions(indices, actions, decision.extras)
        # The environment gets a copy, since it may change an action in place.
        return dict(zip(slots, actions.tolist() if codec.kind == "discrete" else actions.copy(), strict=True))

    def _exchange(self, commands: Commands, rollout: Rollout) -> None:
        """Sends resets or actions to the environments, and takes in their answers."""
        try:
            steps = self._handle_failures(self.pool.run(commands), commands)
            self._episodes.copy_observations(self.pool.observations, list(steps))
            by_env: dict[int, dict[int, Step]] = {}
            for slot, step in steps.items():
                by_env.setdefault(slot // self.seats, {})[slot] = step

            running = self._episodes.running
            for env, its_steps in by_env.items():
                if env in self._starting:
                    running[env] = RunningEpisode(Episode(self._starting.pop(env)), next(self.numbers))
                self._episodes.step(env, its_steps, commands, rollout)
                if env not in running:
                    self._restarts.forget(env)
        except BadStep as error:
            raise UserError(f"{self._describe(error.env)}: {error.cause}") from None

    def _handle_failures(self, answers: Answers, commands: Commands) -> dict[int, Step]:
        """Restarts the episodes whose environments failed, and returns the steps of the others."""
        seats = self.seats
        if self.pool.agents and (silent := {s // seats for s in commands} - {s // seats for s in answers}):
            raise BadStep(min(silent), "No agent got an observation, and none ended.")
        steps = {slot: answer for slot, answer in answers.items() if isinstance(answer, Step)}
        if len(steps) < len(answers):
            self._restart({slot // seats: answer for slot, answer in answers.items() if isinstance(answer, Failure)})
        return steps

    def _restart(self, failures: dict[int, Failure]) -> None:
        running = self._episodes.running
        failures = {env: failure for env, failure in failures.items() if env in running or env in self._starting}
        worst = self._restarts.count(failures)
        warning = "%s failed, and starts again.\n%s"
        logging.getLogger("ginrl").warning(warning, self._describe(worst), failures[worst].cause)
        for env in failures.keys() & running.keys():
            self._starting[env] = self._episodes.drop(env).episode.scenario

    def _describe(self, env: int) -> str:
        if running := self._episodes.running.get(env):
            episode = running.episode
            name = episode.scenario.task or self.name
            return f"The environment {name} (seed {episode.scenario.seed}, step {episode.length + 1})"
        scenario = self._starting[env]
        return f"The environment {scenario.task or self.name} (seed {scenario.seed}, at its reset)"
