"""The networks that lead from observations to an action, and the policy that acts with them."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Timesteps
from ...encoders import TrajEncoder, TstepEncoder
from ...encoders.kv_cache import READ_WHOLE_UP_TO, KVCache, announce_time
from ...encoders.vectors import VectorFeatures
from ..learner import Decision, Setup
from ..policy import checked, require_finite
from ..tracing import TracedStep
from .chunks import play_chunk
from .exploration import Explorer
from .heads.choosing import Choice, Chooser


class PolicyNetwork(nn.Module):
    """The parts that acting needs."""

    def __init__(
        self,
        tstep_encoder: TstepEncoder,
        traj_encoder: TrajEncoder,
        vector_features: VectorFeatures | None,
        chooser: Chooser,
        chunk_length: int,
    ) -> None:
        super().__init__()
        self.tstep_encoder = tstep_encoder
        self.traj_encoder = traj_encoder
        self.vector_features = vector_features
        self.chooser = chooser
        self.chunk_length = chunk_length


class NetworkPolicy:
    """Acts in several episodes at once, and keeps a memory for each slot."""

    def __init__(self, network: PolicyNetwork, setup: Setup, slots: int, explorer: Explorer | None = None) -> None:
        self.network = network
        self.explorer = explorer
        # On a CPU, casting a few rows costs more than it saves, and float32 acts as an exported policy does.
        self.autocast = nullcontext if setup.device.type == "cpu" else setup.autocast
        self.generator = torch.Generator(setup.device)
        self._memory = network.traj_encoder.new_memory(slots)
        self._last_vectors = network.vector_features and network.vector_features.new_memory(slots)
        self._chunks = torch.zeros(slots, network.chunk_length * setup.spaces.actions.width, device=setup.device)
        grows = setup.sampling.max_steps > READ_WHOLE_UP_TO
        self._traced_step = TracedStep(self._step, [network], setup.device, None if grows else self._memory_tensors)

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        if not self._chunks.is_cpu:  # saves the encoder from reading the time back
            announce_time(self._memory, int(steps.time.max()))
        length = self.network.chunk_length
        outputs = self._traced_step(slots, steps, greedy, length == 1 or not (steps.time % length).all())
        actions, probabilities = outputs["actions"], outputs.get("probabilities")
        require_finite(actions if probabilities is None else probabilities)
        return Decision(self.explorer(slots, steps, actions) if self.explorer else actions, probabilities)

    def _step(self, slots: Tensor, inputs: Timesteps[Tensor], greedy: bool, chooses: bool) -> dict[str, Tensor]:
        """Without `chooses`, every slot is in the middle of a chunk."""
        with self.autocast():
            state = self._state(slots, inputs)
            if chooses:
                choice = self.network.chooser(state, inputs.illegal, inputs.time, None if greedy else self.generator)
            else:
                choice = Choice(self._chunks[slots])
        actions = choice.actions
        if (length := self.network.chunk_length) > 1:
            actions, self._chunks[slots] = play_chunk(self._chunks[slots], actions, inputs.time, length)
        return {"actions": actions} | ({} if choice.probabilities is None else {"probabilities": choice.probabilities})

    def _memory_tensors(self) -> list[Tensor]:
        kept = self._memory.layers.values() if isinstance(self._memory, KVCache) else [self._memory]
        return [each for each in (*kept, self._last_vectors, self._chunks) if isinstance(each, Tensor)]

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
