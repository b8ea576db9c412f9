"""The off-policy sequence agent, after AMAGO (Grigsby, Fan and Zhu, arXiv 2310.09971 and 2411.11188).

A batch comes from batches.py, becomes states and a loss in model.py, and its terms are those of a file in objectives/.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import gin
import numpy as np
import torch
from torch import Tensor

from ...data import Batch, Timesteps, Trajectory, Window
from ...data.dataset import Split
from ...encoders.packing import to_device
from ..encoder_inputs import WITHOUT_REWARDS, refuse_leaked_keys, refuse_seen_rewards
from ..learner import COMPILE_FROM, VALIDATION_BATCHES, Forecast, Learner, Loss, Metrics, Optim, Update
from ..task_scales import TaskScales
from .batches import Batches
from .changes import can_use_observation_deltas
from .contracts import refuse_ignored_settings, try_objectives
from .exploration import Explorer
from .missing_rewards import MissingRewards
from .model import AgentModel
from .objectives.cloning_weight import TaskCloningSchedules
from .policy import NetworkPolicy

POPART_RESCALE_INTERVAL = 10  # updates


@gin.configurable
@dataclass(eq=False)
class Agent(AgentModel, Learner):
    """An actor and critics on shared encoders, trained by an objective on windows from a Dataset."""

    overlaps = True

    def __post_init__(self) -> None:
        super().__post_init__()
        setup = self.setup
        schedule = self.exploration_type() if self.exploration_type else None
        self._explorer = Explorer(schedule, setup.spaces.actions, self.objective.least_epsilon)
        self._exploring_policy: NetworkPolicy | None = None
        schedule_type = self.cloning_schedule_type
        self._cloning_schedule = TaskCloningSchedules(schedule_type, setup.tasks) if schedule_type else None
        self._task_scales = TaskScales(setup, self.gamma)
        self._missing_rewards = MissingRewards(self.objectives)
        planned = setup.epochs * setup.updates_per_epoch
        wanted = planned >= COMPILE_FROM if self.compile is None else self.compile
        parts = (self._task_scales, self._missing_rewards, self.vector_features)
        self.batches = Batches(setup, self.chunk_length, *parts, wanted)
        self.compiles = wanted and self.batches.sampling.fixed_shape and setup.batches_per_update == 1
        self._step: Update | None = None
        self._epoch = 0
        self._fresh_steps = 0
        self._rng = np.random.default_rng(0)
        self._weights_were_loaded = False

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._weights_were_loaded = True
        super()._load_from_state_dict(*args, **kwargs)

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        self._epoch = epoch
        self._rng = rng

    def policy(self, explore: bool, slots: int = 1, seed: int = 0) -> NetworkPolicy:
        """A copy of the current weights collects, and their moving average is scored."""
        if explore:
            self._explorer.rng = np.random.default_rng(seed)
            if slots == 1:  # on a robot a copy of the policy plays, whose count of steps does not come back
                self._explorer.steps = max(self._explorer.steps, self._fresh_steps)
            self._explorer.uniform = self._starts_at_random()
            if self._exploring_policy is None:
                self._exploring_policy = NetworkPolicy(copy.deepcopy(self.network()), self.setup, slots, self._explorer)
            policy = self._exploring_policy
            policy.network.load_state_dict(self.network().state_dict())
        else:
            policy = NetworkPolicy(self.average or self.network(), self.setup, slots)
        policy.network.eval()
        policy.generator.manual_seed(seed)
        return policy

    def _starts_at_random(self) -> bool:
        if self._fresh_steps >= self.random_start_steps or self._weights_were_loaded:
            return False
        return self.setup.dataset.steps() <= self._fresh_steps  # it holds nothing but this phase's own steps

    def observe(self, fresh: Sequence[Trajectory]) -> None:
        self._task_scales.observe(fresh)
        self.setup.dataset.add(fresh)
        self._fresh_steps += sum(map(len, fresh))
        if self._cloning_schedule:
            self._cloning_schedule.observe(fresh, self.setup.dataset.metrics())

    def learn(self, fresh: Sequence[Trajectory], optim: Optim) -> Iterator[Metrics]:
        setup = self.setup
        self.observe(fresh)
        warming_up = setup.collects and self._fresh_steps < self.warmup_env_steps
        if warming_up or self._epoch < setup.start_learning_at_epoch or not setup.dataset.steps():
            return
        if (features := self.vector_features) and features.untrained and features.shows_changes:
            features.shows_changes.fill_(can_use_observation_deltas(setup))

        self.set_training()
        batches = self.batches.draw(self._rng, setup.updates_per_epoch * setup.batches_per_update)
        task_metrics = self._task_scales.metrics()
        for _ in range(setup.updates_per_epoch):
            yield self._update(list(islice(batches, setup.batches_per_update)), optim) | task_metrics
        self.averages.copy_buffers()

    def compile_updates(self, optim: Optim) -> None:
        """Takes an update of each kind: with the actor, and without."""
        self.set_training()
        for batch in self.batches.draw(self._rng, self.actor_update_interval):
            self._update([batch], optim)

    def _update(self, batches: list[Batch[Tensor]], optim: Optim) -> Metrics:
        """One step of the optimiser on these micro-batches, and of everything that follows the weights."""
        if self._step is None:
            self._step = optim.update(self.mean_loss, self.averages.update, self.compiles)
        schedule: Metrics = {}
        if self._cloning_schedule:
            self._cloning_schedule.step()
            schedule["cloning_weight"] = self.offline_coeff * self._cloning_schedule.share
            self.heads.cloning_weight.fill_(schedule["cloning_weight"])

        self.heads.trains_actor = (optim.updates + 1) % self.actor_update_interval == 0
        metrics = self._step([(batch, batch.known_count) for batch in batches])
        self.heads.trains_actor = True

        if optim.updates % POPART_RESCALE_INTERVAL == 0:
            self.rescale_critics()
        if self.setup.local_time_optimizer and optim.updates % self._adam_reset_period() == 0:
            optim.reset_time()
        return metrics | schedule

    def _adam_reset_period(self) -> int:
        """Adam's step count restarts once per turnover of the target networks (Ellis et al., arXiv 2412.17113)."""
        turnover = round(math.log(0.01) / math.log1p(-self.tau)) if self.tau < 1 else 1
        return max(turnover, self.setup.updates_per_epoch)

    def check_settings(self) -> None:
        refuse_ignored_settings(self.objective, self.heads)
        refuse_seen_rewards(self.tstep_encoder, self.setup)
        if self.vector_features:
            refuse_leaked_keys(self.tstep_encoder, self.setup, self.vector_features.keys)

    def rehearse(self, episode: Trajectory) -> Loss:
        if WITHOUT_REWARDS in self.setup.dataset.metrics():
            self._missing_rewards.check()
        batch = self.batches.of([Window(episode, 0, len(episode)), Window(episode, 1, len(episode))])
        self.eval()
        with self.setup.autocast():
            try_objectives(self.objectives, *self.objective_inputs(batch), self.heads)
        self.set_training()
        return self.loss(batch)[0]

    def largest_batch(self, episode_steps: int, epoch_steps: int) -> tuple[int, int] | None:
        return self.setup.batch_size, min(self.batches.sampling.max_steps, episode_steps)

    def rehearse_batch(self, windows: Sequence[Window]) -> Loss:
        return self.loss(self.batches.of(windows))[0]

    @torch.no_grad()
    def validate(self, split: Split) -> dict[str, float]:
        self.eval()
        batches = self.batches.draw(np.random.default_rng(0), VALIDATION_BATCHES, split)  # the same ones every time
        with self.value_norm.scoring():
            results = [self.loss(batch) for batch in batches]
        steps = max(sum(loss.count for loss, _ in results), 1)
        return {name: sum(float(means[name]) * loss.count for loss, means in results) / steps for name in results[0][1]}

    @torch.no_grad()
    def forecast(self, steps: Timesteps[np.ndarray]) -> Forecast | None:
        if getattr(self.objective, "only_clones", False) or self.setup.tasks:  # several tasks share no units
            return None
        self.eval()
        inputs = steps.map(partial(to_device, device=self.setup.device))
        with self.setup.autocast():
            state = self.encode(inputs, (1,) * len(steps.time))
            actions = self.network().chooser(state, inputs.illegal, inputs.time).actions
            values = self.value_norm.to_returns(self.heads.values(state, actions[:, None]).mean(0))
        return Forecast((values[:, -1] / self.reward_multiplier).cpu().numpy(), self.gamma)

    def progress(self) -> dict[str, Any]:
        progress: dict[str, Any] = {"fresh_steps": self._fresh_steps, "exploration_steps": self._explorer.steps}
        if self.random_start_steps:
            progress["weights_were_loaded"] = self._weights_were_loaded
        if self._cloning_schedule:
            progress["cloning_schedule"] = self._cloning_schedule.state()
        return progress | self._task_scales.state()

    def resume(self, progress: dict[str, Any]) -> None:
        self._fresh_steps = progress["fresh_steps"]
        self._task_scales.resume(progress)
        self._explorer.steps = progress["exploration_steps"]
        if self.random_start_steps:
            self._weights_were_loaded = progress["weights_were_loaded"]
        if self._cloning_schedule:
            self._cloning_schedule.resume(progress["cloning_schedule"])
