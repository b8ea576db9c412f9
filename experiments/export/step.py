"""One acting step as a pure function of tensors, which is what an ONNX graph can hold."""

import copy
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...agent.learner import Learner, Policy
from ...agent.offpolicy.chunks import play_chunk
from ...agent.offpolicy.policy import NetworkPolicy
from ...agent.ppo.context import step_in_blocks
from ...agent.ppo.network import ActingPolicy
from ...data import Spaces, Timesteps, UserError
from ...encoders import TrajEncoder, TstepEncoder
from ...encoders.layers import LeakyReLU, SigmaLinear
from ...encoders.vectors import VectorFeatures
from .actions import ActionDecoder
from .inputs import ObservationInputs
from .memory import TensorMemory, memory_of

# float32 counts exactly only up to 2**24, which a controller at 1 kHz passes in five hours. So the state holds the
# step's index as two digits of this base.
TIME_BASE = 2**20
STAGES = ("timestep encoder", "trajectory encoder", "actor")


@dataclass
class Networks:
    """The parts that a policy acts with."""

    tstep_encoder: TstepEncoder
    traj_encoder: TrajEncoder
    actor: nn.Module  # the agent's `Chooser`, or PPO's policy head
    vector_features: VectorFeatures | None = None
    chunk_length: int = 1
    is_ppo: bool = False
    block: int | None = None  # the length of the blocks in which PPO remembers; None if it has no memory

    @classmethod
    def of(cls, learner: Learner, policy: Policy) -> "Networks":
        if isinstance(policy, NetworkPolicy):
            network = policy.network
            encoders = (network.tstep_encoder, network.traj_encoder)
            return cls(*encoders, network.chooser, network.vector_features, network.chunk_length)
        if isinstance(policy, ActingPolicy):
            block = policy.contexts.block if policy.contexts else None
            return cls(policy.trunk.tstep_encoder, policy.trunk.traj_encoder, policy.head, is_ppo=True, block=block)
        raise UserError(
            f"The learner {type(learner).__name__} (Experiment.agent_type) cannot be exported: its policy is a "
            f"{type(policy).__name__}, and export knows those of Agent and PPO. load_policy can still play it."
        )

    def name(self, stage: int) -> str:
        """Names the part that computes one of STAGES, for a message."""
        part = (self.tstep_encoder, self.traj_encoder, getattr(self.actor, "actor", self.actor))[stage]
        return f"{STAGES[stage]} {type(part).__name__}"


class PolicyStep(nn.Module):
    """The greedy policy's step for B episodes.

    A row of the state is the step's index (two columns), the previous action (A), the previous vector observations if
    the actor sees their changes, the trajectory encoder's memory (PPO has two), and any chunk that is being played.
    """

    def __init__(self, networks: Networks, spaces: Spaces, last_stage: int = len(STAGES) - 1) -> None:
        """An earlier `last_stage` leaves the later parts out, to find the one that cannot be exported."""
        super().__init__()
        networks = copy.deepcopy(networks)
        self.tstep_encoder = networks.tstep_encoder
        self.traj_encoder = networks.traj_encoder
        self.actor = networks.actor
        self.vector_features = networks.vector_features
        self.chunk_length = networks.chunk_length
        self.is_ppo = networks.is_ppo
        self.block = networks.block
        self.last_stage = last_stage
        self.inputs = ObservationInputs(spaces)
        self.decoder = ActionDecoder(spaces.actions)
        _simplify(self.eval().requires_grad_(False))

        self.remembers = last_stage > 0 and getattr(self.traj_encoder, "remembers", True)
        self.memory = memory_of(self.traj_encoder) if self.remembers else TensorMemory(lambda slots: None)
        self.sees_changes = self.vector_features is not None and self.vector_features.change_norm is not None
        self.widths = [2, spaces.actions.width]
        if self.vector_features is not None and self.sees_changes:
            self.widths.append(self.vector_features.width)
        self.widths += [2 * width if self.block else width for width in self.memory.widths]
        if self.chunk_length > 1:
            self.widths.append(self.chunk_length * spaces.actions.width)

    def forward(self, observations: list[Tensor], reward: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        """Returns the timestep encoder's output, the actor's input, the action and the next state.

        observations: as `inputs` lists them; reward: (B,); state: (B, K).
        """
        digits, previous_action, *memory = state.split(self.widths, 1)
        time = (digits.long() * torch.tensor([1, TIME_BASE])).sum(1)
        reward = torch.where(time > 0, reward, 0.0)  # a first step follows no action
        steps = Timesteps.of(self.inputs.flatten(observations), torch.cat([reward[:, None], previous_action], 1), time)

        embedding = self.tstep_encoder(steps.observations, steps.rl2)
        if self.last_stage == 0:
            return (embedding,)

        playing = memory.pop() if self.chunk_length > 1 else None
        previous_vectors = memory.pop(0) if self.sees_changes else None
        features, memory = self._remember(embedding, time, memory)
        if self.vector_features is not None:
            vectors = self.vector_features._flatten(steps.observations)
            previous = vectors if previous_vectors is None else previous_vectors
            features = torch.cat([features, self.vector_features._features(vectors, previous, time > 0)], 1)
            memory = [vectors, *memory] if self.sees_changes else memory
        if self.last_stage == 1:
            return embedding, features, *memory

        if self.is_ppo:
            encoded = self.actor(features, steps.illegal).mode()
        else:
            encoded = self.actor(features, steps.illegal, time).actions
        if playing is not None:
            encoded, playing = play_chunk(playing, encoded, time, self.chunk_length)
            memory = [*memory, playing]
        action, taken = self.decoder(encoded.float())
        next_time = time[:, None] + 1
        next_digits = [next_time.fmod(TIME_BASE).float(), next_time.div(TIME_BASE, rounding_mode="floor").float()]
        return embedding, features, action, torch.cat([*next_digits, taken, *memory], 1)

    def _remember(self, embedding: Tensor, time: Tensor, columns: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Steps the trajectory encoder. Returns its output (B, D), and the new columns of its memory."""
        slots = torch.arange(time.shape[0])
        if not self.remembers:
            return self.traj_encoder(embedding, time, (1,)), []  # without a memory the windows' lengths are unused
        if self.block is None:
            memory = self.memory.unpack(columns)
            return self.traj_encoder.step(embedding, time, memory, slots), self.memory.pack(memory)
        memory = self.memory.unpack([pair.reshape(-1, pair.shape[1] // 2) for pair in columns])
        features = step_in_blocks(self.traj_encoder, self.block, embedding, time, memory, slots)
        return features, [single.reshape(-1, 2 * single.shape[1]) for single in self.memory.pack(memory)]


def _simplify(network: nn.Module) -> None:
    """Gives the layers that have a special form for training the plain one, which is a single ONNX operator."""
    for module in network.modules():
        if type(module) is SigmaLinear:
            module.weight.copy_(module.effective_weight())
            module.effective_weight = partial(getattr, module, "weight")
        elif type(module) is LeakyReLU:
            module.forward = partial(F.leaky_relu, negative_slope=module.negative_slope)
