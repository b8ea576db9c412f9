"""A phase's collectors, one for each split. Each starts its environments when it is first needed."""

import itertools
import math
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import numpy as np

from ...agent.learner import Learner, Policy
from ...agent.policy import RandomPolicy
from ...data import ReplayBuffer, Spaces
from ...data.dataset import Split
from ...data.datasets.mixture import members_of
from ...data.errors import warn_once
from ...data.storage.disk_overflow import GB, MemoryBudget
from ...envs.scenarios import GroupedScenarios, Scenarios
from ..experiment import Experiment
from ..loading.opponents import load_opponent
from ..metrics.logger import Progress
from ..rollout.evaluation import score_policy
from ..rollout.recording import Rollout
from ..rollout.robot import RobotCollector
from ..runtime.background import Background
from .context import RunContext

Scored = tuple[dict[str, float], Rollout]  # the task's metrics, and the episodes. A script's have no outlines.

SMALLEST_CAP_GB = 1 / 32  # less experience than this waits for the buffer in memory, whatever the buffer's cap
LONGEST_UNCUT = 1000  # steps of an episode, or eight windows if those are more
HELD_WHOLE = (
    "An epoch's observations take more than ReplayBuffer.memory_cap_gb. They stay in memory all the same, since {}. "
    "To need less, lower Experiment.parallel_actors or Experiment.train_timesteps_per_epoch."
)


class PhaseCollectors:
    def __init__(
        self, settings: Experiment, spaces: Spaces, learner: Learner, context: RunContext, progress: Progress
    ) -> None:
        self._settings = settings
        self._spaces = spaces
        self._learner = learner
        self._runtime = context.runtime
        self._bindings = context.bindings
        self._progress = progress
        self._collectors: dict[Split, Any] = {}
        self._open_pools = ExitStack()
        self._collecting, self._scoring = Background(), Background()
        self._epoch_rng = np.random.default_rng(0)

        caps = [each.memory_cap_gb for each in members_of(settings.data) if isinstance(each, ReplayBuffer)]
        self._cap_gb = max(*caps, SMALLEST_CAP_GB) if caps and not spaces.text else math.inf
        self._why_held_whole = None
        if learner.on_policy and settings.script is None:
            self._why_held_whole = "an on-policy learner learns from all of them at once"
        elif self._runtime.ranks > 1:
            self._why_held_whole = "they are sent to every process"
        may_overflow = self._cap_gb < math.inf and not self._why_held_whole
        self._budget = MemoryBudget(context.folder.scratch, self._cap_gb) if may_overflow else None

    def close(self) -> None:
        self._collecting.stop()
        self._scoring.stop()
        self._open_pools.close()

    def start_collecting(
        self, scenarios: Scenarios, epoch: int, rng: np.random.Generator, epochs: int, steps_done: int, meanwhile: bool
    ) -> Future[Rollout]:
        """Plays one of the phase's `epochs` in this rank's training environments."""
        settings, runtime = self._settings, self._runtime
        self._epoch_rng = rng
        meanwhile &= self._may_use_thread("train")
        collector = self._collector("train", settings.task_script)
        policy = self._policy(self._learner, settings.script is not None, "train", seed=int(rng.integers(2**63)))
        steps, limit = settings.timesteps(epochs - epoch, steps_done, runtime.ranks)
        if settings.train_scenarios_per_epoch:
            own_share = len(range(runtime.rank, settings.train_scenarios_per_epoch, runtime.ranks))
            scenarios = GroupedScenarios(scenarios, own_share, settings.group_size)
            steps = None

        def collect(policy: Policy) -> Rollout:
            rollout = collector.run(policy, scenarios, steps, settings.greedy(training=True), limit=limit)
            reset_every = settings.force_reset_train_envs_every
            if epoch + 1 == epochs or rollout.steps >= limit or (reset_every and (epoch + 1) % reset_every == 0):
                rollout.trajectories += collector.abandon()
            elif self._learner.on_policy:
                rollout.trajectories += collector.flush()
            return rollout

        return self._collecting.play(collect, policy, meanwhile)

    def gather(self, rollout: Rollout) -> Rollout:
        """The experience of all ranks."""
        whole = Rollout()
        for part in self._runtime.gather([rollout]):
            whole.add(part)
        if self._why_held_whole:
            size = sum(array.nbytes for each in whole.trajectories for array in each.observations.values())
            if size > self._cap_gb * GB:
                warn_once(HELD_WHOLE.format(self._why_held_whole))
        return whole

    def start_scoring(self, learner: Learner, split: Split, episodes: int, meanwhile: bool) -> Future[Scored]:
        settings, runtime = self._settings, self._runtime
        task = settings.require_task("score in")
        scripted = settings.script is not None and not settings.learns  # then the script is all there is to score
        meanwhile &= self._may_use_thread(split)
        collector = self._collector(split, settings.task_script if scripted else None)

        def score(policy: Policy) -> Scored:
            greedy = settings.greedy(training=False)
            metrics, played = score_policy(policy, task, collector, runtime, split, episodes, greedy)
            return metrics, Rollout(episodes=played.episodes) if scripted else played

        return self._scoring.play(score, self._policy(learner, scripted, split, seed=runtime.rank), meanwhile)

    def _may_use_thread(self, split: Split) -> bool:
        """Environments in this process share its random generators and graphics context, so they stay in the main
        thread. So does a split's first play, in which a policy may be traced.
        """
        return self._settings.env_mode == "async" and split in self._collectors

    def _collector(self, split: Split, script: str | None) -> Any:
        if split not in self._collectors:
            training = split == "train"
            piece_length = self._piece_length if training else None
            opening = self._settings.collector(
                split, self._spaces, self._bindings, script, piece_length, not training, load_opponent, self._budget
            )
            collector = self._collectors[split] = self._open_pools.enter_context(opening)
            # No two episodes of a run get the same number, over all ranks, phases and resumes.
            rank, ranks = self._runtime.rank, self._runtime.ranks
            if not isinstance(collector, RobotCollector):  # its process numbers them
                collector.numbers = itertools.count(self._progress.env_steps * ranks + rank, ranks)
        return self._collectors[split]

    def _piece_length(self) -> float:
        """An episode that never ends has to reach the buffer too."""
        length = self._settings.piece_length(self._epoch_rng)
        return length if length < math.inf else max(LONGEST_UNCUT, 8 * self._settings.max_seq_len)

    def _policy(self, learner: Learner, scripted: bool, split: Split, seed: int) -> Policy:
        if scripted:
            return RandomPolicy(self._spaces, seed)  # an environment that plays by a script ignores these actions
        return learner.policy(split == "train", self._settings.slots(split), seed)
