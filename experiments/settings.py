"""An Experiment's settings. docs/experiment.md explains each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..agent import Agent, Learner
from ..data import Dataset
from ..data.dataset import Split
from ..data.ranges import Count, NonNegative, Positive, PositiveInt
from ..encoders import FFTstepEncoder, TformerTrajEncoder, TrajEncoder, TstepEncoder
from ..envs import Scenarios, Task

# These may differ when a run is resumed. Files may move, since their fingerprints are compared.
PATHS = ("OfflineDataset.path", "WebShopTask.catalogue", "ShowdownTask.teams", "ShowdownTask.opponent_teams")
RESUMABLE = frozenset(
    {f"Experiment.{name}" for name in ("epochs", "parallel_actors", "env_workers", "env_mode", "env_timeout")}
    | {f"Experiment.{name}" for name in ("env_restarts", "eval_actors", "ckpt_interval", "ckpt_minutes")}
    | {f"Experiment.{name}" for name in ("score_heldout", "log_interval", "log_to_wandb", "log_to_tensorboard")}
    | {f"Experiment.{name}" for name in ("wandb_project", "wandb_entity", "wandb_group_name")}
    | {"Experiment.stop", "Experiment.stop_below"}
    | {f"LanguageAgent.{name}" for name in ("micro_batch_size", "generation_batch_size", "gradient_checkpointing")}
    | {*PATHS, "WebShopTask.max_file_mb", "OfflineDataset.max_expanded_gb"}
    | {"Run.threads", "OfflineDataset.memory_cap_gb", "ReplayBuffer.memory_cap_gb"}
)


@dataclass(eq=False)
class Settings:
    # The parts
    task: Task | None = None  # None: GymTask, if it has an env_id
    dataset: Dataset | None = None  # None: MixtureOfDatasets, over OfflineDataset and ReplayBuffer
    scenarios_type: Callable[..., Scenarios] | None = None  # called with the task; None: its own training scenarios
    agent_type: Callable[..., Learner] = Agent
    tstep_encoder_type: Callable[..., TstepEncoder] = FFTstepEncoder
    traj_encoder_type: Callable[..., TrajEncoder] = TformerTrajEncoder

    # The schedule
    epochs: Count = 1000
    train_timesteps_per_epoch: Count = 1000
    train_scenarios_per_epoch: PositiveInt | None = None  # played to their ends, in place of a number of steps
    group_size: PositiveInt = 1  # episodes of each of those
    train_batches_per_epoch: Count = 1000
    start_learning_at_epoch: Count = 0
    start_collecting_at_epoch: Count = 0
    stop: dict[str, float] | None = None
    stop_below: dict[str, float] | None = None

    # An update
    max_seq_len: PositiveInt = 128
    batch_size: PositiveInt = 24
    batches_per_update: PositiveInt = 1
    padded_sampling: Literal["none", "left", "right", "both"] = "none"
    sample_by_length: bool = False
    learning_rate: Positive = 1e-4
    lr_warmup_steps: Count = 500
    lr_decay: Literal["none", "linear"] = "none"
    l2_coeff: NonNegative = 1e-3
    grad_clip: Positive | None = 1.0
    critic_loss_weight: NonNegative = 10.0
    local_time_optimizer: bool = False
    mixed_precision: Literal["no", "bf16", "fp16"] = "no"
    freeze: Sequence[str] = ()

    # Collection
    parallel_actors: PositiveInt = 12
    env_mode: Literal["async", "sync", "already_vectorized"] = "async"
    env_workers: PositiveInt | None = None
    env_timeout: Positive = 300.0
    env_restarts: Count = 3
    force_reset_train_envs_every: PositiveInt | None = None
    script: str | None = None
    sample_actions: bool | None = None
    sample_actions_train: bool | None = None
    sample_actions_val: bool | None = None

    # The replay buffer
    dset_max_size: PositiveInt = 15000
    has_replay_buffer_rights: bool = True
    has_dset_edit_rights: bool = True
    traj_save_len: PositiveInt | None = None
    stagger_traj_file_lengths: bool = True
    save_trajs_as: Literal["npz", "npz-compressed", "traj"] = "npz"

    # Evaluation and checkpoints
    val_interval: PositiveInt = 20
    eval_actors: PositiveInt | None = None
    dev_episodes: PositiveInt = 20
    heldout_episodes: PositiveInt = 100
    max_eval_steps: PositiveInt = 10_000
    score_heldout: bool = True
    score_last: bool = False  # on heldout too, beside the selected checkpoint
    select: Literal["best", "last"] = "best"
    ckpt_interval: PositiveInt = 50
    ckpt_minutes: Positive | None = 10.0

    # Tracking
    log_interval: PositiveInt = 300
    recent_episodes: PositiveInt = 100
    log_to_wandb: bool = False
    log_to_tensorboard: bool = False
    wandb_project: str = "ginrl"
    wandb_entity: str | None = None
    wandb_group_name: str | None = None

    @property
    def updates_per_epoch(self) -> int:
        return -(-self.train_batches_per_epoch // self.batches_per_update)

    @property
    def collects(self) -> bool:
        amount = self.train_scenarios_per_epoch or self.train_timesteps_per_epoch
        return amount > 0 and self.start_collecting_at_epoch < self.epochs

    @property
    def learns(self) -> bool:
        return self.train_batches_per_epoch > 0 and self.start_learning_at_epoch < self.epochs

    def actors(self, split: Split) -> int:
        """How many environments play that split at once."""
        return self.parallel_actors if split == "train" else self.eval_actors or self.parallel_actors

    def greedy(self, training: bool) -> bool:
        """Collection samples and scores are greedy, unless a setting says otherwise."""
        choices = (self.sample_actions_train if training else self.sample_actions_val, self.sample_actions, training)
        return not next(choice for choice in choices if choice is not None)
