"""The PPO learner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import gin
import numpy as np
import torch
from torch import Tensor, nn

from ...data import Sampling, Timesteps, Trajectory, UserError, Window
from ...data.dataset import Split
from ...data.markers import MemorySetting, OptimiserSetting, Resumable
from ...data.ranges import Fraction, NonNegative, Positive, PositiveInt
from ...encoders.layers import Init, Linear, initialise
from ...encoders.packing import to_device
from ..distributions import FORBIDDEN, ExactDistribution
from ..encoder_inputs import refuse_seen_rewards
from ..learner import (
    COMPILE_FROM,
    VALIDATION_BATCHES,
    Forecast,
    Learner,
    Loss,
    Metrics,
    Optim,
    Setup,
    Update,
    set_training,
)
from ..popart import PopArtLayer
from ..task_scales import TaskScales
from .heads import PolicyHead
from .losses import adapted_kl_weight, clipped_surrogate, gae, standardized, value_error
from .network import ActingPolicy, Trunk
from .rollouts import Span, Stitcher, spans_of
from .steps import ROWS_AT_ONCE, Minibatch, Steps, Targets


@gin.configurable
@dataclass(eq=False)
class PPO(Learner):
    """Proximal policy optimisation (Schulman et al., arXiv 1707.06347). It learns from each epoch's rollout, and in a
    phase that collects nothing it clones the dataset."""

    setup: Setup
    gamma: Fraction = 0.99  # the discount
    gae_lambda: Fraction = 0.95
    clip: Positive = 0.2  # the probability ratio is clipped to 1 ± clip
    epochs: OptimiserSetting[PositiveInt] = 10  # passes over each rollout
    minibatch_size: MemorySetting[OptimiserSetting[PositiveInt]] = 64  # agent steps in one update, over all processes
    value_coeff: NonNegative = 0.5  # the weight of the value's squared error
    entropy_coeff: NonNegative = 0.0  # the weight of the entropy bonus
    value_loss_cap: Positive | None = None  # a squared error above this gives no gradient
    kl_coeff: NonNegative = 0.0  # the first weight of the penalty on KL(old ‖ new)
    kl_target: Positive = 0.01  # after each rollout, that weight is adapted to bring the KL near this
    share_encoder: bool = False  # True: the policy and the value use one pair of encoders
    shuffle: Literal["steps", "minibatches"] = "steps"  # 'minibatches' keeps consecutive steps together, as RLlib does
    normalize_advantages: bool = True  # standardise them over the whole rollout
    popart: bool = False  # learn the values in normalised units
    reward_multiplier: Positive = 1.0
    log_std_init: float = 0.0  # of the policy for a Box, whose actions are scaled to [-1, 1]
    head_init: Init = "orthogonal"  # how the weights of the policy and value heads are drawn
    value_init_gain: Positive = 1.0  # a factor on the value head's first weights
    # Whether an update without memory runs as one compiled graph. With None it does in a phase that is long enough.
    compile: Resumable[bool | None] = None  # pyright: ignore[reportIncompatibleMethodOverride]
    # For a Box: the log-std with which a phase starts training, in place of the loaded one. One value, or one for each
    # of the action's entries. A clone's own noise is often too small to explore with.
    log_std_reset: float | Sequence[float] | None = None

    on_policy = True

    def __post_init__(self) -> None:
        Learner.__init__(self)
        setup = self.setup
        self.trunk = Trunk(setup)
        self.actor = PolicyHead(self.trunk.d_output, setup.spaces.actions, self.head_init, self.log_std_init)
        self._first_log_std = self._checked_log_std_reset()
        self.value_trunk = None if self.share_encoder else Trunk(setup)
        self.value = initialise(Linear(self.trunk.d_output, 1), self.head_init, self.value_init_gain)
        self.value_norm = PopArtLayer(1, self.popart)
        self.kl_weight = self.kl_coeff
        self._block = setup.sampling.max_steps if self.trunk.traj_encoder.remembers else None  # see context.py
        self._stitcher = Stitcher(keep=2 * (self._block or 0))
        self._to_tensor = partial(to_device, device=setup.device)
        self._exploring: ActingPolicy | None = None
        self._task_scales = TaskScales(setup, self.gamma)
        self._kl_weight = nn.Buffer(torch.zeros(()), persistent=False)  # the same, for a compiled graph to read
        self._updates: dict[bool, Update] = {}  # by whether it is compiled
        self._epoch = 0
        self._rng = np.random.default_rng(0)

    def _checked_log_std_reset(self) -> Tensor | None:
        if self.log_std_reset is None:
            return None
        if self.actor.log_std is None:
            raise UserError(f"PPO.log_std_reset is for actions in a Box, but these are {self.actor.kind}.")
        log_std = torch.tensor(self.log_std_reset, dtype=torch.float32)
        if log_std.shape not in ((), self.actor.log_std.shape) or not log_std.isfinite().all():
            raise UserError(
                f"PPO.log_std_reset = {self.log_std_reset} must be one finite number, or a list with one for each of "
                f"the action's {len(self.actor.log_std)} entries."
            )
        return log_std

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        self._epoch = epoch
        self._rng = rng
        # Not when weights are loaded, or a resumed or evaluated run would lose the noise that it has learnt.
        starts_training = epoch == 0 and self.setup.updates_per_epoch
        if starts_training and self._first_log_std is not None and self.actor.log_std is not None:
            with torch.no_grad():
                self.actor.log_std.copy_(self._first_log_std)

    def policy(self, explore: bool, slots: int = 1, seed: int = 0) -> ActingPolicy:
        self.eval()
        policy = (explore and self._exploring) or ActingPolicy(self.trunk, self.actor, self.setup, slots)
        if explore:
            self._exploring = policy  # its episodes go on in the next epoch
            if policy.contexts:
                policy.contexts.stale = True
        policy.generator.manual_seed(seed)
        return policy

    def learn(self, fresh: Sequence[Trajectory], optim: Optim) -> Iterator[Metrics]:
        setup = self.setup
        self._task_scales.observe(fresh)
        spans = [span for stretch in self._stitcher(fresh) for span in spans_of(stretch, self._block)]
        if self._epoch < setup.start_learning_at_epoch or not setup.updates_per_epoch:
            return
        if spans:
            yield from self._learn_from_rollout(self.pack(spans), optim)
        elif not setup.collects and setup.dataset.steps():
            yield from self._clone(optim)

    # The networks.

    def _trunks(self) -> list[Trunk]:
        """The policy's trunk, and then the value's if it has its own."""
        value_trunk = self.value_trunk
        return [self.trunk] if value_trunk is None else [self.trunk, value_trunk]

    def _set_training(self) -> None:
        encoders = [encoder for trunk in self._trunks() for encoder in trunk.children()]
        set_training(self.actor, self.value, *encoders)
        self.value_norm.train(self.value.training)

    def _policy_and_value(
        self, inputs: Timesteps[Tensor], lengths: tuple[int, ...], picks: Tensor | None = None
    ) -> tuple[ExactDistribution, Tensor]:
        """Returns the policy and the value head's raw output (rows, 1), for the rows `picks` or for all."""
        illegal = inputs.illegal if picks is None or inputs.illegal is None else inputs.illegal[picks]
        with self.setup.autocast():
            states = [trunk(inputs, lengths) for trunk in self._trunks()]
            if picks is not None:
                states = [state.index_select(0, picks) for state in states]
            return self.actor(states[0], illegal), self.value(states[-1]).float()

    def _to_returns(self, raw_values: Tensor) -> np.ndarray:
        """Converts the value head's output (N, 1) to returns (N,), in rewards times `reward_multiplier`."""
        return self.value_norm.to_returns(self.value_norm(raw_values))[:, 0].detach().cpu().numpy()

    def _advantages(self, steps: Steps, raw_values: Tensor) -> tuple[np.ndarray, Tensor]:
        """Returns the advantages (M,) and the returns (M, 1) of GAE, from the value head's output (N, 1)."""
        all_values = self._to_returns(raw_values)
        values = all_values[steps.rows]
        next_values = all_values[steps.rows + 1]
        rewards = self.reward_multiplier * steps.rewards
        advantages = gae(rewards, values, next_values, steps.terminated, steps.last, self.gamma, self.gae_lambda)
        return advantages, self._to_tensor(advantages + values)[:, None]

    # Learning from a rollout.

    def pack(self, spans: Sequence[Span]) -> Steps:
        steps = Steps(spans, self.setup.spaces, self._block is not None, self.setup.device)
        if self._task_scales.active:
            tasks = [span.window.trajectory.task for span in spans]
            steps.rewards = self._task_scales.scaled(steps.rewards, tasks, (steps.counts + 1).tolist())
        return steps

    @torch.no_grad()
    def prepare(self, steps: Steps) -> Targets:
        """Runs the network over the whole rollout, to compute what its updates are measured against."""
        parts = steps.everything(max(ROWS_AT_ONCE, self.minibatch_size))
        policies, raw_values = zip(*(self._policy_and_value(inputs, lengths) for inputs, lengths in parts), strict=True)
        old_policy = torch.cat([policy.parameters for policy in policies])[self._to_tensor(steps.rows)]
        advantages, returns = self._advantages(steps, torch.cat(raw_values))
        self.value_norm.update(returns)
        return Targets(
            actions=self._to_tensor(steps.extra("sample") if self.actor.kind == "continuous" else steps.actions),
            log_probs=self._to_tensor(steps.extra("log_prob")),
            old_policy=old_policy,
            advantages=self._to_tensor(standardized(advantages) if self.normalize_advantages else advantages),
            values=self.value_norm.normalize(returns),
        )

    def loss(self, inputs: tuple[Minibatch, Sequence[Tensor]]) -> tuple[Tensor, dict[str, Tensor]]:
        """The mean loss of a minibatch and the rollout's `Targets`, and the mean of each of its terms."""
        batch, prepared = inputs
        targets = Targets(*(each if batch.steps is None else each.index_select(0, batch.steps) for each in prepared))
        policy, raw_values = self._policy_and_value(batch.inputs, batch.lengths, batch.picks)

        ratio = (policy.log_prob(targets.actions) - targets.log_probs).exp()
        terms = {
            "policy_loss": -clipped_surrogate(ratio, targets.advantages, self.clip),
            "value_loss": value_error(self.value_norm(raw_values), targets.values, self.value_loss_cap)[:, 0],
            "entropy": policy.entropy(),
            "kl": policy.kl_from(targets.old_policy),
            "ratio_error": (ratio.detach() - 1).abs(),
        }
        terms["clip_fraction"] = (terms["ratio_error"] > self.clip).float()
        total = terms["policy_loss"] + self.value_coeff * terms["value_loss"]
        if self.entropy_coeff:
            total = total - self.entropy_coeff * terms["entropy"]
        if self.kl_coeff:
            total = total + self._kl_weight * terms["kl"]
        means = torch.stack([term.detach() for term in terms.values()]).mean(1)
        return total.mean(), dict(zip(terms, means.unbind(), strict=True))

    def _learn_from_rollout(self, steps: Steps, optim: Optim) -> Iterator[Metrics]:
        # Eval mode turns dropout off and holds the normalisers, so the first minibatch meets the policy that acted.
        self.eval()
        for part in self.modules():
            if isinstance(part, nn.RNNBase):
                part.train()  # cuDNN has a backward pass in training mode only
        targets = self.prepare(steps)
        self._kl_weight.fill_(self.kl_weight)

        # The ranks divide each minibatch among them, so all shuffle with the first rank's seed.
        seed = torch.tensor(self._rng.integers(2**62) * (optim.rank == 0), device=self.setup.device)
        rng = np.random.default_rng(int(optim.sum(seed)))

        divergences = []  # read after the last update, so that none waits for a GPU
        for _ in range(self.epochs):
            groups = self._shuffled_groups(steps, rng)
            shares = [units[optim.rank :: optim.ranks] for units in groups]
            all_metrics = self._one_pass(steps, shares, targets, optim)
            for units, share, metrics in zip(groups, shares, all_metrics, strict=True):
                fraction = 1.0 if optim.ranks == 1 else steps.unit_sizes[share].sum() / steps.unit_sizes[units].sum()
                divergences.append((fraction, metrics.get("kl", 0.0)))
                yield metrics

        kl_sum = sum(fraction * float(kl) for fraction, kl in divergences)
        mean_kl = float(optim.sum(torch.tensor(float(kl_sum), device=self.setup.device))) / len(divergences)
        self.kl_weight = adapted_kl_weight(self.kl_weight, mean_kl, self.kl_target)
        self._update_running_statistics(steps)

    def _shuffled_groups(self, steps: Steps, rng: np.random.Generator) -> list[np.ndarray]:
        """Returns the units of each minibatch of one pass over the rollout."""
        if self.shuffle == "steps":
            return steps.groups(self.minibatch_size, rng)
        groups = steps.runs(self.minibatch_size)
        return [groups[index] for index in rng.permutation(len(groups))]

    def _one_pass(self, steps: Steps, shares: list[np.ndarray], targets: Targets, optim: Optim) -> Iterator[Metrics]:
        """Takes one update on this rank's share of each minibatch. An empty share still joins the other ranks'."""
        planned = self.setup.epochs * self.epochs * len(shares)
        wanted = planned >= COMPILE_FROM if self.compile is None else self.compile
        # A graph has one shape, which all ranks must agree on.
        even = self.minibatch_size % optim.ranks == 0 and len(steps.rows) % self.minibatch_size == 0
        compile = wanted and even and self._block is None
        if compile not in self._updates:
            self._updates[compile] = optim.update(self.loss, lambda: None, compile)
        minibatches = steps.minibatches([share for share in shares if len(share)], targets)
        for share in shares:
            batches = [(next(minibatches), int(steps.unit_sizes[share].sum()))] if len(share) else []
            yield self._updates[compile](batches) | {"kl_weight": self.kl_weight}

    @torch.no_grad()
    def _update_running_statistics(self, steps: Steps) -> None:
        """Makes one forward pass in training mode, which moves the buffers of InputNorm, σReparam and the like."""
        saved_buffers = self.trunk.state_dict().keys() & dict(self.trunk.named_buffers()).keys()
        if saved_buffers:
            self._set_training()
            groups = steps.groups(max(ROWS_AT_ONCE, self.minibatch_size), np.random.default_rng(self._epoch))
            batch = steps.minibatch(groups[0])
            self._policy_and_value(batch.inputs, batch.lengths)

    # Cloning a dataset.

    def _clone(self, optim: Optim) -> Iterator[Metrics]:
        self._set_training()
        for _ in range(self.setup.updates_per_epoch):
            metrics: Metrics = {}
            batches = (self._sample(self._rng) for _ in range(self.setup.batches_per_update))
            stepped = optim.step(self._cloning_loss(windows, metrics) for windows in batches)
            yield stepped | metrics

    def _sample(self, rng: np.random.Generator, split: Split = "train") -> list[Window]:
        setup = self.setup
        length = 2 * self._block if self._block else setup.sampling.max_steps
        sampling = Sampling(length, setup.sampling.overhang, setup.sampling.by_length)
        return setup.dataset.sample(rng, setup.batch_size, sampling, split)

    def _cloning_loss(self, windows: Sequence[Window], metrics: Metrics) -> Loss:
        """Returns the negative log-likelihood of the data's actions plus the value's error, and adds both to `metrics`.

        The value learns the data's returns here, so that fine-tuning does not start from random values.
        """
        steps = self.pack([Span(window, window.start) for window in windows])
        rows = self._to_tensor(steps.rows)
        policy, raw_values = self._policy_and_value(steps.inputs, tuple(steps.lengths.tolist()))

        # The policy covers all N rows, and the last row of a window has no action.
        actions = raw_values.new_zeros(len(raw_values), steps.actions.shape[1])
        actions.index_copy_(0, rows, self._to_tensor(steps.actions))
        log_probs = policy.log_prob(actions)[rows]
        # Offline masks are approximate, so a stored action that its own mask forbids is left out.
        usable = self._to_tensor(steps.known) & (log_probs > FORBIDDEN / 2)

        _, returns = self._advantages(steps, raw_values)
        rewarded = None  # the steps that the value learns from, if not all
        if not all(window.trajectory.has_rewards for window in windows):
            rewarded = self._to_tensor(np.repeat([t.has_rewards for t, *_ in windows], [b - a for _, a, b in windows]))
        if self.value_norm.training:
            self.value_norm.update(returns, rewarded)
        errors = value_error(self.value_norm(raw_values[rows]), self.value_norm.normalize(returns), self.value_loss_cap)

        nll = -(log_probs * usable).sum()
        error = (errors[:, 0] * (usable if rewarded is None else usable & rewarded)).sum()
        count = int(steps.known.sum())
        metrics["action_nll"] = nll.detach() / max(count, 1)
        metrics["value_loss"] = error.detach() / max(count, 1)
        return Loss(nll + self.value_coeff * error, count)

    # The rest of the Learner interface.

    def check_settings(self) -> None:
        refuse_seen_rewards(self.trunk.tstep_encoder, self.setup)

    def rehearse(self, episode: Trajectory) -> Loss:
        self._set_training()
        return self._cloning_loss([Window(episode, 0, len(episode)), Window(episode, 1, len(episode))], {})

    def largest_batch(self, episode_steps: int, epoch_steps: int) -> tuple[int, int] | None:
        max_steps = self.setup.sampling.max_steps
        if not self.setup.collects:
            return self.setup.batch_size, min(2 * self._block if self._block else max_steps, episode_steps)
        steps = min(self.minibatch_size, epoch_steps)
        length = min(max_steps, episode_steps, steps)
        return steps // length, length

    def rehearse_batch(self, windows: Sequence[Window]) -> Loss:
        return self._cloning_loss(windows, {})

    @torch.no_grad()
    def validate(self, split: Split) -> dict[str, float]:
        self.eval()
        rng = np.random.default_rng(0)  # the same windows every time
        sums: dict[str, float] = {}
        total_count = 0
        for _ in range(VALIDATION_BATCHES):
            metrics: Metrics = {}
            with self.value_norm.scoring():
                count = self._cloning_loss(self._sample(rng, split), metrics).count
            total_count += count
            for name, mean in metrics.items():
                sums[name] = sums.get(name, 0.0) + float(mean) * count
        return {name: total / max(total_count, 1) for name, total in sums.items()}

    @torch.no_grad()
    def forecast(self, steps: Timesteps[np.ndarray]) -> Forecast | None:
        if self.setup.tasks:  # the values are then not in any one task's units
            return None
        self.eval()
        _, raw_values = self._policy_and_value(steps.map(self._to_tensor), (1,) * len(steps.time))
        return Forecast(self._to_returns(raw_values) / self.reward_multiplier, self.gamma)

    def progress(self) -> dict[str, Any]:
        return {"kl_weight": self.kl_weight} | self._task_scales.state()

    def resume(self, progress: dict[str, Any]) -> None:
        self.kl_weight = progress["kl_weight"]
        self._task_scales.resume(progress)
