"""The off-policy sequence agent of AMAGO (Grigsby, Fan and Zhu, arXiv 2310.09971 and 2411.11188)."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import gin
import numpy as np
import torch
from torch import Tensor

from ..data import Batch, Timesteps, Trajectory, UserError, Window
from ..data.dataset import Split
from ..data.ranges import Count, Fraction, NonNegative, Positive, PositiveInt, Rate
from ..encoders.packing import to_device
from .actor import Actor
from .averaging import Follower, copy_buffers, slow_copy
from .critics import Critics, NCritics, NCriticsTwoHot
from .distributions import Distribution
from .exploration import EpsilonGreedy, Explorer
from .filters import Filter, binary_filter, pin
from .learner import Forecast, Learner, Loss, Metrics, Optim, Setup, set_training
from .policy import NetworkPolicy, PolicyNetwork, checked, width_of
from .popart import PopArtLayer
from .targets import Multigammas, reduce_critics, td_targets

VALIDATION_BATCHES = 20


@dataclass(eq=False)
class OffPolicyLearner(Learner):
    """An actor and critics on shared encoders, trained on windows from a Dataset. docs/agent.md has the settings."""

    setup: Setup
    num_critics: PositiveInt = 4
    num_critics_td: PositiveInt = 2
    online_coeff: NonNegative = 1.0
    offline_coeff: NonNegative = 0.1
    gamma: Fraction = 0.999
    reward_multiplier: Positive = 10.0
    tau: Rate = 0.003
    fake_filter: bool = False
    fbc_filter_func: Filter = binary_filter
    popart: bool = True
    use_target_actor: bool = True
    use_multigamma: bool = True
    n_step: PositiveInt = 1
    critic_loss_weight: NonNegative | None = None  # None: the Experiment's
    num_actions_for_value_in_critic_loss: PositiveInt = 1
    num_actions_for_value_in_actor_loss: PositiveInt = 1
    exploration_type: Callable[[], EpsilonGreedy] | None = EpsilonGreedy
    normalize_advantages: bool = False
    average_rate: Rate | None = None
    multigamma_weight: NonNegative = 1.0
    target_reduction: Literal["auto", "min", "mean"] = "auto"
    online_ramp_updates: Count = 0
    warmup_env_steps: Count = 0

    def __post_init__(self) -> None:
        Learner.__init__(self)
        setup, actions = self.setup, self.setup.spaces.actions
        extra = Multigammas() if self.use_multigamma else Multigammas((), ())
        gammas = [*(extra.continuous if actions.kind == "continuous" else extra.discrete), self.gamma]
        weights = torch.tensor([*[self.multigamma_weight] * (len(gammas) - 1), 1.0])
        self.gammas = torch.nn.Buffer(torch.tensor(gammas, dtype=torch.float32), persistent=False)
        self.gamma_weights = torch.nn.Buffer(weights / weights.sum(), persistent=False)

        self.tstep_encoder = setup.tstep_encoder_type(setup.spaces)
        self.traj_encoder = setup.traj_encoder_type(width_of(self.tstep_encoder), setup.sampling.max_steps)
        self.actor = Actor(width_of(self.traj_encoder), actions, len(gammas))
        self.critics = self._critics_type()(self.traj_encoder.d_output, actions, gammas, self.num_critics)
        self.value_norm = PopArtLayer(len(gammas), self.popart)
        self.target_actor, self.target_critics = slow_copy(self.actor), slow_copy(self.critics)
        if self.actor.kind == "gmm" and self.online_coeff > 0:
            raise UserError(
                "Actor.cont_dist_kind = 'gmm' has no sample that carries a gradient, so it cannot follow the critics. "
                "Set Agent.online_coeff = 0.0, or use 'normal'."
            )
        self._cloning = self.fake_filter and self.online_coeff == 0
        self.critics.requires_grad_(not self._cloning)
        self._filter = pin(self.fbc_filter_func)

        self._followers = [Follower(self.tau, (self.target_actor, self.actor), (self.target_critics, self.critics))]
        self.average = None
        if self.average_rate is not None:
            self.average = slow_copy(self._network())
            self._followers.append(Follower(self.average_rate, (self.average, self._network())))
        self._explorer = Explorer(self.exploration_type(), actions) if self.exploration_type else None
        self._exploring: NetworkPolicy | None = None
        self._epoch, self._fresh_steps, self._rng = 0, 0, np.random.default_rng(0)

    def _critics_type(self) -> Callable[..., Critics]:
        return NCritics

    def _network(self) -> PolicyNetwork:
        return PolicyNetwork(self.tstep_encoder, self.traj_encoder, self.actor)

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """An earlier phase may have kept a moving average that this one does not, or the reverse."""
        if self.average is None:
            return {name: value for name, value in weights.items() if not name.startswith("average.")}
        return {f"average.{name}": weights[name] for name in self.average.state_dict() if name in weights} | weights

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        self._epoch, self._rng = epoch, rng

    def policy(self, explore: bool, slots: int = 1, seed: int = 0) -> NetworkPolicy:
        network = (self.average or self._network()).eval()
        if explore:
            policy = self._exploring = self._exploring or NetworkPolicy(network, self.setup, slots, self._explorer)
            if self._explorer:
                self._explorer.rng = np.random.default_rng(seed)
        else:
            policy = NetworkPolicy(network, self.setup, slots)
        policy.generator.manual_seed(seed)
        return policy

    def learn(self, fresh: Sequence[Trajectory], optim: Optim) -> Iterator[Metrics]:
        setup = self.setup
        setup.dataset.add(fresh)
        self._fresh_steps += sum(map(len, fresh))
        warming_up = setup.collects and self._fresh_steps < self.warmup_env_steps
        if warming_up or self._epoch < setup.start_learning_at_epoch or not setup.dataset.steps():
            return
        self._set_training()
        # Adam forgets its step count as often as the targets forget their past (Ellis et al., arXiv 2412.17113).
        period = max(round(math.log(0.01) / math.log1p(-self.tau)) if self.tau < 1 else 1, setup.updates_per_epoch)
        for _ in range(setup.updates_per_epoch):
            metrics: Metrics = {}
            ramp = min(1.0, (optim.updates + 1) / self.online_ramp_updates) if self.online_ramp_updates else 1.0
            metrics.update(optim.step(self._micro_batches(ramp, metrics)))
            for follow in self._followers:
                follow()
            if setup.local_time_optimizer and optim.updates % period == 0:
                optim.reset_time()
            yield metrics
        if self.average is not None:
            copy_buffers(self.average, self._network())

    def _set_training(self) -> None:
        set_training(self.tstep_encoder, self.traj_encoder, self.actor, self.critics)

    def _micro_batches(self, ramp: float, metrics: Metrics) -> Iterator[Loss]:
        setup = self.setup
        for _ in range(setup.batches_per_update):
            loss, terms = self.loss(self._pack(setup.dataset.sample(self._rng, setup.batch_size, setup.sampling)), ramp)
            for name, value in terms.items():
                metrics[name] = metrics.get(name, 0.0) + value / setup.batches_per_update
            yield loss

    def _pack(self, windows: Sequence[Window]) -> Batch[Tensor]:
        return Batch.pack(windows, self.setup.spaces).map(partial(to_device, device=self.setup.device))

    def encode(self, steps: Timesteps[Tensor], lengths: tuple[int, ...]) -> Tensor:
        """The state (N, D) of every row."""
        x = checked(self.tstep_encoder, self.tstep_encoder(steps.observations, steps.rl2), len(steps.rl2))
        return checked(self.traj_encoder, self.traj_encoder(x, steps.time, lengths), len(x))

    def loss(self, batch: Batch[Tensor], ramp: float = 1.0) -> tuple[Loss, dict[str, Tensor]]:
        """The loss, and the mean of each term. Networks run in mixed precision, and hand back float32."""
        with self.setup.autocast():
            states = self.encode(batch, batch.lengths)
            state = states.index_select(0, batch.rows)
            policy = self.actor(state, None if batch.illegal is None else batch.illegal[batch.rows])
            log_prob = policy.log_prob(batch.actions[:, None])
            if self._cloning:
                terms = {"actor_loss": -self.offline_coeff * log_prob}
            else:
                terms = self._actor_critic_terms(batch, states, state, policy, log_prob, ramp)
        terms["action_nll"] = -log_prob.detach()
        totals = {name: (term * batch.known[:, None]).sum(0) for name, term in terms.items()}
        critic_weight = self.setup.critic_loss_weight if self.critic_loss_weight is None else self.critic_loss_weight
        total = (totals["actor_loss"] + critic_weight * totals.get("critic_loss", 0.0)) @ self.gamma_weights
        # Losses are reported over all discounts, and the rest for the discount that acts.
        means = {
            name: (value.detach() @ self.gamma_weights if name.endswith("loss") else value[-1])
            / max(batch.known_count, 1)
            for name, value in totals.items()
        }
        return Loss(total, batch.known_count), means

    def _actor_critic_terms(
        self, batch: Batch[Tensor], states: Tensor, state: Tensor, policy: Distribution, log_prob: Tensor, ramp: float
    ) -> dict[str, Tensor]:
        """Each term is (M, G)."""
        critics, norm = self.critics, self.value_norm
        targets = self.targets(batch, states)
        if self.traj_encoder.training or critics.training:
            norm.update(targets, batch.known)
        prepared = critics.prepare(state)
        outputs = critics(prepared, batch.actions[:, None])
        stored = critics.raw(outputs.detach()).mean(0)
        terms = {
            "critic_loss": critics.loss(outputs, targets, norm).mean(0),
            "value": norm.to_returns(critics.normalized(stored, norm)) / self.reward_multiplier,
        }
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.online_coeff > 0):
            chosen = _value_of(policy, critics, prepared, self.num_actions_for_value_in_actor_loss)
        weights = torch.ones_like(log_prob)
        if not self.fake_filter:
            baseline = chosen.detach().mean(0)
            if self.normalize_advantages:
                stored, baseline = critics.normalized(stored, norm), critics.normalized(baseline, norm)
            terms["filter_weight"] = weights = self._filter(stored - baseline).float()
        terms["actor_loss"] = -self.offline_coeff * weights * log_prob
        if self.online_coeff > 0:
            terms["actor_loss"] -= ramp * self.online_coeff * critics.normalized(chosen.amin(0), norm)
        return terms

    @torch.no_grad()
    def targets(self, batch: Batch[Tensor], states: Tensor) -> Tensor:
        """TD targets (M, G) in scaled returns, from the states (N, D) of all rows."""
        following, critics = batch.rows + 1, self.target_critics
        state = states.index_select(0, following)
        actor = self.target_actor if self.use_target_actor else self.actor
        policy = actor(state, None if batch.illegal is None else batch.illegal[following])
        values = _value_of(policy, critics, critics.prepare(state), self.num_actions_for_value_in_critic_loss)
        minimum = self.online_coeff > 0 if self.target_reduction == "auto" else self.target_reduction == "min"
        values = critics.normalized(reduce_critics(values, self.num_critics_td, minimum), self.value_norm)
        rewards, next_values = self.reward_multiplier * batch.rewards, self.value_norm.to_returns(values)
        return td_targets(rewards, batch.terminated, batch.remaining, next_values, self.gammas, self.n_step)

    def rehearse(self, episode: Trajectory) -> Loss:
        self._set_training()
        return self.loss(self._pack([Window(episode, 0, len(episode)), Window(episode, 1, len(episode))]))[0]

    @torch.no_grad()
    def validate(self, split: Split) -> dict[str, float]:
        self.eval()
        setup, rng = self.setup, np.random.default_rng(0)  # the same windows every time
        windows = (
            setup.dataset.sample(rng, setup.batch_size, setup.sampling, split) for _ in range(VALIDATION_BATCHES)
        )
        results = [self.loss(self._pack(batch)) for batch in windows]
        steps = max(sum(loss.count for loss, _ in results), 1)
        return {name: sum(float(terms[name]) * loss.count for loss, terms in results) / steps for name in results[0][1]}

    @torch.no_grad()
    def forecast(self, steps: Timesteps[np.ndarray]) -> Forecast | None:
        if self._cloning:
            return None
        self.eval()
        inputs, critics = steps.map(partial(to_device, device=self.setup.device)), self.critics
        with self.setup.autocast():
            state = self.encode(inputs, (1,) * len(steps.time))
            raw = critics.expected(critics.prepare(state), self.actor(state, inputs.illegal).mode()).mean(0)
        values = self.value_norm.to_returns(critics.normalized(raw, self.value_norm))[:, -1] / self.reward_multiplier
        return Forecast(values.cpu().numpy(), self.gamma)

    def progress(self) -> dict[str, Any]:
        return {"fresh_steps": self._fresh_steps, "exploration_steps": self._explorer.steps if self._explorer else 0}

    def resume(self, progress: dict[str, Any]) -> None:
        self._fresh_steps = progress["fresh_steps"]
        if self._explorer:
            self._explorer.steps = progress["exploration_steps"]


def _value_of(policy: Distribution, critics: Critics, prepared: Tensor, samples: int) -> Tensor:
    """Raw values (C, M, G) of the policy's own actions: exact for a discrete choice, else a mean over samples."""
    if critics.tabular:
        assert policy.probabilities is not None
        return critics.expected(prepared, policy.probabilities)
    return torch.stack([critics.expected(prepared, policy.sample()) for _ in range(samples)]).mean(0)


# Siblings, not parent and child: gin would hand a child its parent's bindings only where the child has no default.
@gin.configurable
@dataclass(eq=False)
class Agent(OffPolicyLearner):
    """The default learner, with `NCritics`."""


@gin.configurable
@dataclass(eq=False)
class MultiTaskAgent(OffPolicyLearner):
    """`Agent` with `NCriticsTwoHot`, for tasks whose rewards differ in scale."""

    def _critics_type(self) -> Callable[..., Critics]:
        return NCriticsTwoHot
