"""The off-policy sequence agent of AMAGO (Grigsby, Fan and Zhu, arXiv 2310.09971 and 2411.11188)."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import gin
import numpy as np
import torch
from torch import Tensor

from ...data import Batch, Timesteps, Trajectory, UserError, Window
from ...data.dataset import Split
from ...encoders.packing import to_device
from ..learner import VALIDATION_BATCHES, Forecast, Learner, Loss, Metrics, Optim
from ..task_scales import TaskScales
from .averaging import copy_buffers
from .changes import changes_are_safe, without_first_steps
from .compiling import CompiledLoss
from .contracts import try_objective
from .exploration import Explorer
from .heads.critics import BaseCritics, NCritics, NCriticsTwoHot
from .missing_rewards import MissingRewards
from .model import AgentModel
from .objectives.cloning_weight import TaskCloningSchedules
from .policy import NetworkPolicy

LONGEST_PADDED_WINDOW = 64  # past this, the padding of short episodes may cost more than a fixed shape gains
POPART_RESCALE_INTERVAL = 10  # updates


@gin.configurable
@dataclass(eq=False)
class Agent(AgentModel, Learner):
    """An actor and critics on shared encoders, trained by an objective on windows from a Dataset."""

    def __post_init__(self) -> None:
        if self.compile and not self.fixed_shape_batches:
            raise UserError("Agent.compile needs batches of one shape. Set Agent.fixed_shape_batches = True.")
        super().__post_init__()
        noise = self.exploration_type() if self.exploration_type else None
        self._explorer = Explorer(noise, self.setup.spaces.actions)
        self._exploring_policy: NetworkPolicy | None = None
        schedule_type = self.cloning_schedule_type
        self._cloning_schedule = TaskCloningSchedules(schedule_type, self.setup.tasks) if schedule_type else None
        self._task_scales = TaskScales(self.setup, self.gamma)
        self._compiled: CompiledLoss | None = None
        self._missing_rewards = MissingRewards(self._objectives(), self.tstep_encoder)
        self._loss_weights = (self.online_coeff, self.offline_coeff)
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
        averaged = self.average if self.explore_with_average or not explore else None
        network = (averaged or self._network()).eval()
        if explore:
            self._explorer.rng = np.random.default_rng(seed)
            self._explorer.uniform = self._starts_at_random()
            policy = self._exploring_policy or NetworkPolicy(network, self.setup, slots, self._explorer)
            self._exploring_policy = policy
        else:
            policy = NetworkPolicy(network, self.setup, slots)
        policy.generator.manual_seed(seed)
        return policy

    def _starts_at_random(self) -> bool:
        if self._fresh_steps >= self.random_start_steps or self._weights_were_loaded:
            return False
        return self.setup.dataset.steps() <= self._fresh_steps  # it holds nothing but this phase's own steps

    def learn(self, fresh: Sequence[Trajectory], optim: Optim) -> Iterator[Metrics]:
        setup = self.setup
        self._task_scales.observe(fresh)
        setup.dataset.add(fresh)
        self._fresh_steps += sum(map(len, fresh))
        if self._cloning_schedule:
            self._cloning_schedule.observe(fresh, setup.dataset.metrics())
        warming_up = setup.collects and self._fresh_steps < self.warmup_env_steps
        if warming_up or self._epoch < setup.start_learning_at_epoch or not setup.dataset.steps():
            return
        if (features := self.vector_features) and features.untrained and features.shows_changes:
            features.shows_changes.fill_(changes_are_safe(setup))
        self._set_training()
        batches = self._batches(setup.updates_per_epoch * setup.batches_per_update)
        for _ in range(setup.updates_per_epoch):
            yield self._update(islice(batches, setup.batches_per_update), optim)
        if self.average is not None:
            copy_buffers(self.average, self._network())

    @property
    def _pads_windows(self) -> bool:
        return self.fixed_shape_batches and self.setup.sampling.max_steps <= LONGEST_PADDED_WINDOW

    @property
    def _cloning_coeff(self) -> float:
        return self.offline_coeff * (self._cloning_schedule.share if self._cloning_schedule else 1.0)

    def _batches(self, count: int) -> Iterator[Batch[Tensor]]:
        setup = self.setup
        sampling = replace(setup.sampling, fixed_shape=self._pads_windows)
        if self._task_scales.active:
            draws = (setup.dataset.sample(self._rng, setup.batch_size, sampling) for _ in range(count))
            return (self._pack(windows, sampling.max_steps if sampling.fixed_shape else None) for windows in draws)
        batches = setup.dataset.batches(self._rng, count, setup.batch_size, sampling, setup.spaces)
        return self._to_tensors(batches)

    def _to_tensors(self, batches: Iterable[Batch[np.ndarray]]) -> Iterator[Batch[Tensor]]:
        if self.vector_features and self.vector_features.shows_changes:
            batches = map(without_first_steps, batches)
        batches = map(self._missing_rewards.mark, batches)
        return (batch.map(partial(to_device, device=self.setup.device)) for batch in batches)

    def _update(self, batches: Iterator[Batch[Tensor]], optim: Optim) -> Metrics:
        """One step of the optimiser on these micro-batches, and of everything that follows the weights."""
        if self.compile and self._pads_windows and not self._compiled and optim.updates >= self.compile_after_updates:
            self._compiled = CompiledLoss(self._summed_terms, self.setup, optim.ranks)
        if self._cloning_schedule:
            self._cloning_schedule.step()
        ramp = min(1.0, (optim.updates + 1) / self.online_ramp_updates) if self.online_ramp_updates else 1.0
        self.trains_actor = (optim.updates + 1) % self.actor_update_interval == 0

        metrics: Metrics = {}
        metrics.update(optim.step(self._micro_batch_losses(batches, ramp, metrics)))
        self.trains_actor = True
        if self._cloning_schedule:
            metrics["cloning_weight"] = self._cloning_coeff
        metrics.update(self._task_scales.metrics())

        self._averages.update()
        if self.value_norm.scale_free and optim.updates % POPART_RESCALE_INTERVAL == 0:
            self._rescale_critics()
        if self.setup.local_time_optimizer and optim.updates % self._adam_reset_period() == 0:
            optim.reset_time()
        return metrics

    def _micro_batch_losses(self, batches: Iterator[Batch[Tensor]], ramp: float, metrics: Metrics) -> Iterator[Loss]:
        """Yields each batch's loss, and leaves the terms' means over the batches in `metrics`."""
        count = self.setup.batches_per_update
        for batch in batches:
            loss, means = self.loss(batch, ramp)
            for name, mean in means.items():
                metrics[name] = mean if count == 1 else metrics.get(name, 0.0) + mean / count
            yield loss

    def _adam_reset_period(self) -> int:
        """Adam forgets its step count as often as the targets forget their past (Ellis et al., arXiv 2412.17113)."""
        updates_to_forget = round(math.log(0.01) / math.log1p(-self.tau)) if self.tau < 1 else 1
        return max(updates_to_forget, self.setup.updates_per_epoch)

    def _pack(self, windows: Sequence[Window], pad_to: int | None = None) -> Batch[Tensor]:
        batch = Batch.pack(windows, self.setup.spaces, pad_to)
        if self._task_scales.active:
            factors = np.repeat(self._task_scales.factors(windows), np.array(batch.lengths) - 1)
            batch = replace(batch, rewards=batch.rewards * factors)
        return next(self._to_tensors([batch]))

    def loss(self, batch: Batch[Tensor], ramp: float = 1.0) -> tuple[Loss, dict[str, Tensor]]:
        """The loss, and the mean of each term. `ramp` multiplies `online_coeff`."""
        self._set_loss_weights(ramp)
        compiled = self._compiled if torch.is_grad_enabled() else None
        with self.setup.autocast():
            total, names, sums = (compiled or self._summed_terms)(batch)
        means = sums / max(batch.known_count, 1)
        return Loss(total, batch.known_count), dict(zip(names, means.unbind(), strict=True))

    def _set_loss_weights(self, ramp: float) -> None:
        """In place, since a CUDA graph reads fixed addresses. An earlier loss may still need unchanged values."""
        weights = (ramp * self.online_coeff, self._cloning_coeff)
        if weights != self._loss_weights:
            self.online_weight.fill_(weights[0])
            self.cloning_weight.fill_(weights[1])
            self._loss_weights = weights

    def rehearse(self, episode: Trajectory) -> Loss:
        if "offline_episodes_without_rewards" in self.setup.dataset.metrics():
            self._missing_rewards.check()
            self._missing_rewards.warn_if_seen()
        batch = self._pack([Window(episode, 0, len(episode)), Window(episode, 1, len(episode))])
        self.eval()
        self._set_loss_weights(ramp=1.0)
        with self.setup.autocast():
            states = self.encode(batch, batch.lengths)
            for trains_actor in (self.actor_update_interval == 1, True):
                self.trains_actor = trains_actor
                for objective in self._objectives():
                    try_objective(objective, batch, states, self)
        self._set_training()
        return self.loss(batch)[0]

    def largest_batch(self, episode_steps: int, epoch_steps: int) -> tuple[int, int] | None:
        return self.setup.batch_size, min(self.setup.sampling.max_steps, episode_steps)

    def rehearse_batch(self, windows: Sequence[Window]) -> Loss:
        return self.loss(self._pack(windows))[0]

    @torch.no_grad()
    def validate(self, split: Split) -> dict[str, float]:
        self.eval()
        setup = self.setup
        rng = np.random.default_rng(0)  # the same windows every time
        results = []
        for _ in range(VALIDATION_BATCHES):
            results.append(self.loss(self._pack(setup.dataset.sample(rng, setup.batch_size, setup.sampling, split))))
        steps = max(sum(loss.count for loss, _ in results), 1)
        return {name: sum(float(means[name]) * loss.count for loss, means in results) / steps for name in results[0][1]}

    @torch.no_grad()
    def forecast(self, steps: Timesteps[np.ndarray]) -> Forecast | None:
        if getattr(self.objective, "only_clones", False) or self.setup.tasks:  # several tasks share no units
            return None
        self.eval()
        inputs = steps.map(partial(to_device, device=self.setup.device))
        critics = self.critics
        with self.setup.autocast():
            state = self.encode(inputs, (1,) * len(steps.time))
            raw = critics.expected(critics.prepare(state), self.actor(state, inputs.illegal).mode()).mean(0)
        values = self.value_norm.to_returns(critics.normalized(raw, self.value_norm))[:, -1] / self.reward_multiplier
        return Forecast(values.cpu().numpy(), self.gamma)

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


@gin.configurable
class MultiTaskAgent(Agent):
    """AMAGO's name for `Agent` with `NCriticsTwoHot`. It takes `Agent`'s bindings where it has none of its own."""

    def _critics_type(self) -> Callable[..., BaseCritics]:
        return NCriticsTwoHot if self.critic_type is NCritics else self.critic_type
