"""An Experiment builds a phase's parts from its settings: spaces, a dataset, a learner, an optimiser and collectors."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gin
import numpy as np

from ..agent.learner import Learner, Setup
from ..data import Dataset, MixtureOfDatasets, OfflineDataset, Sampling, Spaces, Storage, UserError
from ..data.dataset import Split
from ..data.datasets.mixture import members_of
from ..data.storage.disk_overflow import MemoryBudget
from ..envs import GymTask, MultiTask, Scenarios, Task
from ..envs.pool import AsyncPool, Pool, SyncPool, WorkerBinding
from ..envs.vector import VectorRunner
from .metrics.normalized import References
from .metrics.stopping import Criteria
from .rollout.collector import Collector, PolicyFactory
from .rollout.robot import RobotCollector, the_robot
from .rollout.vector_collector import VectorCollector
from .runtime.distributed import DistributedRuntime
from .runtime.optim import Optim
from .runtime.time_limit import time_limit
from .settings import Settings
from .storage.weights import freeze

ENDLESS_AFTER = 10_000  # steps, for an episode whose environment declares no longer time limit
OpponentLoader = Callable[[str, Spaces, int], PolicyFactory]  # takes a run's folder, the spaces and the slots


@gin.configurable
@dataclass(eq=False)
class Experiment(Settings):
    """One phase of a run."""

    def __post_init__(self) -> None:
        if self.task is None and (default := GymTask()).env_id is not None:
            self.task = default
        self._check_settings()
        self.data: Dataset = MixtureOfDatasets() if self.dataset is None else self.dataset
        self.criteria = Criteria(self.stop or {}, self.stop_below or {})

    def _check_settings(self) -> None:
        vectorized = self.env_mode == "already_vectorized"
        if self.save_trajs_as == "traj":
            raise UserError(
                "Experiment.save_trajs_as = 'traj' writes pickles, which can run code when they are read. "
                "Use 'npz' or 'npz-compressed'."
            )
        for name, (low, high) in (self.reference_returns or {}).items():
            if not -math.inf < low < high < math.inf:
                raise UserError(
                    f"Experiment.reference_returns gives {name} ({low}, {high}). Give a random policy's return, and "
                    "then an expert's, which is higher."
                )
        if self.group_size > 1 and (self.train_scenarios_per_epoch is None or vectorized):
            raise UserError(
                "Experiment.group_size repeats whole scenarios, so it needs train_scenarios_per_epoch, and env_mode = "
                "'async' or 'sync'."
            )
        if self.task is not None and self.task.exclusive and self.env_mode not in ("async", "robot"):
            raise UserError(f"A process holds only one {self.task.name}, so it needs Experiment.env_mode = 'async'.")
        if not self.dev_episodes and self.env_mode != "robot":
            raise UserError("Experiment.dev_episodes must be at least 1, unless env_mode is 'robot'.")
        if self.scenarios_type and vectorized:
            raise UserError(
                "Experiment.scenarios_type sets each episode's seed, so it needs env_mode 'async' or 'sync'."
            )

    @property
    def task_script(self) -> str | None:
        """The script that the task's environments play by. Random play needs none of theirs."""
        return None if self.script == "random" else self.script

    def require_task(self, purpose: str) -> Task:
        """The task, or an error that says what it was needed for."""
        if self.task is None:
            raise UserError(f"There is no environment to {purpose}. Give --env, or bind Experiment.task.")
        return self.task

    def find_spaces(self) -> Spaces:
        """The environment's observation and action spaces, or without an environment those of the data."""
        if self.task is not None:
            if self.task_script and self.env_mode == "already_vectorized":
                raise UserError("Experiment.script needs env_mode = 'async' or 'sync'.")
            if self.env_mode == "robot":
                return the_robot().open(self.task, self.task_script, self.env_timeout)
            if self.env_mode != "async":
                return self.task.spaces(self.task_script, self.env_mode == "already_vectorized")
            late = f"The environment {self.task.name} did not start within {self.env_timeout:g} s"
            with time_limit(self.env_timeout, f"{late} (Experiment.env_timeout)."):
                return self.task.spaces(self.task_script, False)
        if (spaces := self.data.spaces()) is None:
            raise UserError("There is neither an environment nor data. Give --env, --data or both.")
        if self.collects:
            raise UserError(
                "There is no environment to collect in. Give --env; or train on the data alone, with the config "
                "'offline' or Experiment.train_timesteps_per_epoch = 0 (and train_scenarios_per_epoch = None)."
                + "".join(f"\n{advice}" for advice in self.environment_advice())
            )
        return spaces

    def references(self, of_data: References) -> References:
        """The reference returns in force: the setting's, and for other tasks those that the data states."""
        return {**of_data, **(self.reference_returns or {})}

    def environment_advice(self) -> list[str]:
        """Without an environment, how to give each one that the offline data names."""
        offline = [each for each in members_of(self.data) if isinstance(each, OfflineDataset) and self.task is None]
        return list(dict.fromkeys(named.advice for dataset in offline for named in dataset._recorded_in()))

    def make_scenarios(self) -> Scenarios | None:
        """The source of training scenarios, or None without an environment."""
        if self.scenarios_type:
            return self.scenarios_type(self.require_task("draw scenarios for"))
        return self.task.scenarios("train") if self.task else None

    def slots(self, split: Split) -> int:
        """How many agents play that split at once. Call `find_spaces` first, which finds the task's agents."""
        return self.actors(split) * (self.task.seats if self.task else 1)

    def storage(self, spaces: Spaces, buffer: Path, scratch: Path, writes: bool, cache: dict[Any, Any]) -> Storage:
        """What the dataset is opened with."""
        may_delete = self.has_replay_buffer_rights
        compress = self.save_trajs_as == "npz-compressed"
        hold_out = self.task is None  # without an environment, dev and heldout are parts of the data
        storage = Storage(spaces, buffer, scratch, self.dset_max_size, may_delete, compress, writes, hold_out, cache)
        if self.task is None:
            return storage
        storage = replace(storage, bundles=self.env_mode == "already_vectorized", one_env=self.env_mode == "robot")
        return replace(storage, tasks=self.task.task_names, make_env=self._make_env, time_limits=self.time_limits())

    def open_for_trial(self, spaces: Spaces, scratch: Path, cache: dict[Any, Any]) -> None:
        """Opens the dataset with an empty buffer that writes no files."""
        self.data.open(self.storage(spaces, scratch / "none", scratch, False, cache))

    def time_limits(self) -> dict[str | None, int | None]:
        """By the task's name, which is None if there is only one."""
        tasks = self.task.tasks if isinstance(self.task, MultiTask) else {None: self.task}
        return {name: task.time_limit for name, task in tasks.items() if task}

    def _make_env(self, name: str | None) -> Any:
        task = self.require_task("make")
        if self.env_mode == "robot":
            raise UserError(f"A transform of the data asks for a second {task.name}, but a robot is opened only once.")
        return (task.tasks[name] if name and isinstance(task, MultiTask) else task).make("train")

    def make_learner(self, spaces: Spaces, runtime: DistributedRuntime | None = None, seed: int = 0) -> Learner:
        """A learner with new weights. Without a runtime it is on the CPU, in float32."""
        ranks = runtime.ranks if runtime else 1
        setup = Setup(
            spaces=spaces,
            dataset=self.data,
            tstep_encoder_type=self.tstep_encoder_type,
            traj_encoder_type=self.traj_encoder_type,
            sampling=Sampling(self.max_seq_len, self.padded_sampling, self.sample_by_length),
            batch_size=self.batch_size,
            batches_per_update=self.batches_per_update,
            updates_per_epoch=self.updates_per_epoch(ranks),
            epochs=self.total_epochs(0, 0, ranks),
            start_learning_at_epoch=self.start_learning_at_epoch,
            critic_loss_weight=self.critic_loss_weight,
            local_time_optimizer=self.local_time_optimizer,
            collects=self.collects and self.script is None,
            group_size=self.group_size,
            seed=seed,
            tasks=self.task.task_names if self.task else None,
        )
        if runtime:
            setup = replace(setup, device=runtime.device, autocast=runtime.autocast)
        learner = self.agent_type(setup).to(setup.device)
        freeze(learner, self.freeze)
        return learner

    def make_optim(self, learner: Learner, runtime: DistributedRuntime) -> Optim:
        return Optim(learner, runtime, self.learning_rate, self.lr_warmup_steps, self.l2_coeff, self.grad_clip)

    def episode_cap(self) -> int:
        """The steps after which scoring stops an episode. Call `find_spaces` first, which finds the time limit."""
        return self.max_eval_steps or self.default_cap()

    def default_cap(self) -> int:
        tasks = self.task.tasks.values() if isinstance(self.task, MultiTask) else [self.require_task("play in")]
        return max(ENDLESS_AFTER, *(task.time_limit or 0 for task in tasks))

    def refuse_unchosen_cap(self, metrics: Mapping[str, float]) -> None:
        """A score of a part of an episode is given only to a user who has said how long that part is."""
        if metrics.get("capped_episodes") and self.max_eval_steps is None:
            raise UserError(
                f"Scored episodes had not ended after {self.episode_cap():,} steps, and the environment declares no "
                "longer time limit. Bind the steps to score, as Experiment.max_eval_steps; with that, `ginrl train "
                "--dir RUN` goes on where it stopped. Or start anew with the task's GymTask.max_episode_steps."
            )

    def piece_length(self, rng: np.random.Generator) -> float:
        """The steps after which a long episode's next piece is stored.

        The length varies, so that it is not always the same steps that lie at the edge of a piece.
        """
        if self.traj_save_len is None:
            return math.inf
        spread = self.max_seq_len if self.stagger_traj_file_lengths else 0
        return int(rng.integers(max(self.traj_save_len - spread, 1), self.traj_save_len + spread + 1))

    @contextmanager
    def collector(
        self,
        split: Split,
        spaces: Spaces,
        bindings: Sequence[WorkerBinding],
        script: str | None = None,
        piece_length: Callable[[], float] | None = None,
        capped: bool = True,
        load_opponent: OpponentLoader | None = None,
        budget: MemoryBudget | None = None,
    ) -> Iterator[Collector | VectorCollector | RobotCollector]:
        """Starts that split's environments, and closes them on exit.

        Trajectories are recorded only with a `piece_length`. With `capped`, episodes stop at `episode_cap`.
        """
        task = self.require_task("play in")
        opponents = self._opponents(task, spaces, self.slots(split), load_opponent)
        max_steps = self.episode_cap() if capped else None
        if self.env_mode == "robot":
            yield RobotCollector(spaces, max_steps)
            return
        if self.env_mode == "already_vectorized":
            with closing(VectorRunner(task, split, spaces, self.actors(split))) as runner:
                yield VectorCollector(runner, task.name, piece_length, max_steps, budget)
            return
        with closing(self._pool(task, split, spaces, bindings, script)) as pool:
            yield Collector(pool, spaces, task.name, piece_length, max_steps, self.env_restarts, opponents, budget)

    def _pool(
        self, task: Task, split: Split, spaces: Spaces, bindings: Sequence[WorkerBinding], script: str | None
    ) -> Pool:
        size = self.actors(split)
        if self.env_mode == "sync":
            return SyncPool(task, split, script, spaces, size)
        workers = size if task.exclusive else self.env_workers or os.cpu_count() or 1
        return AsyncPool(task, split, script, spaces, size, workers, self.env_timeout, bindings)

    def _opponents(
        self, task: Task, spaces: Spaces, slots: int, load: OpponentLoader | None
    ) -> dict[str, PolicyFactory]:
        runs = task.opponents()
        if unknown := runs.keys() - set(task.agents):
            raise UserError(f"{task.name} has opponents for {sorted(unknown)}, but its agents are {task.agents}.")
        if load is None:
            if runs:
                raise TypeError(f"{task.name} has opponents, so its collector needs `load_opponent`.")
            return {}
        return {agent: load(run, spaces, slots) for agent, run in runs.items()}


def experiment_of(phase: str) -> Experiment:
    """The Experiment that the active config describes for that phase."""
    with gin.config_scope([phase]):
        return Experiment()
