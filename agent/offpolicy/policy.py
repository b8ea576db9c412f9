"""The networks that lead from observations to an action, and the policy that acts with them."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Timesteps
from ...encoders import TrajEncoder, TstepEncoder
from ...encoders.kv_cache import announce_time
from ...encoders.packing import to_device
from ...encoders.vectors import VectorFeatures
from ..learner import Decision, Setup
from ..policy import checked, require_finite
from .exploration import Explorer
from .heads.actors import BaseActor


class PolicyNetwork(nn.Module):
    """The parts that acting needs."""

    def __init__(
        self,
        tstep_encoder: TstepEncoder,
        traj_encoder: TrajEncoder,
        actor: BaseActor,
        vector_features: VectorFeatures | None = None,
    ) -> None:
        super().__init__()
        self.tstep_encoder = tstep_encoder
        self.traj_encoder = traj_encoder
        self.actor = actor
        self.vector_features = vector_features


class NetworkPolicy:
    """Acts in several episodes at once, and keeps a memory for each slot."""

    def __init__(self, network: PolicyNetwork, setup: Setup, slots: int, explorer: Explorer | None = None) -> None:
        self.network = network
        self.explorer = explorer
        self.autocast = setup.autocast
        self.generator = torch.Generator(setup.device)
        self._to_device = partial(to_device, device=setup.device)
        self._memory = network.traj_encoder.new_memory(slots)
        self._last_vectors = network.vector_features and network.vector_features.new_memory(slots)

    @torch.inference_mode()
    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        inputs = steps.map(self._to_device)
        if not inputs.time.is_cpu:  # saves the encoder from reading the time back
            announce_time(self._memory, int(steps.time.max()))
        with self.autocast():
            state = self._state(self._to_device(slots), inputs)
            policy = self.network.actor(state, inputs.illegal, acting=True)
        actions = policy.mode() if greedy else policy.sample(self.generator)
        actions = actions[:, -1].float().cpu().numpy()
        probabilities = None if policy.probabilities is None else policy.probabilities[:, -1].cpu().numpy()
        require_finite(actions if probabilities is None else probabilities)
        if self.explorer:
            actions = self.explorer(slots, steps, actions)
        return Decision(actions, probabilities)

    def _state(self, slots: Tensor, inputs: Timesteps[Tensor]) -> Tensor:
        """Advances the slots' memories by one step, and returns their states (S, D)."""
        network = self.network
        x = network.tstep_encoder(inputs.observations, inputs.rl2)
        x = checked(network.tstep_encoder, x, len(slots))
        state = network.traj_encoder.step(x, inputs.time, self._memory, slots)
        state = checked(network.traj_encoder, state, len(slots))
        if network.vector_features is None:
            return state
        assert self._last_vectors is not None
        vectors = network.vector_features.step(inputs.observations, inputs.time, self._last_vectors, slots)
        return torch.cat([state, vectors], 1)
