"""The settings of an Experiment, and the values that follow from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from ..agent import Agent, Learner
from ..data import Dataset
from ..data.dataset import Split
from ..data.markers import (
    Budget,
    Cancels,
    Distinguishing,
    EvaluationSetting,
    MemorySetting,
    OptimiserSetting,
    Resumable,
    SelectionSetting,
)
from ..data.ranges import Count, NonNegative, Positive, PositiveInt
from ..encoders import FFTstepEncoder, TformerTrajEncoder, TrajEncoder, TstepEncoder
from ..envs import Scenarios, Task


@dataclass(eq=False)
class Settings:
    """Each field is bound as `Experiment.<field>`. ginrl.data.markers explains `Resumable`, `Budget` and the like."""

    # The parts

    task: Task | None = None
    """Makes the environments. None is a GymTask if `GymTask.env_id` is set, and otherwise no environment."""
    dataset: Dataset | None = None
    """What batches are drawn from. None is a MixtureOfDatasets over OfflineDataset and ReplayBuffer."""
    scenarios_type: Callable[..., Scenarios] | None = None
    """Chooses the training episodes, and is called with the task. None uses the task's own training scenarios."""
    agent_type: Callable[..., Learner] = Agent
    """The learner, which is called with a Setup."""
    tstep_encoder_type: Callable[..., TstepEncoder] = FFTstepEncoder
    """Encodes one step's observation, with the previous action and reward."""
    traj_encoder_type: Callable[..., TrajEncoder] = TformerTrajEncoder
    """Encodes the sequence of those steps. This is the agent's memory."""

    # The schedule. An epoch collects experience and then learns. Epochs count from 0 in each phase.

    epochs: Annotated[Budget[Count], Cancels("env_steps")] = 1000
    """How many epochs the phase runs, unless `env_steps` decides. With 0 it only scores the incoming weights."""
    env_steps: Budget[Count | None] = field(default=None, kw_only=True)
    """The phase's budget in environment steps, over all environments and processes. It is passed by less than
    one step of each. A phase that collects nothing or plays a `script` runs `epochs` instead."""
    train_timesteps_per_epoch: MemorySetting[OptimiserSetting[Count]] = 1000
    """Steps that each environment takes in an epoch. 0 makes the phase offline."""
    train_scenarios_per_epoch: PositiveInt | None = None
    """If set, an epoch plays this many scenarios to their ends, over all processes, in place of a number of steps."""
    group_size: PositiveInt = 1
    """How many times each of those scenarios is played."""
    train_batches_per_epoch: Annotated[OptimiserSetting[Count], Cancels("updates_per_step")] = 1000
    """Batches that an epoch learns from, unless `updates_per_step` decides."""
    updates_per_step: OptimiserSetting[Positive | None] = field(default=None, kw_only=True)
    """Updates for each environment step, over all environments and processes. A phase that collects nothing, plays a
    `script` or plays whole scenarios learns from `train_batches_per_epoch` instead."""
    start_learning_at_epoch: Count = 0
    """Earlier epochs make no updates."""
    start_collecting_at_epoch: Count = 0
    """Earlier epochs collect nothing."""
    stop: Budget[dict[str, float] | None] = None
    """Ends the phase once any of these metrics is at or above its threshold."""
    stop_below: Resumable[dict[str, float] | None] = None
    """Ends the phase once any of these metrics is at or below its threshold."""

    # An update

    max_seq_len: MemorySetting[PositiveInt] = 128
    """Steps in a training window, which is also the length of the agent's context."""
    batch_size: MemorySetting[OptimiserSetting[PositiveInt]] = 24
    """Windows in a batch, in each process."""
    batches_per_update: OptimiserSetting[PositiveInt] = 1
    """Batches whose gradients are accumulated for one update."""
    padded_sampling: Literal["none", "left", "right", "both"] = "none"
    """At which end of a trajectory a window may hang over. The part that hangs over is cut off."""
    sample_by_length: bool = False
    """Draws trajectories in proportion to their length, instead of uniformly."""
    learning_rate: OptimiserSetting[Positive] = 1e-4
    """AdamW's learning rate."""
    lr_warmup_steps: OptimiserSetting[Count] = 500
    """Updates over which the learning rate rises linearly."""
    lr_decay: OptimiserSetting[Literal["none", "linear"]] = "none"
    """'linear' lowers the learning rate epoch by epoch, towards 0 at the end of the phase."""
    l2_coeff: OptimiserSetting[NonNegative] = 1e-3
    """AdamW's weight decay."""
    grad_clip: OptimiserSetting[Positive | None] = 1.0
    """The limit on the gradient's norm."""
    critic_loss_weight: NonNegative = 10.0
    """The weight of the critics' loss against the actor's, unless the agent sets its own."""
    local_time_optimizer: bool = False
    """Restarts Adam's step count about as often as the target networks turn over."""
    mixed_precision: OptimiserSetting[Literal["no", "bf16", "fp16", "auto"]] = "no"
    """One value for all phases. 'fp16' needs a GPU. 'auto' is 'bf16' where the processor has it, or else 'no'."""
    freeze: OptimiserSetting[Sequence[str]] = ()
    """Parts of the learner that are not trained, such as 'tstep_encoder' or 'traj_encoder.layers.0'."""

    # Collection

    parallel_actors: MemorySetting[Distinguishing[Budget[PositiveInt]]] = 12
    """Training environments, in each process."""
    env_mode: Resumable[Literal["async", "sync", "already_vectorized", "robot"]] = "async"
    """Where environments run: in worker processes, in this process, or as the task's own vector environment. 'robot'
    opens one for the whole run, and plays it in real time."""
    env_workers: Resumable[PositiveInt | None] = None
    """Worker processes that share the environments. None is one for each core."""
    env_timeout: Resumable[Positive] = 300.0
    """Seconds to wait for a worker's answer, its start included."""
    env_restarts: Resumable[Count] = 3
    """How often one episode may fail and start again before the run ends with an error."""
    force_reset_train_envs_every: PositiveInt | None = None
    """Epochs between forced resets. The unfinished episodes are stored as they are."""
    script: str | None = None
    """Collects with 'random' or one of the task's scripted policies, into the protected part of the buffer."""
    sample_actions_train: SelectionSetting[bool | None] = None
    """Whether actions are sampled or greedy when collecting. None samples. `sample_actions` binds this and the next."""
    sample_actions_val: SelectionSetting[bool | None] = None
    """The same when scoring. None is greedy."""

    # The replay buffer

    dset_max_size: PositiveInt = 15000
    """Trajectories in the buffer, not counting the protected ones. The oldest are dropped first."""
    has_replay_buffer_rights: bool = True
    """If False, dropped trajectories stay on disk."""
    traj_save_len: PositiveInt | None = None
    """Stores long episodes in pieces of this many steps. None is 1,000, or eight windows if those are more."""
    stagger_traj_file_lengths: bool = True
    """Varies each piece's length by up to `max_seq_len`."""
    save_trajs_as: Literal["npz", "npz-compressed", "traj"] = "npz"
    """The format of stored trajectories. AMAGO's 'traj' is a pickle, and is refused."""
    allow_missing_buffer: Resumable[bool] = field(default=False, kw_only=True)
    """Lets a run go on from a checkpoint although some of that checkpoint's trajectories are gone."""

    # Evaluation and checkpoints

    val_interval: SelectionSetting[PositiveInt] = 20
    """Epochs between evaluations on dev. The last epoch always has one."""
    eval_actors: MemorySetting[Resumable[PositiveInt | None]] = None
    """Environments that play an evaluation at once. None is `parallel_actors`."""
    dev_episodes: EvaluationSetting[Count] = 20
    """Episodes in an evaluation on dev, which selects the checkpoint. On a robot, 0 selects by `recent_episodes`."""
    heldout_episodes: EvaluationSetting[PositiveInt] = 100
    """Episodes in the one evaluation on heldout, at the end of the phase."""
    max_eval_steps: EvaluationSetting[PositiveInt | None] = None
    """An evaluation stops an episode after this many steps. None is 10,000, or the task's time limit if longer."""
    reference_returns: dict[str, tuple[float, float]] | None = field(default=None, kw_only=True)
    """A task's name -> the returns that get a `normalized_score` of 0 and of 100. Overrides a Minari dataset's own."""
    score_heldout: Resumable[bool] = True
    """False puts the heldout evaluation off. The same command with True then does only that."""
    score_last: bool = False
    """Scores the last checkpoint on heldout too, beside the selected one."""
    select: SelectionSetting[Literal["best", "best_trained", "last"]] = "best"
    """The phase's result: the best checkpoint on dev, the best other than the incoming weights, or the last."""
    ckpt_interval: Resumable[PositiveInt] = 50
    """Epochs between checkpoints. The last epoch and each new best are saved too."""
    ckpt_keep_interval: Resumable[PositiveInt | None] = field(default=None, kw_only=True)
    """Epochs between checkpoints that are never deleted. With None, only the two newest and the best are kept."""
    ckpt_minutes: Resumable[Positive | None] = 10.0
    """A checkpoint is also written once this much wall time has passed since the last."""

    # Logging

    log_interval: Resumable[PositiveInt] = 300
    """Batches between records of the losses. Each epoch ends with a record too."""
    recent_episodes: PositiveInt = 100
    """How many of the latest training episodes the metrics under 'recent/' average."""
    log_to_wandb: Resumable[bool] = False
    """Logs to Weights & Biases too, besides metrics.jsonl."""
    log_to_tensorboard: Resumable[bool] = False
    """Logs to TensorBoard too."""
    wandb_project: Resumable[str] = "ginrl"
    """The project on Weights & Biases."""
    wandb_entity: Resumable[str | None] = None
    """The user or team there. None is the default of whoever is logged in."""
    wandb_group_name: Resumable[str | None] = None
    """The group that the run is shown in there."""

    def updates_per_epoch(self, ranks: int) -> int:
        if not self._has_update_ratio:
            return _divide_rounding_up(self.train_batches_per_epoch, self.batches_per_update)
        steps = self.train_timesteps_per_epoch * self.parallel_actors * ranks
        if self.step_budget:
            steps = self.step_budget / _divide_rounding_up(self.step_budget, steps)
        return max(round((self.updates_per_step or 0) * steps), 1)

    @property
    def _has_update_ratio(self) -> bool:
        counts_steps = self.collects and self.script is None and self.train_scenarios_per_epoch is None
        return counts_steps and self.updates_per_step is not None

    @property
    def step_budget(self) -> int | None:
        """`env_steps`, if it applies to this phase."""
        return self.env_steps if self._plays and self.script is None else None

    @property
    def collects(self) -> bool:
        """Whether any epoch of the phase collects experience."""
        if self.step_budget is not None:
            return self.step_budget > 0
        return self._plays and self.start_collecting_at_epoch < self.epochs

    @property
    def learns(self) -> bool:
        """Whether the phase is meant to make updates."""
        if self.step_budget is not None:
            return self.updates_per_epoch(1) > 0 and self.step_budget > 0
        return self.updates_per_epoch(1) > 0 and self.start_learning_at_epoch < self.epochs

    @property
    def _plays(self) -> bool:
        return bool(self.train_scenarios_per_epoch or self.train_timesteps_per_epoch)

    def steps_outside_budget(self, steps_before: int) -> int:
        """How many of the earlier phases' steps `env_steps` leaves out. On a robot it counts the whole run's."""
        return 0 if self.env_mode == "robot" else steps_before

    def total_epochs(self, epochs_done: int, steps_done: int, ranks: int) -> int:
        """How many epochs the phase runs in all, given the epochs and environment steps that it has behind it.

        A budget is counted in the steps that were really taken, so it holds if a resumed run has other environments.
        Where scenarios are played to their ends, the result is an estimate until the budget is spent.
        """
        if self.step_budget is None:
            return self.epochs
        steps_left = self.step_budget - steps_done
        if steps_left <= 0:
            return epochs_done
        next_collection = max(epochs_done, self.start_collecting_at_epoch)
        if self.train_scenarios_per_epoch is None:
            steps_per_epoch = self.train_timesteps_per_epoch * self.parallel_actors * ranks
        elif steps_done and epochs_done > self.start_collecting_at_epoch:
            steps_per_epoch = _divide_rounding_up(steps_done, epochs_done - self.start_collecting_at_epoch)
        else:
            return next_collection + 1
        return next_collection + _divide_rounding_up(steps_left, steps_per_epoch)

    def timesteps(self, epochs_left: int, steps_done: int, ranks: int) -> tuple[int, float]:
        """The steps that each environment takes in the next epoch, and the most that a process should take in it.

        What is left of a budget is spread evenly, so that the last epoch is neither too long nor a stub.
        """
        if self.step_budget is None:
            return self.train_timesteps_per_epoch, math.inf
        own_share = _divide_rounding_up(self.step_budget - steps_done, ranks)
        steps = _divide_rounding_up(own_share, epochs_left * self.parallel_actors)
        return steps, own_share if self.group_size == 1 else math.inf  # a group's episodes are compared whole

    def actors(self, split: Split) -> int:
        """How many environments play that split at once."""
        return self.parallel_actors if split == "train" else self.eval_actors or self.parallel_actors

    def greedy(self, training: bool) -> bool:
        """Whether to take the likeliest action, when collecting for training or else when scoring."""
        sample = self.sample_actions_train if training else self.sample_actions_val
        return not (training if sample is None else sample)


def _divide_rounding_up(amount: int, size: int) -> int:
    return -(-amount // size)
