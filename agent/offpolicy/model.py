"""Builds the off-policy agent's parts from its settings, and connects them into one loss."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...data import Batch, Timesteps, UserError
from ...encoders import TrajEncoder
from ...encoders.bypass import Bypass
from ...encoders.vectors import VectorFeatures, vector_keys
from ..learner import set_training
from ..policy import checked, width_of
from ..popart import PopArtLayer
from .averaging import MovingAverages, slow_copy
from .contracts import add_terms, build_part, try_heads
from .heads.actors import BaseActor
from .heads.critics import BaseCritics
from .heads.heads import Heads
from .heads.per_action import check_action_features
from .heads.targets import Multigammas
from .objectives.base import Objective, Terms
from .policy import PolicyNetwork
from .settings import AgentSettings

UNDECLARED_KEYS = (
    "The actor and the critics see the observation keys %s directly, also any that %s ignores. Set its attribute "
    "`observation_keys` to the keys that they may see, or Agent.heads_see_observations = False."
)
COPIED_PARTS = ("tstep_encoder", "traj_encoder", "actor", "critics")


class AgentModel(AgentSettings, Heads):
    """The encoders, the heads and the objectives, with their target networks and their moving average."""

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        self._build_networks()
        self._build_copies()
        try_heads(self)
        self._build_objectives()
        self._set_learning_rates()

    def _build_networks(self) -> None:
        setup = self.setup
        actions = setup.spaces.actions
        extra = Multigammas() if self.use_multigamma else Multigammas((), ())
        gammas = [*(extra.continuous if actions.kind == "continuous" else extra.discrete), self.gamma]
        weights = torch.tensor([*[self.multigamma_weight] * (len(gammas) - 1), 1.0])
        self.gammas = nn.Buffer(torch.tensor(gammas, dtype=torch.float32), persistent=False)
        self.gamma_weights = nn.Buffer(weights / weights.sum(), persistent=False)
        self.online_weight = nn.Buffer(torch.tensor(float(self.online_coeff)), persistent=False)
        self.cloning_weight = nn.Buffer(torch.tensor(float(self.offline_coeff)), persistent=False)

        self.tstep_encoder = setup.tstep_encoder_type(setup.spaces)
        self.traj_encoder = self._trajectory_encoder()
        self.vector_features = self._vector_features()
        self.d_state = width_of(self.traj_encoder) + (self.vector_features.d_output if self.vector_features else 0)
        self.actor = build_part("actor_type", BaseActor, self.actor_type, self.d_state, actions, len(gammas))
        critic_arguments = (self.d_state, actions, gammas, self.num_critics)
        self.critics = build_part("critic_type", BaseCritics, self._critics_type(), *critic_arguments)
        check_action_features(self.tstep_encoder, self.actor, self.critics)
        self.value_norm = PopArtLayer(len(gammas), self.popart)

    def _trajectory_encoder(self) -> TrajEncoder:
        """If the timestep encoder describes each action, those features go round the trajectory encoder."""
        setup = self.setup
        d_input = width_of(self.tstep_encoder)
        d_bypass = setup.spaces.actions.width * getattr(self.tstep_encoder, "features_per_action", 0)
        encoder = setup.traj_encoder_type(d_input - d_bypass, setup.sampling.max_steps)
        return Bypass(encoder, width_of(encoder), d_bypass) if d_bypass else encoder

    def _vector_features(self) -> VectorFeatures | None:
        """The heads see no key that the timestep encoder is set to ignore."""
        spaces = self.setup.spaces
        declared: Any = getattr(self.tstep_encoder, "observation_keys", None)
        keys = vector_keys(spaces, spaces.inputs if declared is None else declared)
        if self.fourier_features and not self.heads_see_observations:
            raise UserError("Agent.fourier_features needs Agent.heads_see_observations = True.")
        if unknown := sorted((self.fourier_features or {}).keys() - spaces.inputs.keys()):
            raise UserError(f"Agent.fourier_features names {unknown}, but the observation has {list(spaces.inputs)}.")
        if not (self.heads_see_observations and keys):
            return None
        encoder = type(self.tstep_encoder)
        if declared is None and len(spaces.inputs) > 1 and not encoder.__module__.startswith("ginrl."):
            logging.getLogger("ginrl").warning(UNDECLARED_KEYS, keys, encoder.__name__)
        remembers = getattr(self.traj_encoder, "remembers", True) and self.setup.sampling.max_steps > 1
        return VectorFeatures(spaces, keys, self.heads_see_changes and remembers, self.fourier_features)

    def _critics_type(self) -> Callable[..., BaseCritics]:
        return self.critic_type

    def _build_copies(self) -> None:
        """Makes the target networks and the moving average from the present parts."""
        self.target_actor = slow_copy(self.actor)
        self.target_critics = slow_copy(self.critics)
        self.average = None
        self._averages = MovingAverages()
        self._averages.add(self.target_actor, self.actor, self.tau)
        self._averages.add(self.target_critics, self.critics, self.tau)
        if self.average_rate is not None:
            self.average = slow_copy(self._network())
            self._averages.add(self.average, self._network(), self.average_rate)

    def __setattr__(self, name: str, value: Any) -> None:
        """A subclass may replace a part after construction. Its copies are then made anew, or they would go stale."""
        super().__setattr__(name, value)
        if name in COPIED_PARTS and "_averages" in vars(self):
            self._build_copies()
            self._set_learning_rates()

    def _build_objectives(self) -> None:
        self.objective = build_part("objective_type", Objective, self.objective_type, self)
        auxiliaries = [build_part("auxiliary_losses", Objective, each, self) for each in self.auxiliary_losses]
        self.auxiliaries = nn.ModuleList(auxiliaries)

    def _set_learning_rates(self) -> None:
        parts = dict(self.named_modules())
        for name, factor in (self.learning_rate_factors or {}).items():
            if not name or name not in parts:
                trained = sorted({key.split(".")[0] for key, p in self.named_parameters() if p.requires_grad})
                raise UserError(f"Agent.learning_rate_factors names '{name}', but the parts are {trained}.")
            vars(parts[name])["learning_rate_factor"] = factor

    def _network(self) -> PolicyNetwork:
        return PolicyNetwork(self.tstep_encoder, self.traj_encoder, self.actor, self.vector_features)

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """An earlier phase may have had another objective, or differed in whether it kept a moving average."""
        own = self.state_dict()
        optional = ("average.", "objective.", "auxiliaries.")
        adapted = {name: value for name, value in weights.items() if name in own or not name.startswith(optional)}
        for name in own.keys() - adapted.keys():
            if name.startswith("average."):
                if (source := name.removeprefix("average.")) in weights:
                    adapted[name] = weights[source]
            elif name.startswith(optional):
                adapted[name] = own[name]
        return adapted

    def _set_training(self) -> None:
        set_training(self.tstep_encoder, self.traj_encoder, self.actor, self.critics, self.objective, self.auxiliaries)
        if self.vector_features:
            self.vector_features.train(self.actor.training)  # a frozen actor keeps the inputs that it knows

    def encode(self, steps: Timesteps[Tensor], lengths: tuple[int, ...]) -> Tensor:
        """The state (N, D) of every row, which is what the actor and the critics see."""
        x = checked(self.tstep_encoder, self.tstep_encoder(steps.observations, steps.rl2), len(steps.rl2))
        states = checked(self.traj_encoder, self.traj_encoder(x, steps.time, lengths), len(x))
        if self.vector_features is None:
            return states
        return torch.cat([states, self.vector_features(steps.observations, lengths)], 1)

    def _objectives(self) -> list[Any]:
        return [self.objective, *self.auxiliaries]

    def _summed_terms(self, batch: Batch[Tensor]) -> tuple[Tensor, list[str], Tensor]:
        """The total loss, then the terms' names and their sums over the steps. This is the graph that is compiled."""
        states = self.encode(batch, batch.lengths)
        terms: Terms = {}
        for objective in self._objectives():
            add_terms(terms, objective, objective(batch, states, self), len(batch.rows), len(self.gammas))

        with torch.autocast(states.device.type, enabled=False):
            sums = {name: (term * batch.known[:, None]).sum(0) for name, term in terms.items()}
            weight = self.setup.critic_loss_weight if self.critic_loss_weight is None else self.critic_loss_weight
            losses = [weight * s if name == "critic_loss" else s for name, s in sums.items() if name.endswith("loss")]
            total = (sum(losses[1:], losses[0]) * self.gamma_weights).sum()
            # Losses are reported over all discounts, and the rest for the discount that acts.
            reported = [(s * self.gamma_weights).sum() if name.endswith("loss") else s[-1] for name, s in sums.items()]
            return total, list(sums), torch.stack(reported).detach()

    def _rescale_critics(self) -> None:
        """Moves PopArt's scale and shift into the critics' last layer. Their values stay the same."""
        scale = self.value_norm.w[-1].clone()
        shift = self.value_norm.b[-1].clone()
        if self.critics.training and self.critics.rescale(scale, shift):
            self.target_critics.rescale(scale, shift)
            self.value_norm.outputs_were_rescaled(scale, shift)
