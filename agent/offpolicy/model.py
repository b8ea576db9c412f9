"""Builds the off-policy agent's parts from its settings, and connects them into one loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from ...data import Batch, Timesteps, UserError
from ...encoders import TrajEncoder, VanillaAttention
from ...encoders.bypass import Bypass
from ...encoders.vectors import VectorFeatures, vector_keys
from ..learner import Loss, set_training
from ..policy import checked, embed, width_of
from ..popart import PopArtLayer
from .averaging import MovingAverages
from .chunks import as_chunks, chunk_codec
from .contracts import add_terms, build_part, try_heads
from .heads.actors import BaseActor
from .heads.choosing import Chooser
from .heads.critics import BaseCritics
from .heads.heads import Heads
from .heads.per_action import check_action_features
from .heads.targets import Multigammas
from .objectives.amago import AmagoObjective
from .objectives.base import Objective, Terms
from .policy import PolicyNetwork
from .settings import AgentSettings


@dataclass(eq=False)
class AgentModel(AgentSettings, nn.Module):
    """The encoders, the heads and the objectives, with their target networks and their moving average."""

    objective_type: Callable[..., nn.Module] = AmagoObjective
    """The `Objective` that turns a batch into named loss terms, and says how an action is chosen."""
    auxiliary_losses: Sequence[Callable[..., nn.Module]] = ()
    """More `Objective`s, whose terms are added to the main one's."""

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        self.averages = MovingAverages()
        self._build_encoders()
        self.heads = self._build_heads()
        try_heads(self.heads)

        self.objective: Objective = build_part("objective_type", Objective, self.objective_type, self.heads)
        auxiliaries = [build_part("auxiliary_losses", Objective, each, self.heads) for each in self.auxiliary_losses]
        self.auxiliaries = nn.ModuleList(auxiliaries)
        self.objectives: list[Objective] = [self.objective, *auxiliaries]

        next_actor = self.target_actor if self.use_target_actor else self.actor
        self.heads.target_chooser = self.objective.chooser(next_actor, self.target_critics)
        self.average = None if self.average_rate is None else self.averages.follow(self.network(), self.average_rate)
        self._set_learning_rates()

    def _build_encoders(self) -> None:
        self.tstep_encoder = self.setup.tstep_encoder_type(self.setup.spaces)
        self.traj_encoder = self._trajectory_encoder()
        self.vector_features = self._vector_features()
        self.d_state = width_of(self.traj_encoder) + (self.vector_features.d_output if self.vector_features else 0)

    def _trajectory_encoder(self) -> TrajEncoder:
        """If the timestep encoder describes each action, those features go round the trajectory encoder."""
        setup = self.setup
        d_input = width_of(self.tstep_encoder)
        d_bypass = setup.spaces.actions.width * getattr(self.tstep_encoder, "features_per_action", 0)
        encoder = setup.traj_encoder_type(d_input - d_bypass, setup.sampling.max_steps)
        if self.chunk_length > 1:  # windows are then longer than the context, and a step must see no more than it
            for layer in encoder.modules():
                if isinstance(layer, VanillaAttention) and not 0 <= layer.reach < setup.sampling.max_steps:
                    layer.reach = setup.sampling.max_steps - 1
        return Bypass(encoder, width_of(encoder), d_bypass) if d_bypass else encoder

    def _vector_features(self) -> VectorFeatures | None:
        """The heads see no key that the timestep encoder is set to ignore."""
        spaces = self.setup.spaces
        if self.fourier_features and not self.heads_see_observations:
            raise UserError("Agent.fourier_features needs Agent.heads_see_observations = True.")
        if unknown := sorted((self.fourier_features or {}).keys() - spaces.inputs.keys()):
            raise UserError(f"Agent.fourier_features names {unknown}, but the observation has {list(spaces.inputs)}.")
        declared = getattr(self.tstep_encoder, "observation_keys", None)
        keys = vector_keys(spaces, spaces.inputs if declared is None else declared)
        if not (self.heads_see_observations and keys):
            return None
        remembers = getattr(self.traj_encoder, "remembers", True) and self.setup.sampling.max_steps > 1
        return VectorFeatures(spaces, keys, self.heads_see_changes and remembers, self.fourier_features)

    def _build_heads(self) -> Heads:
        actions = chunk_codec(self.setup.spaces, self.chunk_length)
        extra = Multigammas() if self.use_multigamma else Multigammas((), ())
        gammas = [*(extra.continuous if actions.kind == "continuous" else extra.discrete), self.gamma]
        if self.chunk_length > 1 and len(gammas) > 1:
            raise UserError("A chunk's reward is summed under one discount. Set Agent.use_multigamma = False.")

        self.actor: BaseActor = build_part("actor_type", BaseActor, self.actor_type, self.d_state, actions, len(gammas))
        critic_arguments = (self.d_state, actions, gammas, self.num_critics)
        self.critics: BaseCritics = build_part("critic_type", BaseCritics, self.critic_type, *critic_arguments)
        check_action_features(self.tstep_encoder, self.actor, self.critics)
        self.value_norm = PopArtLayer(len(gammas), self.popart)
        self.target_actor = self.averages.follow(self.actor, self.tau)
        self.target_critics = self.averages.follow(self.critics, self.tau)
        return Heads(
            **{each.name: getattr(self, each.name) for each in fields(AgentSettings)},
            actor=self.actor,
            critics=self.critics,
            target_actor=self.target_actor,
            target_critics=self.target_critics,
            target_chooser=Chooser(self.actor),
            value_norm=self.value_norm,
            actions=actions,
            gammas=torch.tensor(gammas, dtype=torch.float32),
            d_state=self.d_state,
            cloning_weight=torch.tensor(float(self.offline_coeff)),
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "AgentModel":
        """Moves to a device also what the heads hold and is no part of the weights."""
        heads = self.heads
        heads.gammas, heads.cloning_weight = fn(heads.gammas), fn(heads.cloning_weight)
        heads.target_chooser._apply(fn)
        return super()._apply(fn, recurse)

    def _set_learning_rates(self) -> None:
        parts = dict(self.named_modules())
        for name, factor in (self.learning_rate_factors or {}).items():
            if not name or name not in parts:
                trained = sorted({key.split(".")[0] for key, p in self.named_parameters() if p.requires_grad})
                raise UserError(f"Agent.learning_rate_factors names '{name}', but the parts are {trained}.")
            vars(parts[name])["learning_rate_factor"] = factor

    def network(self) -> PolicyNetwork:
        """The current weights, as a policy needs them."""
        chooser = self.objective.chooser(self.actor, self.target_critics).to(self.heads.gammas.device)
        return PolicyNetwork(self.tstep_encoder, self.traj_encoder, self.vector_features, chooser, self.chunk_length)

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """An earlier phase may have had another objective, or differed in whether it kept a moving average."""
        own = self.state_dict(keep_vars=True)
        optional = ("average.", "objective.", "auxiliaries.")
        adapted = {name: value for name, value in weights.items() if name in own or not name.startswith(optional)}
        adapted = {name: value.detach() for name, value in own.items() if name.startswith(optional[1:])} | adapted
        if self.average is not None:
            name_of = {id(value): name for name, value in own.items()}
            for name, value in self.network().state_dict(prefix="average.", keep_vars=True).items():
                if name not in adapted and (source := name_of.get(id(value))) in adapted:
                    adapted[name] = adapted[source]
        return adapted

    def set_training(self) -> None:
        set_training(self.tstep_encoder, self.traj_encoder, self.actor, self.critics, self.objective, self.auxiliaries)
        self.value_norm.train(self.critics.training or self.traj_encoder.training)
        if self.vector_features:
            self.vector_features.train(self.actor.training)  # a frozen actor keeps the inputs that it knows

    def encode(self, steps: Timesteps[Tensor], lengths: tuple[int, ...]) -> Tensor:
        """The state (N, D) of every row, which is what the actor and the critics see."""
        x = embed(self.tstep_encoder, steps)
        states = checked(self.traj_encoder, self.traj_encoder(x, steps.time, lengths), len(x))
        if self.vector_features is None:
            return states
        return torch.cat([states, self.vector_features(steps.observations, lengths)], 1)

    def objective_inputs(self, batch: Batch[Tensor]) -> tuple[Batch[Tensor], Tensor]:
        """The batch as an objective sees it, and the states (N, D) of its rows."""
        states = self.encode(batch, batch.lengths)
        if self.chunk_length == 1:
            return batch, states
        return as_chunks(batch, states, self.chunk_length, self.gamma, self.setup.sampling)

    def mean_loss(self, batch: Batch[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss and each of its terms, as means over the known steps and the discounts."""
        terms: Terms = {}
        with self.setup.autocast():
            batch, states = self.objective_inputs(batch)
            for objective in self.objectives:
                new_terms = objective(batch, states, self.heads)
                add_terms(terms, objective, new_terms, len(batch.rows), len(self.heads.gammas))

        means = (torch.stack(list(terms.values())) * batch.known[:, None]).sum(1) / batch.known.sum().clamp(min=1)
        # Losses count under all discounts, and the other terms are reported for the one that acts.
        named = {name: means[i].mean() if name.endswith("loss") else means[i, -1] for i, name in enumerate(terms)}
        weights = {"critic_loss": self.setup.critic_loss_weight}
        losses = [weights.get(name, 1.0) * mean for name, mean in named.items() if name.endswith("loss")]
        return sum(losses[1:], losses[0]), {name: mean.detach() for name, mean in named.items()}

    def loss(self, batch: Batch[Tensor]) -> tuple[Loss, dict[str, Tensor]]:
        """`mean_loss`, as a sum that can be added to those of other batches."""
        mean, terms = self.mean_loss(batch)
        return Loss(mean * batch.known_count, batch.known_count), terms

    def rescale_critics(self) -> None:
        """Moves PopArt's scale and shift into the critics' last layer. Their values stay the same."""
        scale = self.value_norm.w[-1].clone()
        shift = self.value_norm.b[-1].clone()
        if self.value_norm.rescales_critics and self.critics.training and self.critics.rescale(scale, shift):
            self.target_critics.rescale(scale, shift)
            self.value_norm.outputs_were_rescaled(scale, shift)
